"""Finds chains of stages that can run block by block, so that their temporaries stay in cache.

A group has a root, whose leading axes are the group's loops, and members, which are computed at
those loops. A member follows an axis of the root if one of its own axes moves with it; it lies as
deep as the leading axes that it follows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from cinn_dialects.dialects.index import Atom, Index
from cinn_dialects.passes.choices import choose, whether
from cinn_dialects.passes.schedule.auto.work import Read, Work
from cinn_dialects.passes.schedule.plan import Plan

# Each member is one more nest in a loop body, and regions grow with the length of a chain.
_MOST_MEMBERS = 24
_MOST_CHANNELS = 8
_ROWS_OF_A_TILE = 4
_LARGEST_ROW_IN_CACHES = 2
_PLANES_FOR_A_THREAD = 4
# How often a block must use an operand that it reads again, from afar or from the second cache.
ENOUGH_REUSE, FEWEST_ROWS_NEAR = 64, 12


@dataclass
class Member:
    work: Work
    # For each leading axis of the root that it follows: its own axis.
    axes: list[str]
    # The depths at which it is read at several places, as a stencil reads.
    halos: set[int] = field(default_factory=set)

    @property
    def row_bytes(self) -> int:
        """What it writes for one value of each of those axes."""
        work = self.work
        return work.count(set(work.spatial) - set(self.axes)) * work.nest.stage.dtype.bytes

    def at_depth(self, depth: int) -> Member:
        return Member(self.work, self.axes[:depth], self.halos & set(range(depth)))

    def bytes_of(self, read: Read, depth: int | None = None) -> int:
        """What a read covers for one value of each of the first `depth` axes."""
        return self.work.footprint(read) // self.work.count(read.axes & set(self.axes[:depth]))


@dataclass
class Group:
    root: Member
    members: list[Member] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return max((len(member.axes) for member in self.members), default=0)

    def member(self, name: str) -> Member | None:
        return next((each for each in (self.root, *self.members) if each.work.name == name), None)


def new_group(work: Work, movable: Mapping[str, Work]) -> Group:
    axes = [axis for axis in work.spatial if work.extents[axis] > 1]
    # A few channels that share one producer's values go inside the rows, so that it can follow.
    followed = {axis for read in work.reads if read.tensor in movable for axis in read.axes}
    channels = [a for a in axes[:-1] if a not in followed and work.extents[a] <= _MOST_CHANNELS]
    # So do the axes that a producer keeps whole.
    for read in (read for read in work.reads if read.tensor in movable):
        own = zip(movable[read.tensor].spatial, read.subscripts)
        channels += [a for axis, at in own if axis in movable[read.tensor].whole for a in at.vars]
    axes = [axis for axis in axes[:-1] if axis not in channels] + axes[-1:]
    return Group(Member(work, axes))


def follow(reader: Member, reads: list[Read], work: Work) -> Member:
    """How a stage follows the root, going by one consumer's reads of it."""
    member = Member(work, [], set(reader.halos))
    for depth, axis in enumerate(reader.axes):
        places = {
            tuple((at, s) for at, s in enumerate(read.subscripts) if axis in s.vars)
            for read in reads
        }
        if any(len(place) != 1 for place in places) or any(
            axis in read.through_data for read in reads
        ):
            break
        dimensions = {place[0][0] for place in places}
        subscripts = {place[0][1] for place in places}
        strides = {_unclamped(each, axis).stride(axis) for each in subscripts}
        others = {
            name
            for each in subscripts
            for name in each.vars
            if name != axis and name in reader.work.extents
        }
        windows = all(
            name in reader.work.reducing and name not in reader.work.symbolic for name in others
        )
        own = work.spatial[min(dimensions)]
        if len(dimensions) > 1 or len(strides) > 1 or not windows or own in member.axes:
            break
        if not (stride := strides.pop()) or (stride.value or 0) < 1:
            break
        if len(subscripts) > 1 or others:
            member.halos.add(depth)
        member.axes.append(own)
    return member


def _unclamped(subscript: Index, axis: str) -> Index:
    """`min(max(i - 1, 0), N - 1)` as `i - 1`."""

    def loosest(atom: Atom) -> Index | None:
        if atom.kind not in ("min", "max"):
            return None
        return _unclamped(max(atom.args, key=lambda arg: axis in arg.vars), axis)

    return subscript.map_atoms(loosest)


