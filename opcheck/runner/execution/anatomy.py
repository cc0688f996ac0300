"""Takes a case's graph apart: the value of every name in it, and cases made of some of its nodes."""

from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from opcheck.records import Result
from opcheck.runner.cases.case import Allowance, Case, DataSet, Value, fed_inputs
from opcheck.runner.judge.distributions import CHECKS as RANDOM_OPERATORS
from opcheck.spec import dtypes, graphs
from opcheck.spec.graphs import reads, writes
from opcheck.spec.ir_version import stamp


class Anatomy:
    """Values are computed one node at a time, as they are needed. Methods raise what the oracle does."""

    def __init__(self, case: Case) -> None:
        self.case, graph = case, case.model.graph
        self.nodes = list(graph.node)
        self.outputs = [info.name for info in graph.output]
        self.producer = {name: place for place, node in enumerate(self.nodes) for name in writes(node)}
        self._weights = graphs.weights(graph)
        self._declared = {info.name: info for info in (*graph.output, *graph.input)}
        self._values: dict[str, list[Value]] = {  # one for each data set
            info.name: [data_set.inputs[k] for data_set in case.data_sets]
            for k, info in enumerate(fed_inputs(graph))
        }
        self._computed: dict[int, list[DataSet]] = {}

    def places(self, nodes: Collection[NodeProto]) -> list[int]:
        """Of the working ones among these, apart from any that names no output and so cannot run alone."""
        return [self.producer[name] for node in working(nodes) for name in writes(node)[:1]]

    @cached_property
    def fixed(self) -> set[str]:
        """The values that no input and no draw can change."""
        fixed = set(self._weights)
        for node in self.nodes:
            draws = any(inner.op_type in RANDOM_OPERATORS for inner in graphs.nested_nodes([node]))
            if fixed.issuperset(reads(node)) and not draws:
                fixed.update(writes(node))
        return fixed

    @cached_property
    def inferred(self) -> dict[str, TypeProto]:
        return graphs.inferred_types(self.case.model)

    def values(self, name: str) -> list[Value]:
        """In each data set."""
        if name in self._weights and name not in self._values:
            from opcheck.engine.graph import densify, to_array

            weight = self._weights[name]
            array = to_array(weight) if isinstance(weight, TensorProto) else densify(weight)
            return [array] * len(self.case.data_sets)
        if name not in self._values:
            for node in graphs.backward_slice(self.nodes, [name]):
                if not self._values.keys() >= set(writes(node)):
                    self._compute(node)
        return self._values[name]

    def alone(self, place: int) -> Case:
        """The node on its real operands, each stored or fed as in the graph."""
        node = self.nodes[place]
        feeders = sorted({self.producer[name] for name in reads(node) if name in self.producer})
        constants = [self.nodes[k] for k in feeders if self.nodes[k].op_type == "Constant"]
        used = [name for name in writes(node) if name in self._used] or writes(node)
        model, feeds = self.cut([*constants, node], used)
        self.values(used[0])
        data_sets = [
            DataSet(
                inputs,
                [whole.outputs[writes(node).index(name)] for name in used],
                [(whole.allowances or [])[writes(node).index(name)] for name in used],
            )
            for inputs, whole in zip(feeds, self._computed[place], strict=True)
        ]
        return with_graph(self.case, model, data_sets)

    def cut(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> tuple[ModelProto, list[list[Value]]]:
        """A model of these nodes, and its inputs in each data set. Constants that it lacks become weights."""
        taken = list(dict.fromkeys(graphs.captures(map(graphs.wiring, nodes), (), outputs)))
        folded: dict[str, graphs.Weight] = {
            name: numpy_helper.from_array(value, name)
            for name in taken
            if name in self.fixed
            and name not in self._weights
            and isinstance(value := self.values(name)[0], np.ndarray)
        }
        stored = ChainMap(self._weights, folded)
        fed = [name for name in taken if name not in stored]
        model = graphs.cut(self.case.model, nodes, map(self.info, fed), map(self.info, outputs), stored)
        graph, original = model.graph, self.case.model.graph
        graph.name = original.name
        graph.input.extend(i for i in original.input if i.name in self._weights and i.name in taken)
        inner = {name for node in nodes for name in writes(node)}.difference(outputs)
        graph.value_info.extend(info for info in original.value_info if info.name in inner)
        _drop_uncalled_functions(model)
        stamp(model)
        return model, self._feeds(fed)

    def info(self, name: str) -> ValueInfoProto:
        if name in self._declared:
            return self._declared[name]
        values = self.values(name)
        tensors = [value for value in values if isinstance(value, np.ndarray)]
        place = self.producer.get(name)
        may_be_optional = place is not None and self.nodes[place].op_type in ("Optional", "If", "Loop")
        if len(tensors) < len(values) or may_be_optional or self._is_symbolic:
            kind = self.inferred.get(name, TypeProto())
            is_no_tensor = kind.ByteSize() and not kind.HasField("tensor_type")
            if not tensors or is_no_tensor or (self._is_symbolic and kind.tensor_type.HasField("shape")):
                return helper.make_value_info(name, kind)
        sizes = zip(*(x.shape for x in tensors), strict=False)
        shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
        return helper.make_tensor_value_info(name, dtypes.from_numpy(tensors[0].dtype).code, shape)

    @cached_property
    def _used(self) -> set[str]:
        return {*self.outputs, *(name for node in self.nodes for name in reads(node))}

    @cached_property
    def _is_symbolic(self) -> bool:
        inputs = self.case.model.graph.input
        return not all(d.HasField("dim_value") for info in inputs for d in info.type.tensor_type.shape.dim)

    def _feeds(self, names: Sequence[str]) -> list[list[Value]]:
        columns = [self.values(name) for name in names]
        return [[column[k] for column in columns] for k in range(len(self.case.data_sets))]

    def _compute(self, node: NodeProto) -> None:
        from opcheck.runner.oracle import expect  # a run in which no graph goes wrong never loads the engine

        read, written = reads(node), writes(node)
        feeds = self._feeds(read)
        inputs = [
            ValueInfoProto(name=name) if isinstance(value, np.ndarray) else self.info(name)
            for name, value in zip(read, feeds[0], strict=True)
        ]
        model = graphs.cut(self.case.model, [node], inputs, [ValueInfoProto(name=n) for n in written], {})
        found = [expect(model, values, rewrites=len(self.nodes) > 1) for values in feeds]
        self._computed[self.producer[written[0]]] = found
        self._values |= {name: [each.outputs[k] for each in found] for k, name in enumerate(written)}


def working(nodes: Collection[NodeProto]) -> list[NodeProto]:
    """Without the Constant nodes, unless there are no others."""
    return [node for node in nodes if node.op_type != "Constant"] or list(nodes)


def all_working(model: ModelProto) -> list[NodeProto]:
    """With those in bodies and local functions."""
    own = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return working(list(graphs.nested_nodes(own)))


def with_graph(case: Case, model: ModelProto, data_sets: list[DataSet]) -> Case:
    """The case with other nodes, which decide its kind."""
    nodes = working(model.graph.node)
    if len(nodes) == 1:
        return replace(
            case, model=model, data_sets=data_sets, kind="node", subject=nodes[0], subject_opset=None
        )
    if len(model.graph.node) == len(case.model.graph.node):
        return replace(case, model=model, data_sets=data_sets)
    return replace(case, model=model, data_sets=data_sets, kind="graph", subject=None, subject_opset=None)


def wrong_outputs(case: Case, result: Result) -> list[str]:
    """The output that a wrong answer's message names. All of them, for any other result."""
    names = [info.name for info in case.model.graph.output]
    message = result.message if result.status == "fail" else ""
    named = [name for name in names if any(f"output {name}{end}" in message for end in (": ", "["))]
    return [max(named, key=len)] if named else names


def no_stricter(original: Case, part: Case) -> Case:
    """A case that is judged by rtol and atol does not fail for less than those in any part of it."""
    if original.data_sets[0].allowances is not None:
        return part

    def widened(value: Value, allowance: Allowance) -> Allowance:
        if isinstance(value, list):
            limits = allowance if isinstance(allowance, list) else [allowance] * len(value)
            return list(map(widened, value, limits))
        if not isinstance(value, np.ndarray) or dtypes.from_numpy(value.dtype).kind != "float":
            return allowance
        size = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0)
        own = allowance if isinstance(allowance, np.ndarray) else 0
        return np.asarray(np.maximum(original.atol + original.rtol * size, own))

    data_sets = [
        replace(each, allowances=each.allowances and list(map(widened, each.outputs, each.allowances)))
        for each in part.data_sets
    ]
    return replace(part, data_sets=data_sets)


def _drop_uncalled_functions(model: ModelProto) -> None:
    while model.functions:
        callers = [*model.graph.node, *(node for function in model.functions for node in function.node)]
        called = {(node.domain, node.op_type) for node in graphs.nested_nodes(callers)}
        unused = [k for k, f in enumerate(model.functions) if (f.domain, f.name) not in called]
        if not unused:
            return
        for k in reversed(unused):
            del model.functions[k]
