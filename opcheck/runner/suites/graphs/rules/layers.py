"""Rules for products, windows, normalisations and reductions."""

from math import prod, sqrt
from typing import Any

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.rules.operands import axis_of, distinct, filled, rule, storage
from opcheck.runner.suites.matrix.samples import Shape

_OF_FLOATS = ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")  # open for integers


def weights(g: Builder, x: Wire, shape: Shape, terms: int, name: str = "weights") -> Wire:
    """Small enough that a sum of `terms` products stays near the size of `x`."""
    reach = 2 / sqrt(terms) if x.dtype.is_float else 3
    return g.value(g.draw(shape, None, reach, x.dtype), storage(g, name))


@rule("MatMul")
def matmul(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank)
    on_right = g.seldom("side", {"left": False, "right": True}) if x.rank > 1 else False
    depth = x.shape[-2 if on_right else -1]
    matrix = (3, depth) if on_right else (depth, 3)
    forms = {"square": (depth, depth), "matrix": matrix, "vector": (depth,)}
    forms |= {"batched": (*x.shape[:-2], depth, depth), "more_axes": (2, *(1,) * (x.rank - 2), *matrix)}
    forms["one_column"] = (1, depth) if on_right else (depth, 1)
    other = weights(g, x, g.choose("by", distinct(forms)), depth)
    return g.add(op, other, x) if on_right else g.add(op, x, other)


@rule("Gemm")
def gemm(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank == 2 and x.dtype.is_float)
    place = g.seldom("as", ["a", "b", "c"])
    flip_a, flip_b = g.choose("transposes", {"none": (0, 0), "b": (0, 1), "a": (1, 0), "both": (1, 1)})
    side = x.shape[0]
    rows, depth, columns = {
        "a": (*x.shape[:: -1 if flip_a else 1], side),
        "b": (side, *x.shape[:: -1 if flip_b else 1]),
        "c": (side, 3, x.shape[1]),
    }[place]
    a = x if place == "a" else g.input((rows, depth)[:: -1 if flip_a else 1], dtype=x.dtype)
    b = x if place == "b" else weights(g, x, (depth, columns)[:: -1 if flip_b else 1], depth)
    c: Wire | None = x
    if place != "c":
        biases = {
            "none": None,
            "vector": (columns,),
            "scalar": (),
            "column": (rows, 1),
            "whole": (rows, columns),
        }
        shape = g.choose("bias", biases)
        c = None if shape is None else g.weight(shape, dtype=x.dtype)
    scales = {"none": (None, None), "alpha": (0.5, None), "beta": (None, -1.5), "beta_0": (None, 0.0)}
    alpha, beta = g.choose("scaled", scales)
    return g.add(op, a, b, c, transA=flip_a or None, transB=flip_b or None, alpha=alpha, beta=beta)


def _window(g: Builder, x: Wire, forms: list[str]) -> tuple[list[int], dict[str, Any]]:
    """A kernel's sizes, and the attributes that slide it."""
    count = x.rank - 2
    g.require(1 <= count <= 3 and min(x.shape[2:]) >= 2)
    windows: dict[str, tuple[int, dict[str, Any]]] = {
        "plain": (2, {}),
        "padded": (3, {"pads": [1] * 2 * count}),
        "point": (1, {}),
        "strided": (2, {"strides": [2] * count}),
        "unevenly_padded": (2, {"pads": [0] * count + [1] * count}),
        "same_upper": (2, {"auto_pad": "SAME_UPPER"}),
        "valid": (2, {"auto_pad": "VALID"}),
        "dilated": (2, {"dilations": [2] * count, "pads": [1] * 2 * count}),
        "padded_point": (1, {"pads": [1] * 2 * count}),
        "ceil": (2, {"strides": [2] * count, "ceil_mode": 1}),
    }
    size, attributes = windows[g.choose("window", [*list(windows)[:5], *forms])]
    return [size] * count, attributes


