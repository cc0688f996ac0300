"""Transposes, reshapes and casts that undo each other around a node, and rearrangements in several steps."""

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.chains import REWRITTEN, link, shape_for
from opcheck.runner.suites.graphs.idioms.spelling import one_of
from opcheck.runner.suites.graphs.registry import ANY_TYPE, NUMBERS, recipe
from opcheck.runner.suites.graphs.rules.movement import permutations
from opcheck.runner.suites.graphs.rules.operands import axis_of
from opcheck.spec.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64

_END = int(INT64.max)
_WITH_AXES = (
    "Add Mul Where PRelu Squeeze Unsqueeze Reshape Flatten Expand Slice Concat Split Gather Pad Tile Softmax "
    "LogSoftmax ReduceSum ReduceMean ReduceMax ReduceL2 ArgMax TopK CumSum Resize MaxPool AveragePool Conv "
    "BatchNormalization LayerNormalization MatMul QuantizeLinear DequantizeLinear Shape Cast Clip"
)


@recipe("idiom", 420, 0.15, dtypes=NUMBERS)
def between_transposes(g: Builder) -> list[Wire]:
    """The two cancel once the first has sunk through the node, whose axes must then follow."""
    op = g.choose("op", _WITH_AXES.split())
    shape = g.choose("on", {"cube": (3, 3, 3, 3), "image": (2, 3, 4, 5), "ones": (1, 3, 1, 4)})
    orders = {"channels_first": (0, 3, 1, 2), "channels_last": (0, 2, 3, 1), "rotated": (1, 2, 3, 0)}
    order = g.choose("perm", orders)

    def back(y: Wire) -> Wire:
        if y.rank == 4:
            return g.add("Transpose", y, perm=np.argsort(order))
        return g.add("Transpose", y, perm=g.choose("then", permutations(y.rank))) if y.rank > 1 else y

    return [back(y) for y in link(g, op, g.add("Transpose", g.input(shape), perm=order))]


@recipe("idiom", 36, 1, dtypes=NUMBERS)
def transposed_operands(g: Builder) -> Wire:
    op, orders = g.choose("op", ["Add", "Sub", "Concat", "Max", "Where", "Less"]), permutations(3)
    order = g.choose("perm", orders)
    a = g.add("Transpose", g.input((3, 3, 3)), perm=order)
    other = g.seldom("second", {"alike": order, "rotated": (2, 0, 1), "matrix": (1, 0)})
    b = g.add("Transpose", g.input((3,) * len(other)), perm=other)
    condition = [g.add("Less", a, b)] if op == "Where" else []
    y = g.add(op, *condition, a, b, axis=axis_of(g, 3) if op == "Concat" else None)
    return g.add("Transpose", y, perm=np.argsort(order))


@recipe("idiom", 70, 0.2, dtypes=NUMBERS)
def between_reshapes(g: Builder) -> Wire:
    ops = "Add Mul Relu PRelu Softmax MatMul Gemm BatchNormalization LayerNormalization CumSum Where"
    x = g.input((2, 4, 4))
    target = g.choose("to", {"rows": [-1, 4], "flat": [2, -1], "turned": [4, 4, 2], "lifted": [2, 1, 4, 4]})
    y = one_of(g, "op", ops.split(), g.add("Reshape", x, shape=target))
    return g.add("Reshape", y, shape=g.choose("back", {"same": [-1, 4, 4], "copied": [0, -1]}))


@recipe("idiom", 150, 0.2, dtypes=(FLOAT32, FLOAT16, FLOAT64))
def between_casts(g: Builder) -> list[Wire]:
    """Mixed precision, as converters leave it."""
    op = g.choose("op", REWRITTEN)
    inner = g.choose("in", [dtype for dtype in (FLOAT16, FLOAT32, FLOAT64) if dtype is not g.dtype])
    x = g.add("Cast", g.input(shape_for(g, op)), to=inner)
    return [g.add("Cast", y, to=g.dtype) for y in link(g, op, x)]


@recipe("idiom", 20, 2, dtypes=ANY_TYPE)
def shuffle(g: Builder) -> Wire:
    """Channel shuffle, and DepthToSpace and SpaceToDepth in both of their orders."""
    forms = {
        "channels": ([1, 2, 4, 2, 2], [0, 2, 1, 3, 4], [1, 8, 2, 2]),
        "depth_first": ([1, 2, 2, 2, 2, 2], [0, 3, 4, 1, 5, 2], [1, 2, 4, 4]),
        "pixels": ([1, 2, 2, 2, 2, 2], [0, 1, 4, 2, 5, 3], [1, 2, 4, 4]),
        "to_depth": ([1, 8, 1, 2, 1, 2], [0, 3, 5, 1, 2, 4], [1, 32, 1, 1]),
        "unshuffled": ([1, 8, 1, 2, 1, 2], [0, 1, 3, 5, 2, 4], [1, 32, 1, 1]),
    }
    split, order, joined = g.choose("of", forms)
    y = g.add("Transpose", g.add("Reshape", g.input((1, 8, 2, 2)), shape=split), perm=order)
    return g.add("Reshape", y, shape=g.seldom("into", {"image": joined, "wide": [1, 2, 2, 8]}))


@recipe("idiom", 70, 0.7, dtypes=ANY_TYPE)
def taken_apart(g: Builder) -> list[Wire]:
    """Cuts of one value are a Split, and joined again are nothing, if they cover it once and in order."""
    x, axis = g.input((4, 4, 4)), axis_of(g, 3)
    spans = {
        "halves": [(0, 2), (2, 4)],
        "each": [(0, 1), (1, 2), (2, 3), (3, 4)],
        "out_of_order": [(3, 4), (0, 1), (1, 3)],
        "from_back": [(0, -1), (-1, _END)],
        "overlapping": [(0, 2), (1, 3)],
        "repeated": [(0, 1), (0, 1), (2, 4)],
        "with_gap": [(0, 1), (2, 4)],
    }
    cuts, tool = g.choose("parts", spans), g.choose("by", ["slices", "gathers", "scalars", "split"])
    step = g.seldom("step", [1, 2]) if tool == "slices" else 1

    def cut(start: int, end: int) -> Wire:
        rows = list(range(4))[start:end]
        if tool == "slices" or (tool == "scalars" and len(rows) > 1):
            return g.add("Slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])
        return g.add("Gather", x, g.ints(start if tool == "scalars" else rows), axis=axis)

    if tool == "split":
        parts = g.add_all("Split", 3, x, axis=axis, split=[1, 2, 1])
        parts = [parts[i] for i in g.choose("order", [[0, 1, 2], [2, 1, 0], [0, 1], [0, 1, 2, 0]])]
    else:
        parts = [cut(*span) for span in cuts]
    if not g.flag("joined"):
        return [g.add("Identity", part) for part in parts]
    parts = [part if part.rank == 3 else g.add("Unsqueeze", part, axes=[axis]) for part in parts]
    return [g.add("Concat", *parts, axis=g.seldom("joined_on", {"same": axis, "other": (axis + 1) % 3}))]


@recipe("idiom", 12, 2, dtypes=ANY_TYPE)
def repeated_elements(g: Builder) -> Wire:
    x, axis = g.input((2, 3, 3)), g.choose("axis", [2, 1, 3])
    repeats = [2 if i == axis else 1 for i in range(4)]
    lifted = g.add("Unsqueeze", x, axes=[axis])
    y = g.add(g.choose("by", ["Tile", "Expand"]), lifted, g.ints(repeats))
    return g.add("Reshape", y, shape=g.choose("merged", {"rows": [2, 6, 3], "columns": [2, 3, 6]}))
