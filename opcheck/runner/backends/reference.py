"""onnx.reference as a backend."""

from __future__ import annotations

import re

import numpy as np
import onnx
from onnx import ModelProto, TypeProto
from onnx.reference import ReferenceEvaluator

from opcheck.support.kit import (
    Backend,
    Prepared,
    Value,
    as_value,
    fed_inputs,
    refusals,
)

# Refusals that the evaluator raises as a plain RuntimeError.
_REFUSAL = re.compile(r"^No implementation for operator|is not implemented yet")


class ReferenceBackend(Backend):
    def prepare(self, model: ModelProto) -> Prepared:
        return PreparedReference(model)

    def versions(self) -> dict[str, str]:
        return {"onnx": onnx.__version__, "numpy": np.__version__}


class PreparedReference(Prepared):
    def __init__(self, model: ModelProto) -> None:
        self._names = [value.name for value in fed_inputs(model.graph)]
        self._output_types = [value.type for value in model.graph.output]
        with refusals(_is_refusal):
            self._evaluator = ReferenceEvaluator(model)

    def run(self, inputs: list[Value]) -> list[Value]:
        feeds = dict(zip(self._names, inputs))
        with refusals(_is_refusal), np.errstate(all="ignore"):
            outputs = map(as_value, self._evaluator.run(None, feeds))
        return [_unwrapped(*pair) for pair in zip(outputs, self._output_types)]


def _unwrapped(output: Value, declared: TypeProto) -> Value:
    """The evaluator holds the result of an Optional node as a list of one."""
    if not (declared.HasField("optional_type") and isinstance(output, list) and len(output) == 1):
        return output
    is_the_sequence = declared.optional_type.elem_type.HasField("sequence_type") and isinstance(
        output[0], np.ndarray
    )
    return output if is_the_sequence else output[0]


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or bool(_REFUSAL.search(str(error)))
