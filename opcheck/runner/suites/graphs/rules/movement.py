"""Rules for the operators that move elements, each with its forms that change nothing."""

from math import prod

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.rules.operands import axis_of, distinct, rule, storage
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes

_END = int(dtypes.INT64.max)


def permutations(rank: int) -> dict[str, Shape]:
    axes = tuple(range(rank))
    return distinct(
        {
            "last_two": axes[:-2] + axes[:-3:-1],
            "identity": axes,
            "channels_last": axes[:1] + axes[2:] + axes[1:2],
            "channels_first": axes[:1] + axes[1:][-1:] + axes[1:-1],
            "first_two": axes[:2][::-1] + axes[2:],
            "heads": axes[:-3] + axes[-3:-1][::-1] + axes[-1:],
            "rotated": axes[1:] + axes[:1],
            "first_before_last": axes[1:-1] + axes[:-1][:1] + axes[-1:],
        }
    )


@rule("Transpose")
def transpose(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank)
    return g.add(op, x, perm=g.choose("perm", {**permutations(x.rank), "reversed": None}))


@rule("Reshape")
def reshape(g: Builder, op: str, x: Wire) -> Wire:
    shape = x.shape
    forms = {"flat": (-1,), "same": shape, "leading_one": (1, *shape), "trailing_one": (*shape, 1)}
    if x.rank >= 2:
        forms |= {
            "rows": (-1, shape[-1]),
            "copied_first": (0, -1),
            "copied_second": (-1, 0),
            "swapped": (*shape[:-2], shape[-1], shape[-2]),
            "merged_last": (*shape[:-2], prod(shape[-2:])),
            "moved_one": (*(n for n in shape if n != 1), *(n for n in shape if n == 1)),
        }
    if x.rank and shape[-1] % 2 == 0:
        forms["split_last"] = (*(0,) * (x.rank - 1), 2, -1)
    target = g.choose("to", distinct(forms))
    literal = 0 not in target and g.has(op, "allowzero") and g.seldom("allowzero", [0, 1])
    return g.add(op, x, shape=list(target), allowzero=literal or None)


@rule("Flatten")
def flatten(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank)
    return g.add(op, x, axis=g.choose("axis", {"default": None, "0": 0, "neg1": -1, "rank": x.rank}))


@rule("Squeeze")
def squeeze(g: Builder, op: str, x: Wire) -> Wire:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    forms: dict[str, list[int] | None] = {"all": None}
    if ones:
        forms = {"first": ones[:1], "from_back": [ones[-1] - x.rank], "listed": ones[::-1]} | forms
    return g.add(op, x, axes=g.choose("axes", forms))


@rule("Unsqueeze")
def unsqueeze(g: Builder, op: str, x: Wire) -> Wire:
    forms = {"0": [0], "neg1": [-1], "both_ends": [-1, 0]}
    if x.rank:
        forms |= {"1": [1], "neg2": [-2], "unordered": [2, 0]}
    return g.add(op, x, axes=g.choose("axes", forms))


@rule("Expand")
def expand(g: Builder, op: str, x: Wire) -> Wire:
    forms = {
        "more_axes": (2, *x.shape),
        "same": x.shape,
        "ones": (1,) * x.rank,
        "one": (1,),
        "leading_one": (1, *x.shape),
        "higher_rank_ones": (1,) * (x.rank + 1),
        "widened": tuple(3 if size == 1 else 1 for size in x.shape),
    }
    return g.add(op, x, shape=list(g.choose("to", distinct(forms))))


@rule("Tile")
def tile(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank)
    ones = (1,) * (x.rank - 1)
    forms = {"last": (*ones, 2), "ones": (1, *ones), "first": (2, *ones)}
    forms["lone_axes"] = tuple(3 if size == 1 else 1 for size in x.shape)
    return g.add(op, x, repeats=list(g.choose("repeats", distinct(forms))))


@rule("Concat")
def concat(g: Builder, op: str, x: Wire) -> Wire:
    axis = axis_of(g, x.rank)
    form = g.choose("with", ["after", "alone", "before", "itself", "empty", "around"])
    if form in ("alone", "itself"):
        return g.add(op, *[x] * (1 + (form == "itself")), axis=axis)
    shape = list(x.shape)
    shape[axis] = {"empty": 0, "before": 1}.get(form, shape[axis])
    other = g.value(g.draw(tuple(shape), dtype=x.dtype), g.choose("held", {"fed": "fed", "stored": None}))
    return g.add(op, *{"before": [other, x], "around": [x, other, x]}.get(form, [x, other]), axis=axis)


@rule("Split")
def split(g: Builder, op: str, x: Wire) -> list[Wire]:
    axis = axis_of(g, x.rank)
    length = x.shape[axis]
    form = g.choose("into", ["uneven", "one", "equal"] if length > 1 else ["one"])
    if form == "uneven":
        return g.add_all(op, 2, x, axis=axis, split=[length - 1, 1])
    count = 1 if form == "one" else 2 if length % 2 == 0 else length
    g.require(count <= 5)
    return g.add_all(op, count, x, axis=axis, num_outputs=count if g.has(op, "num_outputs") else None)


