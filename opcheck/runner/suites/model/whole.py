"""Makes the cases that run all of a model's nodes in one graph.

The user's own file is judged where it can be. Where it draws random numbers, every backend is fed the same
ones. Where rounding leaves its outputs too uncertain, the tensors at which its stages end are checked as
further outputs, and the nodes after them are fed exact values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from onnx import GraphProto, ModelProto, NodeProto, helper

from opcheck.runner.cases.case import Value
from opcheck.runner.cases.description import AS_SAVED, WHOLE
from opcheck.runner.suites.model.graph import OrderedGraph, label
from opcheck.runner.suites.model.noise import Copies
from opcheck.runner.suites.model.openness import Open, left_open
from opcheck.runner.suites.model.piece import Check, Piece, checked, of_many_nodes
from opcheck.runner.suites.model.stand_in import UNSCORED
from opcheck.runner.suites.model.walk import Visit
from opcheck.spec import graphs
from opcheck.support.text import count

_FED = "{}__fed"


@dataclass(frozen=True)
class Trial:
    """One way to run all the nodes."""

    checks: dict[str, Check] = field(default_factory=dict)
    # By name: the place of the first node that is fed it, and the value.
    fed: dict[str, tuple[int, Value]] = field(default_factory=dict)


@dataclass(frozen=True)
class Form:
    """A trial as a case, whose model lacks the user's weights, and the nodes too if they are unchanged."""

    piece: Piece | None  # None if no output has a certain shape
    words: tuple[str, ...] = ()  # what was changed or left out
    flaw: str = ""  # why it does not judge every output


class Whole:
    """Follows one walk."""

    def __init__(self, graph: OrderedGraph, inputs: Sequence[Value], seed: int) -> None:
        self._graph, self._inputs = graph, list(inputs)
        self.copies = Copies(seed)
        self._draws = Trial()
        self._drawing: list[NodeProto] = []
        self._reached: dict[str, Open] = {}  # what would be unknown if the draws were not fed

    def step(self, visit: Visit) -> None:
        graph = self._graph
        given = {name: self._reached[name] for name in visit.inputs if name in self._reached}
        if opened := left_open(visit, given, draws_are_fed=False):
            self._reached |= dict.fromkeys(visit.outputs, opened)
        read = [name for name in visit.outputs if visit.can_be_fed and graph.is_read(name)]
        if read:
            self._drawing.append(visit.node)
            self._draws.fed.update({name: (visit.place + 1, visit.outputs[name]) for name in read})
        if visit.can_be_fed and not visit.copies_a_shape:  # or nothing would check the odds that it is given
            odds = [name for name in visit.inputs if name in graph.producer and name not in graph.fixed]
            self._draws.checks.update({n: checked(graph, self.copies, n, visit.inputs[n]) for n in odds})
        self.copies.step(visit)

    def forms(self, outputs: dict[str, Value], joined: Trial) -> tuple[Form, Form]:
        """The form to judge, and the user's own file. They are one form if nothing had to be changed."""
        checks = {name: checked(self._graph, self.copies, name, value) for name, value in outputs.items()}
        saved = best = self._form(Trial({name: self._unfed(name, check) for name, check in checks.items()}))
        others = f" and {count(len(self._drawing) - 1, 'other')}" * (len(self._drawing) > 1)
        draws = [
            f"every backend is fed the same draws for {label(node)}{others}" for node in self._drawing[:1]
        ]
        if self._drawing or self._draws.checks:
            best = self._form(Trial(checks | self._draws.checks, self._draws.fed), *draws)
        if best.flaw and joined.fed:
            restarts = f"{count(len(joined.fed), 'tensor')} inside it checked and then fed exact values"
            trial = Trial(checks | self._draws.checks | joined.checks, joined.fed | self._draws.fed)
            staged = self._form(trial, *draws, f"with {restarts}")
            best = best if staged.flaw else staged
        return best, saved

    def _unfed(self, name: str, check: Check) -> Check:
        """What is left of a check if each backend draws its own numbers."""
        if not (state := self._reached.get(name)) or not check.has_shape:
            return check
        return Check(check.value, UNSCORED, state.cause, not state.shape)

    def _form(self, trial: Trial, *words: str) -> Form:
        checks = {name: check for name, check in trial.checks.items() if check.has_shape}
        unshaped = [
            f"{c.cause} decides the shape of output {n}" for n, c in trial.checks.items() if n not in checks
        ]
        if not checks:
            return Form(None, flaw=unshaped[0] if unshaped else "it has no output")
        outline = _outline(self._graph, trial, list(checks))
        inputs = self._inputs + [value for _, value in trial.fed.values()]
        inner = checks.keys() - self._graph.outputs
        # Without its nodes, whose weights are not at hand, so only the allowances say what is unknown.
        bare = ModelProto(graph=GraphProto(output=outline.graph.output))
        piece = of_many_nodes(WHOLE, bare, inputs, checks, inner)
        piece = replace(piece, case=replace(piece.case, model=outline, kind="model"))
        left_out = [f"{why}, which is left out" for why in unshaped]
        return Form(piece, (*left_out[:3], *words), piece.case.undecided or next(iter(unshaped), ""))


