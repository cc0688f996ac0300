"""A graph is corroborated when each of its nodes is: when a witness passes a node of that form alone.

The forms are looked up in standings.json, so that a score is the same whatever is installed.
`make standings` writes that table again.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from onnx import AttributeProto, ModelProto, NodeProto

from opcheck.records import Standing
from opcheck.spec import graphs
from opcheck.spec.domains import qualified_name

TABLE = Path(__file__).with_name("standings.json")


@cache
def corroborated_forms() -> frozenset[str]:
    return frozenset(json.loads(TABLE.read_bytes())["corroborated"])


def form_of(node: NodeProto, opsets: Mapping[str, int]) -> str:
    """Equal for nodes that share a version, arguments and modes, and so the code behind their values."""
    schema = graphs.schema_of(node, opsets)
    settings = sorted(
        f"{each.name}={each.s.decode(errors='replace')}" if each.type == AttributeProto.STRING else each.name
        for each in node.attribute
    )
    given = "".join("x" if name else "_" for name in node.input[:8])
    version = schema.since_version if schema else 0
    return " ".join([f"{qualified_name(*graphs.operator_of(node))}-{version}({given})", *settings])


def forms_in(model: ModelProto) -> Iterator[str]:
    """A call of a local function counts as the nodes of its body."""
    local, opsets = {(function.domain, function.name) for function in model.functions}, graphs.opsets(model)
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in graphs.nested_nodes(nodes):
            if (node.domain, node.op_type) not in local and node.op_type != "Constant":
                yield form_of(node, opsets)


def standing_of(model: ModelProto) -> Standing:
    return "corroborated" if corroborated_forms().issuperset(forms_in(model)) else "self-only"
