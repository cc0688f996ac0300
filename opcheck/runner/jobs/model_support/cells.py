"""The operator versions and dtypes that a model needs a backend to support."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from onnx import TypeProto

from opcheck.records import Result
from opcheck.runner.cases.values import type_name
from opcheck.runner.suites.model.files import read_model
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.spec import dtypes
from opcheck.spec.graphs import inferred_types, nested_nodes, operator_of, schema_of
from opcheck.support.errors import InvalidModelError, UsageError

Key = tuple[str, str, int | None, str]  # operator, domain, version and first dtype


@dataclass(frozen=True)
class NeededCell:
    op: str
    domain: str
    version: int | None  # None where no schema is known
    dtype: str  # as in a result; `?` where the model does not tell
    dtypes: frozenset[str]  # the element types of all inputs and outputs, as far as they are known

    @property
    def key(self) -> Key:
        return self.op, self.domain, self.version, self.dtype

    def is_covered_by(self, results: list[Result]) -> bool:
        """Whether the results between them use each of the cell's types."""
        return bool(results) and self.dtypes <= {name for result in results for name in result.dtypes}


def needed_cells(path: Path) -> Counter[NeededCell]:
    """How many nodes need each cell, in subgraphs and local functions too."""
    try:
        graph = OrderedGraph(read_model(path, external_data=False)[0])
    except InvalidModelError as error:
        raise UsageError(f"{path} is not a valid model: {error}.") from error
    types = inferred_types(graph.model)
    functions = {(function.domain, function.name) for function in graph.model.functions}
    bodies = [node for function in graph.model.functions for node in function.node]
    cells: Counter[NeededCell] = Counter()
    for node in nested_nodes([*graph.nodes, *bodies]):
        if (node.domain, node.op_type) not in functions:
            domain, schema = operator_of(node)[0], schema_of(node, graph.opsets)
            first = next(filter(None, (*node.input[:1], *node.output)), "")
            dtype = type_name(types.get(first, TypeProto()))
            names = " ".join(type_name(types[n]) for n in (*node.input, *node.output) if n in types)
            elements = frozenset(re.findall(r"\w+", names)).intersection(dtypes.BY_NAME)
            cells[
                NeededCell(node.op_type, domain, schema.since_version if schema else None, dtype, elements)
            ] += 1
    return cells
