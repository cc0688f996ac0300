"""The eager target: each primitive is a NumPy call."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.target import Params, Program, Shape, Target
from opcheck.spec.dtypes import Array, DType
from opcheck.support.errors import InvalidModelError


class NumpyTarget(Target):
    name = "numpy"

    def constant(self, array: Array) -> Any:
        return array

    def apply(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Any:
        return evaluate(op, operands, params, shape, dtype)

    def read(self, data: Any) -> Array:
        return data

    def require(self, condition: Any, message: str) -> None:
        if not self.read(condition):
            raise InvalidModelError(message)

    def leave_to_host(self) -> None:
        """The host is this target."""

    def evaluate_node(self, evaluate: Callable[[], Any]) -> Any:
        if self.timings is None:
            return evaluate()
        node, start, nested = self.node, perf_counter(), len(self.timings)
        outputs = evaluate()
        inside = sum(seconds for _, seconds in self.timings[nested:])
        self.timings.append((node, perf_counter() - start - inside))
        return outputs

    def run(
        self, program: Program, inputs: list[Array], replay_key: object | None
    ) -> tuple[list[Array], Any]:
        if self.timings:
            self.timings.clear()
        with self.active(), np.errstate(all="ignore"):
            outputs, outline = program(list(map(self.constant, inputs)), [array.shape for array in inputs])
        # An output may be a view of an input, an initializer or another output.
        return [np.array(self.read(data), order="C") for data in outputs], outline
