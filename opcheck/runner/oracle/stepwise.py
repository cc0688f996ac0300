"""The oracle for a graph that grows: each node is evaluated once, when it is added."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto

from opcheck.engine.graph import Graph, load_node
from opcheck.engine.interpreter import evaluate
from opcheck.engine.tensor import Tensor
from opcheck.runner.cases.case import DataSet, Value
from opcheck.runner.oracle.bounded import Bounded
from opcheck.runner.oracle.rewrites import RewritableTarget
from opcheck.runner.oracle.settling import data_set_of
from opcheck.spec.dtypes import Array, DType

_NO_PROTO = GraphProto()


class Stepwise:
    """Gives what `expect(..., rewrites=True)` gives for the finished model."""

    def __init__(self) -> None:
        self._target = RewritableTarget()
        self.values: dict[str, Any] = {}  # by name: a tensor, a list of them, or None

    def give(self, name: str, array: Array, dtype: DType) -> Tensor:
        tensor = self.values[name] = Tensor(array.shape, dtype, dtype, Bounded(array, dtype))
        return tensor

    def run(self, node: NodeProto, opsets: dict[str, int], functions: Iterable[FunctionProto]) -> list[Any]:
        """The outputs that the node names. Raises as `expect` does."""
        step = load_node(node, opsets, functions)
        named = tuple(filter(None, step.outputs))
        graph = Graph(_NO_PROTO, (), named, {}, [step], frozenset())
        with self._target.active(), np.errstate(all="ignore"):
            results = evaluate(graph, {}, ChainMap(self.values), self._target.widen_for_family)
        self.values.update(zip(named, results, strict=True))
        return results

    def data_set(self, inputs: Sequence[Value], outputs: Iterable[str]) -> DataSet:
        return data_set_of(inputs, [_held(self.values[name]) for name in outputs])


def _held(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_held, value))
    return value.data if isinstance(value, Tensor) else value
