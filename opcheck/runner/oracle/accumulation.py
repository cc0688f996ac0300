"""How errors pass through the primitives that combine many elements, and what each adds."""

from collections.abc import Callable
from functools import reduce
from math import isqrt, prod

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.target import Params
from opcheck.runner.oracle.bounded import Bounded, Precision, distance, product_of_sizes, together, wide
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

# No accumulator is excused more than this share of its total, as one that has stopped growing would need.
_MOST_DRIFT = 1 / 8
_MANY_TERMS = 64  # fewer cannot lose more than any sum is allowed
_LONG_SUM = 1024  # terms, from which on a few values that recur can make a sum drift

Combine = Callable[[str, list[Array]], Array]  # the primitive again, with another combiner and other data


def combined_error(
    op: str, operands: list[Bounded], params: Params, result: Array, dtype: DType, costs: Precision | None
) -> Array | None:
    """For reduce, scan, and scatter with a combiner. `costs` is None for integers and booleans."""
    terms = operands[::2]
    combiner = params[1] if op == "scatter" else params[0]
    exact = all(x.error is None for x in terms)
    if exact and (costs is None or combiner in ("max", "min")):
        return None

    def combine(how: str, data: list[Array]) -> Array:
        if op == "scatter":
            arguments = [data[0], operands[1].value, data[1]], (params[0], how)
            return evaluate(op, *arguments, result.shape, dtypes.FLOAT64)
        return evaluate(op, data, (how, params[1]), result.shape, dtypes.FLOAT64)

    if combiner in ("max", "min"):
        return _extreme_error(combine, combiner, terms, result)
    bounds = [x.bound() for x in terms]
    if costs is None:
        carried = combine("add", bounds)
        return carried if combiner == "add" else np.where(carried > 0, np.inf, 0)

    sizes = [np.abs(x.value) for x in terms]
    count: Array | int
    if op == "reduce":
        count = prod(terms[0].value.shape[axis] for axis in params[1])
    else:
        count = combine("add", [np.ones(size.shape) for size in sizes])
    if combiner == "add":
        magnitude = combine("add", sizes)
        alike = combine("max", sizes) * count <= 1.2 * magnitude
        linear = None if exact else combine("add", bounds)
        squares = None if exact else combine("add", [bound * bound for bound in bounds])
        drift = _drift(count, alike, costs)
        if op == "reduce" and count >= _MANY_TERMS:
            drift = np.hypot(drift, _bias(sizes[0], params[1], magnitude, costs))
        return _sum_error(terms, result, magnitude, drift, count, linear, squares, dtype, costs)
    if combiner == "mul":
        error = _product_error(combine, sizes, bounds, result, count, dtype, costs)
    else:  # logaddexp, whose slopes add up to 1
        error = costs.function * np.sqrt(count) * (np.abs(result) + 1) + combine("max", bounds)
    return np.where(combine("max", bounds) == np.inf, np.inf, np.where(np.isfinite(result), error, 0))


def matmul_error(
    a: Bounded, b: Bounded, result: Array, dtype: DType, costs: Precision | None
) -> Array | None:
    if costs is None and a.error is None and b.error is None:
        return None
    is_exact = a.error is None and b.error is None
    size_a, size_b, magnitude = product_of_sizes(a.value, b.value, roughly=is_exact and dtype.bits <= 32)
    pairs = [(a.bound(), size_b)] * (a.error is not None) + [(size_a, b.bound())] * (b.error is not None)
    linear = squares = None
    if pairs:
        # An infinite factor makes the result infinite by itself. An undecided one leaves it undecided.
        undecided = np.isinf(a.bound()).any(-1, keepdims=True) | np.isinf(b.bound()).any(-2, keepdims=True)
        pairs = [(np.where(x < np.inf, x, 0), np.where(y < np.inf, y, 0)) for x, y in pairs]
        linear = np.where(undecided, np.inf, sum(x @ y for x, y in pairs))
        squares = np.asarray(sum((x * x) @ (y * y) for x, y in pairs))
    if costs is None:
        return linear
    count = a.value.shape[-1] + 1  # the products round too
    drift = _drift(count, _is_level(size_a) or _is_level(size_b.swapaxes(-1, -2)), costs)
    if (slight := _slight(size_a, (-1,), costs)) is not None:
        drift = drift + _share_lost(slight @ size_b, magnitude, count, costs)
    if (slight := _slight(size_b, (-2,), costs)) is not None:
        drift = drift + _share_lost(size_a @ slight, magnitude, count, costs)
    return _sum_error([a, b], result, magnitude, drift, count, linear, squares, dtype, costs)


