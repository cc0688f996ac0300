"""Linear quantisation, and the products of quantised tensors."""

from math import prod
from typing import Any

from opcheck.engine import narrow
from opcheck.engine.ops.arguments import WIDE_FLOATS, check_shape, element_type, one_of
from opcheck.engine.ops.convolution import biased, conv
from opcheck.engine.registry import operator
from opcheck.engine.sizes import typical
from opcheck.engine.tensor import Tensor, stack, where
from opcheck.spec import dtypes
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from opcheck.support.errors import InvalidModelError

_QUANTIZED = {d.code: d for d in dtypes.ALL if d.is_narrow or (d.is_integer and d.bits <= 16)}
_LONG_ROW = 512
_MANY = 1 << 15  # elements, from which rows are worth sharing out
_FAR_BEYOND = 2.0**64


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = UINT8 if zero_point is None else zero_point.dtype
    if output_dtype:
        allowed = _QUANTIZED if zero_point is None else [dtype.code]
        dtype = _QUANTIZED[one_of("output_dtype", output_dtype, allowed)]
    # Neither int32 nor float8e8m0 can hold a quotient, so those scales divide in a float that holds them.
    divided_in = {INT32: FLOAT64, dtypes.FLOAT8E8M0: FLOAT32}.get(scale.dtype, scale.dtype)
    if precision:
        divided_in = element_type("precision", precision, WIDE_FLOATS)
    quotient = x.cast(divided_in) / _spread("y_scale", scale.cast(divided_in), x, axis, block_size)
    if zero_point is not None:
        zero_point = _spread("y_zero_point", zero_point, x, axis, block_size)
    quotient = quotient.rounded().to(FLOAT64 if divided_in is FLOAT64 else FLOAT32)
    return onto_grid(quotient, zero_point, dtype, bool(saturate))


def onto_grid(quotient: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """Values that are already divided by their scale, rounded, shifted and saturated."""
    steps = quotient.rint() if dtype.is_integer else quotient
    if zero_point is not None:
        steps = steps + zero_point.to(steps.dtype)
        # The sum is whole already, but the oracle charges it a rounding, which the cast would make a step.
        steps = steps.rint() if dtype.is_integer else steps
    if dtype.is_integer:
        return steps.clip(dtype.min, dtype.max).cast(dtype)
    return narrow.encode(steps.rounded(), dtype, saturate)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type("the output type", output_dtype or scale.dtype.code, WIDE_FLOATS)
    exact = INT64 if x.dtype is INT32 else FLOAT32
    steps = x.to(exact)
    if zero_point is not None:
        steps = steps - _spread("x_zero_point", zero_point.to(exact), x, axis, block_size)
    return steps.to(dtype) * _spread("x_scale", scale.to(dtype), x, axis, block_size)


def _spread(name: str, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point per tensor, per axis or per block, made to broadcast against `x`."""
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    axis = 0 if x.ndim == 1 else x.axis(axis)
    if not block_size:
        check_shape(name, parameter, (x.shape[axis],))
        return parameter.reshape((parameter.size,) + (1,) * (x.ndim - 1 - axis))
    if block_size < 0:
        raise InvalidModelError(f"block_size is {block_size}, but must be positive")
    check_shape(name, parameter, (*x.shape[:axis], -(-x.shape[axis] // block_size), *x.shape[axis + 1 :]))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    count, length = parameter.shape[axis], min(block_size, x.shape[axis])
    repeated = parameter.unsqueeze(axis + 1).broadcast_to((*before, count, length, *after))
    return repeated.reshape((*before, count * length, *after)).along(axis, slice(x.shape[axis]))


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scale, zero_point = dynamic_grid(x)
    return quantize_linear(x, scale, zero_point), scale, zero_point


def dynamic_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point with which uint8 spans the values, and 0."""
    long_rows = [axis for axis in range(1, x.ndim) if typical(prod(x.shape[axis:])) >= _LONG_ROW]
    axes = range(long_rows[-1] if long_rows and typical(x.size) >= _MANY else 0, x.ndim)
    extremes = stack([(-x).max(axes), x.max(axes)], 0)  # joined, they take one pass
    below, above = extremes.flatten(1).max(1).maximum(0).materialize().split([1, 1], 0)
    span = (above + below).rounded().reshape(())
    scale = where(span.eq(0), 1, span / UINT8.max).rounded()
    return scale, onto_grid((below.reshape(()) / scale).rounded(), None, UINT8)


# The products below are taken in float64, where sums of 8-bit products are exact and BLAS does the work.
# `rint` changes no such sum, but tells the oracle that it carries no error.


def _requantized(sums: Tensor, step: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    """Sums that count in units of `step`, on the result's grid."""
    factor = step / y_scale.to(FLOAT64)
    if sums.dtype is INT32 and y_scale.dtype is FLOAT32:  # a larger factor would saturate all the same
        factor = factor.clip(-_FAR_BEYOND, _FAR_BEYOND).to(FLOAT32).materialize()
    quotient = (sums.to(factor.dtype) * factor).broadcast_to(sums.shape)
    return onto_grid(quotient, y_zero_point, y_zero_point.dtype)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    left = left.to(FLOAT64) - _per_line(a_zero_point.to(FLOAT64), 1)
    sums = left @ (right.to(FLOAT64) - _per_line(b_zero_point.to(FLOAT64), 0))
    sums = sums.rint().cast(INT32) if a.dtype.is_integer and b.dtype.is_integer else sums
    step = _per_line(a_scale.to(FLOAT64), 1) * _per_line(b_scale.to(FLOAT64), 0)
    y = _requantized(sums, step, _per_line(y_scale, 1), _per_line(y_zero_point, 1))
    return y.squeeze([axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def _per_line(parameter: Tensor, trailing_axes: int) -> Tensor:
    """A vector runs along the axis that has `trailing_axes` after it."""
    shape = (parameter.size,) + (1,) * trailing_axes if parameter.ndim == 1 else parameter.shape
    return parameter.reshape(() if parameter.size == 1 else shape)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    sums = conv(
        x.to(FLOAT64) - _spread("x_zero_point", x_zero_point.to(FLOAT64), x, 1, 0),
        w.to(FLOAT64) - _spread("w_zero_point", w_zero_point.to(FLOAT64), w, 0, 0),
        **geometry,
    )
    sums = biased(sums.rint().cast(INT32), bias)
    step = x_scale.to(FLOAT64).reshape(()) * _spread("w_scale", w_scale.to(FLOAT64), sums, 1, 0)
    grid = _spread("y_scale", y_scale, sums, 1, 0), _spread("y_zero_point", y_zero_point, sums, 1, 0)
    return _requantized(sums, step, *grid)
