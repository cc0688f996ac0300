"""A test case in memory: a model, its data, and how closely outputs must match."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from opcheck.records import Standing
from opcheck.spec.dtypes import Array

# Tensors are arrays: ml_dtypes for the narrow types, and objects of `str` for strings.
# A sequence is a list, a map is a dict, and an optional is its element or None.
Value: TypeAlias = "Array | list[Value] | dict[Any, Any] | None"

# Shaped like a value: per element, the largest absolute error that passes. None demands equality, and
# infinity marks an element that the spec does not decide. 0.0 equals -0.0, except where the allowance
# is `SAME_SIGN`: that demands the sign of a zero too.
Allowance: TypeAlias = "Array | list[Allowance] | None"
SAME_SIGN = -0.0


@dataclass(frozen=True)
class Foreign:
    """Stands for an object that a backend returned, and that is no ONNX value."""

    type_name: str


@dataclass(frozen=True)
class DataSet:
    inputs: list[Value]  # one for each graph input that has no initializer, in order
    outputs: list[Value]
    allowances: list[Allowance] | None = None  # one for each output; replaces the case's rtol and atol


@dataclass(frozen=True)
class Case:
    name: str
    model: ModelProto
    data_sets: list[DataSet]
    rtol: float = 1e-3
    atol: float = 1e-7
    standing: Standing = "official"
    node: NodeProto | None = None  # the node under test, where the graph holds several
    expanded: bool = False  # the graph is the function body of `node`, which is itself not in it
    node_opset: int | None = None  # the opset of an expanded node, which its body need not share
    undecided: str = ""  # why a match says nothing about the values, and so counts as `skipped`
    retypable: bool = True  # the oracle can give useful expected values in another float type


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The graph inputs that have no initializer."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in stored]
