"""Cuts a model wherever errors would grow too large, and starts again from exact activations.

A stage keeps neighbouring nodes together, so a runtime fuses them as it would in the whole model.
"""

from collections.abc import Container, Iterator

from opcheck.runner.cases.case import Value
from opcheck.runner.suites.model.graph import OrderedGraph, label, working
from opcheck.runner.suites.model.noise import Copies
from opcheck.runner.suites.model.piece import Piece, checked, of_many_nodes
from opcheck.runner.suites.model.walk import Visit
from opcheck.runner.suites.model.whole import Trial

MOST_STAGE_WEIGHTS = 1 << 30  # bytes; half of what one protobuf message holds


class Stages:
    def __init__(
        self,
        graph: OrderedGraph,
        whole: Copies,
        seed: int,
        inputs: dict[str, Value],
        numbers: Iterator[int],
        when: str,
    ) -> None:
        """`numbers` name the stages, and `when` follows the name of the last node in a note."""
        self._graph, self._whole, self._numbers, self._when = graph, whole, numbers, when
        self._copies = Copies(seed)
        self._start = self._weights = 0
        self._before = inputs  # the values that were alive when the stage began
        self._ends_here = False
        self.covered: set[int] = set()  # the nodes that a stage of their own would tell nothing new about
        self.joined = Trial()  # all the stages in one graph

    def step(self, visit: Visit, alive: dict[str, Value]) -> Iterator[Piece]:
        """Follows a node that the whole model's copies have already followed."""
        graph, copies = self._graph, self._copies
        weights = sum(getattr(x, "nbytes", 0) for name, x in visit.inputs.items() if name in graph.weights)
        self._weights += weights
        if self._start == 0:  # until the first cut, the whole model's copies are the stage's too
            copies.states |= {n: s for n, s in self._whole.states.items() if n in visit.outputs}
        if graph.fixed.issuperset(visit.outputs):
            if self._start:
                copies.step(visit)
            return
        opaque = bool(visit.unknown or visit.draws)
        # Runtimes fuse a QuantizeLinear with what comes before it, so it ends a stage rather than begins one.
        jumps, quantises = copies.would_jump(visit), visit.node.op_type == "QuantizeLinear"
        cut = self._ends_here or opaque or (jumps and not quantises) or self._weights > MOST_STAGE_WEIGHTS
        if self._start and not cut:
            copies.step(visit)
        if cut or self._is_too_loose(visit):
            yield from self.close(visit.place, alive)
            self._weights = weights
            copies.step(visit)
            jumps = False
        self._ends_here = opaque or jumps

    def _is_too_loose(self, visit: Visit) -> bool:
        loose = (self._copies.is_too_loose(*item) for item in visit.outputs.items())
        return bool(self._copies.disturbed_inputs(visit)) and any(loose)

    def close(self, stop: int, alive: dict[str, Value]) -> Iterator[Piece]:
        graph, copies = self._graph, self._copies
        if self._start == 0 and stop == len(graph.nodes):  # it would be the whole model again
            return
        names = graph.alive_after(self._start, stop)
        checks = {name: checked(graph, copies, name, alive[name]) for name in names}
        outputs = [name for name in names if copies.has_shape(name)]
        nodes, fed = graph.section(self._start, outputs)
        busy = working(nodes)
        covered = len(busy) < 2 and all(graph.producer[name] in self.covered for name in outputs)
        if busy and not covered:
            model, inputs = graph.cut(nodes, fed, outputs), [self._before[name] for name in fed]
            piece = of_many_nodes(
                f"stage_{next(self._numbers):03}", model, inputs, {n: checks[n] for n in outputs}
            )
            yield piece.noting(f"{len(nodes)} nodes up to " * (len(nodes) > 1) + label(busy[-1]) + self._when)
        for name in names:
            is_inexact = name in copies.states and name not in graph.fixed
            if is_inexact or name in graph.outputs:
                self.joined.checks[name] = checks[name]
            if is_inexact and stop < len(graph.nodes):
                self.joined.fed[name] = stop, alive[name]
        self._start = stop
        self._before = {name: value for name, value in alive.items() if name not in graph.fixed}
        copies.keep(graph.fixed)

    def keep(self, names: Container[str]) -> None:
        self._copies.keep(names)
