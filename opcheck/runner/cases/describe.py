"""Reads from a case's graph what it tests: operator, version, dtypes, attributes and optional arguments."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper
from onnx.defs import OpSchema

from opcheck.records import strict_json
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.description import GRAPH_OP, Description
from opcheck.runner.cases.values import type_name
from opcheck.spec import dtype_attributes, dtypes, graphs, schemas
from opcheck.spec.domains import qualified_name

_EXPANDED = re.compile(r"_expanded(_ver\d+)?$")
_LONGEST_LIST = 16
_LONGEST_TEXT = 80


def describe(case: Case) -> Description:
    return _describe_graph(case) if case.kind in ("graph", "model") else _describe_node(case)


def _describe_graph(case: Case) -> Description:
    operators = list(map(graphs.operator_of, graphs.nested_nodes(case.model.graph.node)))
    working = [qualified_name(*each) for each in operators if each != ("", "Constant")]
    dtype, all_dtypes = case_dtypes(case)
    return Description(
        name=case.name,
        op=GRAPH_OP,
        opset=graphs.opsets(case.model).get(""),
        dtype=dtype,
        dtypes=all_dtypes,
        digest=case_digest(case),
        standing=case.standing,
        graph_ops=working if case.kind == "graph" else [],
        choices=case.choices,
        quick=case.quick,
        contains=tuple(sorted(set(operators))),
    )


def _describe_node(case: Case) -> Description:
    node = node_under_test(case)
    domain, _ = graphs.operator_of(node)
    opset = graphs.opsets(case.model).get(domain, 1)
    schema = schemas.resolve(domain, node.op_type, case.subject_opset or opset)
    dtype, all_dtypes = case_dtypes(case)
    defaults = default_attributes(schema)
    attributes = {attribute.name: _summary(attribute) for attribute in node.attribute}
    return Description(
        name=case.name,
        op=node.op_type,
        domain=domain,
        version=schema.since_version if schema else None,
        opset=opset,
        dtype=dtype,
        dtypes=all_dtypes,
        attributes={name: value for name, value in sorted(attributes.items()) if value != defaults.get(name)},
        optional_inputs=_optional_present(schema.inputs, node.input) if schema else [],
        optional_outputs=_optional_present(schema.outputs, node.output) if schema else [],
        choices=case.choices,
        quick=case.quick,
        expanded=case.expanded,
        digest=case_digest(case),
        standing=case.standing,
    )


def as_expansion(case: Case, plain: Case) -> Case:
    """Marks `case` as the function body of the node that `plain` tests."""
    node = node_under_test(plain)
    opset = graphs.opsets(plain.model).get(schemas.canonical_domain(node.domain), 1)
    return replace(case, kind="expanded", subject=node, subject_opset=opset)


def unexpanded_name(name: str) -> str | None:
    """The name of the case whose function body this one inlines, by onnx's convention."""
    plain = _EXPANDED.sub("", name)
    return plain if plain != name else None


def node_under_test(case: Case) -> NodeProto:
    """The node that the case names. Failing that, the one whose operator is in its name, or the last."""
    if case.subject is not None:
        return case.subject
    nodes = case.model.graph.node
    if len(nodes) <= 1:
        return nodes[0] if nodes else NodeProto(op_type="Identity")  # no node: outputs are inputs
    working = [node for node in nodes if node.op_type != "Constant"] or list(nodes)
    words = f"_{case.name.rpartition('/')[2].lower()}_"
    named = [node for node in working if f"_{node.op_type.lower()}_" in words]
    return (named or working)[-1]


def case_dtypes(case: Case) -> tuple[str | None, list[str]]:
    """The type of the node's first input, or else of its first output, and all the element types in play."""
    node, graph = node_under_test(case), case.model.graph
    first = next((name for name in (*node.input[:1], *node.output) if name), "")
    types = _declared_types(graph)
    if first not in types:
        inferred = graphs.inferred_types(case.model).items()
        types |= {name: text for name, kind in inferred if (text := type_name(kind)) != "?"}
    names = [*node.input, *node.output, *(info.name for info in (*graph.input, *graph.output))]
    words = re.findall(r"\w+", " ".join(types.get(name, "") for name in names))
    return types.get(first), [word for word in dict.fromkeys(words) if word in dtypes.BY_NAME]


def _declared_types(graph: GraphProto) -> dict[str, str]:
    types = {info.name: type_name(info.type) for info in (*graph.value_info, *graph.input, *graph.output)}
    types.update((tensor.name, dtypes.from_code(tensor.data_type).name) for tensor in graph.initializer)
    return {name: text for name, text in types.items() if text != "?"}


def _optional_present(formals: Sequence[OpSchema.FormalParameter], names: Sequence[str]) -> list[str]:
    optional = OpSchema.FormalParameterOption.Optional
    return [
        formal.name
        for formal, name in zip(formals, names, strict=False)
        if name and formal.option == optional
    ]


@cache
def default_attributes(schema: OpSchema | None) -> dict[str, Any]:
    return {name: _summary(default) for name, default in graphs.defaults(schema).items()}


def _summary(attribute: AttributeProto) -> Any:
    """An attribute's value as short JSON. Tensors, graphs and long lists are described, not copied."""
    value = helper.get_attribute_value(attribute)
    if attribute.name in dtype_attributes.ALL and isinstance(value, int):
        with suppress(ValueError):
            return dtypes.from_code(value).name
    if not isinstance(value, list):
        return _item_summary(value)
    return [_item_summary(item) for item in value] if len(value) <= _LONGEST_LIST else f"{len(value)} values"


def _item_summary(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return strict_json(float(str(np.float32(value))))  # 0.1, not 0.10000000149011612
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
    if isinstance(value, TensorProto):
        return f"{dtypes.from_code(value.data_type)}[{','.join(map(str, value.dims))}]"
    if isinstance(value, GraphProto):
        return "graph"
    return f"sparse {_item_summary(value.values)}" if hasattr(value, "indices") else type_name(value)
