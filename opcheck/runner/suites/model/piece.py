"""A case that is cut from a model, with the words that say what it is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from onnx import ModelProto

from opcheck.records import STAND_IN_NOTE
from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runner.judge.sharpness import blunt_outputs
from opcheck.runner.suites.model.graph import OrderedGraph, label
from opcheck.runner.suites.model.noise import Copies
from opcheck.runner.suites.model.spread import Spread, looseness
from opcheck.runner.suites.model.stand_in import ONLY_COMPARED

_INNER_PER_EXCUSE = 20


@dataclass(frozen=True)
class Piece:
    case: Case
    note: str  # which nodes these are, and how closely they are held

    def noting(self, *words: str) -> "Piece":
        return replace(self, note="; ".join(filter(None, (*words, self.note))))

    def on_word_of(self, stand_in: str) -> "Piece":
        """Marks a case whose expected values rest on the stand-in."""
        word = f"{STAND_IN_NOTE} {stand_in}, since the oracle lacks an operator"
        case = replace(self.case, undecided=self.case.undecided or ONLY_COMPARED)
        return Piece(case, word).noting(self.note)


@dataclass(frozen=True)
class Check:
    """What one output must be."""

    value: Value
    allowance: Allowance
    cause: str  # of its uncertainty
    has_shape: bool = True
    is_one_nodes: bool = False  # all its uncertainty is that of the node that computes it


def checked(graph: OrderedGraph, copies: Copies, name: str, value: Value) -> Check:
    state, place = copies.states.get(name), graph.producer.get(name)
    cause = (state and state.cause) or ("" if place is None else f"rounding at {label(graph.nodes[place])}")
    is_fresh = isinstance(state, Spread) and state.fresh
    return Check(value, copies.allowance(name, value), cause, copies.has_shape(name), is_fresh)


def of_many_nodes(
    name: str,
    model: ModelProto,
    inputs: list[Value],
    checks: Mapping[str, Check],
    inner: Collection[str] = (),
) -> Piece:
    """A case whose allowances were measured in the model's own types.

    `inner` are outputs that the user's model does not have. A few of those may be too uncertain to judge, if
    each owes that to one node alone, so that no case could judge it.
    """
    data_set = DataSet(inputs, [c.value for c in checks.values()], [c.allowance for c in checks.values()])
    case = Case(name, model, [data_set], standing="self-only", kind="graph", retypable=False)
    blunt = blunt_outputs(case)
    excused = [output for output in blunt if output in inner and checks[output].is_one_nodes]
    excused = excused[: len(inner) // _INNER_PER_EXCUSE]
    for output in (output for output in blunt if output not in excused):
        why = f"{checks[output].cause} leaves output {output} too uncertain to rule out {blunt[output][0]}"
        return Piece(replace(case, undecided=why), "")
    piece = Piece(case, _how_closely([looseness(c.value, c.allowance) for c in checks.values()], bool(inner)))
    for output in excused[:1]:
        others = f" and {len(excused) - 1} more" * (len(excused) > 1)
        return piece.noting(f"{checks[output].cause} leaves {output}{others} of those unjudged")
    return piece


def _how_closely(shares: list[float], has_inner: bool) -> str:
    percents = [f"{100 * share:.2g}%" for share in sorted(shares) if 0 < share < 1]
    if not percents:
        return ""
    if has_inner and (middle := percents[(len(percents) - 1) // 2]) != percents[-1]:
        return f"half of the tensors are held to {middle} or closer, and the loosest to {percents[-1]}"
    return f"a typical output element is held to {percents[-1]}"
