"""What a result that did not pass keeps of its case, since reports read run files and nothing else."""

from math import prod

import numpy as np
from onnx import TensorProto

from opcheck.records import Outline, OutlineNode
from opcheck.runner.cases.case import Case, Value, fed_inputs
from opcheck.runner.cases.values import type_name
from opcheck.spec import dtypes, graphs
from opcheck.support.kit import dtype_name

MOST_NODES = 12
_MOST_EDGES = 8  # into or out of one node
_MOST_OPERATORS = 48
_LONGEST_NAME = 48


def case_size(case: Case) -> int:
    """The number of elements in its weights, and in its first inputs and outputs."""
    data = sum(_elements([*data_set.inputs, *data_set.outputs]) for data_set in case.data_sets[:1])
    return data + sum(prod(tensor.dims) for tensor in case.model.graph.initializer)


def _elements(value: Value) -> int:
    if isinstance(value, list):
        return sum(map(_elements, value))
    return len(value) if isinstance(value, dict) else getattr(value, "size", 0)


def outline(case: Case) -> Outline:
    """The graph's last nodes, which make its outputs, with the types that are known without inference."""
    graph, data_set = case.model.graph, case.data_sets[0]
    nodes = [(n.op_type, n.input[:_MOST_EDGES], n.output[:_MOST_EDGES]) for n in graph.node[-MOST_NODES:]]
    fed = fed_inputs(graph)
    types = {info.name: type_name(info.type) for info in (*graph.value_info, *fed, *graph.output)}
    types |= {tensor.name: _stored_type(tensor) for tensor in graph.initializer}
    for info, value in zip([*fed, *graph.output], [*data_set.inputs, *data_set.outputs], strict=False):
        if isinstance(value, np.ndarray | np.generic):
            types[info.name] = f"{dtype_name(value.dtype)}{list(value.shape)}"
    operators = {node.op_type[:_LONGEST_NAME] for node in graphs.nested_nodes(graph.node)}
    short: dict[str, str] = {}
    for name in (name for _, inputs, outputs in nodes for name in (*inputs, *outputs)):
        cut = f"{len(short)}...{name[-_LONGEST_NAME:]}"
        short.setdefault(name, name if len(name) <= _LONGEST_NAME else cut)
    return Outline(
        nodes=[
            OutlineNode(
                op[:_LONGEST_NAME], [short[name] for name in inputs], [short[name] for name in outputs]
            )
            for op, inputs, outputs in nodes
        ],
        types={short[name]: types[name] for name in short if types.get(name, "?") != "?"},
        inputs=[short[info.name] for info in fed if info.name in short],
        weights=[short[tensor.name] for tensor in graph.initializer if tensor.name in short],
        outputs=[short[info.name] for info in graph.output if info.name in short],
        omitted=len(graph.node) - len(nodes),
        operators=sorted(operators)[:_MOST_OPERATORS] if len(operators) > 1 else [],
    )


def _stored_type(tensor: TensorProto) -> str:
    return f"{dtypes.from_code(tensor.data_type).name}{list(tensor.dims)}"
