"""A model's nodes in the order that keeps fewest values alive, and smaller models cut out of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    checker,
    helper,
    inliner,
    numpy_helper,
    shape_inference,
)

from opcheck.engine.graph import densify, to_array
from opcheck.runner.cases.case import Value, fed_inputs
from opcheck.runner.judge.distributions import CHECKS as RANDOM_OPERATORS
from opcheck.spec import dtypes, schemas
from opcheck.spec.dtypes import Array
from opcheck.spec.ir_version import stamp
from opcheck.support.errors import InvalidModelError

SMALL = 64  # elements; a tensor up to this size may be a shape, a list of axes or another setting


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
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(o.name for o in graph.output)]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def writes(node: NodeProto) -> list[str]:
    return list(filter(None, node.output))


def label(node: NodeProto) -> str:
    return (
        f"{node.op_type} node '{node.name}'" if node.name else f"{node.op_type} node of '{writes(node)[0]}'"
    )


def type_of(value: Value) -> TypeProto:
    """As far as the value shows it: an empty container does not."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(dtypes.from_numpy(value.dtype).code, value.shape)
    if isinstance(value, list) and value:
        element = type_of(value[0])
        if element.HasField("tensor_type"):
            element.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(element)
    return TypeProto()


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
            info.type.CopyFrom(
                helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shapes[info.name])
            )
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


class Graph:
    """Local functions are inlined, so that a fault inside one is pinned to its node."""

    def __init__(self, model: ModelProto) -> None:
        if model.functions:
            with suppress(
                RuntimeError, checker.ValidationError
            ):  # a call that stays is a node like any other
                model = inliner.inline_local_functions(model)
        graph = model.graph
        self.model = model
        self.opsets = {schemas.canonical_domain(entry.domain): entry.version for entry in model.opset_import}
        self.inputs = fed_inputs(graph)
        self.outputs = [info.name for info in graph.output]
        self.types = {info.name: info.type for info in self.inputs}  # a walk adds each node's outputs
        self.weights: dict[str, TensorProto | SparseTensorProto] = {t.name: t for t in graph.initializer}
        self.weights |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        self.fixed = set(self.weights)  # the values that no input and no draw can change
        self.nodes = self._ordered(graph.node)
        self.reads = [reads(node) for node in self.nodes]
        self.producer = {name: place for place, node in enumerate(self.nodes) for name in writes(node)}
        self.last_use = {name: place for place, names in enumerate(self.reads) for name in names}
        self.last_use |= dict.fromkeys(self.outputs, len(self.nodes))

    def _ordered(self, nodes: Sequence[NodeProto]) -> list[NodeProto]:
        """Leaves out what no output needs, and holds back what computes a weight until its first use."""
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(writes(node)):
                needed.update(reads(node))
                kept.append(node)
        defined = {*self.weights, *self.types}
        waiting: dict[str, NodeProto] = {}
        order: list[NodeProto] = []

        def release(names: list[str]) -> None:
            stack = names[::-1]
            while stack:
                node = waiting.get(stack[-1])
                if node is None:
                    stack.pop()
                elif first := [name for name in reads(node) if name in waiting]:
                    stack += first[::-1]
                else:
                    order.append(node)
                    for name in writes(node):
                        del waiting[name]

        for node in reversed(kept):
            for name in sorted(set(reads(node)) - defined):
                raise InvalidModelError(f"{label(node)}: nothing before it defines its input '{name}'")
            defined.update(writes(node))
            if self.fixed.issuperset(reads(node)) and all(map(self._is_predictable, nested_nodes([node]))):
                self.fixed.update(writes(node))
                waiting |= dict.fromkeys(writes(node), node)
            else:
                release(reads(node))
                order.append(node)
        for name in sorted(set(self.outputs) - defined):
            raise InvalidModelError(f"nothing defines the graph's output '{name}'")
        release(self.outputs)
        return order

    def _is_predictable(self, node: NodeProto) -> bool:
        domain = schemas.canonical_domain(node.domain)
        known = schemas.resolve(domain, node.op_type, self.opsets.get(domain, 1)) is not None
        return known and node.op_type not in RANDOM_OPERATORS

    def weight(self, name: str) -> Array:
        tensor = self.weights[name]
        return to_array(tensor) if isinstance(tensor, TensorProto) else densify(tensor)

    def results(self, node: NodeProto) -> list[str]:
        """The outputs that something reads. What a runtime puts in the others is no fault in this model."""
        return [name for name in node.output if name in self.last_use]

    def is_literal(self, name: str) -> bool:
        """Whether a runtime sees the value when it prepares the model, without computing anything."""
        place = self.producer.get(name)
        return name in self.weights if place is None else self.nodes[place].op_type == "Constant"

    def alive_after(self, start: int, stop: int) -> list[str]:
        """What nodes `start` to `stop - 1` compute for later nodes, or for the graph's outputs."""
        names = (name for node in self.nodes[start:stop] for name in writes(node))
        later = (name for name in names if self.last_use.get(name, -1) >= stop)
        return [name for name in later if name not in self.fixed or name in self.outputs]

    def section(self, start: int, outputs: Sequence[str]) -> tuple[list[NodeProto], list[str]]:
        """The nodes from `start` on that compute `outputs`, and the values that they must be fed.

        Nodes that compute weights come along from anywhere, since runtimes fold them or fuse with them.
        """
        places: set[int] = set()
        fed: dict[str, None] = {}
        pending = list(outputs)
        while pending:
            name = pending.pop()
            place = self.producer.get(name, -1)
            if name in self.weights or place in places:
                continue
            if place >= start or name in self.fixed:
                places.add(place)
                pending += self.reads[place]
            else:
                fed[name] = None
        return [self.nodes[place] for place in sorted(places)], list(fed)

    def cut(
        self,
        nodes: Sequence[NodeProto],
        fed: Collection[str],
        outputs: Sequence[str],
        literals: Mapping[str, Value] | None = None,
    ) -> ModelProto:
        """A model of these nodes. What they read and are not fed is a weight, or is among `literals`."""
        functions = self.model.functions
        inside = list(nested_nodes([*nodes, *(node for function in functions for node in function.node)]))
        domains = {"", *(schemas.canonical_domain(node.domain) for node in inside)}
        imports = [o for o in self.model.opset_import if schemas.canonical_domain(o.domain) in domains]
        model = ModelProto(ir_version=self.model.ir_version, opset_import=imports, functions=functions)
        graph = model.graph
        graph.name = "cut"
        graph.node.extend(nodes)
        graph.input.extend(helper.make_value_info(name, self.types[name]) for name in fed)
        graph.output.extend(
            helper.make_value_info(name, self.types.get(name, TypeProto())) for name in outputs
        )
        for name in dict.fromkeys(name for node in nodes for name in reads(node) if name not in fed):
            weight = self.weights.get(name)
            if isinstance(weight, TensorProto):
                graph.initializer.add().CopyFrom(weight)
            elif weight is not None:
                graph.sparse_initializer.append(weight)
            elif literals and name in literals:
                graph.initializer.append(numpy_helper.from_array(np.asarray(literals[name]), name))
        stamp(model)
        return model
