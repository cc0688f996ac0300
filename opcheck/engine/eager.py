"""Every primitive in NumPy. The `numpy` target runs on it, and the others fold shapes and strings with it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opcheck.engine.target import ELEMENTWISE, Params, Shape, identity_of
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType


def evaluate(op: str, operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    if op in _ELEMENTWISE:
        return np.asarray(_ELEMENTWISE[op](*operands), dtype.numpy)
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    return np.asarray(_STRUCTURAL[op](operands, params, shape, dtype), dtype.numpy)


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f" and (halves := y == 0.5).any():
        # NumPy may take the square root, which differs for -0 and -inf.
        x = np.where(halves & ((x == 0) | np.isinf(x)), np.abs(x), x)
    if x.dtype.kind != "i":
        return np.power(x, y)
    # The reciprocal of a power truncates to 0 unless the base is 1 or -1.
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


_ERF_STEP, _ERF_END, _ERF_DEGREE = 1 / 1024, 6.0, 5
_ERF_CHUNK = 1 << 13  # elements, so that the temporaries stay in the cache


@cache
def _erf_series() -> Array:
    """Taylor coefficients of erf around each multiple of the step. Its derivatives are Hermite functions."""
    centres = np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)
    slope = 2 / math.sqrt(math.pi) * np.exp(-centres * centres)
    hermite = np.polynomial.hermite.hermvander(-centres, _ERF_DEGREE - 1).T
    terms = [slope * values / math.factorial(order + 1) for order, values in enumerate(hermite)]
    return np.array([[math.erf(centre) for centre in centres], *terms])


def _erf(x: Array) -> Array:
    series, flat = _erf_series()[: 4 if x.dtype == np.float32 else None], x.ravel()
    result = np.empty_like(flat)
    for start in range(0, x.size, _ERF_CHUNK):
        part = flat[start : start + _ERF_CHUNK]
        magnitude = np.minimum(np.abs(part, dtype=np.float64), _ERF_END)
        steps = np.rint(np.fmin(magnitude, _ERF_END) / _ERF_STEP)
        nearest, offset = steps.astype(np.intp), magnitude - steps * _ERF_STEP
        total = series[-1].take(nearest, mode="clip")
        for coefficients in series[-2::-1]:
            total *= offset
            total += coefficients.take(nearest, mode="clip")
        result[start : start + _ERF_CHUNK] = np.copysign(total, part)
    return result.reshape(x.shape)


def _where(condition: Array, x: Array, y: Array) -> Array:
    """NumPy branches on each element, which is slow if a long condition has no pattern. Masks are not."""
    if condition.size < 1 << 14 or x.dtype != y.dtype or x.dtype.kind not in "iuf" or _is_steady(condition):
        return np.where(condition, x, y)
    bits = np.dtype(f"u{x.itemsize}")
    chosen = np.multiply(x.view(bits) ^ y.view(bits), condition)
    chosen ^= y.view(bits)
    return chosen.view(x.dtype)


def _is_steady(condition: Array) -> bool:
    sample = condition.flat[:512]
    return bool(np.count_nonzero(sample[1:] != sample[:-1]) < 32)


_RENAMED: dict[str, Callable[..., Any]] = {
    "erf": _erf,
    "where": _where,
    "pow": _power,
    "div": _divide,
    "neg": np.negative,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "max": np.maximum,
    "min": np.minimum,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_ELEMENTWISE: dict[str, Any] = {
    op: _RENAMED.get(op) or getattr(np, op) for op in ELEMENTWISE - {"cast", "bitcast"}
}


def _cast(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    (x,) = operands
    source = dtypes.from_numpy(x.dtype)
    if source is dtype:
        return x
    if dtypes.STRING in (source, dtype) or "complex" in (source.kind, dtype.kind):
        raise TypeError(f"no primitive casts {source} to {dtype}")
    if source is dtypes.BFLOAT16:
        x = x.astype(np.float32)
    if (
        source.is_float
        and dtype.is_integer
        and not dtype.min <= float(x.min()) <= float(x.max()) <= dtype.max
    ):
        x = x.astype(np.float64)
        above = x >= float(dtype.max + 1)
        inside = np.maximum(np.where(above | np.isnan(x), 0, x), float(dtype.min))
        return np.where(above, dtype.numpy.type(dtype.max), inside.astype(dtype.numpy))
    if dtype is dtypes.BFLOAT16 and x.dtype != np.float32:
        x = _round_to_odd(x.astype(np.float64))
    return x.astype(dtype.numpy)


def _round_to_odd(x: Array) -> Array:
    """A float32 from which a second rounding gives what one rounding of `x` would."""
    nearest = x.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(toward_zero | (nearest != x), np.uint32).view(np.float32)


def _slice(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    strided = operands[0][tuple(slice(start, None, step) for start, step in params)]
    return strided[tuple(map(slice, shape))]


def _pad(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    x, fill = operands
    padded = np.full(shape, fill, dtype.numpy)
    padded[tuple(slice(lead, lead + size) for (lead, _), size in zip(params, x.shape, strict=True))] = x
    return padded


def _window(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    (x,) = operands
    strides = list(x.strides)
    for axis, _, step, dilation in params:
        strides[axis] *= step
        strides.append(x.strides[axis] * dilation)
    raw = x if dtype is dtypes.STRING else x.view(f"V{x.itemsize}")  # as_strided knows no ml_dtypes
    return as_strided(raw, shape, strides, writeable=False).view(x.dtype)


def _scatter(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    (x, indices, updates), (axis, combiner) = operands, params
    places: Any = list(np.indices(updates.shape, sparse=True))
    places[axis] = indices
    flat = np.ravel_multi_index(places, shape, mode="clip").ravel()
    result = x.flatten()
    if combiner:
        _ELEMENTWISE[combiner].at(result, flat, updates.ravel())
    else:
        result.put(flat, updates)
    return result.reshape(shape)


def _accumulator(dtype: DType, count: int) -> Any:
    """NumPy sums in pairs only along memory. Otherwise a long float32 sum drifts."""
    return np.float64 if dtype.is_float and count > 1024 else dtype.numpy


def _reduce(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    (x,), (combiner, axes) = operands, params
    combine = _ELEMENTWISE[combiner]
    if x.size == 0:
        return np.full(shape, identity_of(combiner, dtype), dtype.numpy)
    taps = x.size // math.prod(shape)
    if taps > 128 or x.size < 256 * taps:
        pairwise = x.flags.c_contiguous and axes[0] == x.ndim - len(axes)
        return combine.reduce(x, axes, dtype.numpy if pairwise else _accumulator(dtype, taps), keepdims=True)
    # NumPy reduces short axes slowly, so go over whole arrays, one tap at a time.
    leading = np.moveaxis(x, axes, range(len(axes)))
    first, *others = np.ndindex(leading.shape[: len(axes)])
    total = leading[first].copy()
    for tap in others:
        combine(total, leading[tap], out=total)
    return total.reshape(shape)


def _scan(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    combiner, axis = params
    return _ELEMENTWISE[combiner].accumulate(operands[0], axis, _accumulator(dtype, shape[axis]))


def _argsort(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    (x,), (axis, descending) = operands, params
    rows, count = np.moveaxis(x, axis, -1), shape[axis]
    keys = ~_sort_keys(rows) if descending else _sort_keys(rows)
    if keys.dtype == np.int32 and rows.shape[-1] <= 1 << 32:
        # With its place in the low bits no key has a tie, so NumPy's quick, unstable algorithms serve.
        keys = keys.astype(np.int64, order="C") << 32 | np.arange(rows.shape[-1])
        if count < rows.shape[-1] // 4:
            keys = np.partition(keys, count - 1)[..., :count]
        order = np.sort(keys)[..., :count] & 0xFFFFFFFF
    elif count < rows.shape[-1] // 4:
        last = np.partition(keys, count - 1)[..., count - 1, None]
        before, tied = keys < last, keys == last
        chosen = before | (tied & (tied.cumsum(-1) <= count - before.sum(-1, keepdims=True)))
        places = (np.flatnonzero(chosen) % rows.shape[-1]).reshape(*rows.shape[:-1], count)
        order = np.take_along_axis(places, np.take_along_axis(keys, places, -1).argsort(kind="stable"), -1)
    else:
        order = keys.argsort(kind="stable")[..., :count]
    return np.moveaxis(order, -1, axis)


def _sort_keys(x: Array) -> Array:
    """Integers in the same order, as int32 where they fit. Both zeros are one key, and NaN is the last."""
    if x.dtype.kind == "O":
        ranks = {text: rank for rank, text in enumerate(sorted(set(x.flat)))}
        return np.fromiter(map(ranks.__getitem__, x.flat), np.int64, x.size).reshape(x.shape)
    if x.dtype.kind != "f":
        return x.astype(np.int32, copy=False) if np.can_cast(x.dtype, np.int32) else x
    bits = np.where(np.isnan(x), np.nan, x + 0).view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _matmul(operands: Sequence[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    a, b = operands
    if dtype.is_integer and a.size * b.size > 1 << 20:  # NumPy multiplies integers without BLAS
        wide = a.astype(np.float64), b.astype(np.float64)
        if np.abs(wide[0]).max() * np.abs(wide[1]).max() * a.shape[-1] < 2**53:  # so every sum is exact
            return _matmul(wide, params, shape, dtypes.FLOAT64).astype(np.int64).astype(dtype.numpy)
    if b.ndim == 2 and a.size:  # one large product in place of many small ones
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(shape)
    return a @ b


_STRUCTURAL: dict[str, Callable[[Sequence[Array], Params, Shape, DType], Array]] = {
    "full": lambda operands, params, shape, dtype: np.full(shape, params[0], dtype.numpy),
    "iota": lambda operands, params, shape, dtype: np.arange(shape[0], dtype=np.int64),
    "materialize": lambda operands, params, shape, dtype: operands[0],
    "bitcast": lambda operands, params, shape, dtype: operands[0].view(dtype.numpy),
    "reshape": lambda operands, params, shape, dtype: operands[0].reshape(shape),
    "broadcast": lambda operands, params, shape, dtype: np.broadcast_to(operands[0], shape),
    "permute": lambda operands, params, shape, dtype: operands[0].transpose(params),
    "concat": lambda operands, params, shape, dtype: np.concatenate(operands, params[0]),
    "take": lambda operands, params, shape, dtype: operands[0].take(operands[1], params[0], mode="clip"),
    "cast": _cast,
    "slice": _slice,
    "pad": _pad,
    "window": _window,
    "scatter": _scatter,
    "reduce": _reduce,
    "scan": _scan,
    "argsort": _argsort,
    "matmul": _matmul,
}
