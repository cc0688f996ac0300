"""onnx.reference as a backend."""

from __future__ import annotations

import re

import numpy as np
import onnx
from onnx import ModelProto, TypeProto
from onnx.reference import ReferenceEvaluator

from opcheck.support.kit import Backend, Prepared, Value, as_value, fed_inputs, refusals

# Refusals that the evaluator raises as a plain RuntimeError.
_REFUSAL = re.compile(r"^No implementation for operator|is not implemented yet")


class ReferenceBackend(Backend):
    def prepare(self, model: ModelProto) -> Prepared:
        names = [value.name for value in fed_inputs(model.graph)]
        with refusals(_is_refusal):
            evaluator = ReferenceEvaluator(model)

        def run(inputs: list[Value]) -> list[Value]:
            with refusals(_is_refusal), np.errstate(all="ignore"):
                outputs = evaluator.run(None, dict(zip(names, inputs)))
            return [_unwrapped(as_value(y), info.type) for y, info in zip(outputs, model.graph.output)]

        return Prepared(run)

    def versions(self) -> dict[str, str]:
        return {"onnx": onnx.__version__, "numpy": np.__version__}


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
