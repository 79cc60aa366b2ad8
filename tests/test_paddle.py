"""Paddle models against Paddle's own outputs, and what is said about those that cannot be read."""

import json
import random
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close, randn

import cinn_dialects as cinn
from cinn_dialects.frontend.paddle import load_paddle, protos
from cinn_dialects.frontend.paddle.files import read_model
from cinn_dialects.frontend.paddle.mapping import mappings

FIXTURES = Path(__file__).parent / "fixtures" / "paddle"
GRAPHS = sorted([*FIXTURES.glob("*/model.json"), *FIXTURES.glob("*/model.pdmodel")])


def check_against_paddle(program, case, backend="numpy", runs="01"):
    model, recorded = cinn.build(program, backend), np.load(FIXTURES / case / "io.npz")
    for run in runs:
        results = model(**{k[5:]: recorded[k] for k in recorded if k.startswith(f"{run}:in:")})
        assert len(results) == sum(key.startswith(f"{run}:out:") for key in recorded)
        for position, result in enumerate(results):
            expected = recorded[f"{run}:out:{position}"]
            if expected.dtype == np.float32:  # Paddle's maximum of nothing
                expected = np.where(expected == np.finfo("f4").min, -np.inf, expected)
            assert result.dtype == expected.dtype, model.signature.outputs[position]
            assert_close(result, expected, 1e-5)


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph.parent.name + graph.suffix)
def test_a_model_gives_what_paddle_gave(graph, backend):
    # One set of sizes is enough to check the C, which is slower to build.
    runs = "1" if backend == "c" else "01"
    check_against_paddle(cinn.load(graph), graph.parent.name, backend, runs)


def test_the_fixtures_use_every_mapping_and_the_docs_list_every_operator():
    used = {op.type for graph in GRAPHS for op in read_model(graph).operations}
    untested = {m.function for m in mappings().values()} - {mappings()[t].function for t in used}
    assert untested == set()
    page = (FIXTURES.parents[2] / "docs" / "paddle.md").read_text(encoding="utf-8")
    assert set(mappings()) - set(re.findall(r"\w+", page)) == set()


@pytest.fixture
def folder(tmp_path):
    """A copy of the classifier, in every layout."""
    return Path(shutil.copytree(FIXTURES / "classifier", tmp_path / "classifier"))


def edit_json(folder, change):
    document = json.loads((file := folder / "model.json").read_text())
    change(document["program"]["regions"][0]["blocks"][0]["ops"])
    file.write_text(json.dumps(document))
    return file


def edit_legacy(file, change):
    program = protos.decoded("ProgramDesc", file.read_bytes())
    change(program.blocks[0])
    file.write_bytes(program.SerializeToString())
    return file


def first(ops, type):
    return next(op for op in ops if (op["#"] if isinstance(op, dict) else op.type) == type)


def set_attribute(op, name, kind, value):
    op["A"] = [each for each in op["A"] if each["N"] != name]
    op["A"].append({"N": name, "AT": {"#": f"0.a_{kind}", "D": value}})


def refusal(path):
    with pytest.raises(cinn.CinnError) as caught:
        load_paddle(path)
    return str(caught.value)


def test_a_folder_a_prefix_and_one_file_for_each_weight(folder):
    (folder / "config.json").write_text("{}")
    for path in (folder, folder / "model", folder / "per_weight", folder / "per_weight/__model__"):
        check_against_paddle(load_paddle(path), "classifier", runs="0")


@pytest.mark.parametrize("names", [("__model__", "__params__"), ("model", "params")])
def test_the_file_names_of_fluid(tmp_path, names):
    for suffix, name in zip(("pdmodel", "pdiparams"), names):
        shutil.copy(FIXTURES / "classifier" / f"model.{suffix}", tmp_path / name)
    check_against_paddle(cinn.load(tmp_path), "classifier", runs="0")


def test_json_with_a_byte_order_mark_and_crlf(folder):
    text = json.dumps(json.loads((file := folder / "model.json").read_text()), indent=1)
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    check_against_paddle(cinn.load(file), "classifier", runs="0")


def test_levels_of_detail_in_a_record_are_skipped(folder):
    data = (file := folder / "model.pdiparams").read_bytes()
    file.write_bytes(struct.pack("<IQQ", 0, 1, 3) + b"abc" + data[12:])
    check_against_paddle(cinn.load(folder), "classifier", runs="0")


def test_old_files_lack_attributes_and_have_others(folder):
    def age(block):
        for op in block.ops:
            for attr in [a for a in op.attrs if a.name in ("padding_algorithm", "data_layout")]:
                op.attrs.remove(attr)
        first(block.ops, "conv2d").attrs.add(name="fuse_relu", type=6, b=False)

    check_against_paddle(cinn.load(edit_legacy(folder / "model.pdmodel", age)), "classifier")


