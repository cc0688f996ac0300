"""QuantizeLinear and DequantizeLinear, which had 16-bit and 4-bit types before ONNX's own did."""

import numpy as np

from opcheck.microsoft.domain import BYTES, FLOAT16_OR_32, MICROSOFT, formals
from opcheck.plugin import Draft, Tensor, dtypes, onnx_operator

_CODES = (*BYTES, dtypes.UINT16, dtypes.INT16, dtypes.UINT4, dtypes.INT4)


@MICROSOFT.operator(
    "QuantizeLinear",
    inputs=formals("x y_scale y_zero_point:T2"),
    outputs=formals("y:T2"),
    types={"T": FLOAT16_OR_32, "T2": _CODES},
)
def quantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int | None = None
) -> Tensor:
    return onnx_operator("QuantizeLinear", x, scale, zero_point, axis=axis)


@MICROSOFT.operator(
    "DequantizeLinear",
    inputs=formals("x x_scale:T2 x_zero_point"),
    outputs=formals("y:T2"),
    types={"T": (*_CODES, dtypes.INT32), "T2": FLOAT16_OR_32},
)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int | None = None
) -> Tensor:
    return onnx_operator("DequantizeLinear", x, scale, zero_point, axis=axis)


def _shapes(c: Draft) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of the data and of its scale."""
    axis = c.option("axis", [None, 1, 0, -1], crossed=True)
    shape = c.shape((2, 3, 5), large=(3, 5, 71))
    return shape, () if axis is None else (shape[axis],)


@MICROSOFT.declare("QuantizeLinear")
def quantize_linear_inputs(c: Draft) -> None:
    dtype = c.choose("to", _CODES)
    c.bind("y", dtype)
    edge = c.edge("halves", "saturating")
    shape, each = _shapes(c)
    reach = min(dtype.max - dtype.min, 600) / (1 if edge == "saturating" else 5)  # in steps
    if edge == "halves":
        c.set("y_scale", np.full(each, 0.25))
        c.set("x", (c.draw(shape, -reach, reach, dtype=dtypes.INT32) + 0.5) / 4)
    else:
        c.tensor("y_scale", each, 0.2, 0.3)
        c.tensor("x", shape, -reach / 4, reach / 4)
    if dtype is not dtypes.UINT8 or not c.flag("without_y_zero_point"):
        middle = dtype.max - reach / 2 if dtype.bits == 16 else (dtype.min + dtype.max) / 2
        c.tensor("y_zero_point", each, middle - 3, middle + 3)


@MICROSOFT.declare("DequantizeLinear")
def dequantize_linear_inputs(c: Draft) -> None:
    shape, each = _shapes(c)
    c.tensor("x", shape, max(c.dtype.min, -(1 << 16)), min(c.dtype.max, 1 << 16))
    c.tensor("x_scale", each, 0.05, 0.4)
    if c.dtype is not dtypes.INT32 and c.flag("with_x_zero_point", crossed=True):  # that of int32 is always 0
        c.tensor("x_zero_point", each, c.dtype.min, c.dtype.max)
