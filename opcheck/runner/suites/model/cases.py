"""Turns one walk through a model into cases: its distinct nodes, its stages, and the whole."""

import hashlib
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from opcheck.records import STAND_IN_NOTE
from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.cases.description import WHOLE, Kind
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.suites.model.graph import OrderedGraph, label
from opcheck.runner.suites.model.noise import Copies, looseness
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.stand_in import ONLY_COMPARED
from opcheck.runner.suites.model.walk import Visit, walk
from opcheck.spec.graphs import SMALL

MOST_STAGE_WEIGHTS = 1 << 30  # bytes; half of what one protobuf message holds

_SET_BY_FLOATS = ("Pow", "Clip", "Resize", "Upsample", "Range", "Pad", "NonMaxSuppression")


@dataclass(frozen=True)
class Piece:
    case: Case
    note: str  # which nodes these are, and how closely they are held


def node_case(graph: OrderedGraph, visit: Visit) -> Case:
    """Weights and constants are initializers, as in the model, since runtimes pick kernels by that."""
    node, outputs = visit.node, list(visit.outputs.values())
    fed = {name: value for name, value in visit.inputs.items() if not graph.is_literal(name)}
    model = graph.cut([node], fed, list(visit.outputs), visit.inputs)
    words = re.findall(r"[A-Za-z0-9]+", node.name)[-6:]
    name = "_".join(["node", f"{visit.place:04}", *words])[:80]
    if node.op_type not in words:
        name += "_" + re.sub(r"\W", "_", node.op_type, flags=re.ASCII)[:60]
    case = Case(name, model, [DataSet(list(fed.values()), outputs, visit.allowances)], standing="self-only")
    blunt = undecided(case)
    why = ONLY_COMPARED if visit.stand_in and not blunt else visit.unknown or blunt
    return replace(case, undecided=why, retypable=not why)


def graph_case(name: str, kind: Kind, model: ModelProto, data_set: DataSet) -> Piece:
    """A case of many nodes, whose allowances were measured in the model's own types."""
    case = Case(name, model, [data_set], standing="self-only", kind=kind, retypable=False)
    if why := undecided(case):
        causes = "rounding, near ties, random draws or operators that the oracle lacks"
        return Piece(replace(case, undecided=f"{why}, because of {causes}"), "")
    share = max(map(looseness, data_set.outputs, data_set.allowances or []), default=0)
    return Piece(case, f"a typical output element is held to {100 * share:.2g}%" if 0 < share < 1 else "")


def _on_word_of(stand_in: str, piece: Piece) -> Piece:
    """Marks a case whose expected values rest on the stand-in."""
    word = f"{STAND_IN_NOTE} {stand_in}, since the oracle lacks an operator"
    case = replace(piece.case, undecided=piece.case.undecided or ONLY_COMPARED)
    return Piece(case, "; ".join(filter(None, (piece.note, word))))


class _Stages:
    """Cuts the model wherever errors would grow too large, and starts again from exact activations.

    A stage keeps neighbouring nodes together, so a runtime fuses them as it would in the whole model.
    """

    def __init__(self, graph: OrderedGraph, whole: Copies, seed: int, inputs: dict[str, Value]) -> None:
        self._graph, self._whole = graph, whole
        self._copies = Copies(seed)
        self._start = self._count = self._weights = 0
        self._before = inputs  # the values that were alive when the stage began
        self._ends_here = False
        self.covered: set[int] = set()  # the nodes that a stage of their own would tell nothing new about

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
        outputs = [name for name in graph.alive_after(self._start, stop) if copies.has_shape(name)]
        nodes, fed = graph.section(self._start, outputs)
        working = [node for node in nodes if node.op_type != "Constant"]
        covered = len(working) < 2 and all(graph.producer[name] in self.covered for name in outputs)
        if working and not covered and (self._start > 0 or stop < len(graph.nodes)):
            self._count += 1
            data_set = DataSet(
                [self._before[name] for name in fed],
                [alive[name] for name in outputs],
                [copies.allowance(name, alive[name]) for name in outputs],
            )
            piece = graph_case(f"stage_{self._count:03}", "graph", graph.cut(nodes, fed, outputs), data_set)
            span = f"{len(nodes)} nodes up to " * (len(nodes) > 1) + label(working[-1])
            yield Piece(piece.case, "; ".join(filter(None, (span, piece.note))))
        self._start = stop
        self._before = {name: value for name, value in alive.items() if name not in graph.fixed}
        copies.keep(graph.fixed)

    def keep(self, names: Container[str]) -> None:
        self._copies.keep(names)


