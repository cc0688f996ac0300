"""Walks ONNX graphs, and cuts smaller models out of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from math import prod
from typing import Any, TypeVar

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    checker,
    helper,
    shape_inference,
)
from onnx.defs import OpSchema

from opcheck.spec import schemas
from opcheck.spec.domains import owning_domain

T = TypeVar("T")
Weight = TensorProto | SparseTensorProto
Wiring = tuple[Iterable[str], Iterable[str]]  # what a node reads, and what it writes

SMALL = 64  # elements; a tensor up to this size may be a shape, a list of axes or another setting


def opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """By canonical domain."""
    return {schemas.canonical_domain(entry.domain): entry.version for entry in owner.opset_import}


def operator_of(node: NodeProto) -> tuple[str, str]:
    """The domain and the name under which the node's operator is defined and reported."""
    return owning_domain(schemas.canonical_domain(node.domain), node.op_type), node.op_type


def schema_of(node: NodeProto, imported: Mapping[str, int]) -> OpSchema | None:
    domain = schemas.canonical_domain(node.domain)
    return schemas.resolve(domain, node.op_type, imported.get(domain, 1))


@cache
def defaults(schema: OpSchema | None) -> Mapping[str, AttributeProto]:
    declared = schema.attributes.items() if schema else ()
    return {name: attribute.default_value for name, attribute in declared if attribute.default_value.type}


def attributes(node: NodeProto, schema: OpSchema | None = None) -> dict[str, Any]:
    """Their values, over the schema's defaults. One that refers to a function's attribute has none."""
    given = {attribute.name: attribute for attribute in node.attribute if not attribute.ref_attr_name}
    return {name: helper.get_attribute_value(a) for name, a in {**defaults(schema), **given}.items()}


def weights(graph: GraphProto) -> dict[str, Weight]:
    dense: dict[str, Weight] = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {sparse.values.name: sparse for sparse in graph.sparse_initializer}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs capture, each once."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = [*(info.name for info in graph.input), *weights(graph)]
        names += captures(map(wiring, graph.node), own, [info.name for info in graph.output])
    return list(dict.fromkeys(filter(None, names)))


def writes(node: NodeProto) -> list[str]:
    return list(filter(None, node.output))


def wiring(node: NodeProto) -> Wiring:
    return reads(node), writes(node)


def captures(nodes: Iterable[Wiring], given: Iterable[str], outputs: Iterable[str]) -> list[str]:
    """What a graph uses before it defines it, and so takes from outside."""
    defined, names = {"", *given}, list[str]()
    for read, written in (*nodes, (outputs, ())):
        names += [name for name in read if name not in defined]
        defined.update(written)
    return names


def backward_slice(
    nodes: Sequence[T], outputs: Iterable[str], wiring: Callable[[Any], Wiring] = wiring
) -> list[T]:
    """The nodes that `outputs` depend on, in their order."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        read, written = wiring(node)
        if not needed.isdisjoint(written):
            needed.update(read)
            kept.append(node)
    return kept[::-1]


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each after those that it reads from, and otherwise as they were. Those in a cycle come last."""
    producer = {name: place for place, node in enumerate(nodes) for name in writes(node)}
    needs = {place: {producer[n] for n in reads(node) if n in producer} for place, node in enumerate(nodes)}
    sorter, ready, order = TopologicalSorter(needs), list[int](), list[int]()
    with suppress(CycleError):
        sorter.prepare()
    while sorter.is_active():
        for place in sorter.get_ready():
            heappush(ready, place)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return [nodes[place] for place in (*order, *sorted(needs.keys() - order))]


def inferred_types(
    model: ModelProto, shapes: Mapping[str, Sequence[int]] | None = None
) -> dict[str, TypeProto]:
    """What the model declares and what ONNX can infer, in subgraphs too. Weights are left out of the copy."""
    outline = ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    graph, own = model.graph, outline.graph
    for field in ("node", "input", "output", "value_info", "sparse_initializer"):
        getattr(own, field).extend(getattr(graph, field))
    for info in own.input:
        if shapes and info.name in shapes and info.type.HasField("tensor_type"):
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, shapes[info.name]))
    own.initializer.extend(
        tensor
        if prod(tensor.dims) <= SMALL
        else TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        for tensor in graph.initializer
    )
    with suppress(shape_inference.InferenceError, checker.ValidationError):
        outline = shape_inference.infer_shapes(outline, data_prop=True)
    types: dict[str, TypeProto] = {}
    for part in [outline.graph, *(g for node in nested_nodes(outline.graph.node) for g in subgraphs(node))]:
        types |= {v.name: v.type for v in (*part.value_info, *part.output, *part.input) if v.type.ByteSize()}
        types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in part.initializer}
    return types


def forget_shapes(infos: Iterable[ValueInfoProto]) -> None:
    for info in infos:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")


def cut(
    model: ModelProto,
    nodes: Sequence[NodeProto],
    inputs: Iterable[ValueInfoProto],
    outputs: Iterable[ValueInfoProto],
    stored: Mapping[str, Weight],
) -> ModelProto:
    """A model of these nodes, with `model`'s functions, and the opsets and weights that it needs."""
    inside = nested_nodes([*nodes, *(node for function in model.functions for node in function.node)])
    domains = {"", *(schemas.canonical_domain(node.domain) for node in inside)}
    imports = [entry for entry in model.opset_import if schemas.canonical_domain(entry.domain) in domains]
    part = ModelProto(ir_version=model.ir_version, opset_import=imports, functions=model.functions)
    graph = part.graph
    graph.name = "cut"
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    graph.output.extend(outputs)
    fed, results = ([info.name for info in infos] for infos in (graph.input, graph.output))
    for weight in map(stored.get, dict.fromkeys(captures(map(wiring, nodes), fed, results))):
        if isinstance(weight, TensorProto):
            graph.initializer.add().CopyFrom(weight)
        elif weight is not None:
            graph.sparse_initializer.append(weight)
    return part
