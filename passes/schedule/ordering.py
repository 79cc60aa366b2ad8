"""The order of the stages in each loop body, and which stages share a buffer."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from xdsl.ir import Operation

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.schedule.ranges import Range


class Sharing(NamedTuple):
    """Stages that use one buffer, in the order in which they write it."""

    writers: list[Nest]
    op: Operation


class Ordering:
    """Which stage must come before which: from reads, `ctrl_depend` and shared buffers."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.extra: dict[Nest, list[Nest]] = defaultdict(list)
        live = plan.live_nests()
        for first, second, op in plan.orderings:
            if first is second or self.precedes(second, first):
                raise ScheduleError(
                    f"{second.name} cannot run after {first.name}, which needs it to run first",
                    location_of(op),
                )
            if first in live and second in live:
                self.extra[first].append(second)
        self.sharings = [self._order_writers(*group) for group in self._groups(live)]

    def successors(self, nest: Nest) -> list[Nest]:
        return [*self.plan.consumers(nest.name), *self.extra[nest]]

    def precedes(self, first: Nest, second: Nest) -> bool:
        seen, stack = set(), self.successors(first)
        while stack:
            if (nest := stack.pop()) not in seen:
                seen.add(nest)
                stack += self.successors(nest)
        return second in seen

    def _groups(self, live: Sequence[Nest]) -> list[Sharing]:
        links: list[tuple[Nest, Nest, Operation]] = []
        bound: dict[str, Nest] = {}
        for nest in (nest for nest in live if nest.stage.buffer):
            assert nest.stage.buffer is not None
            links.append((bound.setdefault(nest.stage.buffer.data, nest), nest, nest.stage))
        groups: dict[Nest, Sharing] = {}
        for a, b, op in (*links, *self.plan.sharings):
            if a is b or a not in live or b not in live:
                continue
            if (a.stage.shape, a.stage.dtype, a.layout) != (b.stage.shape, b.stage.dtype, b.layout):
                raise ScheduleError(
                    f"{a.name} and {b.name} cannot share a buffer",
                    location_of(op),
                    help="they need the same shape, type and layout.",
                )
            members = {
                n for each in (a, b) for n in (groups[each].writers if each in groups else [each])
            }
            groups |= dict.fromkeys(members, Sharing([n for n in live if n in members], op))
        return list({id(group): group for group in groups.values()}.values())

    def _order_writers(self, members: list[Nest], op: Operation) -> Sharing:
        outputs = [nest for nest in members if nest.name in self.plan.outputs]
        # Sharing by a schedule alone must leave each output with the value that it has without.
        visible = [
            n
            for n in members
            if n in outputs
            or any(n.stage.buffer and n.stage.buffer == o.stage.buffer for o in outputs)
        ]
        for a, b in combinations(visible, 2):
            if not a.stage.buffer or a.stage.buffer != b.stage.buffer:
                raise ScheduleError(
                    f"{a.name} and {b.name} cannot share a buffer: one would overwrite an output",
                    location_of(op),
                    help="if one array is wanted for both, bind them to a buffer in the function.",
                )
            if not self.precedes(a, b) and not self.precedes(b, a):
                raise ScheduleError(
                    f"{a.name} and {b.name} are bound to one buffer, but neither comes first",
                    location_of(op),
                    witness=f"The result would be {a.name} in one order and {b.name} in the other.",
                    help=f"state the order, as in {b.name}.ctrl_depend({a.name}).",
                )
        writers: list[Nest] = []
        waiting = sorted(members, key=lambda nest: nest in visible)
        while waiting:
            writers.append(
                next(
                    n
                    for n in waiting
                    if not any(self.precedes(m, n) for m in waiting if m is not n)
                )
            )
            waiting.remove(writers[-1])
        if visible and writers[-1] not in visible:
            raise _overwritten(outputs[-1], writers[-1], "the caller", op)
        for first, second in pairwise(writers):
            self.extra[first].append(second)
            for reader in (each for each in self.plan.consumers(first.name) if each is not second):
                if self.precedes(second, reader):
                    raise _overwritten(first, second, reader.name, op)
                self.extra[reader].append(second)
        return Sharing(writers, op)

    def bodies(self, stages: dict[Nest, Placed]) -> dict[Range | None, list[Placed]]:
        """What stands in each loop, or at the top, in order. A loop's owner means its own rest."""
        members: dict[Range | None, dict[Placed, set[Placed]]] = defaultdict(dict)
        places = {placed: _places(placed) for placed in stages.values()}
        for own in places.values():
            for loop, member in own.items():
                members[loop].setdefault(member, set())
        for first in stages.values():
            for second in (stages[nest] for nest in self.successors(first.nest) if nest in stages):
                for loop, member in places[first].items():
                    if (other := places[second].get(loop, member)) is not member:
                        members[loop][member].add(other)
        rank = {placed: number for number, placed in enumerate(stages.values())}
        return {loop: _sorted(graph, rank) for loop, graph in members.items()}


def _places(placed: Placed) -> dict[Range | None, Placed]:
    """For each body that a stage is in, the stage standing there that it is, or is inside."""
    places: dict[Range | None, Placed] = dict.fromkeys(placed.ranges[len(placed.merged) :], placed)
    while True:
        places[placed.parent] = placed
        if placed.host is None:
            return places
        inside, placed = placed.parent, placed.host
        own = placed.ranges[len(placed.merged) :]
        assert inside is not None
        places |= dict.fromkeys(own[: own.index(inside)], placed)


def _sorted(graph: dict[Placed, set[Placed]], rank: dict[Placed, int]) -> list[Placed]:
    waits = dict.fromkeys(graph, 0)
    for later in (later for successors in graph.values() for later in successors):
        waits[later] += 1
    ready = sorted((rank[each], each) for each in graph if not waits[each])
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for later in graph[order[-1]]:
            waits[later] -= 1
            if not waits[later]:
                heapq.heappush(ready, (rank[later], later))
    if len(order) < len(graph):
        raise _cycle([each for each in graph if waits[each]], rank)
    return order


def _cycle(stuck: list[Placed], stages: Iterable[Placed]) -> ScheduleError:
    moved = [each for each in stages if each.nest.site and _is_inside(each, stuck)]
    site = moved[-1].nest.site if moved else None
    names = ", ".join(each.name for each in stuck)
    return ScheduleError(
        f"cannot order {names}: each needs another to finish first",
        location_of(site.op if site else stuck[0].nest.stage),
        help="a stage that lies between two that share a loop must be in that loop too.",
    )


def _is_inside(placed: Placed | None, hosts: list[Placed]) -> bool:
    while placed is not None and placed not in hosts:
        placed = placed.host
    return placed is not None


def _overwritten(first: Nest, second: Nest, reader: str, op: Operation) -> ScheduleError:
    at = ", ".join("0" for _ in first.stage.shape)
    return ScheduleError(
        f"{first.name} and {second.name} cannot share a buffer",
        location_of(op),
        witness=f"{second.name}[{at}] would overwrite {first.name}[{at}]"
        f" before {reader} reads {first.name}.",
        help=f"share it only with a stage that runs after the last reader of {first.name}.",
    )
