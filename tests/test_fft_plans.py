"""A slice of `fft_sweep.py`, the planner's decisions, and plans that were saved."""

import pytest
from fft_sweep import BOUNDS, FORCED, Case, worst_error

import cinn_dialects as cinn
from cinn_dialects.cli.main import main
from cinn_dialects.fft import ComputeScheme, FuseType, NodeFactory, NodeMetaData, Plan
from cinn_dialects.target import host_instruction_sets

CASES = [
    *(Case((n,)) for n in (1, 17, 254, 509, 1 << 16)),
    *(Case((n,), kind) for n in (45, 400) for kind in ("r2c", "c2r")),
    Case((360,), double=True),
    Case((509, 12), axes=(-3, -1), strided=True),
    Case((12, 20, 6), "c2r"),
    Case((12, 20), "r2c", axes=(-1, -2)),
    *(Case((24,), "r2c", target=isa) for isa in host_instruction_sets()[1:]),
    Case((67, 12), "c2r", double=True, backend="numpy"),
    Case((20,), axes=(-2,), backend="numpy"),
    *(
        Case(shapes[0], "r2c" if "REAL" in scheme else "c2c", scheme=scheme)
        for scheme, shapes in FORCED.items()
    ),
]
AVX2 = cinn.Target("avx2", 32 << 10, 512 << 10)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_the_error_is_within_its_bound(case):
    assert worst_error(case) <= BOUNDS[case.double]


def test_a_plan_shows_its_tree_and_source():
    plan = Plan(360, "c8", scheme=ComputeScheme.CS_BLUESTEIN, threads=2)
    assert "fft.node BLUESTEIN [360]" in plan.tree and "#include" in plan.source
    assert repr(plan) == "<plan: c2c of 360 on axes (-1,), single precision>"


@pytest.mark.parametrize(
    ("lengths", "kind", "scheme"),
    [
        ((16,), "c2c", "KERNEL_STOCKHAM"),
        ((1 << 16,), "c2c", "L1D_CC"),
        ((100003,), "c2c", "BLUESTEIN"),
        ((45,), "r2c", "REAL_TRANSFORM_USING_CMPLX"),
        ((16, 16), "c2c", "2D_SINGLE"),
        ((100003, 16), "c2c", "2D_RTRT"),
        ((64, 64, 64), "c2r", "REAL_3D_EVEN"),
    ],
)
def test_the_factory_decides(lengths, kind, scheme):
    assert NodeFactory.decide_node_scheme(NodeMetaData(lengths, kind, target=AVX2)) == scheme


def test_a_shim_fuses_two_neighbours():
    node = NodeFactory.create_explicit_node(NodeMetaData((1 << 16,), target=AVX2))
    twiddle = FuseType.FT_TWIDDLE_WITH_NEIGHBOUR
    assert not NodeFactory.create_fuse_shim(twiddle, node.children[1:]).is_fusable()
    NodeFactory.create_fuse_shim(twiddle, node.children[:2]).fuse()
    assert [child["twiddled"] for child in node.children] == [True, False]


def test_a_saved_plan_is_shown_but_not_run(tmp_path, capsys):
    (file := tmp_path / "plan.mlir").write_text("fft.plan @p : f32 { fft.node NONE [6] }")
    with pytest.raises(cinn.CinnError, match=r"(?s)p is an fft.plan.*cinn_dialects.fft.Plan"):
        cinn.build(cinn.load(file))
    assert main(["run", str(file)]) == 1
    assert "p is an fft.plan" in capsys.readouterr().err
    assert main(["show", str(file), "source"]) == 0
    assert "#include" in capsys.readouterr().out
