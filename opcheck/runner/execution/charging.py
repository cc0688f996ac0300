"""Charges a graph that went wrong to one node, if that node goes wrong alone, or else to the combination."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import structs
from onnx import NodeProto

from opcheck.records import Culprit, Result, is_verdict
from opcheck.runner.backends.claim import Claim
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import kind_of
from opcheck.runner.execution.anatomy import Anatomy, no_stricter, working, wrong_outputs
from opcheck.runner.execution.bodies import hollowed, opened
from opcheck.runner.execution.host import Host
from opcheck.runner.execution.terms import put
from opcheck.spec import graphs
from opcheck.spec.domains import qualified_name
from opcheck.statuses import BUGS, FAULTS

Trial = Callable[[Case, bool], Result]  # runs a case, in a fresh process if so told

_SHARED_FIELDS = [name for name in Culprit.__struct_fields__ if name != "node"]


def is_chargeable(result: Result) -> bool:
    return result.status in FAULTS and is_verdict(result) and kind_of(result) == "graph"


def trial_on(host: Host, case: Case, fresh: bool, claim: Claim | None = None) -> Result:
    if fresh:
        host.close()
    return put(case, describe(case), "base", host.name, claim, host.ask).result


class Charger:
    """For one backend. It tries the kinds of earlier culprits first, so most graphs cost one trial."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._guilty: set[tuple[str, int, str]] = set()  # operator, dtype and status
        self._refused: dict[tuple[object, ...], Result] = {}

    def charged(self, case: Case, result: Result) -> Result:
        """The result with its `culprit` or `combination`. `case` is already in its variant."""
        try:
            charge = self._charge(case, result)
        except Exception:  # the oracle cannot compute a node, which takes nothing from the verdict
            return result
        if isinstance(charge, Culprit):
            return structs.replace(result, culprit=charge)
        return structs.replace(result, combination=charge or ["(no node)"])

    def _charge(self, case: Case, result: Result) -> Culprit | list[str]:
        anatomy = Anatomy(case)
        if not (found := self.culprit(anatomy, result)):
            # A lone node that is right alone was wronged by another, as through a shared buffer.
            places = _involved(anatomy, result)
            places = places if len(places) > 1 else anatomy.places(anatomy.nodes)
            return _names(anatomy.nodes[place] for place in places)
        place, own = found
        charge: Culprit | list[str] | None = None
        with suppress(Exception):  # a body that cannot be taken apart leaves the charge with its node
            charge = self._inside(no_stricter(case, anatomy.alone(place)), own)
        charge = charge or Culprit(node=place, **{name: getattr(own, name) for name in _SHARED_FIELDS})
        return structs.replace(charge, node=place) if isinstance(charge, Culprit) else charge

    def _inside(self, case: Case, result: Result) -> Culprit | list[str] | None:
        """For a node that goes wrong alone. None unless the nodes that it holds have a hand in that."""
        if not (body := opened(case)):
            return None
        shell = hollowed(case)
        if shell and self._trial(shell, False).status != "pass":
            return None
        body = no_stricter(case, body)
        if (flat := self._trial(body, False)).status == result.status and is_verdict(flat):
            return self._charge(body, flat)
        return _names([*working(case.model.graph.node), *working(body.model.graph.node)]) if shell else None

    def culprit(self, anatomy: Anatomy, result: Result) -> tuple[int, Result] | None:
        """The node's place and its own result. One with the graph's status is preferred."""
        # A node that gave an answer in the graph was not refused there, whatever happens to it alone.
        blameworthy = BUGS if result.status == "fail" else FAULTS
        other = None
        for place in self._suspects(anatomy, result):
            own = self._alone(anatomy, place, result)
            if is_verdict(own) and own.status == result.status:
                return self._or_its_constant(anatomy, place, own)
            if is_verdict(own) and own.status in blameworthy:
                other = other or (place, own)
        return other

    def _suspects(self, anatomy: Anatomy, result: Result) -> list[int]:
        places = _involved(anatomy, result)
        words = set() if result.status == "fail" else set(re.findall(r"[a-z0-9]+", result.message.lower()))
        return sorted(
            places,
            key=lambda place: (
                anatomy.nodes[place].op_type.lower() not in words,
                # The first wrong value is the cause of the later ones, so those keep the graph's order.
                result.status != "fail" and (*_kind(anatomy, place), result.status) not in self._guilty,
            ),
        )

    def _alone(self, anatomy: Anatomy, place: int, whole: Result) -> Result:
        # The same words about a node of the same form are the same refusal.
        form = (*_form(anatomy, place), whole.message) if whole.status == "unsupported" else ()
        if form in self._refused:
            return self._refused[form]
        case = no_stricter(anatomy.case, anatomy.alone(place))
        own = self._trial(case, False)
        if own.status in ("fail", "error") and (*_kind(anatomy, place), own.status) not in self._guilty:
            own = self._trial(case, True)  # the graph may have damaged the process
        if own.status in FAULTS:
            self._guilty.add((*_kind(anatomy, place), own.status))
        if form and own.status == "unsupported":
            self._refused[form] = own
        return own

    def _or_its_constant(self, anatomy: Anatomy, place: int, own: Result) -> tuple[int, Result]:
        """A node is tried with the Constant nodes that it reads, so the fault may be one of theirs."""
        for name in graphs.reads(anatomy.nodes[place]):
            feeder = anatomy.producer.get(name)
            if feeder is None or anatomy.nodes[feeder].op_type != "Constant":
                continue
            if (its := self._alone(anatomy, feeder, own)).status == own.status:
                return feeder, its
        return place, own


def _involved(anatomy: Anatomy, result: Result) -> list[int]:
    """The places of the nodes that can have had a hand in it."""
    nodes = anatomy.nodes
    if result.status == "fail" and result.message.startswith(("output ", "data set ")):
        nodes = graphs.backward_slice(nodes, wrong_outputs(anatomy.case, result))
    return anatomy.places(nodes)


def _names(nodes: Iterable[NodeProto]) -> list[str]:
    return [qualified_name(*graphs.operator_of(node)) for node in nodes]


def _kind(anatomy: Anatomy, place: int) -> tuple[str, int]:
    node = anatomy.nodes[place]
    first = anatomy.inferred.get(node.input[0] if node.input else "")
    return node.op_type, first.tensor_type.elem_type if first else 0


def _form(anatomy: Anatomy, place: int) -> tuple[object, ...]:
    """All of a node but its names, sizes and values."""
    node = anatomy.nodes[place]
    types = [anatomy.inferred.get(name) for name in (*node.input, *node.output)]
    return (
        graphs.operator_of(node),
        tuple(sorted(graphs.opsets(anatomy.case.model).items())),
        tuple(attribute.SerializeToString() for attribute in node.attribute),
        tuple(t and (t.tensor_type.elem_type, len(t.tensor_type.shape.dim)) for t in types),
        tuple(name in anatomy.fixed for name in node.input),
    )