def _is_level(sizes: Array) -> bool:
    """Whether each row holds one value. Its two ends usually tell."""
    return all((part == sizes[..., :1]).all() for part in (sizes[..., -1:], sizes))


def _bias(sizes: Array, axes: tuple[int, ...], magnitude: Array, costs: Precision) -> Array:
    """The share of a total that is lost because its terms round the same way.

    A running sum rounds each term to its own last place, which grows on the way, so three places are tried.
    """
    totals, eps = magnitude.reshape(-1, 1), min(costs.dtype.eps, dtypes.FLOAT32.eps)
    count = sizes.size // totals.size

    def as_rows(terms: Array) -> Array:
        return np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(-1, count)

    def lost(rows: Array, place: Array, factors: tuple[float, ...]) -> Array:
        losses = (_most_rounded_away(rows / (place * factor)) * place * factor for factor in factors)
        return np.nan_to_num(reduce(np.fmax, losses) / totals)

    share = np.zeros(totals.shape)
    if count >= _LONG_SUM:
        share = 1.5 * lost(as_rows(sizes), np.ldexp(eps, np.frexp(totals)[1] - 1), (1, 1 / 2, 1 / 4))
    if (slight := _slight(sizes, axes, costs)) is not None:
        # A kernel that scales its terms first meets other places. If they lean at one, they may at any.
        leaning = 4 * lost(slight := as_rows(slight), eps * totals, (1, 0.83, 0.67, 0.53))
        at_worst = 9 / 8 * _share_lost(slight.sum(1, keepdims=True), totals, count, costs)
        share = np.maximum(share, np.minimum(leaning, at_worst))
    return np.minimum(share, _MOST_DRIFT).reshape(magnitude.shape)


def _most_rounded_away(rows: Array) -> Array:
    """What rounding to whole numbers changes in the sum of each row's worst stretch. Overwrites the rows."""
    rows -= np.rint(rows)
    length = rows.shape[1]
    so_far = np.cumsum(np.add.reduceat(rows, np.arange(0, length, isqrt(length)), 1), 1)
    return np.asarray(so_far.max(1, keepdims=True, initial=0) - so_far.min(1, keepdims=True, initial=0))


def _slight(sizes: Array, axes: tuple[int, ...], costs: Precision) -> Array | None:
    """The terms that hardly register in their sum, as most of a softmax's. None if they are few."""
    count = prod(sizes.shape[axis] for axis in axes)
    if count < _MANY_TERMS:
        return None
    is_slight = sizes < 8 * costs.accumulator * sizes.sum(axes, keepdims=True)
    if np.count_nonzero(is_slight) < _MANY_TERMS:
        return None
    is_slight &= sizes > 0
    return np.where(is_slight, sizes, 0) if (is_slight.sum(axes) >= _MANY_TERMS).any() else None


def _share_lost(slight: Array, magnitude: Array, count: int, costs: Precision) -> Array:
    """Slight terms all round the same way, each by no more than itself or half a unit in the last place."""
    return np.fmin(np.nan_to_num(slight / magnitude), min(count * costs.accumulator / 4, _MOST_DRIFT))


def _drift(count: Array | int, alike: Array | bool, costs: Precision) -> Array:
    """The share of a total that adding one term at a time may lose. Terms that are alike round alike."""
    steps = np.maximum(np.sqrt(count / 3), alike * count / 8)
    return np.maximum(np.minimum(costs.step * steps, _MOST_DRIFT), costs.accumulator * np.sqrt(count))


