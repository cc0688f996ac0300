"""Normalisations. A variance is the mean square of the deviations, which cannot cancel."""

from collections.abc import Iterable, Sequence

from opcheck.engine.ops.arguments import WIDE_FLOATS, element_type, one_of
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import broadcast_shapes
from opcheck.engine.tensor import Tensor, where
from opcheck.spec.dtypes import FLOAT64, DType
from opcheck.support.errors import InvalidModelError


def lp_norm(x: Tensor, p: float, axes: Sequence[int]) -> Tensor:
    """The axes stay, with size 1."""
    if p <= 0:
        raise InvalidModelError(f"p is {p}, but must be positive")
    magnitudes = x.abs()
    if p == 1:
        return magnitudes.sum(axes, keepdims=True)
    # Measured against the largest value, no power overflows or vanishes.
    peak = magnitudes.max(axes, keepdims=True)
    unit = where((peak > 0) & ~peak.isinf(), peak, 1)
    ratios = magnitudes / unit
    if p == 2:
        return (ratios * ratios).sum(axes, keepdims=True).sqrt() * unit
    return (ratios**p).sum(axes, keepdims=True) ** (1 / p) * unit


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the variance."""
    mean = x.mean(axes, keepdims=True)
    deviations = x - mean
    return mean, deviations, (deviations * deviations).mean(axes, keepdims=True)


def _per_channel(name: str, values: Tensor, x: Tensor, axes: int = 1) -> Tensor:
    """Lines up parameters with the `axes` axes that follow the batch."""
    if x.ndim < 2 or values.shape != x.shape[1 : 1 + axes]:
        raise InvalidModelError(f"{name} of shape {values.shape} does not suit an input of shape {x.shape}")
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - axes))


def _broadcastable(name: str, values: Tensor, x: Tensor) -> Tensor:
    if broadcast_shapes(values.shape, x.shape) != x.shape:
        raise InvalidModelError(f"{name} of shape {values.shape} does not broadcast to shape {x.shape}")
    return values


def _stash_type(code: int) -> DType:
    return element_type("stash_type", code, WIDE_FLOATS)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """The input of the first stage, which keeps any precision that it has beyond the stash type's."""
    return x.to(FLOAT64) if _stash_type(stash_type) is FLOAT64 else x


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    node: Node,
    epsilon: float,
    momentum: float,
    training_mode: int | None = None,
    is_test: int = 0,
    spatial: int = 1,
    consumed_inputs: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    if training_mode is None:  # before version 14, the outputs tell the mode
        training_mode = not is_test and any(node.outputs[1:])
    dtype = FLOAT64 if FLOAT64 in (scale.dtype, mean.dtype) else x.dtype
    data = (x.unsqueeze(1) if x.ndim == 1 else x).to(dtype)
    kept = 1 if spatial else max(mean.ndim, 1)
    gain, shift, centre, variance = (
        _per_channel(name, values.to(dtype), data, kept)
        for name, values in {"scale": scale, "B": bias, "mean": mean, "var": var}.items()
    )
    statistics = []
    if training_mode:
        centre, deviations, variance = _moments(data, [0, *range(1 + kept, data.ndim)])
        current = [moment.reshape(mean.shape) for moment in (centre, variance)]
        pairs = zip((mean, var), current, strict=True)
        statistics = [old.to(dtype) * momentum + new * (1 - momentum) for old, new in pairs] + current
    else:
        deviations = data - centre
    y = deviations * (gain / (variance + epsilon).sqrt()) + shift
    return y.reshape(x.shape).to(x.dtype), *(values.to(mean.dtype) for values in statistics)


@operator("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, consumed_inputs: Sequence[int] | None = None
) -> Tensor:
    _, deviations, variance = _moments(x, range(2, x.ndim))
    gain = _per_channel("scale", scale, x) / (variance + epsilon).sqrt()
    return deviations * gain + _per_channel("B", bias, x)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Tensor, ...]:
    mean, deviations, variance = _moments(_stashed(x, stash_type), range(x.axis(axis), x.ndim))
    inverse = 1 / (variance + epsilon).sqrt()
    y = (deviations * inverse).to(x.dtype) * _broadcastable("Scale", scale, x)
    if bias is not None:
        y = y + _broadcastable("B", bias, x)
    if not any(node.outputs[1:]):
        return (y,)
    return y, mean.to(_stash_type(stash_type)), inverse.to(_stash_type(stash_type))


@operator("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    node: Node,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
) -> Tensor:
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise InvalidModelError(f"num_groups={num_groups} does not divide the channels of shape {x.shape}")
    groups = x.reshape((x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    _, deviations, variance = _moments(_stashed(groups, stash_type), range(2, groups.ndim))
    y = (deviations * (1 / (variance + epsilon).sqrt())).to(x.dtype)
    if node.version >= 21:  # before, there is one scale and one bias for each group
        y = y.reshape(x.shape)
    return (y * _per_channel("scale", scale, y) + _per_channel("bias", bias, y)).reshape(x.shape)


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    data = _stashed(x, stash_type)
    mean_square = (data * data).mean(range(x.axis(axis), x.ndim), keepdims=True)
    return (data * (1 / (mean_square + epsilon).sqrt())).to(scale.dtype) * _broadcastable("scale", scale, x)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    one_of("p", p, (1, 2))
    norm = lp_norm(x, p, [axis])
    return x / where(norm.eq(0), 1, norm)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    _, deviations, variance = _moments(x, axes or range(x.ndim))
    return deviations / (variance.sqrt() + epsilon)


@operator("LRN")
def local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if size < 1:
        raise InvalidModelError(f"size is {size}, but must be positive")
    padded = x.pad([((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 1 - x.axis(1)))
    ones = [1] * (x.ndim - 1)
    region = padded.window([size, *ones[1:]], ones, ones)
    return x / (bias + alpha / size * (region * region).sum(range(x.ndim, region.ndim))) ** beta
