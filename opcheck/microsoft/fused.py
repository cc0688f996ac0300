"""Products and convolutions with their transposes, factors and activations folded in."""

from collections.abc import Callable, Sequence

from opcheck.microsoft.domain import FLOAT16_OR_32, MICROSOFT, formals
from opcheck.plugin import (
    FLOATS,
    Draft,
    InvalidModelError,
    Tensor,
    check_shape,
    dtypes,
    geometry,
    one_of,
    onnx_operator,
    require_fit,
)

_TYPES = {"T": (*FLOAT16_OR_32, dtypes.FLOAT64)}

# Each activation's parameters in order, with the values that its cases use.
_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "LeakyRelu": {"alpha": 0.25},
    "HardSigmoid": {"alpha": 0.375, "beta": 0.625},
    "Clip": {"min": -0.5, "max": 0.75},
    "HardSwish": {},
    "Softplus": {},
    "Softsign": {},
    "Elu": {"alpha": 0.75},
    "Selu": {"alpha": 1.5, "gamma": 1.25},
    "ThresholdedRelu": {"alpha": 0.375},
    "ScaledTanh": {"alpha": 1.25, "beta": 0.5},
    "ParametricSoftplus": {"alpha": 1.25, "beta": 0.5},
}
_AFTER_CONV = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip", "HardSwish")
_AFTER_GEMM = tuple(name for name in _PARAMETERS if name not in ("Clip", "HardSwish"))
# Those that are no ONNX operator with these parameters as its attributes.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Clip": Tensor.clip,
    "ScaledTanh": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "ParametricSoftplus": lambda x, alpha, beta: alpha * onnx_operator("Softplus", beta * x),
}


def _activated(x: Tensor, name: str, values: Sequence[float | None]) -> Tensor:
    if name not in _FORMULAS:
        return onnx_operator(name, x, **dict(zip(_PARAMETERS[name], values, strict=True)))
    if None in values:
        raise InvalidModelError(f"the activation {name} needs {' and '.join(_PARAMETERS[name])}")
    return _FORMULAS[name](x, *values)


@MICROSOFT.operator("FusedMatMul", inputs=formals("A B"), outputs=formals("Y"), types={"T": FLOATS})
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    if (transBatchA or transBatchB) and not a.ndim == b.ndim > 2:
        raise InvalidModelError(f"transBatch needs one rank of 3 or more, not shapes {a.shape} and {b.shape}")

    def arranged(x: Tensor, rows_lead: bool, transposed: bool) -> Tensor:
        x = x.moveaxis(0, -2) if rows_lead else x
        return x.transposed() if transposed and x.ndim > 1 else x

    product = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return product if alpha == 1 else product * alpha


@MICROSOFT.declare("FusedMatMul")
def fused_matmul_inputs(c: Draft) -> None:
    shapes = c.shape(
        ((2, 6, 3, 4), (2, 6, 4, 5)),
        matrices=((3, 4), (4, 5)),
        broadcast=((2, 1, 3, 4), (6, 4, 5)),
        vector=((2, 3, 4), (4,)),
        large=((2, 17, 33), (2, 33, 19)),
    )
    c.option("alpha", [None, -0.75])
    for name, shape in zip("AB", shapes, strict=True):
        if len(shape) > 1 and c.option(f"trans{name}", [None, 1]):
            shape = (*shape[:-2], shape[-1], shape[-2])
        if len(shapes[0]) == len(shapes[1]) > 2 and c.option(f"transBatch{name}", [None, 1]):
            shape = (shape[-2], *shape[:-2], shape[-1])
        c.tensor(name, shape)


@MICROSOFT.operator("FusedGemm", inputs=formals("A B C"), outputs=formals("Y"), types=_TYPES)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = onnx_operator("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if not activation:
        return y
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    names = _PARAMETERS[one_of("activation", activation, _AFTER_GEMM)]
    return _activated(y, activation, [given[name] for name in names])


@MICROSOFT.declare("FusedGemm")
def fused_gemm_inputs(c: Draft) -> None:
    activation = c.option("activation", _AFTER_GEMM, crossed=True)
    for name, value in _PARAMETERS[activation].items():
        c.set(f"activation_{name}", value)
    rows, inner, columns = c.shape((3, 4, 5), large=(17, 33, 19))
    c.option("alpha", [None, -0.75])
    c.tensor("A", (inner, rows) if c.option("transA", [None, 1]) else (rows, inner), -1, 1)
    c.tensor("B", (columns, inner) if c.option("transB", [None, 1]) else (inner, columns), -1, 1)
    biases = {"row": (columns,), "none": None, "column": (rows, 1), "whole": (rows, columns), "scalar": ()}
    if (shape := c.choose("C", biases)) is not None:
        c.option("beta", [None, 0.5])
        c.tensor("C", shape, -1, 1)


@MICROSOFT.operator("FusedConv", inputs=formals("X W B Z"), outputs=formals("Y"), types=_TYPES)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    """Z is added before the activation."""
    slide = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    y = onnx_operator("Conv", x, w, bias, group=group, kernel_shape=kernel_shape, **slide)
    check_shape("Z", residual, y.shape)
    y = y if residual is None else y + residual
    if not activation:
        return y
    count = len(_PARAMETERS[one_of("activation", activation, _AFTER_CONV)])
    values = list(activation_params or ())[:count]
    if len(values) != count:
        raise InvalidModelError(f"the activation {activation} needs {count} activation_params")
    return _activated(y, activation, values)


@MICROSOFT.declare("FusedConv")
def fused_conv_inputs(c: Draft) -> None:
    if activation := c.option("activation", [*_AFTER_CONV, None], crossed=True):
        c.set("activation_params", list(_PARAMETERS[activation].values()) or None)
    batch, channels, *image = c.shape(
        (2, 4, 7, 10), line=(2, 4, 12), volume=(1, 4, 6, 7, 5), large=(1, 6, 13, 17)
    )
    group, filters = c.choose(
        "group", {"one": (1, 3), "two": (2, 6), "depthwise": (channels, channels), "many_filters": (1, 19)}
    )
    c.set("group", group if group > 1 else None)
    slide = geometry(c, len(image))
    require_fit(c, slide, tuple(image))
    c.tensor("X", (batch, channels, *image), -1, 1)
    c.tensor("W", (filters, channels // group, *slide.kernel), -0.75, 0.75)
    if c.present("B"):
        c.tensor("B", (filters,), -1, 1)
    if c.present("Z"):
        same = [-(-size // stride) for size, stride in zip(image, slide.strides, strict=True)]
        counts = same if slide.auto_pad.startswith("SAME") else slide.counts(tuple(image))
        c.tensor("Z", (batch, filters, *counts), -1, 1)
