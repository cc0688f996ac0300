"""A model's nodes in the order that keeps fewest values alive, and smaller models cut out of them."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, checker, helper, inliner, numpy_helper

from opcheck.engine.graph import densify, to_array
from opcheck.runner.cases.case import Value, fed_inputs
from opcheck.runner.judge.distributions import CHECKS as RANDOM_OPERATORS
from opcheck.spec import dtypes, graphs
from opcheck.spec.dtypes import Array
from opcheck.spec.graphs import nested_nodes, reads, writes
from opcheck.spec.ir_version import stamp
from opcheck.support.errors import InvalidModelError


def label(node: NodeProto) -> str:
    return (
        f"{node.op_type} node '{node.name}'" if node.name else f"{node.op_type} node of '{writes(node)[0]}'"
    )


def working(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Those that do more than state a constant."""
    return [node for node in nodes if node.op_type not in ("Constant", "ConstantOfShape")]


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


class OrderedGraph:
    """Local functions are inlined, so that a fault inside one is pinned to its node."""

    def __init__(self, model: ModelProto) -> None:
        if model.functions:
            # A call that stays is a node like any other.
            with suppress(RuntimeError, checker.ValidationError):
                model = inliner.inline_local_functions(model)
        graph = model.graph
        self.model = model
        self.opsets = graphs.opsets(model)
        self.inputs = fed_inputs(graph)
        self.outputs = [info.name for info in graph.output]
        self.types = {info.name: info.type for info in self.inputs}  # a walk adds each node's outputs
        self.weights = graphs.weights(graph)
        self.fixed = set(self.weights)  # the values that no input and no draw can change
        self.nodes = self._ordered(graph.node)
        self.reads = [reads(node) for node in self.nodes]
        self.producer = {name: place for place, node in enumerate(self.nodes) for name in writes(node)}
        self.last_use = {name: place for place, names in enumerate(self.reads) for name in names}
        self.last_use |= dict.fromkeys(self.outputs, len(self.nodes))

    def _ordered(self, nodes: Sequence[NodeProto]) -> list[NodeProto]:
        """Leaves out what no output needs, and holds back what computes a weight until its first use."""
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

        for node in graphs.backward_slice(graphs.in_order(nodes), self.outputs):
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
        return graphs.schema_of(node, self.opsets) is not None and node.op_type not in RANDOM_OPERATORS

    def weight(self, name: str) -> Array:
        tensor = self.weights[name]
        return to_array(tensor) if isinstance(tensor, TensorProto) else densify(tensor)

    @cached_property
    def weight_bytes(self) -> int:
        dense = (t if isinstance(t, TensorProto) else t.values for t in self.weights.values())
        return sum(prod(t.dims) * dtypes.from_code(t.data_type).bits // 8 for t in dense)

    def is_read(self, name: str) -> bool:
        """By a node, and not only as an output of the graph."""
        return any(name in names for names in self.reads)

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
        given: dict[str, graphs.Weight] = {
            name: numpy_helper.from_array(np.asarray(value), name)
            for name, value in (literals or {}).items()
            if name not in self.weights and name not in fed
        }
        inputs, results = (
            [helper.make_value_info(name, self.types.get(name, TypeProto())) for name in names]
            for names in (fed, outputs)
        )
        model = graphs.cut(self.model, nodes, inputs, results, ChainMap(self.weights, given))
        stamp(model)
        return model