@rule("Conv", "ConvTranspose")
def convolution(g: Builder, op: str, x: Wire) -> Wire:
    forward = op == "Conv"
    kernel, attributes = _window(g, x, ["same_upper", "valid", "dilated", "padded_point"] if forward else [])
    channels = x.shape[1]
    groups = {"one": 1, "depthwise": channels} | ({"two": 2} if channels % 2 == 0 else {})
    group = g.choose("group", groups)
    filters = channels * g.seldom("filters", {"same": 1, "doubled": 2})
    shape = (filters, channels // group) if forward else (channels, filters // group)
    w = weights(g, x, (*shape, *kernel), channels // group * prod(kernel))
    bias = g.value(g.draw((filters,), dtype=x.dtype), storage(g, "bias_held")) if g.flag("bias") else None
    return g.add(op, x, w, bias, kernel_shape=kernel, group=group if group > 1 else None, **attributes)


@rule("MaxPool", "AveragePool", "LpPool")
def pool(g: Builder, op: str, x: Wire) -> list[Wire]:
    kernel, attributes = _window(g, x, ["same_upper", "valid", *["ceil"] * g.has(op, "ceil_mode")])
    if op == "AveragePool" and "ceil_mode" not in attributes:  # where it is open whether an overhang counts
        attributes["count_include_pad"] = g.choose("count_include_pad", [None, 1])
    count = g.seldom("outputs", [1, 2]) if op == "MaxPool" else 1
    return g.add_all(op, count, x, kernel_shape=kernel, **attributes)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank >= 3)
    return g.add(op, x)


@rule("BatchNormalization")
def batch_normalization(g: Builder, op: str, x: Wire) -> list[Wire]:
    g.require(x.rank >= 2)
    channels, origin = x.shape[1:2], storage(g)
    scale = g.value(filled(g, channels, x.dtype, g.choose("scale", ["positive", "negative", "one"])), origin)
    bias, mean, variance = (g.weight(channels, low, 2, x.dtype) for low in (-2, -2, 0.25))
    epsilon = g.choose("epsilon", [None, 0.25])
    if g.has(op, "training_mode") and x.size > 2 * channels[0] and g.seldom("training", [0, 1]):
        return g.add_all(op, 3, x, scale, bias, mean, variance, epsilon=epsilon, training_mode=1)
    return [g.add(op, x, scale, bias, mean, variance, epsilon=epsilon)]


@rule("LayerNormalization", "RMSNormalization")
def trailing_normalization(g: Builder, op: str, x: Wire) -> list[Wire]:
    axis = g.seldom("axis", [-1, -2] if x.rank > 1 else [-1])
    g.require(x.rank and prod(x.shape[axis:]) > 2)
    layer = op == "LayerNormalization"
    scale = g.value(filled(g, x.shape[axis:], x.dtype, g.choose("scale", ["positive", "one"])), storage(g))
    bias = g.weight(x.shape[axis:], dtype=x.dtype) if layer and g.flag("bias") else None
    count = g.seldom("outputs", [1, 3]) if layer else 1
    return g.add_all(op, count, x, scale, bias, axis=axis, epsilon=g.choose("epsilon", [None, 0.25]))


@rule("Softmax", "LogSoftmax")
def softmax(g: Builder, op: str, x: Wire) -> Wire:
    default = x.rank > 1 and g.seldom("axis_given", {"yes": False, "no": True})
    return g.add(op, x, axis=None if default else axis_of(g, x.rank))


@rule("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceSumSquare", *_OF_FLOATS)
def reduction(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank and (x.dtype.is_float or op not in _OF_FLOATS))
    forms: dict[str, list[int] | None] = {"last": [-1], "all": None, "first": [0]}
    if x.rank > 1:
        forms |= {"second": [1], "outer": [x.rank - 1, 0]}
    if x.rank > 2:
        forms["spatial"] = list(range(2, x.rank))
    if 1 in x.shape:
        forms["lone"] = [x.shape.index(1)]
    if g.has(op, "noop_with_empty_axes"):
        forms["none"] = []
    axes = g.choose("over", forms)
    noop = 1 if axes == [] else None
    return g.add(
        op, x, axes=axes or None, keepdims=g.choose("keepdims", [None, 0]), noop_with_empty_axes=noop
    )


@rule("ArgMax", "ArgMin")
def arg_reduction(g: Builder, op: str, x: Wire) -> Wire:
    g.require(g.opset >= 12)  # before that, nothing says which of two equal values is meant
    last = g.seldom("select_last_index", [None, 1])
    return g.add(
        op, x, axis=axis_of(g, x.rank), keepdims=g.choose("keepdims", [None, 0]), select_last_index=last
    )


@rule("TopK")
def top_k(g: Builder, op: str, x: Wire) -> list[Wire]:
    axis = axis_of(g, x.rank)
    count = g.choose("k", {"1": 1, "all": x.shape[axis]})
    return g.add_all(op, 2, x, g.ints([count]), axis=axis, largest=g.choose("largest", [None, 0]))


@rule("CumSum")
def running_total(g: Builder, op: str, x: Wire) -> Wire:
    options = {name: g.seldom(name, [None, 1]) for name in ("exclusive", "reverse")}
    return g.add(op, x, g.ints(axis_of(g, x.rank)), **options)
