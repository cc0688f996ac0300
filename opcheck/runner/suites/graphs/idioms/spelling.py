"""What idioms share: the ways in which exporters differ when they write the same thing."""

from collections.abc import Sequence

from opcheck.runner.suites.graphs.builder import Builder, Operand, Wire
from opcheck.runner.suites.graphs.chains import link
from opcheck.runner.suites.graphs.rules.layers import weights

TOKENS = (2, 4, 4)  # batch, length and width; the last two are equal, so that a wrong axis still runs
FUSED_ACTIVATIONS = (
    "Relu",
    "Clip",
    "LeakyRelu",
    "Sigmoid",
    "Tanh",
    "HardSigmoid",
    "HardSwish",
    "Elu",
    "PRelu",
)


def either_order(g: Builder, op: str, a: Wire, b: Operand) -> Wire:
    """A commutative node. One choice settles the order for the whole graph."""
    return g.add(op, *((b, a) if g.seldom("commuted", {"no": False, "": True}) else (a, b)))


def divided(g: Builder, x: Wire, divisor: float, name: str = "division") -> Wire:
    if g.choose(name, ["div", "mul"]) == "div":
        return g.add("Div", x, divisor)
    return either_order(g, "Mul", x, 1 / divisor)


def squared(g: Builder, x: Wire) -> Wire:
    return g.add("Pow", x, 2) if g.seldom("square", ["pow", "mul"]) == "pow" else g.add("Mul", x, x)


def dense(g: Builder, x: Wire, width: int, bias: bool = True) -> Wire:
    y = g.add("MatMul", x, g.weight((x.shape[-1], width), None, 2 / x.shape[-1] ** 0.5))
    return g.add("Add", y, g.weight((width,), None, 1)) if bias else y


def conv(g: Builder, x: Wire, filters: int, size: int = 1, group: int = 1) -> Wire:
    shape = (filters, x.shape[1] // group, size, size)
    w = weights(g, x, shape, shape[1] * size * size)
    bias = g.weight((filters,), None, 1) if g.flag("bias") else None
    return g.add("Conv", x, w, bias, kernel_shape=[size] * 2, pads=[size // 2] * 4, group=group)


def one_of(g: Builder, name: str, ops: Sequence[str], x: Wire) -> Wire:
    """Appends one of these operators, with tempting operands. "none" appends nothing."""
    op = g.choose(name, ops)
    return x if op == "none" else link(g, op, x)[0]
