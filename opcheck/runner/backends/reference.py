"""onnx.reference as a backend."""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto
from onnx.reference import ReferenceEvaluator

from opcheck.runner.backends.adapting import as_value, fed_inputs, refusals
from opcheck.runner.case import Value


class ReferenceBackend:
    def prepare(self, model: ModelProto) -> "PreparedReference":
        return PreparedReference(model)

    def versions(self) -> dict[str, str]:
        return {"onnx": onnx.__version__, "numpy": np.__version__}


class PreparedReference:
    def __init__(self, model: ModelProto) -> None:
        self._names = [value.name for value in fed_inputs(model)]
        with refusals(_is_refusal):
            self._evaluator = ReferenceEvaluator(model)

    def run(self, inputs: list[Value]) -> list[Value]:
        feeds = dict(zip(self._names, deepcopy(inputs), strict=True))  # some operators write to their inputs
        with refusals(_is_refusal), np.errstate(all="ignore"):
            return [as_value(output) for output in self._evaluator.run(None, feeds)]

    def details(self) -> dict[str, Any]:
        return {}


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, NotImplementedError)
