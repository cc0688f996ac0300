"""Evaluates a graph's steps on the active target."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto

from opcheck.engine.graph import Graph, Implementation, Step
from opcheck.engine.registry import Node, Value
from opcheck.engine.target import active_target
from opcheck.engine.tensor import Tensor, constant
from opcheck.spec.graphs import Wiring, backward_slice
from opcheck.support.errors import InvalidModelError, NodeError

Scope = ChainMap[str, Value]
Observer = Callable[[Step, list[Value], list[Value]], None]  # sees each node's inputs and outputs


@dataclass(frozen=True)
class _Subgraph:
    graph: Graph
    scope: Scope
    observer: Observer | None

    @property
    def proto(self) -> GraphProto:
        return self.graph.proto

    def __call__(self, *inputs: Value) -> list[Value]:
        names = self.graph.inputs
        if len(inputs) > len(names) or not self.graph.initializers.keys() >= set(names[len(inputs) :]):
            raise InvalidModelError(f"its subgraph takes {len(names)} inputs, but is given {len(inputs)}")
        return evaluate(self.graph, dict(zip(names, inputs, strict=False)), self.scope, self.observer)


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from tensors_in(element)


def rounded(value: Value) -> Value:
    if isinstance(value, Tensor):
        return value.rounded()
    if isinstance(value, list):
        return [rounded(element) for element in value]
    return value


def evaluate(graph: Graph, feeds: dict[str, Value], outer: Scope, observer: Observer | None) -> list[Value]:
    values: dict[str, Value] = {"": None}
    values |= {name: constant(array) for name, array in graph.initializers.items() if name not in feeds}
    values |= feeds
    scope = outer.new_child(values)
    target = active_target()
    caller = target.op, target.node
    for step in graph.steps:
        inputs = [values[name] if name in values else outer[name] for name in step.inputs]
        target.op, target.node, target.attributes = step.op, step.label, step.attributes
        try:
            outputs = target.evaluate_node(partial(_call, step, inputs, graph, scope, observer))
        except NodeError:
            raise
        except InvalidModelError as error:
            raise NodeError(f"{step.label}: {error}") from error
        if observer:
            observer(step, inputs, outputs)
        values.update((name, value) for name, value in zip(step.outputs, outputs, strict=False) if name)
        for name in step.last_uses:
            values.pop(name, None)
    target.op, target.node = caller
    return [scope[name] for name in graph.outputs]


def _call(step: Step, inputs: list[Value], graph: Graph, scope: Scope, observer: Observer | None) -> Any:
    callee = step.callee
    if isinstance(callee, Graph):
        feeds = dict.fromkeys(callee.inputs) | dict(zip(callee.inputs, inputs, strict=False))
        result: Any = tuple(evaluate(callee, feeds, ChainMap(), observer))
    else:
        _check_types(callee, inputs)
        keywords = step.attributes.copy()
        for name, value in step.attributes.items():
            if isinstance(value, np.ndarray):
                keywords[name] = constant(value)
            elif isinstance(value, Graph):
                keywords[name] = _Subgraph(value, scope, observer)
        if callee.takes_node:
            keywords["node"] = Node(callee.version, step.outputs, partial(_reevaluate, graph, scope))
        result = callee.function(*inputs, **keywords)
    outputs = list(result[: len(step.outputs)]) if isinstance(result, tuple) else [result]
    if any(step.outputs[len(outputs) :]):
        raise InvalidModelError(f"it names {len(step.outputs)} outputs, but gives {len(outputs)}")
    return rounded(outputs) if active_target().rounds_node_outputs else outputs


def _kind(value: Value) -> str:
    if isinstance(value, Tensor):
        return "tensor"
    return "nothing" if value is None else "sequence" if isinstance(value, list) else "map"


def _check_types(signature: Implementation, inputs: Sequence[Value]) -> None:
    bound: dict[str, Tensor] = {}
    for position, value in enumerate(inputs):
        formal = signature.inputs[min(position, len(signature.inputs) - 1)]
        name, variable, allowed = formal.name, formal.variable, formal.tensor_types
        if (kind := _kind(value)) not in formal.kinds:
            given = "an absent value" if value is None else f"a {kind}"
            raise InvalidModelError(f"{signature.name} does not take {given} as its input {name}")
        if isinstance(value, Tensor):
            if allowed and value.dtype not in allowed:
                raise InvalidModelError(f"{signature.name} does not take {value.dtype} as its input {name}")
            if variable and (first := bound.setdefault(variable, value)).dtype is not value.dtype:
                raise InvalidModelError(f"its input {name} is {value.dtype}, but must be {first.dtype}")


def _reevaluate(graph: Graph, scope: Scope, feeds: dict[str, Value], output: str) -> Value:
    def wiring(step: Step) -> Wiring:
        back = [step.attributes["y"]] if step.op == "Gradient" else []  # it goes back over what makes its `y`
        return (*step.inputs, *step.captures, *back), (n for n in step.outputs if n and n not in feeds)

    needed = backward_slice(graph.steps, [output], wiring)
    steps = [replace(step, outputs=tuple("" if n in feeds else n for n in step.outputs)) for step in needed]
    if output not in scope and not steps:
        raise InvalidModelError(f"the graph has no value named '{output}'")
    return evaluate(replace(graph, steps=steps, outputs=(output,)), feeds, scope, None)[0]
