"""A pass that finds the fewest consecutive nodes of a graph that still go wrong.

Making every tensor an output would stop the very fusions and buffer reuse that are usually at fault. So the
search runs beginnings of the graph, whose only outputs are the values that the rest would need.
"""

from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.codec import load, store
from opcheck.runner.reduce.reducer import Reducer
from opcheck.runner.suites.model.graph import OrderedGraph, working
from opcheck.runner.suites.model.noise import Copies
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.walk import walk

CASE_NAME = "first_divergence"


class Sections:
    """Keeps every tensor of one case, with its allowance, in `folder`."""

    def __init__(self, case: Case, request: ModelRequest, folder: Path) -> None:
        self._graph = graph = OrderedGraph(case.model)
        self._files: dict[str, Path] = {}
        self._shapeless: set[str] = set()
        copies, inputs = Copies(request.seed), case.data_sets[0].inputs

        def keep(name: str, *parts: Any) -> None:
            self._files[name] = folder / str(len(self._files))
            store(parts, self._files[name])

        for info, value in zip(graph.inputs, inputs, strict=True):
            keep(info.name, value, None, None)
        for visit, alive in walk(graph, inputs, request.stand_in, request.seed):
            copies.keep(alive)
            copies.step(visit)
            for (name, value), own in zip(visit.outputs.items(), visit.allowances, strict=True):
                if name not in graph.fixed or name in graph.outputs:
                    keep(name, value, copies.allowance(name, value), own)
                if not copies.has_shape(name):
                    self._shapeless.add(name)

    def _section(self, start: int, stop: int, outputs: list[str]) -> Case | None:
        graph = self._graph
        outputs = [name for name in outputs if name not in self._shapeless]
        if not outputs:
            return None
        nodes, fed = graph.section(start, outputs)
        expected = [load(self._files[name]) for name in outputs]
        data_set = DataSet(
            [load(self._files[name])[0] for name in fed],
            [value for value, _, _ in expected],
            [own if len(working(nodes)) == 1 else piled_up for _, piled_up, own in expected],
        )
        model = graph.cut(nodes, fed, outputs)
        return Case(CASE_NAME, model, [data_set], standing="self-only", subject=graph.nodes[stop - 1])

    def bisect(self, reducer: Reducer) -> None:
        """Finds the shortest beginning, and then trims its front. The case's `subject` is its last."""
        graph, count = self._graph, len(self._graph.nodes)

        def fails(start: int, stop: int, outputs: list[str]) -> bool:
            section = self._section(start, stop, outputs)
            return section is not None and reducer.consider(section)

        if not fails(0, count, graph.alive_after(0, count)):
            return
        stop = _first(1, count, lambda stop: fails(0, stop, graph.alive_after(0, stop)))
        # The last node's outputs will usually do, and then no other branch of the graph is needed.
        own, outputs = graph.alive_after(stop - 1, stop), graph.alive_after(0, stop)
        if own != outputs and fails(0, stop, own):
            outputs = own
        latest = min(graph.producer[name] for name in outputs)
        start = latest - _first(0, latest, lambda back: fails(latest - back, stop, outputs))
        # A slight fault may hide among the errors of the nodes before it, and show only further on.
        if start < stop - 1:
            fails(start, start + 1, graph.alive_after(start, start + 1))


def _first(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """A number from `low` to `high` that holds while the one before does not. `high` is known to hold."""
    return low + bisect_left(range(low, high), True, key=holds)
