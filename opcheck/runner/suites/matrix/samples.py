"""Seeded tensors: ordinary values, and the kinds of special value that faults hide behind."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import ml_dtypes
import numpy as np
from numpy.random import Generator

from opcheck.runner.suites.matrix import portable
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

Shape = tuple[int, ...]

FLOAT_REACH = 4.0
_PAST_FLOAT16 = 2.0**20  # a factor that takes ordinary values out of its range
_INTEGER_REACH = 60  # two such values add up within int8
_WORDS = ("ash", "Birch", "cedar", "Elm", "fir", "hazel", "Larch", "oak", "pine", "Rowan", "teak", "yew")
_ODD_STRINGS = ("", " ", "naïve", "日本語", "a b\tc", "🙂", "0", "x" * 300, " padded ")


def ordinary(
    rng: Generator, dtype: DType, shape: Shape, low: float | None = None, high: float | None = None
) -> Array:
    """Values in [low, high] in random order, distinct as far as the type and the range allow.

    Floats use their whole mantissa, so that a kernel which computes in a narrower type shows.
    """
    size = math.prod(shape)
    if dtype.kind == "string":
        return np.array([f"{_WORDS[i % 12]}{i}" for i in rng.permutation(size)], object).reshape(shape)
    if dtype.kind == "bool":
        return (rng.permutation(size + 1)[:size] % 2 == 0).reshape(shape)
    if dtype.kind == "complex":
        real, imaginary = (ordinary(rng, dtypes.FLOAT64, shape, low, high) for _ in range(2))
        return np.asarray(real + 1j * imaginary).astype(dtype.numpy)
    reach = FLOAT_REACH if dtype.is_float else _INTEGER_REACH
    low = max(-reach if low is None else low, dtype.min)
    high = min(reach if high is None else high, dtype.max)
    if dtype.is_integer:
        return _integers(rng, size, math.ceil(low), math.floor(high)).astype(dtype.numpy).reshape(shape)
    if dtype.is_narrow:
        every = finite_values(dtype)
        return from_pool(rng, dtype, shape, every[(every >= low) & (every <= high)])
    # One value in each of `size` equal strata keeps neighbours apart.
    # `rng.uniform` would fuse its product and sum on some CPUs.
    fractions = (rng.permutation(size) + (0.2 + (0.8 - 0.2) * rng.random(size))) / max(size, 1)
    return (low + fractions * (high - low)).astype(dtype.numpy).reshape(shape)


def _integers(rng: Generator, size: int, low: int, high: int) -> Array:
    count = high - low + 1
    if count > max(4096, 4 * size):
        return rng.integers(low, high, size, np.uint64 if low >= 0 else np.int64, endpoint=True)
    offsets = rng.permutation(count * math.ceil(size / count))[:size] % count
    return offsets.astype(np.uint64) + np.uint64(low) if low >= 0 else offsets + low


def from_pool(rng: Generator, dtype: DType, shape: Shape, pool: Sequence[object] | Array) -> Array:
    """Each value of the pool about equally often, in random order."""
    values = as_array(pool, dtype)
    return values[_integers(rng, math.prod(shape), 0, len(values) - 1)].reshape(shape)


def sprinkled(rng: Generator, base: Array, pool: Sequence[object], share: float = 0.25) -> Array:
    """A copy of `base` with values of the pool in a share of its places, the first and last among them."""
    flat = base.flatten()
    count = min(flat.size, max(len(pool), round(share * flat.size)))
    places = np.concatenate([[0, -1], 1 + rng.permutation(max(flat.size - 2, 0))])[:count]
    flat[places] = from_pool(rng, dtypes.from_numpy(base.dtype), (count,), pool)
    return flat.reshape(base.shape)


def as_array(value: object, dtype: DType) -> Array:
    """Python values or an array, in this type."""
    if dtype.is_narrow or isinstance(value, np.ndarray):
        source = np.asarray(value)
        if source.dtype != dtype.numpy and (dtype.is_narrow or dtype is dtypes.BFLOAT16):
            source = source.astype(np.float64)  # ml_dtypes has no direct cast between some of its types
        return source.astype(dtype.numpy)
    return np.array(value, dtype.numpy)


@cache
def bit_patterns(dtype: DType) -> Array:
    """Every value of a type of at most 8 bits."""
    return np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)


@cache
def finite_values(dtype: DType) -> Array:
    """The finite values of a type of at most 8 bits, ascending, as float64."""
    values = bit_patterns(dtype).astype(np.float64)
    return np.unique(values[np.isfinite(values)]) + 0.0


def has_nan(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits >= 8


def has_infinity(dtype: DType) -> bool:
    return dtype.is_float and (not dtype.is_narrow or dtype is dtypes.FLOAT8E5M2)


def is_wide_float(dtype: DType) -> bool:
    return dtype.is_float and not dtype.is_narrow


def smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).smallest_normal)


def magnitudes(
    rng: Generator, dtype: DType, shape: Shape, low: float, high: float, signed: bool = True
) -> Array:
    """Floats whose exponents are spread evenly between those of `low` and `high`."""
    values = portable.exp2(ordinary(rng, dtypes.FLOAT64, shape, portable.log2(low), portable.log2(high)))
    return as_array(np.asarray(values * rng.choice([-1, 1], shape) if signed else values), dtype)


@cache
def landmarks(dtype: DType) -> tuple[int, ...]:
    """A type's extremes, and the odd integers just past what each narrower type holds exactly."""
    marks = [(1 << bits) + 1 for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63)]
    low, high = int(dtype.min), int(dtype.max)
    candidates = {low, low + 1, high - 1, high, 0, 1, -1, *marks, *(-mark for mark in marks)}
    return tuple(sorted(value for value in candidates if low <= value <= high))


