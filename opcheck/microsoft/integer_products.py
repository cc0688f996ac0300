"""Products of 8-bit matrices that give floats, or that are quantised again."""

from math import sqrt

from opcheck.microsoft.domain import BYTES, FLOAT16_OR_32, MICROSOFT, formals, plus
from opcheck.microsoft.qlinear import requantized
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Tensor,
    byte_steps,
    centred,
    check_shape,
    dtypes,
    dynamic_grid,
    loosened,
    scalar,
)


def _summed(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """The exact product of int32 steps. A kernel may dequantise first, and then its sum rounds."""
    rounding = dtypes.FLOAT32.eps * (2 + sqrt(a.shape[-1]) / 2)
    sums = plus(a @ b, bias).to(dtypes.FLOAT32)
    return loosened(sums, lambda: a.to(sums.dtype).abs() @ b.to(sums.dtype).abs() * rounding)


def scaled_product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """The product of two matrices of int32 steps, in the type of their scales."""
    sums = _summed(a, b)
    scale = a_scale.to(sums.dtype) * b_scale.to(sums.dtype)
    return (sums * (scale.reshape(()) if scale.size == 1 else scale).broadcast_to(sums.shape)).to(
        b_scale.dtype
    )


def dynamic_steps(x: Tensor, spanning: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """As DynamicQuantizeLinear, but in steps from the zero point, with their scale.

    So a zero point at a tie, which any symmetric range has, puts only the two extremes in doubt.
    """
    scale, zero_point = dynamic_grid(x if spanning is None else spanning)
    below = zero_point.to(x.dtype)
    return byte_steps((x / scale).rounded().rint().clip(-below, 255 - below), zero_point), scale


def quantized_operand(
    c: Draft, names: tuple[str, str, str], shape: tuple[int, ...], reach: float, columns: tuple[int, ...] = ()
) -> None:
    """Sets a tensor, its scale and its zero point, so that it stands for values of about `reach`."""
    data, scale, zero_point = names
    dtype = c.dtype_of(data)
    c.tensor(data, shape, dtype.min, dtype.max)
    each = columns if columns and c.flag("per_column") else ()
    has_zero_point = not (c.signature.inputs[zero_point].optional and c.flag(f"without_{zero_point}"))
    step = reach / (128 if has_zero_point or dtype.min else 384)
    c.tensor(scale, each, 0.6 * step, 1.2 * step)
    if has_zero_point:
        c.tensor(zero_point, each, dtype.min + 100, dtype.min + 156)


@MICROSOFT.operator(
    "MatMulIntegerToFloat",
    inputs=formals("A:T1 B:T2 a_scale b_scale a_zero_point:T1 b_zero_point:T2 bias"),
    outputs=formals("Y"),
    types={"T1": BYTES, "T2": BYTES, "T": FLOAT16_OR_32},
)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return plus(scaled_product(centred(a, a_zero_point), centred(b, b_zero_point), a_scale, b_scale), bias)


@MICROSOFT.operator(
    "DynamicQuantizeMatMul",
    inputs=formals("A B:T2 b_scale b_zero_point:T2 bias"),
    outputs=formals("Y"),
    types={"T": [dtypes.FLOAT32], "T2": BYTES},
)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, a_scale = dynamic_steps(a)
    return plus(scaled_product(steps, centred(b, b_zero_point), a_scale, b_scale), bias)


@MICROSOFT.declare("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def float_product_inputs(c: Draft) -> None:
    is_dynamic = not c.has("a_scale")
    edge = c.edge("negative", "positive", "symmetric", "halves", "silent") if is_dynamic else ""
    a, b = c.shape(
        ((2, 3, 6), (6, 5)),
        batched=((2, 3, 6), (2, 6, 5)),
        vector=((6,), (6, 5)),
        large=((17, 67), (67, 19)),
        huge=((37, 531), (531, 131)),
    )
    if is_dynamic:
        values = c.tensor("A", a, 0.5 if edge == "positive" else -3, edge=edge)
        if edge == "symmetric":  # the zero point is at a tie
            values.flat[0] = -values.max()
        elif edge == "halves":  # every other value is at one, in steps that are exact
            values[...] = c.draw(a, -200, 310, dtype=dtypes.INT32) / 64
            values.flat[0], values.flat[-1] = -200 / 64, 310 / 64
        elif edge == "silent":
            values[...] = 0
    else:
        quantized_operand(c, ("A", "a_scale", "a_zero_point"), a, reach=2)
    quantized_operand(c, ("B", "b_scale", "b_zero_point"), b, reach=2, columns=b[-1:] if len(b) == 2 else ())
    if c.present("bias"):
        c.tensor("bias", b[-1:])


@MICROSOFT.operator(
    "QGemm",
    inputs=formals("A:TA a_scale a_zero_point:TA B:TB b_scale b_zero_point:TB C:TC y_scale y_zero_point:TYZ"),
    outputs=formals("Y:TY"),
    types={
        "T": [dtypes.FLOAT32],
        "TA": BYTES,
        "TB": BYTES,
        "TC": [dtypes.INT32],
        "TYZ": BYTES,
        "TY": (dtypes.FLOAT32, *BYTES),
    },
)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """C is in steps of the product, so `alpha` scales it too."""
    check_shape("A", a, (None, None))
    check_shape("B", b, (None, None))
    if (y_scale is None) != (y_zero_point is None):
        raise InvalidModelError("y_scale and y_zero_point must be given together")
    left = centred(a.transposed() if transA else a, scalar("a_zero_point", a_zero_point))
    sums = _summed(left, centred(b.transposed() if transB else b, b_zero_point), c)
    y = sums * (scalar("a_scale", a_scale) * b_scale * alpha).broadcast_to(sums.shape)
    if y_scale is None or y_zero_point is None:
        return y
    return requantized(y, y_scale, y_zero_point, y_zero_point.dtype)


@MICROSOFT.declare("QGemm")
def quantized_gemm_inputs(c: Draft) -> None:
    output = c.choose("output", ["quantized", "saturating", "float"], crossed=True)
    rows, inner, columns = c.shape((3, 6, 5), one_row=(1, 37, 19), large=(17, 67, 19), huge=(37, 531, 131))
    c.option("alpha", [None, 0.75])
    a = (inner, rows) if c.option("transA", [None, 1]) else (rows, inner)
    b = (columns, inner) if c.option("transB", [None, 1]) else (inner, columns)
    quantized_operand(c, ("A", "a_scale", "a_zero_point"), a, reach=1)
    quantized_operand(c, ("B", "b_scale", "b_zero_point"), b, reach=1, columns=(columns,))
    biases = {"none": None, "row": (columns,), "column": (rows, 1), "whole": (rows, columns), "scalar": ()}
    if (shape := c.choose("C", biases)) is not None:
        c.tensor("C", shape, -9000, 9000)
    c.bind("Y", dtypes.FLOAT32 if output == "float" else c.dtype)
    if output != "float":
        step = inner**0.5 / (1000 if output == "saturating" else 160)
        c.bind("y_zero_point", c.dtype)
        c.tensor("y_scale", (), step, 1.25 * step)
        c.tensor("y_zero_point", (), c.dtype.min + 100, c.dtype.min + 156)
