"""A graph is corroborated when each of its nodes is: when a witness passes a node of that form alone.

The forms are looked up in standings.json, so that a score is the same whatever is installed.
`make standings` writes that table again.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from onnx import AttributeProto, NodeProto, TypeProto, inliner

from opcheck.records import Standing
from opcheck.runner.cases.case import Case
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.spec import dtypes, graphs
from opcheck.spec.domains import qualified_name

TABLE = Path(__file__).with_name("standings.json")

Form = tuple[str, str]  # a node's version, arguments and settings; and its types


@cache
def corroborated_forms() -> frozenset[Form]:
    table = json.loads(TABLE.read_bytes())
    return frozenset((node, types) for node, backed in table.items() for types in backed.split())


def form_of(node: NodeProto, opsets: Mapping[str, int], types: Mapping[str, TypeProto]) -> Form:
    """Equal for nodes that differ only in sizes, in data, and in attributes that hold floats or bodies."""
    schema = graphs.schema_of(node, opsets)
    given = "".join("x" if name else "_" for name in node.input[:8])
    version = schema.since_version if schema else 0
    head = f"{qualified_name(*graphs.operator_of(node))}-{version}({given})"
    names = (_type_name(types.get(name)) for name in (*node.input, *node.output) if name)
    return " ".join([head, *sorted(map(_setting, node.attribute))]), ",".join(dict.fromkeys(names))


def _setting(attribute: AttributeProto) -> str:
    if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
        values = [text.decode(errors="replace") for text in attribute.strings or [attribute.s]]
    elif attribute.type in (AttributeProto.INT, AttributeProto.INTS):
        values = list(map(str, [attribute.i] if attribute.type == AttributeProto.INT else attribute.ints))
    else:
        return attribute.name
    return f"{attribute.name}={','.join(values)}"


def _type_name(kind: TypeProto | None) -> str:
    if kind and kind.HasField("sequence_type"):
        return f"[{_type_name(kind.sequence_type.elem_type)}]"
    return dtypes.from_code(code).name if kind and (code := kind.tensor_type.elem_type) else "?"


def forms_in(case: Case) -> list[Form]:
    """Those in bodies too. A call of a local function counts as the nodes of its body."""
    model = inliner.inline_local_functions(case.model) if case.model.functions else case.model
    anatomy = Anatomy(replace(case, model=model))
    opsets, types = graphs.opsets(model), anatomy.inferred
    for name in anatomy.producer.keys() - types.keys():  # onnx infers nothing for a plugin's operator
        types[name] = anatomy.info(name).type
    nodes = graphs.nested_nodes(model.graph.node)
    return [form_of(node, opsets, types) for node in nodes if node.op_type != "Constant"]


def standing_of(case: Case) -> Standing:
    return "corroborated" if corroborated_forms().issuperset(forms_in(case)) else "self-only"
