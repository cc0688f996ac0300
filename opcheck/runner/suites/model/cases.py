"""Turns the walks through a model into cases: its distinct nodes, its stages, and the whole."""

import hashlib
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from onnx import NodeProto, TensorProto

from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.judge.sharpness import ENOUGH_DRAWS, undecided
from opcheck.runner.oracle import expect
from opcheck.runner.suites.model.files import as_declared
from opcheck.runner.suites.model.graph import OrderedGraph, label, type_of
from opcheck.runner.suites.model.piece import Piece
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.stages import Stages
from opcheck.runner.suites.model.stand_in import ONLY_COMPARED
from opcheck.runner.suites.model.steps import next_inputs, pairs_of
from opcheck.runner.suites.model.walk import Visit, walk
from opcheck.runner.suites.model.whole import Form, Whole, whole_pieces
from opcheck.spec.graphs import SMALL
from opcheck.support.errors import InvalidModelError, UsageError

_MOST_BYTES = (2 << 30) - (1 << 20)  # that a backend can be handed as one message
_SET_BY_FLOATS = ("Pow", "Clip", "Resize", "Upsample", "Range", "Pad", "NonMaxSuppression")


class Cutter:
    """Its attributes are complete once all the pieces have been taken."""

    def __init__(self, graph: OrderedGraph, request: ModelRequest) -> None:
        self.graph, self.request = graph, request
        self._names: dict[object, str] = {}
        self._stage_numbers = count(1)
        self._forms: list[tuple[Form, Form]] = []
        self._trusts_stand_in = False
        self.asked_stand_in = False
        self.twins = Counter[str]()  # how many nodes each case stands for
        self.not_run = ""  # why the user's own file is in no case

    def pieces(self, inputs: Sequence[Value]) -> Iterator[Piece]:
        graph, request = self.graph, self.request
        pairs = pairs_of(graph, request.feed_back, request.steps)
        outputs = yield from self._walk(inputs, 1)
        for step in range(2, request.steps + 1):
            following = zip(next_inputs(graph, pairs, inputs, outputs), graph.inputs, strict=True)
            inputs = [as_declared(value, info, f"step {step}") for value, info in following]
            try:
                outputs = yield from self._walk(inputs, step)
            except InvalidModelError as error:
                raise UsageError(
                    f"{request.model} cannot run step {step}: {str(error).rstrip('.')}. If an input did not "
                    "follow its cache, pair it with --feed-back, or else take fewer --steps."
                ) from error
        if graph.weight_bytes > _MOST_BYTES:
            size = graph.weight_bytes / (1 << 30)
            self.not_run = f"its weights take {size:.1f} GiB, and one ONNX message holds 2"
            return
        self.not_run = next((saved.flaw for _, saved in self._forms if not saved.piece), "")
        for piece in whole_pieces(self._forms):
            yield piece.on_word_of(request.stand_in) if self._trusts_stand_in else piece

    def _walk(self, inputs: Sequence[Value], step: int) -> Generator[Piece, None, dict[str, Value]]:
        """Returns the model's outputs."""
        graph, request = self.graph, self.request
        when = f" in step {step}" * (step > 1)
        alive = {info.name: value for info, value in zip(graph.inputs, inputs, strict=True)}
        whole = Whole(graph, inputs, request.seed)
        stages = Stages(graph, whole.copies, request.seed, alive, self._stage_numbers, when)
        for visit, alive in walk(graph, inputs, request.stand_in, request.seed):
            self.asked_stand_in |= bool(visit.unknown)
            self._trusts_stand_in |= bool(visit.stand_in)
            whole.copies.keep(alive)
            stages.keep(alive)
            kind = (visit.place, step) if request.every_node else _kind(graph, visit)
            if kind not in self._names or visit.unknown or visit.draws:
                stages.covered.add(visit.place)
            if kind not in self._names:
                piece = Piece(node_case(graph, visit, step), label(visit.node) + when)
                self._names[kind] = piece.case.name
                yield piece.on_word_of(request.stand_in) if visit.stand_in else piece
                del piece
            self.twins[self._names[kind]] += 1
            whole.step(visit)
            yield from stages.step(visit, alive)
            del visit
        yield from stages.close(len(graph.nodes), alive)
        outputs = {name: alive[name] if name in alive else graph.weight(name) for name in graph.outputs}
        self._forms.append(whole.forms(outputs, stages.joined))
        return outputs


def node_case(graph: OrderedGraph, visit: Visit, step: int) -> Case:
    """Weights and constants are initializers, as in the model, since runtimes pick kernels by that."""
    node, outputs = visit.node, list(visit.outputs.values())
    fed = {name: value for name, value in visit.inputs.items() if not graph.is_literal(name)}
    model = graph.cut([node], fed, list(visit.outputs), visit.inputs)
    words = re.findall(r"[A-Za-z0-9]+", node.name)[-6:]
    name = "_".join(["node", f"{visit.place:04}", *words])[:80]
    if node.op_type not in words:
        name += "_" + re.sub(r"\W", "_", node.op_type, flags=re.ASCII)[:60]
    name += f"_step{step}" * (step > 1)
    case = Case(name, model, [DataSet(list(fed.values()), outputs, visit.allowances)], standing="self-only")
    if visit.copies_a_shape and fed and 0 < getattr(outputs[0], "size", 0) < ENOUGH_DRAWS:
        case = _with_more_draws(case)
    blunt = undecided(case)
    why = ONLY_COMPARED if visit.stand_in and not blunt else visit.unknown or blunt
    return replace(case, undecided=why, retypable=not why)


def _with_more_draws(case: Case) -> Case:
    """A few numbers say little of their distribution, so an operator that copies a shape gets more."""
    [x], graph = case.data_sets[0].inputs, case.model.graph
    assert isinstance(x, np.ndarray)
    larger = np.tile(x, -(-ENOUGH_DRAWS // x.size))
    graph.input[0].type.CopyFrom(type_of(larger))
    graph.output[0].type.tensor_type.shape.CopyFrom(graph.input[0].type.tensor_type.shape)
    return replace(case, data_sets=[expect(case.model, [larger])])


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
