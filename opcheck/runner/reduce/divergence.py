"""Finds where a graph of nodes that are each right first goes wrong.

Making every tensor an output would stop the very fusions and buffer reuse that are usually at fault. So the
search runs beginnings of the graph, whose only outputs are the values that the rest would need.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from opcheck.records import Result, Variant
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.executor import observe
from opcheck.runner.execution.observation import in_variant
from opcheck.runner.suites.model.graph import OrderedGraph, label
from opcheck.runner.suites.model.noise import Copies
from opcheck.runner.suites.model.request import Request
from opcheck.runner.suites.model.suite import GRAPH_OP, load, store
from opcheck.runner.suites.model.walk import walk
from opcheck.runner.variants import Skipped

CASE_NAME = "first_divergence"


@dataclass(frozen=True)
class Divergence:
    text: str
    case: Case | None = None  # the fewest consecutive nodes that still go wrong


class Search:
    """Keeps every tensor of one case, with its allowance, in `folder`."""

    def __init__(self, case: Case, request: Request, folder: Path) -> None:
        self._graph = graph = OrderedGraph(case.model)
        self._has_functions = bool(case.model.functions)
        self._files: dict[str, Path] = {}
        self._shapeless: set[str] = set()
        copies, inputs = Copies(request.seed), case.data_sets[0].inputs

        def keep(name: str, *parts: object) -> None:
            self._files[name] = folder / str(len(self._files))
            store(parts, self._files[name])

        for info, value in zip(graph.inputs, inputs, strict=True):
            keep(info.name, value, None, None)
        for visit, alive in walk(graph, inputs, request.stand_in):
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
            [own if len(nodes) == 1 else piled_up for _, piled_up, own in expected],
        )
        return Case(CASE_NAME, graph.cut(nodes, fed, outputs), [data_set], standing="self-only")

    def locate(self, failed: Result, timeout: float) -> Divergence:
        """Bisects for the shortest beginning that ends as `failed` did, and then trims its front."""
        graph, count = self._graph, len(self._graph.nodes)

        @cache
        def problem(start: int, stop: int, outputs: tuple[str, ...]) -> str:
            case = self._section(start, stop, list(outputs))
            result = case and _run(case, failed.backend, failed.variant, timeout)
            return result.message if result and result.status == failed.status else ""

        def beginning(stop: int) -> tuple[str, ...]:
            return tuple(graph.alive_after(0, stop))

        if not problem(0, count, beginning(count)):
            changes = "with its local functions inlined" if self._has_functions else "as a copy of its nodes"
            return Divergence(
                f"it does not go wrong when run again {changes}: the fault is in how the model's file is "
                "read, or it comes and goes"
            )
        stop = _first(1, count, lambda stop: bool(problem(0, stop, beginning(stop))))
        last = graph.nodes[stop - 1]
        # The last node's outputs will usually do, and then no other branch of the graph is needed.
        outputs = tuple(graph.alive_after(stop - 1, stop))
        outputs = outputs if problem(0, stop, outputs) else beginning(stop)
        latest = min(graph.producer[name] for name in outputs)
        start = latest - _first(0, latest, lambda back: bool(problem(latest - back, stop, outputs)))
        case = self._section(start, stop, list(outputs))
        assert case is not None
        working = [node for node in case.model.graph.node if node.op_type != "Constant"]
        if len(working) <= 1:
            company = "It goes wrong alone on these values"
        else:
            operators = ", ".join(node.op_type for node in working[:12]) + ", ..." * (len(working) > 12)
            company = f"It takes {len(working)} nodes together, from {label(working[0])} on: {operators}"
        what = f"'{last.output[0]}' diverges first, at" if failed.status == "fail" else "it first stops at"
        message = problem(start, stop, outputs).rstrip(".")
        return Divergence(f"{what} {label(last)}: {message}. {company}", replace(case, node=last))


def _first(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """A number from `low` to `high` that holds while the one before does not. `high` is known to hold."""
    return low + bisect_left(range(low, high), True, key=holds)


def _run(case: Case, backend: str, variant: Variant, timeout: float) -> Result | None:
    try:
        case, description = in_variant(case, Description(CASE_NAME, GRAPH_OP), variant)
    except Skipped:
        return None
    return observe(case, description, backend, variant, timeout).result
