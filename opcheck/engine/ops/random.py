"""Operators that draw random numbers. The draws are made on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from opcheck.engine.ops.arguments import WIDE_FLOATS, check_shape, element_type, one_of, require
from opcheck.engine.registry import Node, operator
from opcheck.engine.tensor import Tensor, full, on_host
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BOOL, FLOAT64, INT32, INT64, Array, DType
from opcheck.support.errors import InvalidModelError

_NUMBERS = {d.code: d for d in dtypes.ALL if (d.is_float or d.is_integer or d is BOOL) and not d.is_narrow}


def _generator(seed: float | None) -> np.random.Generator:
    """Every distinct seed, fractions and negatives included, gives its own stream."""
    return np.random.default_rng(None if seed is None else np.array([seed]).view(np.uint32))


def _sizes(shape: Sequence[int]) -> Sequence[int]:
    if min(shape, default=0) < 0:
        raise InvalidModelError(f"shape {list(shape)} has a negative size")
    return shape


def _drawn(draw: Callable[[np.random.Generator], Array], seed: float | None) -> Tensor:
    return on_host(lambda: draw(_generator(seed)), [], FLOAT64)[0]


def _unit_draws(shape: Sequence[int], seed: float | None) -> Tensor:
    return _drawn(lambda generator: generator.random(shape), seed)


@operator("RandomNormal")
def random_normal(
    *, shape: Sequence[int], dtype: int, mean: float, scale: float, seed: float | None
) -> Tensor:
    draws = _drawn(lambda generator: mean + scale * generator.standard_normal(_sizes(shape)), seed)
    return draws.to(element_type("dtype", dtype, WIDE_FLOATS))


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Tensor:
    return random_normal(shape=x.shape, dtype=dtype or x.dtype.code, mean=mean, scale=scale, seed=seed)


@operator("RandomUniform")
def random_uniform(
    *, shape: Sequence[int], dtype: int, low: float, high: float, seed: float | None
) -> Tensor:
    draws = _drawn(lambda generator: low + (high - low) * generator.random(_sizes(shape)), seed)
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
    shape = _sizes((batch, sample_size))
    logits = logits.to(FLOAT64)
    weights = (logits - logits.max(1, keepdims=True)).exp()

    def sample(chances: Array) -> Array:
        if not classes or np.isnan(chances).any():
            raise InvalidModelError(
                "each row needs a class whose log-probability is finite, and none above that"
            )
        generator = _generator(seed)
        counts = generator.multinomial(sample_size, chances)
        in_order = np.repeat(np.tile(np.arange(classes), batch), counts.ravel()).reshape(shape)
        return generator.permuted(in_order, axis=1)

    return on_host(sample, [weights / weights.sum(1, keepdims=True)], result)[0]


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
