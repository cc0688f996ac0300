"""Normalisations and softmax, written out in plain operators."""

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.idioms.spelling import TOKENS, either_order, one_of, squared
from opcheck.runner.suites.graphs.registry import recipe
from opcheck.spec.dtypes import FLOAT32, INT32, INT64

# Large enough to show, and exact in the float32 attribute that a fused node keeps it in.
_EPSILON = 2.0**-6


def _normalized(g: Builder, x: Wire, deviation: Wire, axes: list[int]) -> Wire:
    variance = g.add("ReduceMean", squared(g, x), axes=axes)
    total = either_order(g, "Add", variance, _EPSILON)
    form = g.choose("root", ["div", "reciprocal"]) if x is deviation else "div"
    form = g.seldom("inverse", [form, "one_over", "power"])
    if form == "power":
        return g.add("Mul", deviation, g.add("Pow", total, -0.5))
    root = g.add("Sqrt", total)
    if form == "div":
        return g.add("Div", deviation, root)
    return g.add(
        "Mul", deviation, g.add("Reciprocal", root) if form == "reciprocal" else g.add("Div", 1, root)
    )


def _in_float32(g: Builder, x: Wire) -> Wire:
    return g.add("Cast", x, to=FLOAT32) if x.dtype is not FLOAT32 and g.flag("in_float32") else x


def _scaled(g: Builder, y: Wire, shape: tuple[int, ...]) -> Wire:
    y = y if y.dtype is g.dtype else g.add("Cast", y, to=g.dtype)
    return either_order(g, "Mul", y, g.weight(shape, 0.5, 2))


def _trailing(g: Builder) -> list[int]:
    return g.seldom("axes", {"last": [-1], "from_front": [2], "last_two": [-2, -1], "middle": [1]})


def written_layer_norm(g: Builder, x: Wire, axes: list[int]) -> Wire:
    wide = _in_float32(g, x)
    mean = g.add("ReduceMean", wide, axes=axes)
    centred = g.add("Sub", wide, mean)
    again = g.add("Sub", wide, mean) if g.seldom("centred", ["once", "twice"]) == "twice" else centred
    shape = x.shape[-len(axes) :]
    return g.add("Add", _scaled(g, _normalized(g, centred, again, axes), shape), g.weight(shape))


@recipe("idiom", 24, 9)
def layer_norm(g: Builder) -> Wire:
    return written_layer_norm(g, g.input(TOKENS, -1, 3), _trailing(g))


@recipe("idiom", 24, 7)
def rms_norm(g: Builder) -> Wire:
    x, axes = g.input(TOKENS), _trailing(g)
    x = g.add("Add", x, g.input(TOKENS)) if g.seldom("residual", {"no": False, "": True}) else x
    wide = _in_float32(g, x)
    return _scaled(g, _normalized(g, wide, wide, axes), x.shape[-len(axes) :])


def layer_norm_node(g: Builder, x: Wire) -> Wire:
    if not g.has("LayerNormalization"):
        return written_layer_norm(g, x, [-1])
    shape = x.shape[-1:]
    return g.add("LayerNormalization", x, g.weight(shape, 0.5, 2), g.weight(shape), axis=-1, epsilon=_EPSILON)


@recipe("idiom", 30, 6, since=17)
def residual_then_layer_norm(g: Builder) -> list[Wire]:
    shape = g.seldom("on", {"tokens": TOKENS, "matrix": (4, 4), "heads": (2, 2, 4, 4)})
    x, skip = g.input(shape), g.input(g.seldom("skip", {"same": shape, "one_row": (*shape[:-2], 1, 4)}))
    bias = g.choose("bias", ["none", "first", "last"])
    x = g.add("Add", x, g.weight((4,))) if bias == "first" else x
    total = either_order(g, "Add", x, skip)
    total = g.add("Add", total, g.weight((4,))) if bias == "last" else total
    axis = g.seldom("axis", [-1, -2, 0])
    sizes = g.seldom("scale", {"normalized": shape[axis:], "last": shape[-1:], "single": (1,)})
    shift = None if g.seldom("shift", {"given": False, "none": True}) else g.weight(sizes)
    epsilon = g.choose("epsilon", [None, 0.25])
    count = g.seldom("outputs", [1, 3])
    return g.add_all(
        "LayerNormalization", count, total, g.weight(sizes, 0.5, 2), shift, axis=axis, epsilon=epsilon
    )


