"""Gelu and its approximations."""

from opcheck.microsoft.domain import MICROSOFT, formals, plus
from opcheck.plugin import FLOATS, Draft, Tensor, check_shape, loosened, onnx_operator


@MICROSOFT.operator("Gelu", inputs=formals("X"), outputs=formals("Y"), types={"T": FLOATS})
def gelu(x: Tensor) -> Tensor:
    return onnx_operator("Gelu", x)


@MICROSOFT.operator("BiasGelu", inputs=formals("A B"), outputs=formals("C"), types={"T": FLOATS})
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    check_shape("B", bias, x.shape[-1:])
    return gelu(x + bias)


@MICROSOFT.operator("FastGelu", inputs=formals("X bias"), outputs=formals("Y"), types={"T": FLOATS})
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The description cuts its coefficients to six decimals. A kernel may use those, or the whole ones."""
    check_shape("bias", bias, x.shape[-1:])
    x = plus(x, bias)
    y = onnx_operator("Gelu", x, approximate="tanh")
    return loosened(y, lambda: y - x * (2 * x * (0.797885 + 0.035677 * x * x)).sigmoid())


@MICROSOFT.operator("QuickGelu", inputs=formals("X"), outputs=formals("Y"), types={"T": FLOATS})
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return onnx_operator("Swish", x, alpha=alpha)


@MICROSOFT.declare("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def gelu_inputs(c: Draft) -> None:
    edge = c.edge("negative", "nan", "far")
    shape = c.shape((2, 3, 5), vector=(7,), large=(3, 5, 71))
    c.option("alpha", [None, 1.0, -0.5])
    reach = 60 if edge == "far" else 3  # where a cube or an exponential overflows float16
    c.tensor(0, shape, -reach, reach, edge=edge)
    for name in ("B", "bias"):
        if c.present(name):
            c.tensor(name, shape[-1:], -1, 1)
