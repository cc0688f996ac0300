"""Asks another backend for the nodes that the oracle cannot compute, and says how far to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runner.cases.description import Description
from opcheck.runner.cases.values import from_python
from opcheck.runner.execution.executor import observe
from opcheck.runner.judge.compare import compare
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import InvalidModelError

UNSCORED = np.array(np.inf)
# Why a match is `skipped`, until `check.annotate` finds that the backend is not the stand-in itself.
ONLY_COMPARED = "they agree with the stand-in's, and nothing else confirms those"

_SHARE = 0.005  # of an element's size; wide enough for an approximation such as Gelu's by tanh
_QUANTISED_SHARE = 0.03  # a runtime may round the other operand to 8 bits too, as MatMulNBits does
_SECONDS = 600


class NoAnswerError(InvalidModelError):
    """The stand-in gave no outputs. The message is its own."""


@dataclass(frozen=True)
class StandIn:
    """A backend that is ready to compute one node. It runs in a worker, where it is free to crash."""

    backend: str
    model: ModelProto

    @classmethod
    def of(cls, backend: str, graph: OrderedGraph, node: NodeProto, inputs: dict[str, Value]) -> "StandIn":
        fed = [name for name in inputs if not graph.is_literal(name)]
        infos = (*graph.model.graph.value_info, *graph.model.graph.output)
        declared = {info.name: info.type for info in infos}
        model = graph.cut([node], fed, graph.results(node), inputs)
        for info in model.graph.output:
            info.type.CopyFrom(declared.get(info.name, TypeProto()))
        return cls(backend, model)

    def compute(
        self, feeds: Sequence[dict[str, Value]], like: list[Value] | None = None
    ) -> list[list[Value]]:
        """The outputs for each feed. More than one feed needs `like`, outputs of the right shapes."""
        graph = self.model.graph
        names = [info.name for info in graph.input]
        form = like or [None] * len(graph.output)
        questions = [DataSet([feed[n] for n in names], form, [UNSCORED] * len(form)) for feed in feeds]
        description = Description("", graph.node[-1].op_type)
        seen = observe(Case("", self.model, questions), description, self.backend, "base", _SECONDS)
        if len(seen.outputs) != len(feeds) or any(len(outputs) != len(form) for outputs in seen.outputs):
            raise NoAnswerError(seen.result.message)
        return [[from_python(value, TypeProto()) for value in outputs] for outputs in seen.outputs]

    def is_repeatable(self, inputs: dict[str, Value], outputs: list[Value]) -> bool:
        """No backend need match an operator that draws random numbers, or that leaves an output unwritten."""
        if any(attribute.name == "seed" for node in self.model.graph.node for attribute in node.attribute):
            return False
        try:
            answers = self.compute([inputs, inputs], outputs)
        except NoAnswerError:
            return False
        pairs = (pair for answer in answers for pair in zip(answer, outputs, strict=True))
        return all(compare("", again, first, allowance_of(first, inputs)).passed for again, first in pairs)


def allowance_of(value: Value, inputs: dict[str, Value]) -> Allowance:
    """Wide enough for any honest runtime, so it catches a plainly wrong answer and not a subtle one."""
    if isinstance(value, list):
        return [allowance_of(item, inputs) for item in value]
    if not isinstance(value, np.ndarray):
        return UNSCORED
    dtype = dtypes.from_numpy(value.dtype)
    if dtype.is_integer and value.itemsize <= 2:
        return np.ones(())  # a quantised number, which may round the other way
    if dtype.kind not in ("float", "complex"):
        return None
    size = np.abs(value.astype(np.float64 if dtype.is_float else np.complex128))
    # An element near zero is often what is left of large terms, and carries their errors.
    large = np.quantile(sizes, 0.9) if (sizes := size[np.isfinite(size) & (size > 0)]).size else 0
    share = max(_share(x) for x in (value, *inputs.values()) if isinstance(x, np.ndarray))
    own = max(share, dtype.eps) if dtype.is_float else share
    return np.where(np.isfinite(size), own * size + share * large, np.inf)


def _share(tensor: Array) -> float:
    dtype = dtypes.from_numpy(tensor.dtype)
    if tensor.itemsize == 1 and (dtype.is_integer or dtype.is_float):
        return _QUANTISED_SHARE
    return max(_SHARE, 8 * dtype.eps) if dtype.is_float else _SHARE


def makes_only_nan(inputs: dict[str, Value], outputs: list[Value]) -> bool:
    """Whether an output is all NaN or infinity, though every input is finite."""

    def floats(values: Any) -> list[Any]:
        tensors = (x for x in values if isinstance(x, np.ndarray) and x.size)
        return [x for x in tensors if dtypes.from_numpy(x.dtype).is_float]

    is_spoilt = any(not np.isfinite(y).any() for y in floats(outputs))
    return is_spoilt and all(np.isfinite(x).all() for x in floats(inputs.values()))
