"""The optimisers, and Gradient."""

from onnx.helper import make_node

from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec import dtypes

_DOMAIN = "ai.onnx.preview.training"


@declare("Adagrad", "Adam", "Momentum", domain=_DOMAIN)
@timed((768, 768))
def optimizer(c: Draft) -> None:
    c.tensor("R", (), 0.1, 0.5)
    c.set("T", c.choose("step", [3, 0, 1]))
    if c.op == "Momentum":
        c.option("mode", ["standard", "nesterov"])
        c.option("norm_coefficient", [0.0, 0.375])
        c.set("alpha", 0.75)
        c.set("beta", 0.625)
    else:
        c.option("norm_coefficient", [None, 0.375])
        c.option("epsilon", [None, 0.25])
    if c.op == "Adagrad":
        c.option("decay_factor", [None, 0.5])
    if c.op == "Adam":
        c.option("alpha", [None, 0.75])
        c.option("beta", [None, 0.625])
        c.option("norm_coefficient_post", [None, 0.125])
    shape = c.shape((3, 4), vector=(1,), large=(17, 61))
    shapes = [shape, (5,), (2, 1, 3)][: c.choose("tensors", [1, 2, 3])]
    # The tensors and their gradients, then any momentum, then any sum of squares.
    lows = [-2.0] * (2 + (c.op != "Adagrad")) + [0.1] * (c.op != "Momentum")
    dtype = c.dtype_of("inputs")
    c.feed("inputs", *(c.draw(each, low, 2, dtype=dtype) for low in lows for each in shapes))
    c.output("outputs", *[dtype] * (len(shapes) * (len(lows) - 1)))


def _gradient_beside_another_type(c: Draft) -> None:
    """Only floats have a derivative, so the first input just scales the loss and its output is skipped."""
    nodes = [
        make_node("Size", ["other"], ["count"]),
        make_node("Cast", ["count"], ["factor"], to=dtypes.FLOAT32.code),
        make_node("Mul", ["a", "a"], ["squared"]),
        make_node("Mul", ["squared", "factor"], ["scaled"]),
        make_node("ReduceSum", ["scaled"], ["loss"], keepdims=0),
    ]
    c.before(*nodes, other=c.draw((3,)), a=c.draw((3, 4), dtype=dtypes.FLOAT32))
    c.set("y", "loss")
    c.set("xs", ["other", "a"])
    c.feed(0, "other", "a")
    c.output("Outputs", None, dtypes.FLOAT32)


@declare("Gradient", domain=_DOMAIN)
@timed((65_536,))
def gradient(c: Draft) -> None:
    c.opsets[""] = 13
    if not c.dtype.is_float:
        _gradient_beside_another_type(c)
        return
    op = c.choose("through", ["Mul", "Add", "Div", "MatMul"])
    a, b = c.draw((*c.shape((3,)), 4)), c.draw((4, 2) if op == "MatMul" else (4,), 1, 3)
    nodes = [make_node(op, ["a", "b"], ["joined"]), make_node("Mul", ["joined", "joined"], ["squared"])]
    c.before(*nodes, make_node("ReduceSum", ["squared"], ["loss"], keepdims=0), a=a, b=b)
    fixed = c.flag("with_zs")
    c.set("y", "loss")
    c.set("xs", ["a"] if fixed else ["a", "b"])
    c.set("zs", ["b"] if fixed else None)
    c.feed(0, c.draw(a.shape) if c.flag("elsewhere") else "a", "b")
    c.output("Outputs", *[c.dtype] * (1 if fixed else 2))