def big_integers(rng: Generator, dtype: DType, shape: Shape, terms: int = 1) -> Array:
    """Integers with random low bits, so large that `terms` of them add up just short of overflow."""
    high = int(dtype.max) // terms
    values = ordinary(rng, dtype, shape, high // 2, high)
    return np.asarray(values * from_pool(rng, dtype, shape, [1, -1])) if dtype.kind == "int" else values


def close(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """Neighbouring values, which any narrower type would make equal."""
    if dtype.is_integer:
        return ordinary(rng, dtype, shape, int(dtype.max) - 24, int(dtype.max))
    start = _PAST_FLOAT16 if dtype is dtypes.BFLOAT16 else 1  # float16 is finer, and loses only range
    return as_array(start * (1 + _integers(rng, math.prod(shape), 0, 24) * dtype.eps), dtype).reshape(shape)


def extremes(rng: Generator, dtype: DType, shape: Shape) -> Array:
    """The ends of a type's range, and whatever else a careless copy would change."""
    if dtype.kind == "string":
        return from_pool(rng, dtype, shape, _ODD_STRINGS)
    if dtype.is_integer:
        return from_pool(rng, dtype, shape, landmarks(dtype))
    if dtype.is_narrow:
        return from_pool(rng, dtype, shape, bit_patterns(dtype))
    pool = [
        dtype.max,
        dtype.min,
        smallest_normal(dtype),
        1 + dtype.eps,
        -0.0,
        0.0,
        math.inf,
        -math.inf,
        math.nan,
    ]
    return from_pool(rng, dtype, shape, pool)


# The kinds of special value that `Draft.edge` knows by name, and the types in which each exists.
EDGES: dict[str, Callable[[DType], bool]] = {
    "negative": lambda dtype: dtype.kind == "int" or is_wide_float(dtype),
    "ties": lambda dtype: dtype.kind != "bool",
    "close": lambda dtype: (dtype.is_integer or dtype.is_float) and not dtype.is_narrow,
    "zeros": is_wide_float,
    "nan": has_nan,
    "inf": has_infinity,
    "tiny": is_wide_float,
    "vast": is_wide_float,
    "past_float16": lambda dtype: dtype is dtypes.BFLOAT16,
    "big": lambda dtype: dtype.is_integer and not dtype.is_narrow,
    "extremes": lambda dtype: dtype.kind not in ("bool", "complex"),
}


def special(
    rng: Generator, dtype: DType, shape: Shape, edge: str, low: float | None = None, high: float | None = None
) -> Array:
    """Values of one kind in `EDGES`, with ordinary ones from [low, high] between them. Any other name is
    ordinary.
    """
    match edge if edge in EDGES and EDGES[edge](dtype) else "":
        case "negative":
            return ordinary(rng, dtype, shape, low, -1 if dtype.is_integer else -0.25)
        case "ties":
            return from_pool(rng, dtype, shape, ordinary(rng, dtype, (3,), low, high))
        case "close":
            return close(rng, dtype, shape)
        case "zeros":
            return sprinkled(rng, ordinary(rng, dtype, shape, low, high), [0.0, -0.0], 0.5)
        case "nan":
            return sprinkled(rng, ordinary(rng, dtype, shape, low, high), [math.nan], 0.15)
        case "inf":
            return sprinkled(rng, ordinary(rng, dtype, shape, low, high), [math.inf, -math.inf], 0.2)
        case "tiny":
            least = 16 * smallest_normal(dtype)
            return sprinkled(
                rng, magnitudes(rng, dtype, shape, max(least, dtype.eps**2), 0.1), [least, -least], 0
            )
        case "vast":
            return magnitudes(rng, dtype, shape, 8, dtype.max / 8)
        case "past_float16":
            return as_array(
                np.asarray(ordinary(rng, dtypes.FLOAT64, shape, low, high) * _PAST_FLOAT16), dtype
            )
        case "big":
            return big_integers(rng, dtype, shape, terms=2)
        case "extremes":
            return extremes(rng, dtype, shape)
    return ordinary(rng, dtype, shape, low, high)
