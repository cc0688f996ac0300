"""Quantise pairs: around layers, around operators that only move elements, and next to each other."""

from dataclasses import dataclass

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.chains import link, shape_for
from opcheck.runner.suites.graphs.idioms.spelling import either_order, one_of
from opcheck.runner.suites.graphs.registry import recipe
from opcheck.runner.suites.graphs.rules.operands import broadcast_forms
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec.dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT4,
    INT8,
    INT16,
    INT32,
    UINT4,
    UINT8,
    UINT16,
    DType,
)

_TYPES = (FLOAT32,)
# Two products of these with 8-bit values fit in 16 bits, so that kernels for every CPU give one answer.
_WEIGHT_REACH = 60

_MOVING = (
    "Reshape Transpose Squeeze Unsqueeze Flatten Expand Tile Slice Gather Split Concat Pad MaxPool Resize "
    "DepthToSpace ReduceMax ReduceMin Relu Clip Abs Neg Identity TopK ArgMax Where Max Min"
)
_COMPUTING = "AveragePool GlobalAveragePool LeakyRelu Sigmoid Tanh Softmax HardSwish ReduceMean Add Mul PRelu"


@dataclass(frozen=True)
class _Grid:
    scale: Wire
    zero: Wire | None

    def pair(self, g: Builder, x: Wire) -> Wire:
        return self.restore(g, g.add("QuantizeLinear", x, self.scale, self.zero))

    def restore(self, g: Builder, x: Wire) -> Wire:
        return g.add("DequantizeLinear", x, self.scale, self.zero)


def _stored_type(g: Builder) -> DType:
    wide = g.opset >= 21 and g.seldom("bits", [8, 16]) == 16
    return g.choose("as", [UINT16, INT16] if wide else [UINT8, INT8])


def _grid(g: Builder, dtype: DType, reach: float, name: str) -> _Grid:
    """One that covers about ±reach, or with its zero at the lowest value, 0 to twice that."""
    middle = (dtype.min + dtype.max + 1) // 2
    zero = g.choose(name, {"centred": middle, "shifted": middle - 19})
    zero = g.seldom(f"{name}_end", {"no": zero, "lowest": dtype.min})
    scale = g.draw((), 1, 1.3, FLOAT64) * reach / (dtype.max - middle)
    omitted = zero == 0 and dtype is UINT8 and g.flag(f"{name}_omitted")
    return _Grid(g.number(scale), None if omitted else g.number(zero, dtype))


def _dequantized(g: Builder, shape: Shape, dtype: DType, name: str = "input") -> tuple[Wire, _Grid]:
    grid = _grid(g, dtype, 2, name)
    return grid.restore(g, g.input(shape, dtype.min, dtype.max, dtype)), grid


def _requantized(g: Builder, y: Wire, dtype: DType, grid: _Grid | None = None) -> Wire:
    if not y.dtype.is_float:
        return y
    grid = grid or _grid(g, dtype, y.reach, "output")
    return grid.pair(g, y) if g.flag("restored") else g.add("QuantizeLinear", y, grid.scale, grid.zero)


@recipe("idiom", 190, 1.05, dtypes=_TYPES)
def quantized_move(g: Builder) -> list[Wire]:
    op, dtype = g.choose("op", _MOVING.split()), _stored_type(g)
    x, grid = _dequantized(g, shape_for(g, op), dtype)
    same = g.seldom("grids", {"same": grid, "differ": None})
    return [_requantized(g, y, dtype, same) for y in link(g, op, x)]


@recipe("idiom", 80, 1.5, dtypes=_TYPES)
def quantized_function(g: Builder) -> list[Wire]:
    op, dtype = g.choose("op", _COMPUTING.split()), _stored_type(g)
    x, _ = _dequantized(g, shape_for(g, op), dtype)
    return [_requantized(g, y, dtype) for y in link(g, op, x)]


@recipe("idiom", 36, 2.25, dtypes=_TYPES)
def quantized_join(g: Builder) -> Wire:
    op, dtype, shape = (
        g.choose("op", ["Add", "Mul", "Concat", "Where", "Sub", "MatMul"]),
        _stored_type(g),
        (3, 3, 3),
    )
    a, _ = _dequantized(g, shape, dtype)
    other = (
        g.choose("by", {"same": shape} | broadcast_forms(shape)) if op in ("Add", "Mul", "Where") else shape
    )
    plain = op == "Where" and g.flag("plain_operand")
    b = g.weight(other) if plain else _dequantized(g, other, dtype, "second")[0]
    condition = [g.value(g.draw(shape, dtype=INT8) > 0, "fed")] if op == "Where" else []
    return _requantized(g, g.add(op, *condition, a, b, axis=1 if op == "Concat" else None), dtype)


def _weights(g: Builder, shape: Shape, axis: int) -> tuple[Wire, Wire]:
    """Dequantised weights, and their scales. `axis` is that of the output's channels."""
    per = g.choose("per", ["tensor", "channel"] if g.opset >= 13 else ["tensor"])
    per = g.seldom("scales_on", [per, "other_axis"]) if per == "channel" else per
    axis = axis if per == "channel" else 1 - axis
    sizes = () if per == "tensor" else (shape[axis],)
    dtype = g.seldom("weights", [INT8, UINT8])
    scale = g.weight(sizes, 0.004, 0.012)
    middle = _WEIGHT_REACH * (dtype is UINT8)
    offsets = g.draw(sizes, -3, 3, INT8) * g.seldom("weight_zero", {"plain": 0, "varied": 1})
    values = g.weight(shape, middle - _WEIGHT_REACH, middle + _WEIGHT_REACH, dtype)
    zero = g.number(middle + offsets, dtype)
    return g.add("DequantizeLinear", values, scale, zero, axis=axis if sizes else None), scale


