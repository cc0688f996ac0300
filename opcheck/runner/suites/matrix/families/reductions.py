"""Reductions, running totals, top-k and the softmax family."""

import math

import numpy as np

from opcheck.runner.suites.matrix import portable, samples
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.movement import RANK6, axis_option
from opcheck.runner.suites.matrix.families.pooling import float16_edge, long_terms
from opcheck.runner.suites.matrix.real_uses import IMAGES, TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

LONG = (2, 8195)  # a float16 running sum of values under 1 stalls at 2048


def _ending_in(values: Array, last: float) -> Array:
    """In a large tensor the last element decides a result, so that a loop which stops short of it shows."""
    if values.size > 1000:
        values.flat[-1] = last
    return values


def _reduced_shape(c: Draft, edge: str) -> tuple[Shape, int]:
    """Choose a shape and what to reduce it over. Also returns how many elements meet in each result."""
    shape = c.shape(
        (3, 4, 5),
        scalar=(),
        ones=(1, 3, 1),
        empty=(2, 0, 3),
        rank6=RANK6,
        # Each factor may cost a rounding, and a thousand of bfloat16's would leave a product open.
        large=(1, 3, 37) if (c.op, c.dtype) == ("ReduceProd", dtypes.BFLOAT16) else (3, 5, 71),
        huge=(3, 149, 151),
        layer=layer((4, 7, 768), axes="last"),
    )
    if edge == "long":
        shape = LONG
    rank = len(shape)
    options = {"all": None, "first": [0], "middle": [1], "last": [rank - 1], "outer": [rank - 1, 0]}
    if rank > 2:
        options["three"] = [rank // 2, rank - 1, 0]
    if c.version >= 11:
        options["negative"] = [-1, -2]
    if "axes" in c.signature.inputs:
        options["empty"] = []
    if edge:  # one row's NaN or tie must not decide every result
        options = {"last": options.pop("last"), **options}
    axes = c.option("axes", options) if rank else None
    c.option("keepdims", [None, 0])
    if not axes and c.option("noop_with_empty_axes", [None, 1]):
        return shape, 1
    terms = math.prod(shape[axis] for axis in axes or range(rank))
    # Versions that speak of an empty set of values say so in their text.
    c.require(terms or "empty set" in str(c.cell.schema.doc))
    c.require(rank or "rank zero" in str(c.cell.schema.doc))
    return shape, terms


def _reduced_axes(c: Draft, shape: Shape) -> list[int]:
    axes = c.attributes.get("axes", c.inputs.get("axes", [[]])[0])
    return [int(axis) for axis in axes] or list(range(len(shape)))


@declare("ReduceMax", "ReduceMin")
@timed(TOKENS, axes="last")
@timed(IMAGES, name="channels", only="ReduceMax", axes="middle")
def extremum(c: Draft) -> None:
    # The spec does not say whether NaN wins against a number, so `nan` fills whole rows.
    edge = c.edge(
        "negative", "close", "nan", "inf", "extremes" if c.dtype.is_integer else "vast", "empty_set"
    )
    if edge == "empty_set":
        c.require("empty set" in str(c.cell.schema.doc))
        c.set("axes", [1])
        c.tensor(0, (2, 0, 3))
        return
    shape, terms = _reduced_shape(c, edge)
    values = c.draw(shape, edge=edge)
    if c.dtype is dtypes.BOOL:  # about half of the results are true
        values = np.asarray(c.rng.random(shape) < 0.5 ** (1 / max(terms, 1))) ^ (c.op == "ReduceMax")
    elif edge == "nan":
        if terms == values.size:  # the row of NaN must not be the only one
            shape = (*shape, 2)
        values = c.draw(shape)
        rows = np.moveaxis(values, axes := _reduced_axes(c, shape), range(len(axes)))
        rows[(slice(None),) * len(axes) + (0,) * (len(shape) - len(axes))] = math.nan
    elif edge == "inf":
        values[..., 0, :] = -math.inf if c.op == "ReduceMax" else math.inf
    elif not edge:
        values = _ending_in(values, 99 if c.op == "ReduceMax" else max(c.dtype.min, -99))
    c.set(0, values)


@declare("ReduceSum", "ReduceL1", "ReduceMean", "ReduceSumSquare", "ReduceL2")
@timed(TOKENS, axes="last")
@timed(TOKENS, name="middle axis", only="ReduceSum ReduceMean", axes="middle")
def summation(c: Draft) -> None:
    squares = c.op in ("ReduceSumSquare", "ReduceL2")
    # From version 18, the function body of ReduceL2 squares in the input's own type.
    shrinks = c.op == "ReduceMean" or (c.op == "ReduceL2" and c.version < 18)
    bright = float16_edge(c, "bright") * shrinks
    edge = c.edge("big", "nan", "inf", "past_float16", *["long"] * c.dtype.is_float, *bright)
    shape, terms = _reduced_shape(c, edge)
    c.require(terms or c.op != "ReduceMean")
    if c.dtype.is_integer and c.op in ("ReduceMean", "ReduceL2"):
        c.set(0, _with_whole_result(c, shape, terms, edge))
    elif edge == "big":
        limit = (
            math.isqrt(int(c.dtype.max) // max(terms, 1)) if squares else int(c.dtype.max) // max(terms, 1)
        )
        c.tensor(0, shape, limit // 2, limit)
    elif edge == "long":
        c.set(0, long_terms(c, shape, 0, 0.55, 0.95))
    elif edge == "bright":
        c.tensor(0, shape, *((300, 900) if squares else (30000, 60000)))
    else:
        values = c.draw(shape, -2 if c.dtype.is_float else None, edge=edge)  # or a whole sum would cancel
        c.set(0, values if edge else _ending_in(values, 60 if squares else 999))


def _with_whole_result(c: Draft, shape: Shape, terms: int, edge: str) -> Array:
    """Integers whose mean or norm is an integer, because the spec does not say how any other is rounded."""
    reduced = _reduced_axes(c, shape)
    if c.op == "ReduceMean":
        limit = int(c.dtype.max) // (2 * terms) if edge else 600
        values = c.draw(shape, limit // 2 if edge else -limit, limit)
        if terms > 1 and values.size:  # the sums divide evenly, though their terms do not
            rows = np.moveaxis(values, reduced, range(len(reduced)))
            rows[(0,) * len(reduced)] += terms - values.sum(tuple(reduced), values.dtype) % terms
        return values
    # Each result gets a scaled Pythagorean triple, and zeros for the rest.
    c.require(not edge)
    if terms < 2:
        return c.draw(shape)
    values = np.zeros(shape, c.dtype.numpy)
    rows = np.moveaxis(values, reduced, range(len(reduced)))
    scale = c.draw(rows.shape[len(reduced) :], -9, 9)
    rows[(0,) * len(reduced)], rows[(-1,) * len(reduced)] = 3 * scale, 4 * scale
    return values


def _factors(c: Draft, shape: Shape, terms: int, edge: str) -> Array:
    """Values of which any `terms` multiply without overflow or underflow."""
    if c.dtype.is_float:
        spread = float(portable.exp2(min(1, 6 / math.sqrt(max(terms, 1)) / 4)))
        values = samples.magnitudes(c.rng, c.dtype, shape, 1 / spread, spread)
        return samples.sprinkled(c.rng, values, [math.nan], 0.1) if edge == "nan" else values
    limit = int(int(c.dtype.max) ** (1 / max(terms, 2)))
    if limit >= 3:
        return c.draw(shape, *((limit * 3 // 4, limit - 1) if edge == "big" else (1, min(limit, 9))))
    ones = samples.from_pool(c.rng, c.dtype, shape, [1, -1] if c.dtype.kind == "int" else [1])
    return samples.sprinkled(c.rng, ones, [2, 3, 2, 3, 5, 2, 3, 7], 0)


@declare("ReduceProd")
@timed(TOKENS, axes="last")
def product(c: Draft) -> None:
    edge = c.edge("big", "nan")
    shape, terms = _reduced_shape(c, edge)
    c.set(0, _factors(c, shape, terms, edge))


@declare("ReduceLogSum", "ReduceLogSumExp")
@timed(TOKENS, axes="last")
def logarithmic(c: Draft) -> None:
    if c.dtype.is_integer:
        _whole_logarithm(c)
        return
    edge = c.edge("nan", "long", *(["offset", "minus_inf"] if c.op == "ReduceLogSumExp" else []))
    shape, _ = _reduced_shape(c, edge)
    if c.op == "ReduceLogSum":
        values = (
            long_terms(c, shape, 0, 0.25, 0.95) if edge == "long" else c.draw(shape, 0.25, 0.95, edge=edge)
        )
        c.set(0, _ending_in(values, 300))
    else:
        c.set(0, _logits(c, shape, edge) if edge else _ending_in(c.draw(shape), 9))


def _whole_logarithm(c: Draft) -> None:
    """The spec does not say how an integer logarithm is rounded, so these are exact: log(1)."""
    c.set("axes", [1])
    c.option("keepdims", [None, 0])
    if c.op == "ReduceLogSum":
        c.set(0, np.eye(4)[c.rng.permutation(4)[:3]])
    else:
        c.set(0, np.zeros((3, 1)))


def _logits(c: Draft, shape: Shape, edge: str) -> Array:
    if edge == "offset":  # exp of these overflows or vanishes, while the result is ordinary
        # The function body of ReduceLogSumExp takes exp as it is, in float64.
        offset = 600 if c.op == "ReduceLogSumExp" else 1000
        offsets = samples.from_pool(
            c.rng, dtypes.FLOAT64, (shape[0],) + (1,) * (len(shape) - 1), [offset, -offset]
        )
        return samples.as_array(c.draw(shape, -8, 8, dtype=dtypes.FLOAT64) + offsets, c.dtype)
    if edge == "minus_inf":  # a mask, under which every row keeps a finite value
        values = c.draw(shape)
        values[np.indices(shape).sum(axis=0) % 3 == 1] = -math.inf
        return values
    return c.draw(shape, -0.5, 0) if edge == "long" else c.draw(shape, edge=edge)


@declare("ArgMax", "ArgMin")
@timed((32, 50_000), axis="last")
@timed((4, 21, 128, 128), name="channels", only="ArgMax", axis=1)
def arg_reduction(c: Draft) -> None:
    edge = c.edge("ties", "negative", "close", "extremes" if c.dtype.is_integer else "inf")
    shape = c.shape(
        (5, 4, 6),
        vector=(7,),
        ones=(1, 3, 1),
        rank6=RANK6,
        large=(347, 3),
        large_rows=(3, 347),
        huge=(263, 257),
        huge_rows=(1, 70001),  # an index that 16 bits cannot hold
    )
    axis_option(c, len(shape))
    c.option("keepdims", [None, 0])
    if c.version < 12 and edge:  # nothing says which of two equal values is meant
        c.require(edge in ("negative", "close"))
        c.tensor(0, (3, 2, 4), edge=edge)
    elif c.version < 12:
        c.set(0, _single_peaks(c, shape))
    else:
        if edge:
            c.option("select_last_index", [None, 1], crossed=edge == "ties")
        c.set(0, c.draw(shape, edge=edge) if edge or max(shape) < 99 else _single_peaks(c, shape))


def _single_peaks(c: Draft, shape: Shape) -> Array:
    """Values with one greatest and one least along the chosen axis, however few the type has."""
    values = c.draw(shape, 2, 50)
    rows = np.moveaxis(values, c.attributes.get("axis", 0), -1)
    places = np.argsort(c.rng.random(rows.shape), axis=-1)
    if rows.shape[-1] > 99:  # the last element of the last row wins
        places[(-1,) * (rows.ndim - 1)] = np.arange(rows.shape[-1])[:: 1 if c.op == "ArgMax" else -1]
    np.put_along_axis(rows, places[..., :1], 0, -1)
    np.put_along_axis(rows, places[..., -1:], 55, -1)
    return values


@declare("CumSum", "CumProd")
@timed((2048, 768))
def running_total(c: Draft) -> None:
    edge = c.edge(
        "big", "nan", *(["inf", "long", "past_float16"] if c.op == "CumSum" and c.dtype.is_float else [])
    )
    shape = c.shape(
        (3, 4, 5),
        vector=(7,),
        ones=(1, 3, 1),
        empty=(2, 0, 3),
        rank6=RANK6,
        large=(3, 5, 71),
        huge=(263, 257),
    )
    shape = LONG if edge == "long" else shape
    axis = c.option(
        "axis",
        {"last": len(shape) - 1, "first": 0, "middle": len(shape) // 2, "neg1": -1, "negrank": -len(shape)},
    )
    c.option("exclusive", [None, 1])
    c.option("reverse", [None, 1])
    if c.op == "CumProd":
        c.set(0, _factors(c, shape, shape[axis], edge))
    elif edge == "big":
        c.set(0, samples.big_integers(c.rng, c.dtype, shape, shape[axis]))
    else:
        c.tensor(0, shape, *((0.55, 0.95) if edge == "long" else (None, None)), edge=edge)


@declare("LogCumSumExp")
@timed((2048, 768), axis="last")
def running_log_sum_exp(c: Draft) -> None:
    edge = c.edge("offset", "minus_inf", "nan", "inf", "long")
    shape = c.shape((3, 4, 5), vector=(7,), empty=(2, 0, 3), rank6=RANK6, large=(71, 3, 5), huge=(263, 257))
    if edge == "long":  # bfloat16 stalls far sooner, and nothing is decided long after that
        shape = (131, 2) if c.dtype is dtypes.BFLOAT16 else LONG[::-1]
    axis_option(c, len(shape))
    c.set(0, _logits(c, shape, edge))


@declare("TopK")
@timed((16, 50_000), k=40)
def top_k(c: Draft) -> None:
    edge = c.edge("ties", "negative", "close", "extremes" if c.dtype.is_integer else "inf")
    shape = c.shape((4, 5, 7), vector=(9,), rank6=(2, 1, 3, 2, 2, 4), large=(3, 347), huge=(17, 4099))
    length = shape[axis_option(c, len(shape))]
    c.option("largest", [None, 0], crossed=edge == "ties")
    k = c.choose("k", {"half": (length + 1) // 2, "1": 1, "all": length})
    if k == 1:  # the order of more than one unsorted value is undefined
        c.option("sorted", [None, 0])
    c.set(*(("k", k) if c.has("k") else ("K", [k])))
    c.tensor(0, shape, edge=edge)


@declare("Softmax", "LogSoftmax", "Hardmax")
@timed((24, 256, 256), name="last axis")
@timed((1024, 1536), name="first axis", only="LogSoftmax", axis="first")
def softmax(c: Draft) -> None:
    if c.op == "Hardmax":
        edge = c.edge("ties", "negative", "close", "minus_inf")
    else:
        edge = c.edge("offset", "spread", "minus_inf", "nan", "long", "past_float16")
    shape = c.shape(
        (3, 4, 5),
        matrix=(3, 7),
        ones=(1, 3, 1),
        empty=(0, 3, 2),
        rank6=RANK6,
        large=(3, 5, 71),
        huge=(263, 257),
        layer=layer((4, 17, 256), axis="last"),
    )
    shape = LONG if edge == "long" else shape
    axis_option(c, len(shape))
    values = c.draw(shape, -60, 60) if edge == "spread" else _logits(c, shape, edge)
    c.set(0, values if edge else _ending_in(values, 5))
