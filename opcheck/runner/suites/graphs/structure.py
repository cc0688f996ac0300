"""Structure: how values are shared, kept and thrown away, whatever the nodes compute."""

import numpy as np
from onnx import NodeProto

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.chains import REWRITTEN, link, shape_for
from opcheck.runner.suites.graphs.idioms.spelling import one_of
from opcheck.runner.suites.graphs.registry import ANY_TYPE, NUMBERS, recipe
from opcheck.runner.suites.graphs.rules.operands import axis_of
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT32

# These keep a cube's shape, mostly, and a runtime may run them in place or as a view.
IN_PLACE = (
    "Relu",
    "Neg",
    "Add",
    "Mul",
    "Sigmoid",
    "Clip",
    "Softmax",
    "Transpose",
    "Identity",
    "CumSum",
    "MatMul",
)
CUBE = (3, 3, 3)


def _any_node(g: Builder) -> tuple[str, Wire]:
    op = g.choose("op", REWRITTEN)
    return op, g.input(shape_for(g, op))


@recipe("structure", 70, dtypes=NUMBERS)
def one_value_many_times(g: Builder) -> Wire:
    x = one_of(g, "after", ["none", "Neg", "Transpose", "MatMul"], g.input((3, 3)))
    op = g.choose(
        "op", ["Sum", "Mean", "Max", "Concat", "Add", "Sub", "Mul", "MatMul", "Gemm", "Einsum", "PRelu"]
    )
    count = g.choose("times", [2, 3, 4, 5]) if op in ("Sum", "Mean", "Max", "Concat") else 2 + (op == "Gemm")
    options = {"Concat": {"axis": 0}, "Gemm": {"transB": 1}, "Einsum": {"equation": "ij,kj->ik"}}
    return g.add(op, *[x] * count, **options.get(op, {}))  # type: ignore[arg-type]


@recipe("structure", 110, 0.3, dtypes=NUMBERS)
def diamond(g: Builder) -> Wire:
    """The second branch must see the value as it was before the first ran."""
    x = one_of(g, "top", ["none", *IN_PLACE], g.input(CUBE))
    left, right = one_of(g, "left", IN_PLACE, x), one_of(g, "right", ["none", *IN_PLACE, "ReduceMax"], x)
    op = g.choose("join", ["Add", "Sub", "Mul", "Concat", "MatMul"])
    return g.add(op, left, right, axis=-1 if op == "Concat" else None)


@recipe("structure", 40, 0.5)
def long_lived_value(g: Builder) -> list[Wire]:
    """A view of a value outlives a run of nodes, each of which would like its buffer."""
    x = y = g.add("Neg", g.input(CUBE))
    view = one_of(g, "view", ["Reshape", "Identity", "Unsqueeze", "Flatten", "Slice", "Split", "Dropout"], x)
    for step in range(g.choose("steps", [3, 6, 12])):
        op = g.choose(f"step{step % 3}", ["Tanh", "Relu", "Neg", "Softsign", "Abs", "Transpose", "Softmax"])
        y = g.add("Add", g.add(op, y), y) if step % 3 == 2 else g.add(op, y)
    return [g.add("Sub", y, x), g.add("Abs", view)]


@recipe("structure", 170, dtypes=ANY_TYPE)
def also_an_output(g: Builder) -> list[Wire]:
    op, x = _any_node(g)
    which = g.choose("which", ["its_input", "the_input", "its_weight", "copies"])
    x = g.add("Abs", x) if which == "its_input" and x.dtype in NUMBERS else x
    results = link(g, op, x)
    if which == "copies":
        return [*results, g.add("Identity", results[0]), g.add("Identity", results[0])]
    stored = [wire for wire in g.wires if wire.origin in ("stored", "constant")]
    return [*results, stored[0] if which == "its_weight" and stored else x]


@recipe("structure", 260, dtypes=NUMBERS)
def twins(g: Builder) -> list[Wire]:
    """Two nodes of one operator on one value are one node only if all their attributes and operands agree."""
    op, x = _any_node(g)
    first = link(g, op, x)
    if g.seldom("second", ["drawn_again", "copied"]) == "copied":
        node = NodeProto()
        node.CopyFrom(g.nodes[-1])
        node.output[:] = [name and g.fresh_name("twin") for name in node.output]
        second = g.add_node(node)
    else:
        second = link(g, op, x)
    # A graph's outputs are seldom merged.
    return [g.add("Concat", y, y, axis=0) if y.rank else y for y in (*first, *second)]