def test_the_attributes_that_only_old_activations_have(folder):
    def chain(block):
        del block.ops[1:]
        for type, attrs in ("swish", {"beta": 2}), ("relu6", {"threshold": 1}), ("fetch", {}):
            op = block.ops.add(type=type)
            op.inputs.add(parameter="X", arguments=["x"])
            op.outputs.add(parameter="Out", arguments=["x"])  # names are not single-assignment
            for name, value in attrs.items():
                op.attrs.add(name=name, type=1, f=value)

    x = randn(1, 3, 2, 2)
    model = cinn.build(cinn.load(edit_legacy(folder / "model.pdmodel", chain)), "numpy")
    assert_close(model(x), np.clip(x / (1 + np.exp(-2 * x.astype(float))), 0, 1))


def test_a_result_that_an_old_file_declares_with_one_axis_gets_it(tmp_path):
    def age(block):
        name = first(block.ops, "mean").outputs[0].arguments[0]
        next(v for v in block.vars if v.name == name).type.dense_tensor.tensor.dims.append(1)

    file = Path(shutil.copy(FIXTURES / "reductions" / "model.pdmodel", tmp_path))
    outputs = cinn.build(cinn.load(edit_legacy(file, age)), "numpy").signature.outputs
    assert next(each.shape for each in outputs if each.name == "mean_0") == (1,)


def test_an_operator_in_place_changes_its_operand(folder):
    def overwrite(ops):
        (add := first(ops, "1.add"))["#"] = "1.add_"
        first(ops, "1.softmax")["I"][0] = add["I"][0]

    check_against_paddle(cinn.load(edit_json(folder, overwrite)), "classifier", runs="0")


def test_one_error_lists_all_that_is_unsupported_in_pir(folder):
    def spoil(ops):
        first(ops, "1.hardswish")["#"] = "1.roi_align"
        first(ops, "1.relu6").update({"#": "1.while", "regions": []})
        set_attribute(first(ops, "1.conv2d"), "padding_algorithm", "str", "MIRROR")
        set_attribute(first(ops, "1.softmax"), "temperature", "f32", 2.0)
        set_attribute(first(ops, "1.pool2d"), "pooling_type", "str", "lp")
        first(ops, "1.feed")["O"][0]["TT"]["D"][0]["#"] = "0.t_f16"

    message = refusal(edit_json(folder, spoil))
    for cause in (
        "the operator roi_align",
        "control flow: the operator while",
        "conv2d with padding_algorithm='MIRROR'",
        "the attribute temperature of softmax",
        "pool2d with pooling_type='lp'",
        "the element type float16 (at the input x)",
    ):
        assert cause in message


def test_one_error_lists_all_that_is_unsupported_in_a_legacy_file(folder):
    def spoil(block):
        conv = first(block.ops, "conv2d")
        conv.attrs.add(name="fuse_relu", type=6, b=True)
        conv.inputs.add(parameter="ResidualData", arguments=["x"])
        first(block.ops, "hard_swish").type = "yolo_box"
        (branch := first(block.ops, "relu6")).type = "conditional_block"
        branch.attrs.add(name="sub_block", type=8, block_idx=1)
        masks = next(s for s in first(block.ops, "dropout").outputs if s.parameter == "Mask")
        block.ops[-1].inputs[0].arguments[0] = masks.arguments[0]

    message = refusal(edit_legacy(folder / "model.pdmodel", spoil))
    for cause in (
        "conv2d with fuse_relu=True",
        "the input residual_data of conv2d",
        "the operator yolo_box",
        "control flow: the operator conditional_block",
        "a result of dropout that serves training",
    ):
        assert cause in message


@pytest.mark.parametrize(
    ("case", "type", "change", "message"),
    [
        ("classifier", "dropout", ("is_test", "bool", False), "dropout with is_test=False"),
        ("classifier", "conv2d", ("groups", "str", "two"), "groups cannot be two"),
        ("classifier", "conv2d", ("groups", "i32", 3), "conv2d of .* cannot form 3 groups"),
        ("interpolation", "bicubic_interp", ("align_corners", "bool", False), "an extent of 1"),
        ("interpolation", "bicubic_interp", ("out_w", "i32", -1), r"resized to \[1, -1\]"),
        ("padding", "pad", ("paddings", "i32", 1), "attributes do not fit together"),
    ],
)
def test_an_attribute_that_cannot_be_honoured(tmp_path, case, type, change, message):
    folder = shutil.copytree(FIXTURES / case, tmp_path / case)
    file = edit_json(folder, lambda ops: set_attribute(first(ops, f"1.{type}"), *change))
    assert re.search(message, refusal(file))


def test_an_attribute_that_comes_from_an_input(tmp_path):
    def spoil(ops):
        first(ops, "1.reshape")["I"][1]["%"] = [o for o in ops if o["#"] == "1.feed"][-1]["O"][0][
            "%"
        ]

    file = edit_json(shutil.copytree(FIXTURES / "attention", tmp_path / "model"), spoil)
    assert "the shape of reshape from the input ids, which is not known" in refusal(file)


