"""The operators that dequantise their 8-bit inputs, apply one of ONNX's, and quantise its result."""

from collections.abc import Sequence
from typing import Any

from opcheck.microsoft.domain import BYTES, MICROSOFT, formals
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Tensor,
    concat,
    dtypes,
    geometry,
    loosened,
    onnx_operator,
    onto_grid,
    require_decided_windows,
    scalar,
    where,
)

_TYPES = {"T": BYTES, "F": [dtypes.FLOAT32]}
_BINARY = formals("A A_scale:F A_zero_point B B_scale:F B_zero_point C_scale:F C_zero_point")
_UNARY = formals("X X_scale:F X_zero_point Y_scale:F Y_zero_point")
_POOL = formals("X x_scale:F x_zero_point y_scale:F y_zero_point")
_MULTIPLIER_ERROR = 2.0**-20  # of a ratio of scales that a kernel holds in fixed point, against the largest


def _real(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    zero_point = None if zero_point is None else scalar("a zero point", zero_point)
    return onnx_operator("DequantizeLinear", x, scalar("a scale", scale), zero_point)


def requantized(
    y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: dtypes.DType, *summed: Tensor
) -> Tensor:
    """A result on its output's grid. `summed` are the scales of any quantised terms that it adds up.

    Kernels fold scales and zero points into one multiplier and one offset, so their error follows the whole
    range and not the value. A result that close to a tie may go either way.
    """
    scale = scalar("the output's scale", scale)
    ranges = (term.reshape(()).abs() for term in summed)
    steps = loosened(y / scale, lambda: sum(ranges, scale.abs()) / scale * (255 * _MULTIPLIER_ERROR))
    return onto_grid(steps, None if zero_point is None else scalar("a zero point", zero_point), dtype)


def _grid(c: Draft, scale: str, zero_point: str, low: float, high: float) -> None:
    """Sets a scale and a zero point that span about this range."""
    dtype, step = c.dtype_of(zero_point), (high - low) / 255
    c.tensor(scale, (), 0.9 * step, 1.1 * step)
    middle = dtype.min - low / step
    c.tensor(zero_point, (), middle - 12, middle + 12)


def _leave_out_a_zero_point(c: Draft) -> None:
    """Only in the plainest case, since onnxruntime, the one witness, takes few such nodes."""
    optional = [name for name, formal in c.signature.inputs.items() if formal.optional]
    if optional and not c.picks and (name := c.choose("without", ["nothing", *optional])) != "nothing":
        del c.inputs[name]


def _operand(c: Draft, names: Sequence[str], shape: tuple[int, ...], reach: float) -> None:
    dtype = c.dtype_of(names[0])
    c.tensor(names[0], shape, dtype.min, dtype.max)
    _grid(c, names[1], names[2], -reach, reach)


def _result(c: Draft, names: Sequence[str], low: float, high: float) -> None:
    share = 0.4 if c.flag("saturating") else 1
    _grid(c, names[-2], names[-1], low * share, high * share)


@MICROSOFT.operator("QLinearAdd", inputs=_BINARY, outputs=formals("C"), types=_TYPES)
def qlinear_add(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
) -> Tensor:
    total = _real(a, a_scale, a_zero_point) + _real(b, b_scale, b_zero_point)
    return requantized(total, scale, zero_point, a.dtype, a_scale, b_scale)


@MICROSOFT.operator("QLinearMul", inputs=_BINARY, outputs=formals("C"), types=_TYPES)
def qlinear_mul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
) -> Tensor:
    product = _real(a, a_scale, a_zero_point) * _real(b, b_scale, b_zero_point)
    return requantized(product, scale, zero_point, a.dtype)