@recipe("idiom", 12, 7, since=13)
def embeddings_then_layer_norm(g: Builder) -> Wire:
    batch, length, width = TOKENS
    kind = g.choose("ids", [INT64, INT32])
    total = g.add(
        "Gather", g.weight((7, width)), g.input((batch, length), g.seldom("lowest", [0, -7]), 6, kind)
    )
    order = np.arange(length)[None]
    places = g.choose(
        "positions", {"counted": order, "offset": order + 2, "each": np.repeat(order, batch, 0)}
    )
    total = g.add("Add", total, g.add("Gather", g.weight((length + 2, width)), g.ints(places)))
    if g.flag("segments"):
        total = g.add(
            "Add", total, g.add("Gather", g.weight((2, width)), g.input((batch, length), 0, 1, kind))
        )
    return layer_norm_node(g, total)


@recipe("idiom", 10, 6)
def group_norm(g: Builder) -> Wire:
    x, groups = g.input((2, 4, 4, 4)), g.choose("groups", [2, 4, 1])
    grouped = g.add("Reshape", x, shape=[0, groups, -1])
    neutral = g.seldom("inner", {"neutral": True, "affine": False})
    inner = [g.number([n] * groups) if neutral else g.weight((groups,), 0.5, 2) for n in (1, 0)]
    y = g.add("InstanceNormalization", grouped, *inner, epsilon=_EPSILON)
    y = g.add("Reshape", y, g.add("Shape", x) if g.flag("computed_shape") else g.ints(x.shape))
    y = g.add("Add", g.add("Mul", y, g.weight((4, 1, 1), 0.5, 2)), g.weight((4, 1, 1)))
    return g.add("Mul", y, g.add("Sigmoid", y)) if g.flag("swish") else y


@recipe("idiom", 8, 6)
def unit_length(g: Builder) -> Wire:
    x, axes = g.input(TOKENS), g.choose("axes", [[-1], [1], [1, 2]])
    form = g.choose("norm", ["clipped", "floored", "shifted"])
    if form == "clipped":
        norm = g.add("Clip", g.add("ReduceL2", x, axes=axes), 2.0)
        return g.add("Div", x, g.add("Expand", norm, g.add("Shape", x)))
    total = g.add("ReduceSum", squared(g, x), axes=axes)
    return g.add("Div", x, g.add("Sqrt", g.add("Max" if form == "floored" else "Add", total, 4.0)))


@recipe("idiom", 6, 6)
def mean_and_variance(g: Builder) -> Wire:
    x, axes = g.input((2, 4, 4, 4), -1, 3), g.choose("axes", [[2, 3], [1, 2, 3], [0, 2, 3]])
    centred = g.add("Sub", x, g.add("ReduceMean", x, axes=axes))
    variance = g.add("ReduceMean", squared(g, centred), axes=axes)
    if g.flag("epsilon_outside"):
        return g.add("Div", centred, g.add("Add", g.add("Sqrt", variance), 0.25))
    return g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, 0.25)))


@recipe("idiom", 10, 6)
def softmax(g: Builder) -> Wire:
    x, axes = g.input(TOKENS), g.choose("axes", [[-1], [1], [0]])
    shifted = g.add("Sub", x, g.add("ReduceMax", x, axes=axes)) if g.flag("shifted") else x
    powers = g.add("Exp", shifted)
    total = g.add("ReduceSum", powers, axes=axes)
    if g.seldom("logarithm", {"no": False, "": True}):
        return g.add("Sub", shifted, g.add("Log", total))
    return one_of(g, "then", ["none", "Log"], g.add("Div", powers, total))