def pieces(
    graph: OrderedGraph, inputs: Sequence[Value], request: ModelRequest, twins: dict[str, int]
) -> Iterator[Piece]:
    """The whole model comes last, with only outputs in its graph. `twins` counts each case's nodes."""
    whole = Copies(request.seed)
    alive = {info.name: value for info, value in zip(graph.inputs, inputs, strict=True)}
    stages = _Stages(graph, whole, request.seed, alive)
    names: dict[object, str] = {}
    asked = False
    for visit, alive in walk(graph, inputs, request.stand_in):
        asked |= bool(visit.stand_in)
        whole.keep(alive)
        stages.keep(alive)
        kind = visit.place if request.every_node else _kind(graph, visit)
        if kind not in names:
            case = node_case(graph, visit)
            names[kind] = case.name
            piece = Piece(case, label(visit.node))
            yield _on_word_of(request.stand_in, piece) if visit.stand_in else piece
            del case, piece
        if twins.get(names[kind], 0) == 0 or visit.unknown or visit.draws:
            stages.covered.add(visit.place)
        twins[names[kind]] = twins.get(names[kind], 0) + 1
        whole.step(visit)
        yield from stages.step(visit, alive)
        del visit
    yield from stages.close(len(graph.nodes), alive)

    outputs = [info for info in graph.model.graph.output if whole.has_shape(info.name)]
    if outputs:
        values = [alive[o.name] if o.name in alive else graph.weight(o.name) for o in outputs]
        allowances = [whole.allowance(o.name, value) for o, value in zip(outputs, values, strict=True)]
        outline = ModelProto()
        outline.graph.output.extend(outputs)
        piece = graph_case(WHOLE, "model", outline, DataSet(list(inputs), values, allowances))
        piece = _on_word_of(request.stand_in, piece) if asked else piece
        left_out = [
            f"{name} is left out, since its shape may vary"
            for name in graph.outputs
            if not whole.has_shape(name)
        ]
        yield Piece(piece.case, "; ".join(filter(None, (*left_out, piece.note))))


def _kind(graph: OrderedGraph, visit: Visit) -> bytes:
    """Equal for nodes that differ only in names and in the values of their data."""
    node = NodeProto(op_type=visit.node.op_type, domain=visit.node.domain, overload=visit.node.overload)
    for attribute in sorted(visit.node.attribute, key=lambda attribute: attribute.name):
        tensor = attribute.t
        if node.op_type == "Constant" and attribute.HasField("t"):
            node.attribute.add(t=TensorProto(dims=tensor.dims, data_type=tensor.data_type))
        else:
            node.attribute.append(attribute)
    names = list(visit.inputs)
    facts: list[object] = [[name and names.index(name) for name in visit.node.input]]
    facts.append([bool(name) for name in visit.node.output])
    for name, value in visit.inputs.items():
        literal = graph.is_literal(name)
        facts += [graph.types[name].SerializeToString(), literal]
        if isinstance(value, np.ndarray) and value.size <= SMALL:
            is_setting = value.dtype.kind in "ib" or node.op_type in _SET_BY_FLOATS
            facts.append(value.tolist() if is_setting else None)
    return hashlib.sha256(node.SerializeToString() + repr(facts).encode()).digest()
