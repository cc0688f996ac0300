"""Backends with a known precision, made from the engine, to hold the error model against."""

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Case
from opcheck.runner.judge.compare import judge
from opcheck.runner.oracle import expect
from opcheck.spec import dtypes

HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)


def through(x, dtype):
    """Rounds to the type's precision. What is beyond its range stays finite."""
    rounded = np.asarray(x).astype(dtype.numpy).astype(x.dtype)
    return np.where(np.isinf(rounded), x, rounded)


class Stepwise(NumpyTarget):
    """Honest: rounds to the half type after every step, each addition of a sum included."""

    def apply(self, op, operands, params, shape, dtype):
        half = self.declared
        if half not in HALVES or dtype is half or 0 in shape:
            return evaluate(op, operands, params, shape, dtype)
        if op == "matmul":
            a, b = operands
            terms = (through(a[..., k, None] * b[..., None, k, :], half) for k in range(a.shape[-1]))
        elif op == "reduce" and params[0] == "add" and operands[0].size:
            x = np.moveaxis(operands[0], params[1], range(len(params[1])))
            terms = x.reshape((-1, *shape))
        else:
            return through(evaluate(op, operands, params, shape, dtype), half)
        total = np.zeros(shape, np.float32)
        for term in terms:
            total = through(total + term, half)
        return total


class Shortcut(NumpyTarget):
    """Lossy: computes `wide` in `narrow`."""

    def __init__(self, wide, narrow):
        super().__init__()
        self.wide, self.narrow = wide, narrow

    def apply(self, op, operands, params, shape, dtype):
        result = evaluate(op, operands, params, shape, dtype)
        return through(result, self.narrow) if dtype is self.wide else result


def verdict(model, inputs, target=None, run=None):
    """Judges what the engine gives for `run`, by default the model itself, against the model's oracle."""
    expected = expect(model, inputs)
    actual = Session(run or model, target or NumpyTarget()).run(inputs)
    return judge(Case("case", model, [expected]), expected, actual)
