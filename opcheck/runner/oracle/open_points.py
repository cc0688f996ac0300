"""What the spec leaves open, rounding aside: NaN in a maximum, the sign of a zero, and a float default."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.graph import Implementation, Step
from opcheck.engine.target import Params
from opcheck.runner.oracle.bounded import Bounded
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

# The error of a zero that may have either sign. It is negative, since it puts no comparison in doubt.
_EITHER_ZERO = -1e-150
# The operands whose sign shows in the result even when they are zero.
_SIGN_READERS = {"div": (1,), "pow": (0,), "copysign": (1,), "atan2": (0, 1)}

# The text of Selu names the real numbers that its defaults stand for.
_SELU = {float(np.float32(real)): real for real in (1.6732632423543772, 1.0507009873554805)}
# Those of LeakyRelu and HardSigmoid, which a recurrent operator takes over with the activation.
_ACTIVATION_DEFAULTS = {float(np.float32(written)): written for written in (0.01, 0.2)}


def with_open_nan(op: str, operands: list[Bounded], params: Params, result: Bounded) -> Array | None:
    """The result's error, undecided where NaN met an order. IEEE 754 has one maximum that keeps NaN and one
    that drops it, and ONNX names neither."""
    combiner = params[1] if op == "scatter" else params[0] if op in ("reduce", "scan") else op
    if combiner not in ("max", "min", "argsort") or not operands[0].dtype.is_float:
        return result.error
    met = np.isnan((operands[0] if op == "argsort" else result).value)
    if not met.any():
        return result.error
    if op == "argsort":
        met = np.asarray(met.any(params[0], keepdims=True))
    elif op == "scatter":  # a NaN that no update reaches is only copied
        data, indices, updates = (x.value for x in operands)
        counting = [np.zeros(data.shape), indices, np.ones(updates.shape)]
        met = met & (evaluate(op, counting, (params[0], "add"), data.shape, dtypes.FLOAT64) > 0)
    return np.where(met, np.inf, result.signed_error())


def with_open_signs(op: str, operands: list[Bounded], result: Bounded) -> Array | None:
    """The result's error, which marks a zero of either sign, and is undecided where such a sign shows.

    The root of -0 is -0 to `sqrt` and +0 to the spec's `x^0.5`, which also makes that of -inf +inf and not
    NaN. Nor does the spec order the two zeros.
    """
    if not result.dtype.is_float:
        return result.error
    error = result.error
    if op == "pow" and operands[1].value.size == 1 and operands[1].value == 0.5:
        op = "sqrt"  # which is how runtimes compute it
    if op in ("sqrt", "max", "min"):
        negative = [(x.value == 0) & np.signbit(x.value) for x in operands]
        if any(zeros.any() for zeros in negative):
            either = negative[0]
            if op != "sqrt":
                either = (negative[0] != negative[1]) & (operands[0].value == operands[1].value)
            error = np.where(either & (result.doubt() == 0), _EITHER_ZERO, result.signed_error())
    if op == "sqrt" and (lowest := operands[0].value == -np.inf).any():
        error = np.where(lowest, np.inf, 0 if error is None else error)
    for position in _SIGN_READERS.get(op, ()):
        x = operands[position]
        if x.error is not None and (either := x.error == _EITHER_ZERO).any():
            flipped = [np.where(either, -y.value, y.value) if y is x else y.value for y in operands]
            other = evaluate(op, flipped, (), result.value.shape, dtypes.FLOAT64)
            error = np.where(np.abs(other - result.value) > 0, np.inf, 0 if error is None else error)
    return error


def defaults_as_written(step: Step, outputs: Sequence[dtypes.DType]) -> Iterator[dict[str, Any]]:
    """The node's attributes with one float default at a time as the spec writes it, and not as float32.

    The difference is less than a step's rounding in float32, unless the default is taken from 1.
    """
    assert isinstance(step.callee, Implementation)
    for name, default in step.callee.defaults.items():
        if not isinstance(default, float) or step.attributes[name] is not default:  # the node gives its own
            continue
        cancels = step.op in ("Adam", "HammingWindow") or (name == "momentum" and len(outputs) > 1)
        written = _SELU.get(default, float(str(np.float32(default))))
        if written != default and (cancels or dtypes.FLOAT64 in outputs):
            yield step.attributes | {name: written}


def activation_default_error(literal: float, attributes: dict[str, Any]) -> float:
    """How far a literal of a recurrent operator is from the default that it may stand for."""
    if "activations" not in attributes or literal in (attributes.get("activation_alpha") or ()):
        return 0.0
    return abs(_ACTIVATION_DEFAULTS.get(literal, literal) - literal) if np.isfinite(literal) else 0.0
