"""Activation functions. Recurrent and gated operators call these too."""

import math

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, full, where
from opcheck.spec.dtypes import INT64, UINT64
from opcheck.support.errors import InvalidModelError


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    if 0 < alpha <= 1:
        return x.maximum(x * alpha)  # the same values without a selection, which is slow in NumPy
    return where(x < 0, x * alpha, x)


@operator("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope.broadcast_to(x.shape), x)


@operator("PRelu", until=7)
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    """Before version 7, a vector holds one slope for each channel."""
    if slope.size == 1:
        slope = slope.reshape(())
    elif x.ndim > 2 and slope.shape == x.shape[1:2]:
        slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
    return prelu(x, slope)


@operator("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, alpha * x.expm1(), x)


@operator("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, alpha * (x / alpha).expm1(), x)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if one_of("approximate", approximate, ("none", "tanh")) == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
        return x * (math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)).sigmoid()
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@operator("Tanh")
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (alpha * x + beta).clip(0, 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * ((x + 3).clip(0, 6) / 6)  # x + 3 is exact where x / 6 + 1 / 2 would cancel


@operator("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * (x if alpha == 1 else alpha * x).sigmoid()


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return x.logaddexp(0)


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).tanh()


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    if x.dtype.is_float:
        return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))
    if not math.isfinite(bias + lambd):
        raise InvalidModelError(f"bias and lambd must be finite for {x.dtype}, but are {bias} and {lambd}")
    wide = x if x.dtype is UINT64 else x.to(INT64)
    above, below = _exceeds(wide, lambd), ~_exceeds(wide, math.ceil(-lambd) - 1)
    return where(below, _add_real(wide, bias), where(above, _add_real(wide, -bias), 0)).to(x.dtype)


def _exceeds(integers: Tensor, bound: float) -> Tensor:
    if bound < integers.dtype.min:
        return integers.eq(integers)
    return integers > math.floor(min(bound, integers.dtype.max))


def _add_real(integers: Tensor, addend: float) -> Tensor:
    """The exact sum, truncated toward zero."""
    whole = math.floor(addend)
    floored = integers + full((), whole % 2**64, UINT64).to(integers.dtype)
    return floored if whole == addend else where(floored < 0, floored + 1, floored)


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    if gate.shape != value.shape:
        raise InvalidModelError(f"A and B must have one shape, but have {gate.shape} and {value.shape}")
    return gate * value


@operator("GeGLU")
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return _gated(gelu(gate, approximate=approximate), value)


@operator("SwiGLU")
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return _gated(swish(gate, alpha=alpha), value)
