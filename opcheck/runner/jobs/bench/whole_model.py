"""Times a whole model, on the inputs and against the expected values of `opcheck model`."""

from collections.abc import Sequence
from math import prod
from typing import Any

from opcheck.engine.session import Session
from opcheck.engine.target import Params, Shape
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import AS_SAVED, WHOLE
from opcheck.runner.jobs.bench.measure import Bench, Row
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import open_model
from opcheck.spec.dtypes import FLOAT32, DType
from opcheck.support.errors import InvalidModelError, UnsupportedError, UsageError


class _Counter(NumpyTarget):
    flops = 0

    def apply(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Any:
        if op == "matmul" and dtype is FLOAT32:
            self.flops += 2 * prod(shape) * operands[0].shape[-1]
        return super().apply(op, operands, params, shape, dtype)


def product_flops(case: Case) -> int:
    """The multiplications and additions in the model's float32 matrix products and convolutions."""
    counter = _Counter()
    try:
        Session(case.model, counter).run(case.data_sets[0].inputs)
    except (UnsupportedError, InvalidModelError):  # a stand-in computed some node
        return 0
    return counter.flops


def model_row(bench: Bench, request: ModelRequest) -> Row:
    suite = open_model(request)
    if WHOLE not in suite.notes:
        raise UsageError(
            f"{request.model} cannot be checked as a whole, so it is not timed. `opcheck model` says why."
        )
    case = suite.load(AS_SAVED if AS_SAVED in suite.notes else WHOLE)
    return Row(str(request.model), "model", "", bench.timings(case, product_flops(case)))