@pytest.mark.parametrize("graph", ["model.json", "model.pdmodel"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "is cut off: the weight w_9, float32[4], needs 16 more bytes"),
        (lambda data: b"", "is cut off: the weight w_0"),
        (lambda data: data + b"\0\0", "is too long: 2 bytes follow the last weight"),
        (lambda data: b"\x80\x04" + data, "holds no tensor record where the weight w_0"),
        (lambda data: struct.pack("<IQQ", 0, 1, 2**60) + data, "is cut off"),
        (
            lambda data: (FIXTURES / "convolutions" / "model.pdiparams").read_bytes(),
            "w_0 is declared as float32[4, 3, 3, 3], and stored as float32[2, 2, 3, 2]",
        ),
    ],
)
def test_a_bad_weights_file(folder, graph, change, message):
    (file := folder / "model.pdiparams").write_bytes(change(file.read_bytes()))
    assert message in refusal(folder / graph)


def test_missing_weights(folder):
    (folder / "model.pdiparams").unlink()
    assert re.search("weights of .*model.json are missing\n.*model.pdiparams", refusal(folder))
    (folder / "per_weight" / "w_3").unlink()
    assert "w_3 of a weight is missing" in refusal(folder / "per_weight")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_weight_whose_name_leaves_the_folder(folder, is_absolute):
    shutil.copy(folder / "per_weight" / "w_0", folder)

    def rename(block):
        weight = next(each for each in block.vars if each.name == "w_0")
        weight.name = str(folder / "w_0") if is_absolute else "../w_0"

    graph = edit_legacy(folder / "per_weight" / "__model__", rename)
    assert "leaves the model's folder" in refusal(graph)


def test_an_absurd_tensor_for_an_attribute(folder):
    def enlarge(ops):
        shape = next(each for each in first(ops, "1.full")["A"] if each["N"] == "shape")
        shape["AT"]["D"] = [2**31]

    assert "the p of dropout cannot have more than" in refusal(edit_json(folder, enlarge))


def test_an_absurd_size(folder):
    def enlarge(type):
        def change(ops):
            results = first(ops, type)["O"]
            (results if type == "p" else results[0])["TT"]["D"][1] = [2**30] * 2

        return edit_json(folder, change)

    assert "is too large" in refusal(enlarge("1.feed"))
    description = protos.decoded("TensorDesc", b"")
    description.data_type, description.dims[:] = 5, [2**30] * 2
    header = struct.pack("<IQIi", 0, 0, 0, description.ByteSize()) + description.SerializeToString()
    (folder / "model.pdiparams").write_bytes(header)
    assert f"needs {2**62} more bytes, and 0 are left" in refusal(enlarge("p"))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.pdmodel", b"", "it has no operators"),
        ("a.pdmodel", b"version https://git-lfs", "no ProgramDesc message"),
        ("a.json", b'{"base_code": {"magic": "pi', "is not a Paddle graph, or is damaged"),
        ("a.json", b'{"layers": 3}', "the entry 'base_code' is missing"),
        ("a.json", b"[" * 100_000, "is not a Paddle graph, or is damaged"),
        ("a.json", b"\xff", "is not UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_graph(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    assert message in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ops: ops.remove(first(ops, "1.relu6")), "is used, but nothing defines it"),
        (lambda ops: first(ops, "1.conv2d")["I"].pop(), "filter is missing"),
        (lambda ops: first(ops, "1.relu6")["I"].append({"%": 1}), "2 operands, and not 1"),
        (lambda ops: [ops.remove(first(ops, "1.fetch")) for _ in "12"], "it fetches no outputs"),
    ],
)
def test_a_graph_that_does_not_hold_together(folder, change, message):
    assert message in refusal(edit_json(folder, change))


@pytest.mark.parametrize("name", ["model.pdmodel", "model.json", "model.pdiparams"])
def test_damage_anywhere_is_read_or_refused_and_never_crashes(folder, name):
    data, chance, refused = (file := folder / name).read_bytes(), random.Random(0), 0
    for _ in range(100):
        at = chance.randrange(len(data))
        file.write_bytes(data[:at] + bytes([chance.choice(b"\0\1\3\xff-019")]) + data[at + 1 :])
        try:
            load_paddle(folder if name == "model.pdiparams" else file)
        except cinn.CinnError:
            refused += 1
    assert refused > 10


def test_a_folder_with_no_model_or_several(folder, tmp_path):
    assert "there is no Paddle model in" in refusal(tmp_path)
    assert "cannot read" in refusal(tmp_path / "absent.pdmodel")
    shutil.copy(folder / "model.pdmodel", folder / "other.pdmodel")
    assert "several models: model.json, other.pdmodel" in refusal(folder)


def test_without_protobuf_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    protos._classes.cache_clear()
    assert 'pip install "cinn-dialects[paddle]"' in refusal(FIXTURES / "classifier")