@rule("Slice")
def slice_(g: Builder, op: str, x: Wire) -> Wire:
    axis = axis_of(g, x.rank)
    length = x.shape[axis]
    forms = {
        "tail": (1, _END, None),
        "whole": (0, _END, None),
        "exactly_whole": (0, length, 1),
        "head": (0, -1, None),
        "last": (-1, _END, 1),
        "every_other": (0, _END, 2),
        "odd": (1, length, 2),
        "reversed": (-1, -_END - 1, -1),
        "backward": (length - 1, 0, -1),
    }
    start, end, step = g.choose("part", forms)
    axes = None if axis == 0 and step is None else [axis]
    return g.add(op, x, starts=[start], ends=[end], axes=axes, steps=step and [step])


@rule("Pad")
def pad(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank and x.dtype.kind not in ("string", "complex") and not x.dtype.is_narrow)
    spatial = list(range(2, x.rank)) or [x.rank - 1]
    forms = {
        "even": (spatial, 1, 1),
        "zero": (spatial, 0, 0),
        "uneven": (spatial, 0, 1),
        "wide": (spatial, 2, 2),
        "cropping": (spatial, -1, 0),
        "shifting": (spatial[-1:], 1, -1),
        "channels": ([min(1, x.rank - 1)], 1, 1),
        "first_axis": ([0], 1, 0),
    }
    axes, before, after = g.choose("pads", forms)
    fill = g.choose("with", ["default", "zero", "value", "edge", "reflect"], "type")
    mode = fill if fill in ("edge", "reflect") else None
    # The spec decides neither a reflection wider than its axis, nor what a cropped axis reflects.
    g.require(not mode or (min(before, after) >= 0 and all(x.shape[a] > max(before, after) for a in axes)))
    g.require(all(x.shape[axis] + min(before, after) > 0 for axis in axes))
    value = g.number(1 if fill == "value" else 0, x.dtype, storage(g)) if fill in ("zero", "value") else None
    if g.has(op, "axes") and g.seldom("axes", {"all": False, "listed": True}):
        pads = [before] * len(axes) + [after] * len(axes)
        return g.add(op, x, pads=pads, constant_value=value, mode=mode, axes=[a - x.rank for a in axes])
    pads = [amount * (axis in axes) for amount in (before, after) for axis in range(x.rank)]
    return g.add(op, x, pads=pads, constant_value=value, mode=mode)


@rule("Gather")
def gather(g: Builder, op: str, x: Wire) -> Wire:
    axis = axis_of(g, x.rank)
    length = x.shape[axis]
    forms = {
        "scalar": 0,
        "negative_scalar": -1,
        "one": [length - 1],
        "minus_one": [-1],
        "in_order": list(range(length)),
        "reversed": list(range(length))[::-1],
        "run_from_back": list(range(-min(length, 2), 0)),
        "matrix": [[0, length - 1], [-1, 0]],
    }
    dtype = g.seldom("indices", [dtypes.INT64, dtypes.INT32])
    return g.add(op, x, g.number(g.choose("at", forms), dtype, storage(g)), axis=axis or None)


@rule("ScatterND")
def scatter(g: Builder, op: str, x: Wire) -> Wire:
    """Writing every row in order is a copy of the updates, unless they are combined."""
    g.require(x.rank and (x.dtype.is_float or x.dtype.is_integer) and not x.dtype.is_narrow)
    rows = np.arange(x.shape[0])
    places = g.choose("rows", {"all": rows, "reversed": rows[::-1], "last": rows[-1:]})
    reduction = g.choose("reduction", [None, "add", "mul"]) if g.has(op, "reduction") else None
    other = g.input((len(places), *x.shape[1:]), dtype=x.dtype)
    data, updates = (other, x) if other.shape == x.shape and g.flag("as_updates") else (x, other)
    return g.add(op, data, g.ints(places[:, None]), updates, reduction=reduction)


@rule("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank == 4)
    mode = g.choose("mode", [None, "CRD"]) if g.has(op, "mode") else None
    return g.add(op, x, blocksize=g.seldom("blocksize", [2, 1]), mode=mode)


@rule("Shape", "Size")
def shape_of(g: Builder, op: str, x: Wire) -> Wire:
    spans = {"whole": (None, None), "tail": (1, None), "head": (None, -1), "last": (-1, 9)}
    start, end = g.choose("part", spans) if g.has(op, "start") else spans["whole"]
    return g.add(op, x, start=start, end=end)


@rule("Resize")
def resize(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.rank == 4 and x.dtype.kind not in ("string", "complex", "bool"))
    factors = g.choose(
        "by", {"2": (1, 1, 2, 2), "1": (1, 1, 1, 1), "width": (1, 1, 1, 2), "nhwc": (1, 2, 2, 1)}
    )
    mode = g.choose("mode", [None, "linear"] if x.dtype.is_float else [None])
    coordinates = g.choose("coordinates", [None, "asymmetric", *["align_corners"] * bool(mode)])
    g.require(coordinates != "align_corners" or 1 not in x.shape)  # which divides by the length less 1
    nothing = np.zeros(0, np.float32) if g.opset < 13 else None
    options = {"mode": mode, "coordinate_transformation_mode": coordinates}
    options["nearest_mode"] = "floor" if coordinates and not mode else None
    if g.flag("sizes"):
        sizes = [size * factor for size, factor in zip(x.shape, factors, strict=True)]
        return g.add(op, x, nothing, nothing, g.ints(sizes), **options)
    return g.add(op, x, nothing, np.array(factors, np.float32), **options)