@MICROSOFT.declare("QLinearAdd", "QLinearMul")
def binary_inputs(c: Draft) -> None:
    names, whole = list(_BINARY), (2, 3, 5)
    a, b = c.shape(
        (whole, whole),
        scalar_a=((), whole),
        scalar_b=(whole, ()),
        both_broadcast=((2, 1, 5), (3, 1)),
        large=((3, 5, 71), (71,)),
    )
    _operand(c, names[:3], a, 2)
    _operand(c, names[3:], b, 3)
    _result(c, names, -6, 6)
    _leave_out_a_zero_point(c)


@MICROSOFT.operator("QLinearSigmoid", inputs=_UNARY, outputs=formals("Y"), types=_TYPES)
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None, scale: Tensor, zero_point: Tensor | None = None
) -> Tensor:
    return requantized(onnx_operator("Sigmoid", _real(x, x_scale, x_zero_point)), scale, zero_point, x.dtype)


@MICROSOFT.operator("QLinearLeakyRelu", inputs=_UNARY, outputs=formals("Y"), types=_TYPES)
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = onnx_operator("LeakyRelu", _real(x, x_scale, x_zero_point), alpha=alpha)
    return requantized(y, scale, zero_point, x.dtype)


@MICROSOFT.declare("QLinearSigmoid", "QLinearLeakyRelu")
def unary_inputs(c: Draft) -> None:
    c.option("alpha", [None, 0.25, -1.5])
    shape = c.shape((4, 64), scalar=(), large=(3, 5, 71))  # every entry of a lookup table
    _operand(c, list(_UNARY), shape, 5)
    _result(c, list(_UNARY), *((-2, 5) if c.has("alpha") else (-0.05, 1)))
    _leave_out_a_zero_point(c)


@MICROSOFT.operator(
    "QLinearSoftmax",
    inputs=formals("X X_scale:F x_zero_point y_scale:F y_zero_point"),
    outputs=formals("Y"),
    types=_TYPES,
)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """Before opset 13, every axis from `axis` on forms one row."""
    real = _real(x, x_scale, x_zero_point)
    rows, axis = (real, axis) if opset >= 13 else (real.flatten(x.axis(axis)), -1)
    return requantized(onnx_operator("Softmax", rows, axis=axis).reshape(x.shape), scale, zero_point, x.dtype)


@MICROSOFT.declare("QLinearSoftmax")
def softmax_inputs(c: Draft) -> None:
    c.option("opset", [13, 11])
    c.option("axis", [None, 1, -3])
    _operand(c, ("X", "X_scale", "x_zero_point"), c.shape((2, 3, 5), large=(3, 5, 71)), 5)
    steps, offset = c.choose(
        "grid",
        {"usual": (256, 0), "coarse": (128, 37), "saturating": (512, 0), "odd": (100.75, 0)},
        crossed=True,
    )
    c.set("y_scale", 1 / steps)
    c.set("y_zero_point", c.dtype.min + offset)
    _leave_out_a_zero_point(c)