def find_groups(plan: Plan, works: list[Work], movable: Mapping[str, Work]) -> list[Group]:
    """`works` has the producers first. Stages that are not `movable` neither join nor host."""
    groups: list[Group] = []
    homes: dict[str, Group] = {}
    for work in reversed(works):
        readers = [nest.name for nest in plan.consumers(work.name)]
        group = homes.get(readers[0]) if readers and work.name in movable else None
        member = None
        if (
            group
            and all(homes.get(name) is group for name in readers)
            and len(group.members) < _MOST_MEMBERS
        ):
            member = _joining(plan, group, work, readers)
        if member and group:
            group.members.append(member)
        else:
            groups.append(group := new_group(work, movable))
        if work.name in movable:
            homes[work.name] = group
    return groups[::-1]


def _joining(plan: Plan, group: Group, work: Work, readers: list[str]) -> Member | None:
    views = []
    for reader in filter(None, map(group.member, readers)):
        views.append(
            follow(reader, [read for read in reader.work.reads if read.tensor == work.name], work)
        )
    member = Member(work, [], set().union(*(view.halos for view in views)))
    for axes in zip(*(view.axes for view in views)):
        if len(set(axes)) > 1 or axes[0] in work.whole:
            break
        member.axes.append(axes[0])
    root = group.root
    # The root's last axis is left to its lanes, and nothing slides along any but the deepest loop.
    del member.axes[max(len(root.axes) - 1, 1) :]
    del member.axes[len([*takewhile(lambda axis: axis not in root.work.whole, root.axes)]) :]
    depths = range(1, len(member.axes) + 1)
    del member.axes[choose(work.name, "depth", _usual_depth(member), lambda: depths) :]
    del member.axes[min(member.halos, default=len(member.axes)) + 1 :]
    member.halos &= set(range(len(member.axes)))
    if not member.axes:
        return None
    if work.name in plan.outputs:
        whole = work.nest.stage.shape == root.work.nest.stage.shape and not member.halos
        if not whole or (len(member.axes) > 1 and root.work.symbolic):
            return None
    paying = (
        each
        for each in (member.at_depth(depth) for depth in range(len(member.axes), 0, -1))
        if each.row_bytes <= _LARGEST_ROW_IN_CACHES * work.target.l2
        and _keeps_reuse(plan, group, each)
    )
    best = next(paying, None)
    return best or member if whether(work.name, "join", bool(best)) else None


def _usual_depth(member: Member) -> int:
    """Under a stencil, short rows are computed a plane at a time, if there are several planes."""
    work, depth = member.work, min(member.halos, default=0)
    planes, is_short = (
        member.at_depth(depth),
        depth == len(work.spatial) - 2 and work.has_short_rows,
    )
    is_small = planes.row_bytes <= work.target.l1 // 2
    is_shared = work.count(planes.axes) >= _PLANES_FOR_A_THREAD * work.target.threads
    return depth if is_short and is_small and is_shared else len(member.axes)


def _keeps_reuse(plan: Plan, group: Group, member: Member) -> bool:
    """Running a contraction a few rows at a time reads its other operand again for each block.

    That is cheap if the operand is in cache, and worth it if the temporaries are much larger.
    """
    depth, everyone = len(member.axes), (group.root, member, *group.members)
    temporaries = [
        each.bytes_of(read, depth - 1)
        for each in everyone
        for read in each.work.reads
        if read.tensor in plan.nests and read.axes.issuperset(each.axes[:depth])
    ]
    target = member.work.target
    limit = max([target.l2 // 2, *(size // 4 for size in temporaries)])
    for each in everyone:
        for at, axis in enumerate(each.axes[:depth]):
            for read in each.work.shared_operands(axis):
                # An operand that is reused enough along the axes inside a block loses nothing.
                inside = set(each.work.spatial) - set(each.axes[:depth]) - read.axes
                size = each.bytes_of(read, at)
                by_rows = at < depth - 1 or bool(member.halos)
                costly = size > (target.l1 if by_rows else limit)
                enough = FEWEST_ROWS_NEAR if size <= target.l2 * 0.6 else ENOUGH_REUSE
                if each.work.count(inside) < (enough if costly else _ROWS_OF_A_TILE * by_rows):
                    return False
    return True