@recipe("idiom", 70, 3.75, dtypes=_TYPES)
def quantized_layer(g: Builder) -> Wire:
    op, dtype = g.choose("op", ["Conv", "MatMul", "Gemm", "ConvTranspose"]), _stored_type(g)
    convolves, options = op.startswith("Conv"), dict[str, object]()
    x, grid = _dequantized(g, (2, 4, 4, 4) if convolves else (4, 4), dtype)
    if op == "Gemm":
        options = {"transB": g.choose("transB", [None, 1])}
        options |= g.seldom("scaled", {"no": {}, "alpha": {"alpha": 0.5}, "beta": {"beta": 2.0}})
    group = g.seldom("group", [1, 4]) if op == "Conv" else 1
    if convolves:
        options = {"group": group, "pads": g.choose("pads", {"none": None, "even": [1] * 4})}
    channels = 0 if op == "Conv" or options.get("transB") else 1
    w, scale = _weights(g, (4, 4 // group, 2, 2) if convolves else (4, 4), channels)
    bias = None
    if op != "MatMul" and g.flag("bias"):
        both = g.value(np.asarray(scale.data * grid.scale.data))
        limit = int(1 / both.data.max())
        bias = g.add(
            "DequantizeLinear", g.weight((4,), -limit, limit, INT32), both, axis=0 if both.rank else None
        )
    y = one_of(g, "activation", ["none", "Relu", "Clip"], g.add(op, x, w, bias, **options))
    return y if g.seldom("result", ["quantized", "float"]) == "float" else _requantized(g, y, dtype)


@recipe("idiom", 40, 2.25, dtypes=_TYPES)
def quantize_pairs(g: Builder) -> Wire:
    """Two pairs round twice, so neither can go unless their grids are one."""
    dtype, x = _stored_type(g), g.input((2, 4, 4, 4))
    first = _grid(g, dtype, 2, "first")
    reach = g.choose("second", {"same": None, "wider": 8, "narrower": 1})
    x = one_of(g, "before", ["none", "Relu", "Clip"], x)
    y = one_of(g, "between", ["none", "Transpose", "MaxPool"], first.pair(g, x))
    return (first if reach is None else _grid(g, dtype, reach, "second_zero")).pair(g, y)


@recipe("idiom", 40, 0.75, dtypes=_TYPES, since=13)
def moved_channels(g: Builder) -> Wire:
    """A scale for each channel must follow its axis through whatever moves it."""
    dtype, axis = _stored_type(g), g.choose("axis", [1, 0, -1, None])
    parameters = g.weight((3,), 0.02, 0.05), g.weight((3,), 1, 9, dtype)
    ops = ["Transpose", "Unsqueeze", "Reshape", "Slice", "Gather"]
    if g.flag("quantizes"):
        y = g.add("QuantizeLinear", one_of(g, "op", ops, g.input((3, 3, 3), 0, 2)), *parameters, axis=axis)
        return g.add("DequantizeLinear", y, *parameters, axis=axis)
    values = g.value(g.draw((3, 3, 3), 0, 100, dtype), g.choose("held", {"fed": "fed", "stored": None}))
    y = one_of(g, "op", ops, g.add("DequantizeLinear", values, *parameters, axis=axis))
    return g.add("Add", y, g.input(y.shape))


@recipe("idiom", 20, 6, dtypes=_TYPES)
def integer_product(g: Builder) -> Wire:
    """What dynamic quantisation makes of a MatMul."""
    shape = g.choose("on", {"tokens": (2, 4, 4), "matrix": (4, 4)})
    if g.flag("dynamic"):
        x, scale, zero = g.add_all("DynamicQuantizeLinear", 3, g.input(shape))
    else:
        x, scale, zero = g.input(shape, 0, 255, UINT8), g.input((), 0.01, 0.02), g.input((), 100, 140, UINT8)
    sizes, dtype = g.choose("per", {"tensor": (), "column": (4,)}), g.choose("weights", [INT8, UINT8])
    w = g.weight((4, 4), None, _WEIGHT_REACH, dtype)
    total = g.add("Cast", g.add("MatMulInteger", x, w, zero, g.weight(sizes, 1, 9, dtype)), to=FLOAT32)
    y = either_order(g, "Mul", total, g.add("Mul", scale, g.weight(sizes, 0.01, 0.02)))
    return g.add("Add", y, g.weight((4,))) if g.flag("bias") else y


@recipe("idiom", 20, 2.25, dtypes=(FLOAT32, FLOAT16), since=21)
def quantized_weights(g: Builder) -> Wire:
    """Only the weights are quantised, so the other operand keeps its precision."""
    dtype, axis = g.choose("as", [INT4, UINT4, INT8, UINT8]), g.seldom("axis", [0, 1])
    block = g.choose("block", [16, 32, None])
    shape = [32, 4]
    sizes = (4,) if block is None else tuple(-(-n // block) if i == axis else n for i, n in enumerate(shape))
    zero = g.weight(sizes, 1, 3, dtype) if g.flag("zero_point") else None
    values, scale = g.weight((32, 4), None, 7, dtype), g.weight(sizes, 0.05, 0.1)
    w = g.add("DequantizeLinear", values, scale, zero, axis=axis if block else 1, block_size=block)
    return one_of(g, "then", ["none", "Add"], g.add("MatMul", g.input((2, 32)), w))