def _sum_error(
    operands: list[Bounded],
    result: Array,
    magnitude: Array,
    drift: Array,
    count: Array | int,
    linear: Array | None,
    squares: Array | None,
    dtype: DType,
    costs: Precision,
) -> Array:
    """`magnitude` sums the terms' sizes, `linear` their errors, and `squares` their errors' squares."""
    total = np.abs(result)
    error = together(
        magnitude * np.maximum(costs.step, costs.accumulator * np.sqrt(count) / 4), drift * total, dtype
    )
    error = (error + np.minimum(magnitude * 1e30, costs.underflow * count)) * (count > 1)
    if linear is not None and squares is not None:
        # Independent errors partly cancel. One that the terms share cancels only as far as they do.
        shared = linear * np.fmin(total / magnitude, 1)
        partly = np.fmax(np.fmin(np.sqrt(squares), linear), shared)
        error = np.hypot(error, linear if any(x.leaps for x in operands) else partly)
    if not magnitude.max() <= dtype.max:
        error = np.where(np.isfinite(error), error, 0)
        partial_sum_overflows = (magnitude > dtype.max) & (magnitude - total > magnitude * 1e-9)
        error = np.where(partial_sum_overflows, np.inf, error)
    elif dtype.is_float and (np.rint(result) == result).all() and all(map(_holds_exact_integers, operands)):
        return np.where(magnitude <= 2 / costs.dtype.eps, -error, error)  # no order of adding rounds these
    return np.asarray(error) if linear is None else np.where(linear < np.inf, error, np.inf)


def _holds_exact_integers(x: Bounded) -> bool:
    return not ((x.value % 1).any() or x.doubt().any())


def _product_error(
    combine: Combine,
    sizes: list[Array],
    bounds: list[Array],
    result: Array,
    count: Array | int,
    dtype: DType,
    costs: Precision,
) -> Array:
    total = np.abs(result)
    carried = distance(combine("mul", [s + b for s, b in zip(sizes, bounds, strict=True)]), total)
    # In the least lucky order, the large factors or the small ones all come first.
    largest = combine("mul", [np.maximum(size, 1) for size in sizes])
    underflow = np.where(total > 0, costs.underflow * largest, 0)
    error = (total * costs.step * np.sqrt(count) + underflow) * (count > 1) + carried
    return np.where((largest > dtype.max) & (total <= dtype.max), np.inf, error)


def _extreme_error(combine: Combine, combiner: str, terms: list[Bounded], result: Array) -> Array:
    ends = [[wide(x.value) + side * x.bound() for x in terms] for side in (-1, 1)]
    if result.dtype == np.bool_:
        ends = [[np.clip(end, 0, 1) for end in side] for side in ends]
    error = np.maximum(*(distance(combine(combiner, side), result) for side in ends))
    doubt = combine("max", [x.doubt() for x in terms])
    if result.dtype == np.bool_:
        return np.asarray(error)
    return np.where(doubt == np.inf, np.inf, np.where(doubt > 0, error, -error))


def order_doubt(x: Bounded, params: Params, count: int) -> Array:
    """Leaves undecided each place in a sort that the errors could give to another element."""
    axis, shape = params[0], list(x.value.shape)
    shape[axis] = min(count + 1, shape[axis])  # the first element that is left out is a rival too
    order = evaluate("argsort", [x.value], params, tuple(shape), dtypes.INT64)
    values = np.moveaxis(np.take_along_axis(x.value, order, axis), axis, -1)
    reach = 2 * x.doubt().max(axis)[..., None]
    close = (reach > 0) & (distance(values[..., 1:], values[..., :-1]) <= reach)
    error = np.zeros(values.shape)
    error[..., 1:][close] = error[..., :-1][close] = np.inf
    return np.moveaxis(error[..., :count], -1, axis)
