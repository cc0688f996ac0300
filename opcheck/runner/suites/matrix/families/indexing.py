"""Gathering, scattering, and the operators whose output size depends on values."""

import math
from collections.abc import Sequence

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.movement import RANK6, any_shape, axis_option, payload_edge
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array


def _maybe_negative(c: Draft, indices: Array, sizes: int | Shape) -> Array:
    """Choose whether most indices count from the back, which the spec allows from opset 11."""
    if c.version >= 11 and c.flag("negative"):
        return np.asarray(
            indices - np.asarray(sizes) * (np.arange(indices.size).reshape(indices.shape) % 3 < 2)
        )
    return indices


@declare("Gather")
@timed((8192, 384), form=(8, 512), stored="data")
@timed((1024, 2048), name="last axis", axis="last", form=(1024,))
def gather(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape(
        (4, 3, 5),
        vector=(7,),
        empty=(4, 3, 0),
        rank6=RANK6,
        large=(5, 5, 71),
        huge=(263, 3, 87),
        layer=(300, 128),
    )
    length = shape[axis_option(c, len(shape), negative_since=1)]
    c.require(length)
    form = c.choose("form", {"matrix": (3, 3), "scalar": (), "long": (2 * length + 1,), "empty": (0,)})
    c.set("indices", _maybe_negative(c, c.draw(form, 0, length - 1, dtype=dtypes.INT64), length))
    c.tensor(0, shape, edge=edge)


def _element_indices(c: Draft, shape: Shape, repeats: bool) -> tuple[Array, int]:
    """Choose an axis and indices along it. Also returns the axis's length."""
    axis = axis_option(c, len(shape), negative_since=1)
    form = c.choose("form", ["full", "smaller", "empty"])
    longer = repeats and form == "full"
    sizes = [max(size - (form == "smaller"), 1) for size in shape]
    sizes[axis] = 0 if form == "empty" else shape[axis] + 2 if longer else max(shape[axis] - 1, 1)
    if repeats:
        return c.draw(tuple(sizes), 0, shape[axis] - 1, dtype=dtypes.INT64), shape[axis]
    order = np.argsort(c.rng.random((*sizes[:axis], shape[axis], *sizes[axis + 1 :])), axis=axis)
    return order.take(range(sizes[axis]), axis), shape[axis]


def _indexed_shape(c: Draft) -> Shape:
    return c.shape((4, 3, 5), vector=(7,), rank6=RANK6, large=(5, 3, 71), huge=(3, 149, 151))


@declare("GatherElements")
@timed((1024, 1024), axis="last")
def gather_elements(c: Draft) -> None:
    edge, shape = payload_edge(c), _indexed_shape(c)
    c.set("indices", _maybe_negative(c, *_element_indices(c, shape, repeats=True)))
    c.tensor(0, shape, edge=edge)


@declare("GatherND")
@timed((64, 256, 128), form=(8192,))
def gather_nd(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((3, 3, 4, 5), rank6=(2, 2, 3, 2, 1, 3), large=(2, 3, 5, 37))
    batch = c.option("batch_dims", [None, 1, 2]) or 0
    depth = c.choose("depth", {"2": 2, "1": 1, "all": len(shape) - batch})
    outer = shape[:batch] + c.choose("form", {"list": (4,), "single": (), "matrix": (2, 3), "empty": (0,)})
    sizes = shape[batch : batch + depth]
    c.set("indices", _maybe_negative(c, c.rng.integers(0, sizes, (*outer, depth)), sizes))
    c.tensor(0, shape, edge=edge)


def _reduction(c: Draft) -> str:
    """Choose how updates combine. Only numbers have sums, and only real ones have an order."""
    modes = []
    if c.dtype.kind not in ("string", "bool"):
        modes += ["add", "mul"]
    if c.dtype.kind not in ("string", "bool", "complex"):
        modes += ["max", "min"] * (c.version >= 18) + ["mean"] * (c.version >= 29)
    return c.option("reduction", [None, *modes], crossed=c.cell.is_latest or c.cell.is_main) or "none"


def _scattered_values(c: Draft, shape: Shape, updates: Shape, reduction: str, edge: str) -> None:
    low, high = None, None
    if reduction == "mul":
        low, high = (
            (0.5, 1.5) if c.dtype.kind in ("float", "complex") else (-2, 2) if c.dtype.bits > 8 else (-1, 1)
        )
    elif reduction in ("add", "mean") and c.dtype.is_integer:
        reach = int(c.dtype.max) // 80 if edge else 9
        low, high = -reach, reach
    for name, size in (("data", shape), ("updates", updates)):
        c.tensor(
            name,
            size,
            low,
            high,
            edge=edge if reduction == "none" else "close" if edge and low is None else "",
        )


def _scatter_edge(c: Draft, reduction: str) -> str:
    if reduction == "none":
        return payload_edge(c)
    return c.edge("big") if reduction != "mul" and c.dtype.bits >= 32 else ""


@declare("Scatter", "ScatterElements")
@timed((1024, 1024), axis="last")
def scatter_elements(c: Draft) -> None:
    reduction = _reduction(c)
    edge, shape = _scatter_edge(c, reduction), _indexed_shape(c)
    indices, length = _element_indices(c, shape, repeats=reduction != "none")
    c.set("indices", _maybe_negative(c, indices, length))
    _scattered_values(c, shape, indices.shape, reduction, edge)


@declare("ScatterND")
@timed((64, 256, 128), form=(4096,))
def scatter_nd(c: Draft) -> None:
    reduction = _reduction(c)
    edge = _scatter_edge(c, reduction)
    shape = c.shape((6, 3, 4), rank6=(6, 1, 2, 2, 1, 3), large=(7, 3, 53))
    depth = c.choose("depth", {"2": 2, "1": 1, "all": len(shape)})
    outer = c.choose("form", {"list": (5,), "single": (), "matrix": (2, 3), "empty": (0,)})
    places = c.rng.permutation(math.prod(shape[:depth]))[: math.prod(outer)]
    if reduction != "none":
        places = places[np.arange(len(places)) % 3]
    indices = np.stack(np.unravel_index(places, shape[:depth]), axis=-1).reshape(*outer, depth)
    c.set("indices", _maybe_negative(c, indices, shape[:depth]))
    _scattered_values(c, shape, outer + shape[depth:], reduction, edge)


@declare("TensorScatter")
@timed((2, 8, 1024, 64), length=1, with_write_indices=True)
def tensor_scatter(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((3, 4, 5, 4), rank3=(3, 5, 4), large=(3, 4, 23, 5))
    axis = c.option("axis", [None, 1, -1])
    length = c.choose("length", {"2": 2, "1": 1, "all": shape[axis]})
    if c.present("write_indices"):
        circular = c.option("mode", [None, "circular"]) == "circular"
        room = shape[axis] - length
        places = [shape[axis] - 1, 1, 2 * shape[axis] + 1] if circular else [room, 0, room // 2]
        c.set("write_indices", np.resize(places, shape[0]))
    update = list(shape)
    update[axis] = length
    c.tensor("past_cache", shape, edge=edge)
    c.tensor("update", tuple(update), edge=edge)


@declare("OneHot")
@timed((8, 256), data="int64", classes=1000)
def one_hot(c: Draft) -> None:
    shape = c.shape((2, 3), vector=(7,), empty=(0, 3), rank5=(2, 1, 2, 1, 3), large=(5, 43))
    axes = {"default": None, "first": 0, "middle": 1, "last": len(shape)}
    c.option("axis", axes | ({"neg2": -2, "negrank": -len(shape) - 1} if c.version >= 11 else {}))
    signed = c.version >= 11 and c.dtype.kind != "uint"
    edge = c.edge("outside", *["from_back"] * signed, *["fractions"] * c.dtype.is_float)
    depth = c.fixed("classes", 5)
    pools: dict[str, Sequence[float]] = {
        "": list(range(depth)),
        "outside": [5, 9, 1, 100] + [-6, -9] * signed + [2**32 + 1] * (c.dtype is dtypes.INT64),
        "from_back": [-1, -5, -2, 3],
        "fractions": [0.75, 1.5, 2.25, 3.875],
    }
    c.set("indices", samples.from_pool(c.rng, c.dtype, shape, pools[edge]))
    c.dtype_of("depth", among=[dtypes.INT64, *c.allowed("depth")])
    c.set("depth", [depth] if c.flag("depth_in_vector") else depth)
    values = c.dtype_of("values", among=[dtypes.FLOAT32, *c.allowed("values")])
    c.set("values", [False, True] if values is dtypes.BOOL else c.draw((2,), edge="big", dtype=values))


@declare("Compress")
@timed((1024, 1024))
def compress(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((4, 3, 5), vector=(7,), rank6=RANK6, large=(5, 3, 71))
    length = shape[axis_option(c, len(shape), required=True)] if c.flag("with_axis") else math.prod(shape)
    form = c.choose("condition", ["mixed", "short", "none", "all"])
    condition = (
        np.full(length, form == "all") if form in ("none", "all") else c.draw((length,), dtype=dtypes.BOOL)
    )
    c.set("condition", condition[: max(length - 2, 1)] if form == "short" else condition)
    c.tensor(0, shape, edge=edge)


@declare("Unique")
@timed((200_000,), distinct=50_000)
def unique(c: Draft) -> None:
    edge = c.edge("close", "negative") if c.dtype.kind != "string" else ""
    shape = c.shape((5, 4, 3), vector=(13,), single=(1,), empty=(0,), large=(71, 3, 5))
    # Complex numbers have no ascending order.
    c.option("sorted", [0] if c.dtype.kind == "complex" else [None, 0])
    axis = axis_option(c, len(shape), required=True) if len(shape) > 1 and c.flag("with_axis") else None
    outputs = {"all": (0, 1, 2), "none": (), "indices": (0,), "inverse": (1,), "counts": (2,)}
    for position in c.choose("outputs", outputs):
        c.output(("indices", "inverse_indices", "counts")[position])
    distinct = c.fixed("distinct", 7 if axis is None else 3)
    values = samples.from_pool(c.rng, c.dtype, shape, c.draw((distinct,), edge=edge))
    c.set(
        0,
        values
        if axis is None
        else values.take(c.rng.permutation(shape[axis]) % (shape[axis] // 2 + 1), axis),
    )


@declare("NonZero")
@timed((1024, 1024))
def nonzero(c: Draft) -> None:
    if c.dtype is dtypes.STRING:  # the spec does not say which string is zero, so there are none
        c.tensor(0, (0, 3))
        return
    edge = c.edge("zeros", "nan", "tiny", "extremes")
    shape = any_shape(c)
    c.require(shape)  # old versions do not say what a scalar gives
    share = c.choose("zeros", {"some": 0.5, "none": 0, "all": 1})
    values = c.draw(shape, 1 if c.dtype.kind == "uint" else None, edge=edge)
    if edge == "extremes" and c.dtype.is_integer:  # not zero, though its lower half is
        values = samples.sprinkled(c.rng, values, [1 << c.dtype.bits - 2], 0.4)
    c.set(0, np.where(c.rng.random(shape) < share, values.dtype.type(0), values))
