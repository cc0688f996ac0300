"""Operators that draw random numbers. The host draws a key, and the target hashes it with each position."""

import secrets
from collections.abc import Sequence
from functools import partial
from math import prod, tau

import numpy as np

from opcheck.engine.ops.arguments import WIDE_FLOATS, check_shape, element_type, one_of, require
from opcheck.engine.ops.lookup import last_not_above
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import has_negative
from opcheck.engine.tensor import Tensor, full, iota, on_host
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from opcheck.support.errors import InvalidModelError

_NUMBERS = {d.code: d for d in dtypes.ALL if (d.is_float or d.is_integer or d is BOOL) and not d.is_narrow}
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def _key(seed: float | None) -> int:
    """Every distinct seed, fractions and negatives included, gives its own stream."""
    return secrets.randbits(64) if seed is None else int(np.array(seed).view(np.uint64))


def _mixed(bits: Tensor) -> Tensor:
    """The finaliser of Steele, Lea and Flood's SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _unit_draws(shape: Sequence[int], seed: float | None) -> Tensor:
    """In float64, from 0 up to but without 1."""
    if has_negative(shape):
        raise InvalidModelError(f"shape {list(shape)} has a negative size")
    (key,) = on_host(partial(_key, seed), [], UINT64)
    bits = _mixed(_mixed(key + _GOLDEN) + iota(prod(shape), UINT64) * _GOLDEN)
    return ((bits >> 11).cast(INT64).to(FLOAT64) * 2.0**-53).reshape(shape)


@operator("RandomNormal")
def random_normal(
    *, shape: Sequence[int], dtype: int, mean: float, scale: float, seed: float | None
) -> Tensor:
    """By the transform of Box and Muller."""
    result = element_type("dtype", dtype, WIDE_FLOATS)
    draws = (1 - _unit_draws((2, *shape), seed)).to(FLOAT64 if result is FLOAT64 else FLOAT32)
    return (mean + scale * ((-2 * draws[0].log()).sqrt() * (tau * draws[1]).cos())).to(result)


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Tensor:
    return random_normal(shape=x.shape, dtype=dtype or x.dtype.code, mean=mean, scale=scale, seed=seed)


@operator("RandomUniform")
def random_uniform(
    *, shape: Sequence[int], dtype: int, low: float, high: float, seed: float | None
) -> Tensor:
    draws = low + (high - low) * _unit_draws(shape, seed)
    return draws.to(element_type("dtype", dtype, WIDE_FLOATS))


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None, low: float, high: float, seed: float | None
) -> Tensor:
    return random_uniform(shape=x.shape, dtype=dtype or x.dtype.code, low=low, high=high, seed=seed)


@operator("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int | None, seed: float | None) -> Tensor:
    require((p >= 0) & (p <= 1), "a probability is outside 0 to 1")
    result: DType = _NUMBERS[one_of("dtype", dtype or p.dtype.code, _NUMBERS)]
    return (_unit_draws(p.shape, seed) < p.to(FLOAT64)).cast(result)


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    check_shape("input", logits, (None, None))
    result = element_type("dtype", dtype, (INT32, INT64))
    batch, classes = logits.shape
    problem = "each row needs a class whose log-probability is finite, and none above that"
    if not classes:
        raise InvalidModelError(problem)
    logits = logits.to(FLOAT64)
    running = (logits - logits.max(1, keepdims=True)).exp().materialize().scan("add", 1)
    totals = running[:, -1:]
    require(~totals.isnan(), problem)
    draws = _unit_draws((batch, sample_size), seed) * totals
    return (last_not_above(running, draws, full(draws.shape, -1, INT64), classes) + 1).cast(result)


@operator("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None
) -> tuple[Tensor, Tensor]:
    training = training_mode is not None and training_mode.item()
    return _dropped(x, 0 if not training else 0.5 if ratio is None else float(ratio.item()), seed)


@operator("Dropout", until=12)
def dropout_by_attribute(x: Tensor, *, node: Node, ratio: float, is_test: int = 1) -> tuple[Tensor, Tensor]:
    """Versions 7 and 10 have no way to ask for training. Before 10, the mask has the type of the data."""
    y, mask = _dropped(x, 0 if is_test else ratio, None)
    return y, mask if node.version >= 10 else mask.cast(x.dtype)


def _dropped(x: Tensor, ratio: float, seed: int | None) -> tuple[Tensor, Tensor]:
    if not 0 <= ratio < 1:
        raise InvalidModelError(f"ratio is {ratio}, but must be at least 0 and below 1")
    if not ratio:
        return x, full(x.shape, True, BOOL)
    kept = _unit_draws(x.shape, seed) >= ratio
    return x * kept.to(x.dtype) * (1 / (1 - ratio)), kept
