"""The NumPy target in float64, carrying an error bound beside every value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.graph import Implementation, Step
from opcheck.engine.interpreter import tensors_in
from opcheck.engine.registry import Node, Value
from opcheck.engine.target import COMPARISONS, VIEWS, Params, Program, Shape
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.oracle import accumulation, convolution, elementwise, open_points
from opcheck.runner.oracle.bounded import Bounded, distance, is_inexact, precision, saturate, together, wide
from opcheck.runner.oracle.families import ORDINARY, Family, family_of, leaves_nan_open
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType
from opcheck.support.errors import InvalidModelError

_MOVES = VIEWS | {"concat", "materialize", "take", "scatter", "where"}


class UndecidedError(Exception):
    """A shape or a branch depends on rounding, so the model has no one right answer."""


@dataclass
class _Pass:
    """One evaluation of one node."""

    family: Family = ORDINARY
    side: int = 0  # reads the bits of an inexact value at this end of its range
    finest_eps: float = 1.0  # of the steps so far
    widened_from: DType = dtypes.FLOAT64  # the coarsest float type that went on as float64
    read_inexact_bits: bool = False


class OracleTarget(NumpyTarget):
    name = "oracle"
    rounds_node_outputs = False

    def __init__(self) -> None:
        super().__init__()
        self._pass = _Pass()

    def working_type(self, dtype: DType) -> DType:
        return dtypes.FLOAT64 if dtype.is_float else super().working_type(dtype)

    def constant(self, array: Array) -> Bounded:
        return Bounded(array, dtypes.from_numpy(array.dtype))

    def read(self, data: Bounded) -> Array:
        if data.error is not None and (data.error > 0).any() and not self._pass.family.draws:
            raise UndecidedError(f"what {self.node} does depends on how its operands were rounded")
        return data.value

    def array_of(self, result: Bounded) -> Array:
        return result.value

    def require(self, condition: Bounded, message: str) -> None:
        if not condition.value:
            raise InvalidModelError(message)

    def run(self, program: Program, inputs: list[Array], replay_key: object | None) -> tuple[list[Any], Any]:
        """Gives each output as a `Bounded`."""
        with self.active(), np.errstate(all="ignore"):
            return program(list(map(self.constant, inputs)), [array.shape for array in inputs])

    def evaluate_node(self, evaluate: Callable[[], Any]) -> Any:
        enclosing, first = self._pass, _Pass(family_of(self.op, self.attributes))

        def attempt(settings: _Pass) -> Any:
            self._pass = settings
            return evaluate()

        try:
            outputs = attempt(first)
            # A definition may work in a wider type than its node has, which a backend need not.
            own = next((x.dtype for x in tensors_in(outputs) if x.dtype.is_float), first.widened_from)
            own = dtypes.FLOAT32 if first.family.needs_float32 and own.bits < 32 else own
            if not own.is_narrow and own.eps > max(first.finest_eps, first.family.works_in.eps):
                outputs = attempt(first := _Pass(replace(first.family, works_in=own)))
            # Errors cannot be followed through bit operations, so the node runs at both ends of them.
            for side in (-1, 1) if first.read_inexact_bits else ():
                others = tensors_in(attempt(replace(first, side=side)))
                for x, other in zip(tensors_in(outputs), others, strict=True):
                    gap = distance(x.data.value, other.data.value)
                    x.data = replace(x.data, error=np.maximum(x.data.bound(), gap))
            for x in tensors_in(outputs):
                if x.dtype is dtypes.FLOAT16 and x.stored is not x.dtype and x.size:
                    x.data.overflows = _overflows(x.data.value, x.dtype)
            return outputs
        finally:
            self._pass = enclosing

    def evaluate_part(self, step: Step, inputs: list[Value], evaluate: Callable[[], Any]) -> Any:
        """One of ONNX's operators inside a custom one's definition, with the allowances of its own node."""
        enclosing = self.op, self.attributes
        self.op, self.attributes = step.op, step.attributes
        try:
            outputs = self.evaluate_node(evaluate)
            self.widen_for_family(step, inputs, outputs)
            return outputs
        finally:
            self.op, self.attributes = enclosing

    def widen_for_family(self, step: Step, inputs: list[Value], outputs: list[Value]) -> None:
        """An observer that adds what the operator's other honest formulas lose."""
        family = family_of(step.op, step.attributes)
        if not isinstance(step.callee, Implementation):
            return
        self._widen_for_defaults(step, step.callee, inputs, outputs)
        if step.op in ("Conv", "ConvTranspose"):
            (x, w, *_), (y,) = tensors_in(inputs), tensors_in(outputs)
            if x.size and w.size and y.size:
                costs, transposed = precision(y.dtype), step.op == "ConvTranspose"
                error = convolution.with_transforms(
                    x.data, w.data, y.data, step.attributes, costs, transposed
                )
                y.data = replace(y.data, error=error)
        if family is ORDINARY:
            return
        x = next(tensors_in(inputs))
        if family.activates:
            plain = partial(step.callee.function, *inputs, **step.attributes | {"activation": "none"})
            (x, *_), outputs = self.evaluate_node(plain), outputs[:1]
        for y in tensors_in(outputs):
            if family.open_at_nan and x.dtype.is_float and (nan := np.isnan(x.data.value)).any():
                y.data = replace(y.data, error=np.where(nan, np.inf, y.data.signed_error()))
            if step.op.startswith("Cast") and x.dtype.is_float and y.dtype.is_integer and y.dtype.is_narrow:
                # Whether these round or truncate, and wrap or saturate, the spec does not say.
                kept = (wide(x.data.value) == wide(y.data.value)) & (x.data.doubt() == 0)
                y.data = replace(y.data, error=np.where(kept, 0, np.inf))
            elif family.floor and y.dtype.is_float and y.data.error is not None:
                value, error = wide(y.data.value), y.data.bound()
                costs = precision(_coarser(y.dtype, family.works_in))
                extra = family.floor(np.abs(wide(x.data.value)), value, costs)
                if family.gates_a_value:
                    extra = extra * np.abs(wide(list(tensors_in(inputs))[1].data.value))
                computed = np.isfinite(value) & np.isfinite(extra)
                y.data = replace(y.data, error=np.where(computed, together(error, extra, y.dtype), error))

    def _widen_for_defaults(
        self, step: Step, callee: Implementation, inputs: list[Value], outputs: list[Value]
    ) -> None:
        results = list(tensors_in(outputs))
        for attributes in open_points.defaults_as_written(step, [y.dtype for y in results]):
            if callee.takes_node:
                attributes["node"] = Node(callee.version, step.outputs, lambda feeds, output: None)
            others = self.evaluate_node(partial(callee.function, *inputs, **attributes))
            others = list(others) if isinstance(others, tuple) else others
            for y, other in zip(results, tensors_in(others), strict=False):
                gap = distance(y.data.value, other.data.value)
                y.data = replace(y.data, error=np.where(gap > 0, y.data.bound() + gap, y.data.signed_error()))

    def apply(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Bounded:
        declared, data = self.declared, list(operands)
        if op == "bitcast":
            return self._bitcast(data[0], dtype)
        result = Bounded(evaluate(op, [x.value for x in data], params, shape, dtype), declared)
        if 0 in shape or op == "iota":
            return result
        if op in _MOVES and not (op == "scatter" and params[1]):
            result.overflows = any(x.overflows for x in data)
            if any(x.error is not None for x in data):
                result.error = _moved_error(op, data, params, shape)
            return result

        result.error = self._error(op, data, params, result.value, declared)
        result.error = open_points.with_open_signs(op, data, result)
        if leaves_nan_open(self.op):
            result.error = open_points.with_open_nan(op, data, params, result)
        if op in ("sub", "reduce"):
            result.source = op, [x if op == "reduce" else Bounded(x.value, x.dtype) for x in data], params
        if declared.is_float and dtype is not declared and op != "full" and _may_grow(op, result, data):
            result.overflows = _overflows(result.value, _range_within_node(declared))
        if any(x.overflows for x in data):
            result.overflows = declared.is_float and _overflows(wide(result.value), declared)
            # A backend may hold infinity there, or may have fused the steps in a wider type.
            other = evaluate(op, [x.saturated() for x in data], params, shape, dtype)
            gap = distance(saturate(wide(other), declared), saturate(wide(result.value), declared))
            result.error = np.where(gap > 0, np.maximum(gap, result.bound()), result.signed_error())
        return result

    def _held_to(self, dtype: DType) -> DType:
        """The type whose rounding a step in `dtype` is allowed."""
        if not dtype.is_float:
            return dtype
        self._pass.finest_eps = min(self._pass.finest_eps, dtype.eps)
        return _coarser(dtype, self._pass.family.works_in)

    def _error(
        self, op: str, data: list[Bounded], params: Params, value: Array, dtype: DType
    ) -> Array | None:
        family, inexact = self._pass.family, is_inexact(dtype)
        if op == "full":
            lost = elementwise.literal_error(params[0], dtype, family) if dtype.is_float else 0
            if dtype is dtypes.FLOAT64:
                lost += open_points.activation_default_error(params[0], self.attributes)
            return np.full(value.shape, lost) if lost else None
        if op == "cast":
            if family.mixes_types and data[0].dtype.is_float:
                self._pass.family = replace(family, works_in=_coarser(family.works_in, data[0].dtype))
            if dtype is dtypes.FLOAT64 and data[0].dtype.is_float and not data[0].dtype.is_narrow:
                self._pass.widened_from = _coarser(self._pass.widened_from, data[0].dtype)
            return elementwise.cast_error(data[0], value, dtype, family.prescribes_rounding)
        exact = all(x.error is None for x in data)
        if family.ranks_nan and op == "ne" and value.any():  # its test for NaN
            return value.astype(float)
        if family.leaves_ties_open and op == "eq":
            return elementwise.comparison_doubt(op, data[0], data[1], open_ties=True)
        if op in family.seams or (exact and (not inexact or (op == "div" and family.prescribes_rounding))):
            return None
        costs = precision(self._held_to(dtype)) if inexact else None
        if op == "matmul":
            return accumulation.matmul_error(data[0], data[1], value, _range_within_node(dtype), costs)
        if op == "scatter" and data[1].doubt().any():
            return np.full(value.shape, np.inf)
        if op in ("reduce", "scan", "scatter"):
            return accumulation.combined_error(op, data, params, value, _range_within_node(dtype), costs)
        if op == "argsort":
            return accumulation.order_doubt(data[0], params, value.shape[params[0]])
        if costs:
            return elementwise.float_error(op, data, value, costs, family)
        if op in COMPARISONS:
            doubt = elementwise.comparison_doubt(op, data[0], data[1])
        else:
            doubt = elementwise.integer_doubt(op, data, value)
        return doubt if doubt.any() else None

    def _bitcast(self, x: Bounded, dtype: DType) -> Bounded:
        value, doubt = x.value, x.doubt() if x.error is not None else None
        if doubt is None or not doubt.any():
            return Bounded(value.view(dtype.numpy), dtype)
        if x.dtype.is_integer:
            return Bounded(value.view(dtype.numpy), dtype, np.where(doubt > 0, np.inf, 0))
        self._pass.read_inexact_bits = True
        if self._pass.side:
            value = np.where(doubt > 0, (wide(value) + self._pass.side * doubt).astype(value.dtype), value)
        return Bounded(value.view(dtype.numpy), dtype, np.where(doubt < np.inf, 0, np.inf))


def _coarser(a: DType, b: DType) -> DType:
    return a if a.eps >= b.eps else b


def _range_within_node(dtype: DType) -> DType:
    """Overflowing float16 on the way to a result that fits it is a fault, as ONNX's own cases hold."""
    return dtypes.FLOAT32 if dtype is dtypes.FLOAT16 else dtype


def _may_grow(op: str, result: Bounded, data: list[Bounded]) -> bool:
    return result.error is not None or (op == "cast" and data[0].dtype is not result.dtype)


def _overflows(value: Array, dtype: DType) -> bool:
    if -dtype.max <= value.min() and value.max() <= dtype.max:
        return False
    size = np.abs(value)
    return bool(((size > dtype.max) & (size < np.inf)).any())


def _moved_error(op: str, data: list[Bounded], params: Params, shape: Shape) -> Array:
    if op == "where":
        return elementwise.selection_error(data[0], data[1], data[2], shape)
    indices = data[1] if op in ("take", "scatter") else None
    errors = [x.value if x is indices else x.signed_error() for x in data]
    error = evaluate(op, errors, params, shape, dtypes.FLOAT64)
    if indices is None or indices.error is None:
        return error
    if op == "scatter":
        return np.full(shape, np.inf) if indices.doubt().any() else error
    trailing = (1,) * (data[0].value.ndim - params[0] - 1)
    return np.where(indices.error.reshape(indices.value.shape + trailing) > 0, np.inf, error)