def _outline(graph: OrderedGraph, trial: Trial, outputs: list[str]) -> ModelProto:
    outline = ModelProto()
    declared = {info.name: info for info in graph.model.graph.output}
    outline.graph.output.extend(
        declared[name] if name in declared else helper.make_value_info(name, graph.types[name])
        for name in outputs
    )
    if trial.fed or not declared.keys() >= set(outputs):  # an inner tensor may lie in an inlined function
        outline.opset_import.extend(graph.model.opset_import)
        outline.graph.input.extend(helper.make_value_info(_FED.format(n), graph.types[n]) for n in trial.fed)
        nodes = [
            _reading(node, {name for name in reads if name in trial.fed and trial.fed[name][0] <= place})
            for place, (node, reads) in enumerate(zip(graph.nodes, graph.reads, strict=True))
        ]
        outline.graph.node.extend(graphs.backward_slice(nodes, outputs))
    return outline


def _reading(node: NodeProto, fed: set[str]) -> NodeProto:
    """The node, reading fed values in place of these computed ones."""
    changed = NodeProto()
    changed.CopyFrom(node)
    for inner in graphs.nested_nodes([changed] if fed else []):
        inner.input[:] = [_FED.format(name) if name in fed else name for name in inner.input]
        for info in (info for body in graphs.subgraphs(inner) for info in body.output if info.name in fed):
            info.name = _FED.format(info.name)
    return changed


def completed(outline: ModelProto, model: ModelProto) -> ModelProto:
    """Changes the user's model into the one that a form outlines."""
    graph = model.graph
    del graph.output[:]
    graph.output.extend(outline.graph.output)
    graph.input.extend(outline.graph.input)
    if outline.graph.node:
        del graph.node[:], model.opset_import[:]
        graph.node.extend(outline.graph.node)
        model.opset_import.extend(outline.opset_import)
    return model


def whole_pieces(steps: list[tuple[Form, Form]]) -> Iterator[Piece]:
    """Steps that run the same graph are the data sets of one case, so one session runs them in turn."""
    best, saved = ([forms[k] for forms in steps] for k in range(2))
    yield from _grouped(WHOLE, best)
    if any(a is not b for a, b in steps):
        yield from _grouped(AS_SAVED, saved)


def _grouped(name: str, forms: list[Form]) -> Iterator[Piece]:
    runs = [(step, form, form.piece) for step, form in enumerate(forms, start=1) if form.piece]
    for number, (_, alike) in enumerate(groupby(runs, lambda run: run[2].case.model)):
        steps, (form, *_), pieces = zip(*alike, strict=True)
        worst = max(pieces, key=lambda piece: bool(piece.case.undecided))
        data_sets = [piece.case.data_sets[0] for piece in pieces]
        case = replace(worst.case, name=f"{name}_step{steps[0]}" if number else name, data_sets=data_sets)
        span = f"steps {steps[0]} to {steps[-1]}" if len(steps) > 1 else f"step {steps[0]}"
        yield Piece(case, worst.note).noting(span * (len(forms) > 1), *form.words)
