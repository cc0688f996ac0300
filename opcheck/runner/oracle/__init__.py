"""The oracle: a model's expected outputs, and how far an honest backend may be from each element."""

from collections.abc import Sequence

from onnx import ModelProto

from opcheck.engine.session import Session
from opcheck.runner.cases.case import DataSet, Value
from opcheck.runner.oracle.rewrites import RewritableTarget
from opcheck.runner.oracle.settling import data_set_of
from opcheck.runner.oracle.target import OracleTarget, UndecidedError

__all__ = ["UndecidedError", "expect"]


def expect(model: ModelProto, inputs: Sequence[Value], *, rewrites: bool = False) -> DataSet:
    """Evaluates the model with floats in float64. `inputs` are in the types that the model declares.

    `rewrites` also allows what a compiler's legal rewrites of several nodes lose.

    Raises `UndecidedError` if an output's shape, or which branch runs, depends on rounding. Raises
    `InvalidModelError` or `UnsupportedError` as the engine does.
    """
    target = RewritableTarget() if rewrites else OracleTarget()
    return data_set_of(inputs, Session(model, target, observer=target.widen_for_family).run(inputs))
