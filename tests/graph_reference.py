"""Operators of graphs in plain NumPy, and running a graph with only some of its passes."""

import math

import numpy as np

import cinn_dialects as cinn
from cinn_dialects.passes.pipelines import GRAPH_PIPELINE, make_pass, run_passes
from cinn_dialects.program import Program

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def gelu(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def rms_norm(x, epsilon, axes=-1):
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def layer_norm(x, epsilon, axes=-1):
    return rms_norm(x - x.mean(axes, keepdims=True), epsilon, axes)


def batch_norm(x, scale, bias, mean, variance, epsilon=1e-5):
    scale, bias, mean, variance = (
        np.reshape(each, (-1, *[1] * (x.ndim - 2))).astype(float)
        for each in (scale, bias, mean, variance)
    )
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias


def windows(x, size, stride=1, padding=0, dilation=1, border=0.0):
    """`[N, C, H, W, size, size]`"""
    x = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=border)
    reach = (size - 1) * dilation + 1
    every = np.lib.stride_tricks.sliding_window_view(x, (reach, reach), (2, 3))
    return every[:, :, ::stride, ::stride, ::dilation, ::dilation]


def conv2d(x, w, stride=1, padding=0, dilation=1, groups=1):
    cells = windows(x.astype(float), w.shape[2], stride, padding, dilation)
    pairs = zip(np.split(cells, groups, 1), np.split(w, groups))
    parts = [np.tensordot(part, filters, ([1, 4, 5], [1, 2, 3])) for part, filters in pairs]
    return np.concatenate(parts, -1).transpose(0, 3, 1, 2)


def conv2d_transpose(x, w, stride=1, padding=0, groups=1):
    (batch, _, height, width), size = x.shape, w.shape[2]
    shape = [(extent - 1) * stride + size for extent in (height, width)]
    result = np.zeros((batch, w.shape[1] * groups, *shape))
    for a, b in np.ndindex(size, size):
        pairs = zip(np.split(x.astype(float), groups, 1), np.split(w[:, :, a, b], groups))
        parts = [np.einsum("nchw,cm->nmhw", part, taps) for part, taps in pairs]
        result[:, :, a::stride, b::stride][:, :, :height, :width] += np.concatenate(parts, 1)
    return result[:, :, padding : shape[0] - padding, padding : shape[1] - padding]


def after(program, *passes):
    """A copy of a program after some passes."""
    run_passes(module := program.module.clone(), passes)
    module.verify()
    return Program(module)


def operators(program):
    """Those of a graph's instructs, in order, without the literals."""
    return [op.op_type for op in program.function.instructs if op.op_type != "full"]


def lowered(program, without=(), places=()):
    """A graph as calls of functions, by all its passes but some."""
    picking = make_pass("cinn-pick-kernels", valid_places=tuple(places))
    names = (name for name in GRAPH_PIPELINE if name not in without)
    passes = (picking if name == picking.name else name for name in names)
    return after(program, make_pass("cinn-set-target", threads=2), *passes)


def run_as_written(program, *inputs):
    """The results of a graph that no pass has improved."""
    needed = ("cinn-infer-shapes", "cinn-lower-graph")
    return cinn.build(lowered(program, set(GRAPH_PIPELINE) - set(needed)), "numpy")(*inputs)