@recipe("structure", 24, dtypes=(FLOAT32, FLOAT64, INT32))
def similar_constants(g: Builder) -> list[Wire]:
    """Constants that a key of bytes, of values or of a few elements would take for one."""
    base, x = g.draw((4, 4), 1, 3), g.input((4, 4), 1, 3)
    later = base.copy()
    later[-1, -1] += 1
    zero = np.zeros((), base.dtype)
    pairs = {
        "last_element": (base, later),
        "shape": (base[0].reshape(1, 4), base[0].reshape(4, 1)),
        "rank": (base[0, :1].reshape(()), base[0, :1].reshape(1, 1, 1)),
        "type": (zero, np.zeros((), np.int32 if base.dtype.kind == "f" else np.float32)),
    }
    if g.dtype.is_float:
        pairs |= {
            "sign_of_zero": (zero, np.asarray(-zero)),
            "last_bits": (zero + 1, zero + 1 + 64 * g.dtype.eps),
        }
    kind = g.choose("differing_in", list(pairs))
    constants = [g.value(np.asarray(array)) for array in pairs[kind]]
    if kind == "sign_of_zero":
        x = g.value(np.where(base > 2, np.inf, base).astype(base.dtype), "fed")
        return [g.add("Greater", g.add("Div", x, c), 0) for c in constants]
    return [g.add("Neg", g.add("Sub", c, g.add("Cast", x, to=c.dtype))) for c in constants]


@recipe("structure", 170, dtypes=NUMBERS)
def constant_subgraph(g: Builder) -> Wire:
    """A compiler folds it with code of its own, which must agree with its kernels."""
    op = g.choose("op", REWRITTEN)
    y = link(g, op, g.weight(shape_for(g, op)))[0]
    y = one_of(g, "then", ["none", "Transpose", "Cast", "Div"], y)
    if g.seldom("result", ["used", "output"]) == "output":
        return y
    return g.add("Xor" if y.dtype.kind == "bool" else "Add", g.input(y.shape, dtype=y.dtype), y)


@recipe("structure", 40, dtypes=NUMBERS)
def dead_nodes(g: Builder) -> Wire:
    x = one_of(g, "first", IN_PLACE, g.input(CUBE))
    dead = g.choose("dead", ["reader", "input", "weight", "first_output", "last_output"])
    if dead == "reader":
        one_of(g, "unread", IN_PLACE, x)
    elif dead in ("input", "weight"):
        g.value(g.draw((2,)), "fed" if dead == "input" else None)
    else:
        x = one_of_several(g, x)[-1 if dead == "first_output" else 0]
    return g.add("Concat", x, g.input(x.shape, dtype=x.dtype), axis=0)


def one_of_several(g: Builder, x: Wire) -> list[Wire]:
    return link(g, g.choose("several", ["Split", "TopK", "Dropout", "LayerNormalization", "MaxPool"]), x)


@recipe("structure", 30, 0.5)
def shared_weights(g: Builder) -> list[Wire]:
    """What is folded into one reader's weights must not reach the other's."""
    op = g.choose("layer", ["Conv", "MatMul", "Gemm", "ConvTranspose"])
    shape = (4, 4, 2, 2) if op.startswith("Conv") else (4, 4)
    w, bias = g.weight(shape, None, 0.5), None if op == "MatMul" else g.weight((4,))
    results = [g.add(op, g.input(shape), w, bias) for _ in range(2)]
    after = ["BatchNormalization", "Mul", "Add", "Transpose"]
    return [one_of(g, "first", after, results[0]), one_of(g, "second", ["none", *after], results[1])]


@recipe("structure", 24, dtypes=NUMBERS)
def through_a_sequence(g: Builder) -> Wire:
    x, axis, name = g.input(CUBE), axis_of(g, 3), g.fresh_name("sequence")
    if g.flag("constructed"):
        node = NodeProto(
            op_type="SequenceConstruct", input=[x.name, g.add("Abs", x).name, x.name], output=[name]
        )
    else:
        sizes = g.choose("split", {"ones": None, "uneven": 2, "listed": [2, 1]})
        node = NodeProto(op_type="SplitToSequence", input=[x.name], output=[name])
        node.input.extend([g.ints(sizes).name] if sizes else [])
        node.attribute.add(name="axis", type="INT", i=axis)
        if not sizes:
            node.attribute.add(name="keepdims", type="INT", i=g.choose("keepdims", [1, 0]))
    g.add_node(node)
    if g.flag("joined"):
        last = NodeProto(op_type="ConcatFromSequence", input=[name], output=["y"])
        last.attribute.add(name="axis", type="INT", i=g.choose("on", [0, -1]))
        last.attribute.add(name="new_axis", type="INT", i=g.choose("new_axis", [0, 1]))
    else:
        last = NodeProto(
            op_type="SequenceAt", input=[name, g.ints(g.choose("at", [1, -1, 0])).name], output=["y"]
        )
    return g.add_node(last)[0]
