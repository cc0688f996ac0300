"""Splits a graph whose sizes keep changing in only a few places, such as a decoder's attention.

Each part is replayed by itself, so a new size is traced only where it shows, and layers that are alike are
traced once. Any split computes what the whole graph does: a poor one costs only time.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from opcheck.engine.graph import Graph, Step, mark_last_uses
from opcheck.engine.registry import Value
from opcheck.engine.target import Shape
from opcheck.engine.tensor import Tensor
from opcheck.spec.graphs import backward_slice

FEWEST_STEPS = 64  # below which tracing the whole graph costs too little
_TRACES = 3  # that must differ in the same few places
_LONGEST_SHAPE = 8
_COMPARED_BY_CONTENT = 1 << 10  # bytes


@dataclass(frozen=True)
class Part:
    graph: Graph  # the same object for parts that are alike, with the first one's names
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    spent: tuple[str, ...] = ()  # the values that no later part uses


class Watch:
    """An observer that compares the shapes in a graph's latest traces."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._traces: deque[dict[int, list[Shape]]] = deque(maxlen=_TRACES)
        self._shapes: dict[int, list[Shape]] = {}  # of each step's inputs and outputs, by its `id`
        self._gives_sizes: set[int] = set()
        self._only_tensors = True

    def __call__(self, step: Step, inputs: list[Value], outputs: list[Value]) -> None:
        tensors = [x for x in (*inputs, *outputs) if isinstance(x, Tensor)]
        self._shapes[id(step)] = [x.shape for x in tensors]
        self._only_tensors &= all(y is None or isinstance(y, Tensor) for y in outputs)
        if all(isinstance(y, Tensor) and not y.dtype.is_float and y.size <= _LONGEST_SHAPE for y in outputs):
            self._gives_sizes.add(id(step))

    def parts(self, host_ops: set[str]) -> list[Part] | None:
        """To be called after each whole trace. None unless a split looks worth its cost."""
        traces, steps = self._traces, self._graph.steps
        traces.append(self._shapes)
        self._shapes = {}
        if len(traces) < _TRACES or not self._only_tensors:
            return None
        changing, sizes = set(), set[str]()
        for step in steps:
            key = id(step)
            follows = key in self._gives_sizes and not sizes.isdisjoint(step.inputs)
            if follows or any(trace[key] != traces[0][key] for trace in traces):
                changing.add(key)
                sizes.update(step.outputs if key in self._gives_sizes else ())
        varying = _varying(self._graph, host_ops)
        computing = set(map(id, varying)) - self._gives_sizes
        few = 0 < 2 * len(changing & computing) <= len(computing)
        return _split(self._graph, varying, changing) if few else None


def can_split(graph: Graph) -> bool:
    """Steps can be put in another order only if each name has one value."""
    if len(graph.steps) < FEWEST_STEPS or any(step.op == "Gradient" for step in graph.steps):
        return False
    names = [*{*graph.inputs, *graph.initializers}, *(x for step in graph.steps for x in step.outputs if x)]
    return len(set(names)) == len(names) and len(set(graph.outputs)) == len(graph.outputs)


def _reads(step: Step) -> tuple[str, ...]:
    return (*filter(None, step.inputs), *sorted(step.captures))


def _varying(graph: Graph, host_ops: set[str]) -> list[Step]:
    """The steps that must run exactly once. The others give constants, which each part makes for itself."""
    names, steps = set(graph.inputs) - graph.initializers.keys(), []
    for step in graph.steps:
        nests = any(isinstance(x, Graph) for x in (step.callee, *step.attributes.values()))  # and so may draw
        if nests or step.op in host_ops or not names.isdisjoint(_reads(step)):
            names.update(step.outputs)
            steps.append(step)
    return steps


def _split(graph: Graph, varying: list[Step], changing: set[int]) -> list[Part]:
    """Parts alternate between changing steps and steady ones, and each step goes as late as it can."""
    needed_at: dict[str, int] = {}  # counted from the end
    places = {}
    for step in reversed(varying):
        place = max((needed_at.get(name, 0) for name in step.outputs), default=0)
        places[id(step)] = place = place + (place % 2 != (id(step) in changing))
        needed_at |= {name: max(place, needed_at.get(name, 0)) for name in _reads(step)}
    constant = [step for step in graph.steps if id(step) not in places]
    ordered = sorted(varying, key=lambda step: -places[id(step)])
    made = {name for step in varying for name in step.outputs}
    passed_on = [name for name in graph.outputs if name not in made]
    parts, wanted, alike = [], set(graph.outputs), dict[Hashable, Graph]()
    for steps in reversed([list(group) for _, group in groupby(ordered, lambda step: places[id(step)])]):
        outputs = [*(name for step in steps for name in step.outputs if name and name in wanted), *passed_on]
        own = _subgraph(graph, constant, steps, outputs)
        spent = tuple(name for name in own.inputs if name not in wanted)
        parts.append(Part(alike.setdefault(_structure(own), own), own.inputs, own.outputs, spent))
        wanted.update(own.inputs)
        passed_on = []
    return parts[::-1]


def _subgraph(graph: Graph, constant: list[Step], steps: list[Step], outputs: list[str]) -> Graph:
    read = [*(name for step in steps for name in _reads(step)), *outputs]
    steps = [*backward_slice(constant, read, lambda step: (_reads(step), step.outputs)), *steps]
    steps = [replace(step, last_uses=[]) for step in steps]
    mark_last_uses(steps, outputs)
    made = {name for step in steps for name in step.outputs}
    given = {
        name: None
        for name in [*(name for step in steps for name in _reads(step)), *outputs]
        if name not in made
    }
    initializers = {name: graph.initializers[name] for name in given if name in graph.initializers}
    inputs = tuple(name for name in given if name not in initializers)
    return replace(graph, inputs=inputs, outputs=tuple(outputs), initializers=initializers, steps=steps)


def _structure(graph: Graph) -> Hashable:
    """Equal for graphs that differ only in their names."""
    numbers = {"": 0}

    def numbered(names: tuple[str, ...]) -> tuple[int, ...]:
        return tuple([numbers.setdefault(name, len(numbers)) for name in names])

    return (
        numbered((*graph.inputs, *graph.initializers)),
        tuple(map(_content, graph.initializers.values())),
        *[
            (
                id(x.callee),
                numbered(x.inputs),
                numbered(x.outputs),
                *x.attributes,
                *map(_content, x.attributes.values()),
            )
            for x in graph.steps
        ],
        numbered(graph.outputs),
    )


def _content(value: Any) -> Hashable:
    if isinstance(value, np.ndarray) and value.nbytes <= _COMPARED_BY_CONTENT:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list):
        return tuple(map(_content, value))
    return repr(value) if isinstance(value, int | float | str | None) else id(value)
