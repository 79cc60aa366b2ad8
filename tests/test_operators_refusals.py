"""What the operators refuse, and how they say so."""

import re

import pytest

import cinn_dialects as cinn

N = cinn.size("N")
ALL = {"axes": [0], "starts": [0], "ends": [9]}

# Each operand is written as its type and its extents.
REFUSALS = [
    ("sqrt", "i32 3", {}, "floats are needed, not i32"),
    ("clz", "f32 3", {}, "integers are needed, not f32"),
    ("scale", "i32 3", {"scale": 0.5}, "floats are needed, not i32"),
    ("hard_swish", "f32 3", {"scale": 0}, "the scale cannot be 0"),
    ("dropout_infer", "f32 3", {"probability": 2}, "a probability is from 0 to 1, not 2"),
    ("add", "f32 3, f64 3", {}, "the operands need one type, not f32 and f64"),
    ("add", "f32 3, f32 4", {}, "cannot broadcast [3] with [4], whose extents differ: 3 and 4"),
    ("add", "f32 2 3, f32 3", {"axis": 2}, "[2, 3] and [3] cannot line up at axis 2"),
    ("divide", "i32 3, i32 3", {}, "floats are needed, not i32"),
    ("left_shift", "f32 3, f32 3", {}, "integers are needed, not f32"),
    ("select", "f32 3, f32 3, f32 3", {}, "a condition must be bool, not f32"),
    ("reduce_sum", "f32 3", {"axes": [1]}, "there is no axis 1 in a tensor of 1 axis"),
    ("reduce_sum", "f32 3", {"axes": [0, -1]}, "the axes [0, -1] hold one twice"),
    ("reduce_max", "f32 2 0", {"axes": [1]}, "axis 1 is empty, so it has no max"),
    ("argmin", "f32 0", {}, "axis 0 is empty, so it has no argmin"),
    ("layer_norm", "f32 3, f32 2 3", {}, "cannot broadcast [2, 3] to [3]"),
    ("instance_norm", "f32 1 4 2, f32 4, f32 3", {}, "the channels and their parameters differ"),
    ("group_norm", "f32 1 4 2, f32 4, f32 4", {"groups": 3}, "4 channels cannot form 3 groups"),
    ("max_pool", "f32 4 4", {"size": 2}, "a tensor of at least 3 axes is needed"),
    ("max_pool", "f32 1 1 4", {"size": [2, 2]}, "one size is needed for each of 1 axes"),
    ("max_pool", "f32 1 1 4", {"size": 5}, "a window of 5 does not fit in an extent of 4"),
    ("max_pool", "f32 1 1 4", {"size": 0}, "a window cannot be empty"),
    ("avg_pool", "f32 1 1 4", {"size": 2, "stride": 0}, "stride needs 1 number of at least 1"),
    ("avg_pool", "f32 1 1 4", {"size": 2, "padding": -1}, "padding needs a number or a pair"),
    ("adaptive_avg_pool", "f32 1 1 4", {"size": 0}, "needs extents of at least 1"),
    ("matmul", "f32 2 3, f32 4", {}, "the extents that are multiplied differ: 3 and 4"),
    ("matmul", "f32 3, f64 3", {}, "the operands need one type, not f32 and f64"),
    ("mul", "f32 2 3, f32 3", {}, "[3] is no matrix with rows of 1 axes"),
    ("conv2d", "f32 1 4 5, f32 2 3 1", {}, "the channels of the images and of the filters differ"),
    ("conv2d", "f32 1 4 5, f32 3 2 1", {"groups": 2}, "3 channels cannot form 2 groups"),
    ("conv2d", "f32 1 1 5, f32 2 1 1, f32 3", {}, "the bias and the output channels differ"),
    ("depthwise_conv2d", "f32 1 N 5, f32 2 1 1", {}, "channels must be a constant, not N"),
    ("conv2d_transpose", "f32 1 1 2, f32 1 1 2", {"padding": "same"}, "its padding as numbers"),
    ("conv2d_transpose", "f32 1 1 2, f32 1 1 2", {"padding": 2}, "leaves an extent of -1"),
    ("einsum", "f32 2", {"equation": "i,j"}, "'i,j' has 2 terms for 1 operands"),
    ("einsum", "f32 2", {"equation": "i.."}, "'i..' is not letters with at most one ellipsis"),
    ("einsum", "f32 2", {"equation": "ij"}, "'ij' does not label 1 axes"),
    ("einsum", "f32 2", {"equation": "i->j"}, "the result 'j' needs distinct labels"),
    ("einsum", "f32 2, f32 3", {"equation": "i,i"}, "extents differ: 2 and 3"),
    ("arange", "", {"stop": 3, "step": 0}, "the range from 0 to 3 in steps of 0 has no end"),
    ("arange", "", {"stop": N, "step": 0.5}, "a range with a symbolic limit needs whole numbers"),
    ("transpose", "f32 2 3", {"axes": [1]}, "[1] is not an order of all the axes"),
    ("reshape", "f32 6", {"shape": [4, -1]}, "cannot reshape to [4, -1]: the elements differ"),
    ("reshape", "f32 0", {"shape": [0, -1]}, "the -1 in [0, -1] could be anything"),
    ("flatten", "f32 2 3", {"start": 1, "stop": 0}, "axis 0 comes before axis 1"),
    ("squeeze", "f32 2", {"axes": 0}, "cannot drop axis 0"),
    ("broadcast_to", "f32 2", {"shape": [1]}, "cannot broadcast [2] to [1], whose extents differ"),
    ("concat", "f32 2 3, f32 2 4", {}, "the extents of axis 1 differ: 3 and 4"),
    ("stack", "f32 2, f32 3", {}, "the extents of axis 1 differ: 2 and 3"),
    ("split", "f32 5", {"sections": 2}, "an extent of 5 has no 2 equal parts"),
    ("split", "f32 5", {"sections": [-1, -1]}, "at most one -1"),
    ("split", "f32 5", {"sections": [2, 2]}, "the sum of the sections and the extent differ"),
    ("split", "f32 5", {"sections": [6, -1]}, "a section cannot have the length -1"),
    ("slice", "f32 5", ALL | {"steps": [0]}, "the step of a slice cannot be 0"),
    ("slice", "f32 5", ALL | {"ends": []}, "a start, an end and a step are needed"),
    ("slice_assign", "f32 5, f32 4", ALL, "cannot broadcast [4] to [5]"),
    ("repeat", "f32 5", {"repeats": -1}, "cannot repeat -1 times"),
    ("tile", "f32 5", {"repeats": [-2]}, "cannot repeat -2 times"),
    ("roll", "f32 5", {"shifts": [1, 2], "axes": 0}, "the shifts [1, 2] do not match the axes [0]"),
    ("pad", "f32 5", {"pads": [[1]]}, "pads needs a [before, after] for each of 1 axes"),
    ("pad", "f32 5", {"pads": [[-3, -3]]}, "the padding leaves an extent of -1"),
    ("pad", "f32 0", {"pads": [[1, 0]], "mode": "edge"}, "no element for the edge padding to copy"),
    ("gather", "f32 5, f32 2", {}, "integers are needed, not f32"),
    ("gather_elements", "f32 5 2, i32 1 3", {}, "indices are longer than the tensor on axis 1"),
    ("gather_nd", "f32 5, i32 2", {}, "each index must have from 1 to 1 subscripts, not 2"),
    ("gather_nd", "f32 5, i32 1", {"batch_dims": 1}, "batch_dims must be below both ranks"),
    ("gather_nd", "f32 5 2, i32 4 1", {"batch_dims": 1}, "the batch extents differ: 5 and 4"),
    ("lookup_table", "f32 5 2, i32 1", {"padding_idx": -2}, "must be a row or -1, not -2"),
    ("scatter_elements", "f32 5, i32 2, f32 3", {}, "updates and of their places differ: 3 and 2"),
    ("scatter_add", "f32 5 2, f32 1 3, i32 1", {}, "updates and of their places differ: 3 and 2"),
    ("top_k", "f32 5", {"k": 6}, "cannot take 6 of 5 elements"),
    ("resize", "f32 5", {"sizes": [2], "scales": [0.0]}, "scales needs a positive number"),
    ("resize", "f32 5", {"sizes": [-2]}, "cannot resize to an extent of -2"),
    ("resize", "f32 0", {"sizes": [2]}, "an empty axis has no pixels to resize"),
    ("resize", "u8 5", {"sizes": [2], "mode": "linear"}, "floats are needed, not u8"),
    ("resize", "f32 5", {"sizes": [2], "roi": [0]}, "roi needs a start for each of 1 axes"),
    ("grid_sample", "f32 1 1 2 2, f32 1 2 2 3", {}, "the axes of an image differ: 3 and 2"),
    ("grid_sample", "f32 1 1 2 2, f32 2 2 2 2", {}, "the numbers of images and of grids differ"),
    ("grid_sample", "f32 1 1 0 2, f32 1 2 2 2", {}, "an empty image has no pixels to sample"),
]


@pytest.mark.parametrize("name, operands, attrs, message", REFUSALS, ids=[r[0] for r in REFUSALS])
def test_a_refusal_names_the_operator_and_the_cause(name, operands, attrs, message):
    net = cinn.NetBuilder()
    inputs = [
        net.create_input(dtype, [int(e) if e.isdigit() else e for e in extents])
        for dtype, *extents in map(str.split, filter(None, operands.split(",")))
    ]
    with pytest.raises(cinn.CinnError, match=rf"{name}\(.*{re.escape(message)}"):
        net.custom_instr(name, inputs, attrs)