@MICROSOFT.operator(
    "QLinearConcat",
    inputs=formals("Y_scale:F Y_zero_point inputs...:TV"),
    outputs=formals("Y"),
    types=_TYPES | {"TV": (*BYTES, dtypes.FLOAT32)},
)
def qlinear_concat(scale: Tensor, zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    types = [zero_point.dtype, dtypes.FLOAT32, zero_point.dtype]
    if [x.dtype for x in inputs] != types * (len(inputs) // 3):
        raise InvalidModelError(f"each piece needs a {types[0]} tensor, a float32 scale and a zero point")
    pieces = [_real(*inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return requantized(concat(pieces, axis), scale, zero_point, zero_point.dtype)


@MICROSOFT.declare("QLinearConcat")
def concat_inputs(c: Draft) -> None:
    axis = c.option("axis", [1, 0, -1])
    shape = list(c.shape((2, 3, 5), large=(3, 5, 71)))
    _result(c, ("Y_scale", "Y_zero_point"), -3, 3)
    dtype, shared = c.dtype_of("Y_zero_point"), c.flag("first_on_the_output_grid")
    inputs: list[Any] = []
    for piece in range(c.choose("pieces", [2, 1, 4])):
        shape[axis] += piece
        inputs.append(c.draw(tuple(shape), dtype.min, dtype.max, dtype=dtype))
        grid = [c.draw((), 0.01, 0.03), c.draw((), dtype.min + 90, dtype.min + 166, dtype=dtype)]
        inputs += [*c.inputs["Y_scale"], *c.inputs["Y_zero_point"]] if shared and not piece else grid
    c.feed("inputs", *inputs)


@MICROSOFT.operator(
    "QLinearWhere",
    inputs=formals("condition:B X x_scale:F x_zero_point Y y_scale:F y_zero_point z_scale:F z_zero_point"),
    outputs=formals("Z"),
    types=_TYPES | {"B": [dtypes.BOOL]},
)
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
) -> Tensor:
    chosen = where(condition, _real(x, x_scale, x_zero_point), _real(y, y_scale, y_zero_point))
    return requantized(chosen, scale, zero_point, x.dtype)


@MICROSOFT.declare("QLinearWhere")
def where_inputs(c: Draft) -> None:
    whole = (2, 3, 5)
    condition, x, y = c.shape(
        (whole, whole, whole),
        scalar_y=(whole, whole, ()),
        all_broadcast=((2, 1, 1), (3, 1), (5,)),
        large=((5, 71), (3, 5, 71), (71,)),
    )
    c.tensor("condition", condition)
    _operand(c, ("X", "x_scale", "x_zero_point"), x, 2)
    _operand(c, ("Y", "y_scale", "y_zero_point"), y, 3)
    if c.flag("x_on_the_output_grid"):
        c.feed("z_scale", *c.inputs["x_scale"])
        c.feed("z_zero_point", *c.inputs["x_zero_point"])
    else:
        _result(c, ("z_scale", "z_zero_point"), -3, 3)


def _pooled(op: str, x: Tensor, channels_last: bool, **window: object) -> Tensor:
    if not channels_last:
        return onnx_operator(op, x, **window)
    return onnx_operator(op, x.moveaxis(-1, 1), **window).moveaxis(1, -1)


@MICROSOFT.operator("QLinearAveragePool", inputs=_POOL, outputs=formals("Y"), types=_TYPES)
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Tensor:
    window = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads, "auto_pad": auto_pad}
    edges = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    y = _pooled("AveragePool", _real(x, x_scale, x_zero_point), channels_last, **window, **edges)
    return requantized(y, scale, zero_point, x.dtype, x_scale)


@MICROSOFT.operator("QLinearGlobalAveragePool", inputs=_POOL, outputs=formals("Y"), types=_TYPES)
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    y = _pooled("GlobalAveragePool", _real(x, x_scale, x_zero_point), channels_last)
    return requantized(y, scale, zero_point, x.dtype, x_scale)


@MICROSOFT.declare("QLinearAveragePool", "QLinearGlobalAveragePool")
def pool_inputs(c: Draft) -> None:
    batch, channels, *image = c.shape(
        (2, 3, 7, 10), line=(2, 3, 12), volume=(1, 3, 6, 7, 5), large=(1, 19, 9, 11)
    )
    channels_last = c.option("channels_last", [None, 1])
    if c.has("kernel_shape"):
        slide = geometry(c, len(image))
        c.set("kernel_shape", slide.kernel)
        ceil = max(slide.strides) > 1 and c.option("ceil_mode", [None, 1])
        padded = any(slide.pads) or slide.auto_pad.startswith("SAME")
        counts_pads = padded and c.option("count_include_pad", [None, 1])
        require_decided_windows(c, slide, tuple(image), bool(ceil), bool(counts_pads))
    shape = (batch, *image, channels) if channels_last else (batch, channels, *image)
    _operand(c, list(_POOL), shape, 2)
    _result(c, list(_POOL), *((-1.5, 1.5) if c.has("kernel_shape") else (-0.5, 0.5)))
    _leave_out_a_zero_point(c)
