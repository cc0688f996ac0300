"""What a compiler's legal rewrites lose, beyond what each node loses alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.graph import Step
from opcheck.engine.interpreter import tensors_in
from opcheck.engine.registry import Value
from opcheck.engine.target import Params, Shape
from opcheck.engine.tensor import Tensor
from opcheck.runner.oracle.bounded import Bounded, distance, precision, wide
from opcheck.runner.oracle.elementwise import STAIRCASES
from opcheck.runner.oracle.families import Family, family_of
from opcheck.runner.oracle.target import OracleTarget
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType
from opcheck.support.text import words

# A quotient rounds at the size of the whole grid if the zero point is added first.
_OFFSET_ROUNDING = 256 * dtypes.FLOAT32.eps
_SUMS = frozenset({"Add", "Sub", "Sum", "Mean", "Gemm", "Conv", "ConvTranspose"})
_ARITHMETIC = _SUMS | {"Mul", "Div", "Pow", "PRelu"}
# A backend may take a leap in full. With this much to spare, it can still meet rounding errors in quadrature.
_LEAP_MARGIN = 9 / 8
_CASTS = ("Cast", "CastLike")
_INTEGER_ARITHMETIC = _SUMS | words(
    "Mul Div Mod Neg Abs Pow PRelu Shrink MatMul Einsum CumSum CumProd ReduceSum ReduceProd ReduceL1 "
    "ReduceSumSquare ScatterElements ScatterND Col2Im"
)
_GROWING = frozenset({"add", "sub", "mul", "div", "neg", "abs", "pow", "matmul", "reduce", "scan", "cast"})
_DIVIDING = frozenset({"div", "floordiv", "mod", "fmod"})
_ON_A_GRID = words(
    "QuantizeLinear DequantizeLinear Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile "
    "Slice Split Gather DepthToSpace SpaceToDepth MaxPool ReduceMax ReduceMin Relu Clip Dropout"
)


@cache
def _in_a_graph(family: Family, op: str) -> Family:
    regroups = family.regroups or op in _SUMS or op == "DequantizeLinear"
    return replace(family, regroups=regroups, operands_alike=op in _ARITHMETIC)


class RewritableTarget(OracleTarget):
    """Allows these kinds of rewrite, and leaves integer overflow open, since a graph may run into it.

    - Sums are regrouped and products distributed, so a sum rounds at its operands' size.
    - A value that is cast to a half type may reach the next arithmetic without being rounded.
    - Arithmetic between DequantizeLinear and QuantizeLinear runs in integers, and may be one step off.
    - A quantise pair counts from the end of its grid, so its result rounds at the size of the whole grid.
    - A Softplus or a Sigmoid that is written out becomes that operator, with its other formulas.

    It also follows the errors that only a graph has: those that two operands share, and leaps.
    """

    def __init__(self) -> None:
        super().__init__()
        # By identity. Each entry holds its tensor, so that no other takes its place.
        self._unrounded: dict[int, tuple[Tensor, Array | None]] = {}  # with its error once it is rounded
        self._dequantized: dict[int, tuple[Tensor, bool]] = {}  # and whether arithmetic followed
        self._quantized: dict[int, Tensor] = {}
        self._exponentials: dict[int, Tensor] = {}  # and the sums that hold one
        self._has_leapt = False  # in the node at hand

    def apply(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Bounded:
        if op in ("add", "sub", "mul", "div", "pow"):
            self._pass.family = _in_a_graph(self._pass.family, self.op)
        elif op == "rint" and self.op == "QuantizeLinear" and (x := operands[0]).error is not None:
            operands = [replace(x, error=np.where(x.error > 0, x.error + _OFFSET_ROUNDING, x.error))]
        result = super().apply(op, operands, params, shape, dtype)
        if dtype.is_integer and self.op in _INTEGER_ARITHMETIC and 0 not in shape:
            undefined = _undefined(op, [x.value for x in operands], params, shape, dtype)
            if undefined.any():
                result.error = np.where(undefined, np.inf, result.signed_error())
        if result.error is not None and dtype.is_float:
            leaps = _is_a_leap(op, operands, result)
            self._has_leapt |= leaps
            result.leaps = leaps or any(x.leaps for x in operands)
        return result

    def widen_for_family(self, step: Step, inputs: list[Value], outputs: list[Value]) -> None:
        super().widen_for_family(step, inputs, outputs)
        for each in tensors_in(outputs) if self._has_leapt else ():
            if each.size and each.data.leaps:
                error = each.data.signed_error()
                each.data = replace(each.data, error=np.where(error > 0, error * _LEAP_MARGIN, error))
        self._has_leapt = False
        x, y = inputs[0] if inputs else None, outputs[0]
        if step.op in _CASTS and isinstance(x, Tensor) and isinstance(y, Tensor) and x is not y:
            self._follow_cast(x, y)
        if step.op in ("Exp", "Add", "Log", "Div", "Reciprocal") and isinstance(y, Tensor) and y.size:
            self._follow_exponential(step.op, list(tensors_in(inputs)), y)
        if step.op == "QuantizeLinear" and isinstance(y, Tensor):
            self._quantized[id(y)] = y
            if y.dtype.is_integer and self._dequantized.get(id(x), (x, False))[1]:
                y.data = replace(y.data, error=np.maximum(y.data.bound(), 1.0))
        elif step.op == "DequantizeLinear" and isinstance(y, Tensor):
            self._dequantized[id(y)] = y, False
            steps, scale, *_ = tensors_in(inputs)
            if id(steps) in self._quantized and steps.dtype.is_integer and y.size:
                grid = 2**steps.dtype.bits * np.abs(wide(scale.data.value)).max()
                _widen(y, grid * precision(dtypes.FLOAT32).step)
        elif self._dequantized:
            earlier = [self._dequantized[id(v)][1] for v in inputs if id(v) in self._dequantized]
            for result in tensors_in(outputs) if earlier else ():
                self._dequantized[id(result)] = result, any(earlier) or step.op not in _ON_A_GRID

    def _follow_exponential(self, op: str, operands: list[Tensor], y: Tensor) -> None:
        if op == "Exp" or (op == "Add" and any(id(x) in self._exponentials for x in operands)):
            self._exponentials[id(y)] = y
        elif op != "Add" and id(total := operands[-1]) in self._exponentials:
            floor = family_of("Softplus" if op == "Log" else "Sigmoid", {}).floor
            assert floor
            sums, costs = wide(total.data.value), precision(y.dtype)
            extra = floor(np.abs(np.log(sums - 1)), np.log(sums) if op == "Log" else 1 / sums, costs)
            extra = extra * np.abs(wide(operands[0].data.value)) if op == "Div" else extra
            _widen(y, np.where(sums > 1, extra, 0))

    def _follow_cast(self, x: Tensor, y: Tensor) -> None:
        if id(x) in self._unrounded and y.dtype.is_float and y.dtype.bits > 16:
            # There and straight back is how a model asks for the rounding itself.
            y.data = replace(y.data, error=self._unrounded[id(x)][1])
        elif y.dtype.is_float and y.dtype.bits == 16 and x.dtype.kind not in ("bool", "string"):
            lost = distance(x.data.value, y.data.value)
            lost = np.where(lost < np.inf, lost, 0)
            if lost.any():
                self._unrounded[id(y)] = y, y.data.error
                error = np.where(lost > 0, y.data.bound() + 2 * lost, y.data.signed_error())
                y.data = replace(y.data, error=error)


def _widen(y: Tensor, extra: Array | float) -> None:
    """A value that was reached without rounding still puts no decision in doubt."""
    error = np.hypot(y.data.bound(), np.where(np.isfinite(extra), extra, 0))
    y.data = replace(y.data, error=np.where(y.data.signed_error() > 0, error, -error))


def _is_a_leap(op: str, operands: Sequence[Bounded], result: Bounded) -> bool:
    """Whether a float takes its error from a decision in doubt."""
    deciding = [result] if op in STAIRCASES else [x for x in operands if not x.dtype.is_float]
    return any(x.error is not None and (x.error > 0).any() for x in deciding)


def _undefined(op: str, values: list[Array], params: Params, shape: Shape, dtype: DType) -> Array:
    """Where integer arithmetic divides by zero or leaves its type's range."""
    if op in _DIVIDING:
        return np.broadcast_to(values[1] == 0, shape)
    if op not in _GROWING:
        return np.zeros((), bool)
    exact = evaluate(op, [value.astype(np.float64) for value in values], params, shape, dtypes.FLOAT64)
    return np.asarray((exact < dtype.min) | (exact > dtype.max))
