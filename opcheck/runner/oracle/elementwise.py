"""How errors pass through elementwise primitives, and what each adds."""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from math import frexp, pi, sqrt
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.target import FLOAT_FUNCTIONS
from opcheck.runner.oracle.bounded import (
    Bounded,
    Precision,
    distance,
    is_inexact,
    is_representable,
    precision,
    together,
    wide,
)
from opcheck.runner.oracle.families import Family
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

STAIRCASES = frozenset({"floor", "ceil", "rint", "trunc", "floordiv"})
_NEVER_ROUND = STAIRCASES | {"neg", "abs", "max", "min", "copysign", "fmod", "real", "imag"}
_FUNCTIONS = (FLOAT_FUNCTIONS | {"pow"}) - _NEVER_ROUND - {"sqrt"}

# Where a function jumps or turns between the ends of its operands' ranges, those ends say too little.
_BREAKS: dict[str, Callable[..., Any]] = {
    "div": lambda x, y, dx, dy: dy > np.abs(y),
    "floordiv": lambda x, y, dx, dy: dy > np.abs(y),
    "pow": lambda x, y, dx, dy: (y < 0) & (dx > np.abs(x)),
    "sin": lambda x, dx: dx > 1,
    "cos": lambda x, dx: dx > 1,
    "tan": lambda x, dx: dx > np.abs(np.cos(x)),
}
# From the operand and the result. For an error under `_SLIGHT`, they spare two evaluations of the function.
_SLOPES: dict[str, Callable[[Array, Array], Any]] = {
    "exp": lambda x, y: y,
    "erf": lambda x, y: np.exp(-x * x) * (2 / sqrt(pi)),
}
_SLIGHT = 1e-4


def float_error(
    op: str, operands: list[Bounded], result: Array, costs: Precision, family: Family
) -> Array | None:
    inherited = [x.error for x in operands if x.error is not None]
    if op in _NEVER_ROUND:
        if not inherited:
            return None
        error = _carried(op, operands, result, family.operands_alike)
    else:
        error = _own(op, operands, result, costs, family)
        if inherited:
            error = together(error, _carried(op, operands, result, family.operands_alike), costs.dtype)
        if inherited and op in ("add", "sub"):
            # A term too small to change the sum is always lost, so along a chain these do not cancel.
            term = np.minimum(np.abs(operands[0].value), np.abs(operands[1].value))
            error = error + np.where(term < np.abs(result) * (costs.step / 3), term, 0)
    if any(earlier.min() > 0 for earlier in inherited):
        return np.asarray(error)
    exact = error < np.inf
    if op not in _NEVER_ROUND:
        exact = exact & is_representable(result, costs.dtype)
    for earlier in inherited:
        exact = exact & (earlier <= 0)
    return np.where(exact, -error, error) if exact.any() else np.asarray(error)


def _own(op: str, operands: list[Bounded], result: Array, costs: Precision, family: Family) -> Array:
    """What the step's own rounding costs."""
    if family.regroups and op in ("add", "sub"):
        size = np.maximum(np.abs(operands[0].value), np.abs(operands[1].value))
    else:
        size = np.abs(result)
    error = size * (costs.function if op in _FUNCTIONS else costs.step)
    is_normal = size.min() >= costs.underflow
    error += costs.underflow if is_normal else np.minimum(size * 1e30, costs.underflow)  # none for a true 0
    if family.variance_in and op == "mul":
        finer = min(costs, precision(family.variance_in), key=lambda option: option.step)
        error += _one_pass_variance(operands[0], operands[1], finer)
    return error if error.max() < np.inf else _finite(error)


def _one_pass_variance(x: Bounded, y: Bounded, costs: Precision) -> Array | float:
    """Charges the square of a deviation with what `E[x^2] - E[x]^2` loses."""
    if x is not y or x.source is None or x.source[0] != "sub":
        return 0.0
    samples, mean = (operand.value for operand in x.source[1])
    growth = sqrt(samples.size / max(mean.size, 1))
    return np.asarray(mean * mean * max(costs.step * sqrt(1 + growth), 2 * costs.accumulator * growth))


def _carried(op: str, operands: list[Bounded], result: Array, in_full: bool) -> Array:
    """How far the operands' errors move the result. Unless `in_full`, they count as independent."""
    spread = Bounded.doubt if op in STAIRCASES else Bounded.bound
    errors = {i: spread(x) for i, x in enumerate(operands) if x.error is not None}
    in_full = in_full or all(x.leaps for x in operands)
    add = np.add if in_full else partial(together, dtype=operands[0].dtype)
    join = np.maximum if op in ("max", "min") else add
    if op in ("add", "sub", "neg", "abs", "real", "imag"):
        total = reduce(join, errors.values())
        return np.where(np.isfinite(result) | (total == np.inf), total, 0)
    total = reduce(join, (_shift(op, operands, i, error, result) for i, error in errors.items()))
    if op == "mul" and len(errors) == 2 and in_full:
        total = np.fmax(total, total + errors[0] * errors[1])
    elif op == "mul" and len(errors) == 2:
        squared = operands[0].error is operands[1].error
        total = np.fmax(total * (sqrt(2) if squared else 1), errors[0] * errors[1])
    if op in _BREAKS:
        crossed = _BREAKS[op](*(x.value for x in operands), *(x.doubt() for x in operands))
        return np.where(crossed, np.inf, total)
    return total


def _shift(op: str, operands: list[Bounded], which: int, error: Array, result: Array) -> Array:
    """How far the result moves with one operand at either end of its range."""
    values = [x.value for x in operands]
    if op == "mul" and error.max() < np.inf and np.isfinite(result).all():
        return np.asarray(error * np.abs(values[1 - which]))
    if op in _SLOPES and operands[0].dtype.bits == 32 and error.max() < _SLIGHT and np.isfinite(result).all():
        return np.asarray(error * _SLOPES[op](values[0], result))
    dtype = dtypes.from_numpy(result.dtype)
    low, high = (
        distance(evaluate(op, [*values[:which], end, *values[which + 1 :]], (), result.shape, dtype), result)
        for end in (values[which] - error, values[which] + error)
    )
    shift = np.maximum(low, high)
    if shift.max() < np.inf and error.max() < np.inf:
        return shift
    unbounded = (shift == np.inf) | (error == np.inf)
    return np.where(unbounded, np.where(operands[which].doubt() > 0, np.inf, 0), shift)


def comparison_doubt(op: str, x: Bounded, y: Bounded, open_ties: bool = False) -> Array:
    """1 where the operands are close enough for the answer to go either way."""
    reach = x.doubt() + y.doubt()
    if x.error is y.error and op == "ne":  # one tensor against itself is a test for NaN
        return np.asarray(reach == np.inf, float)
    near = ((reach > 0) | open_ties) & (distance(x.value, y.value) <= reach)
    if op == "eq" and y.source and y.source[0] == "reduce" and _same(y.source[1][0], x):
        # Looking for the extreme: an element without a rival is that extreme, whatever its error.
        near = near & (near.sum(y.source[2][1], keepdims=True) > 1)
    return np.asarray(near, float)


def _same(x: Bounded, y: Bounded) -> bool:
    return x is y or np.array_equal(x.value, y.value, equal_nan=True)


def integer_doubt(op: str, operands: list[Bounded], result: Array) -> Array:
    """For integers and booleans that came from a decision in doubt."""
    doubts = [x.doubt() for x in operands]
    if result.dtype == np.bool_:
        doubts = [np.minimum(doubt, 1) for doubt in doubts]
        if op in ("and", "min", "or", "max"):
            settling = op in ("or", "max")
            x, y = ((o.value == settling) & (doubt == 0) for o, doubt in zip(operands, doubts, strict=True))
            return np.where(x | y, 0, np.maximum(*doubts))
        return np.broadcast_to(reduce(np.maximum, doubts), result.shape)
    total = np.broadcast_to(reduce(np.add, doubts), result.shape)
    if op in ("add", "sub", "neg", "abs"):
        return total
    if op in ("mul", "max", "min"):
        as_floats = [Bounded(wide(x.value), dtypes.FLOAT64, x.error) for x in operands]
        return np.where(total > 0, np.ceil(_carried(op, as_floats, wide(result), in_full=True)), 0)
    return np.where(total > 0, np.inf, 0)


def selection_error(condition: Bounded, x: Bounded, y: Bounded, shape: tuple[int, ...]) -> Array:
    """A choice in doubt costs the gap between its two sides, which is little where they join."""
    error = np.where(condition.value, *(0.0 if side.error is None else side.error for side in (x, y)))
    if condition.error is not None:
        gap = np.inf if x.dtype is dtypes.STRING else distance(x.value, y.value)
        error = np.where(condition.error > 0, gap + np.maximum(x.bound(), y.bound()), error)
    return np.broadcast_to(error, shape)


def cast_error(x: Bounded, result: Array, dtype: DType, prescribed: bool) -> Array | None:
    """`prescribed` says that the spec asks for this very rounding, so that no backend may leave it out."""
    if dtype.is_integer and x.dtype.is_float:
        return _truncation_doubt(x, dtype, prescribed)
    if dtype is dtypes.BOOL and x.error is not None:
        return np.asarray((x.error > 0) & (np.abs(wide(x.value)) <= x.error), float)
    if not is_inexact(dtype):
        return x.error
    if x.dtype is dtype and result.dtype != dtype.numpy:  # only widened for arithmetic
        return x.error
    if x.error is None and prescribed:
        return None
    lost = _rounding_loss(wide(x.value), dtype)
    if x.error is None:
        return 2 * lost if lost.any() else None
    error = x.bound() + lost
    if dtype.eps > (x.dtype.eps if x.dtype.is_float else 1):  # a neighbouring value may round the other way
        error = np.where(x.error > 0, np.hypot(error, _finite(np.abs(wide(result))) * dtype.eps), error)
    return np.where((x.error <= 0) & ((lost == 0) | prescribed), -error, error)


def _truncation_doubt(x: Bounded, dtype: DType, prescribed: bool) -> Array | None:
    """The spec gives no integer for NaN, nor for a Cast of a value that is out of range."""
    value, doubt = wide(x.value), x.doubt()
    low, middle, high = np.trunc(value - doubt), np.trunc(value), np.trunc(value + doubt)
    defined = (low >= dtype.min) & (high < dtype.max + 1) if prescribed else low <= high
    error = np.where(defined, np.fmax(np.fmax(high - middle, middle - low), 0), np.inf)
    return error if error.any() else None


@lru_cache(maxsize=4096)
def literal_error(value: float, dtype: DType, family: Family) -> float:
    rescales = frexp(value)[0] == 0.5  # a power of two, with which a definition keeps its steps in range
    lost = 0 if rescales else 2 * float(_rounding_loss(np.array(float(value)), dtype))
    if family.float32_scale and _rounding_loss(np.sqrt(np.array(float(value))), dtypes.FLOAT32):
        return max(lost, 2 * dtypes.FLOAT32.eps * abs(value))
    return lost


def _rounding_loss(value: Array, dtype: DType) -> Array:
    """What rounding to `dtype` changes, overflow aside."""
    return _finite(np.abs(value.astype(dtype.numpy).astype(np.float64) - value))


def _finite(error: Array) -> Array:
    return np.where(np.isfinite(error), error, 0)
