"""What the fuzzer has learnt of a backend: what it refuses, and the faults that it is known to have."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, NodeProto, helper

from opcheck.records import Status
from opcheck.runner.suites.graphs.builder import Wire
from opcheck.spec import graphs
from opcheck.spec.domains import qualified_name
from opcheck.statuses import FATAL

Link = tuple[str, str]  # the operators of a producer and its consumer
FaultKey = Hashable

_PLAIN_ATTRIBUTES = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING, AttributeProto.FLOAT)
# By a trait's kind, the failures after which it is drawn a quarter as often.
_PATIENCE = {"cell": 1, "operator": 2, "general": 8}


class Traits(NamedTuple):
    """What about one node a backend may be unable to do."""

    cell: str  # the operator, its version and its types
    of_operator: tuple[str, ...]
    general: tuple[str, ...]

    def keyed(self) -> list[tuple[str, str]]:
        own = [("operator", trait) for trait in self.of_operator]
        return [("cell", self.cell), *own, *(("general", trait) for trait in self.general)]


def name_of(node: NodeProto) -> str:
    return qualified_name(*graphs.operator_of(node))


def traits_of(node: NodeProto, opsets: Mapping[str, int], wires: Mapping[str, Wire]) -> Traits:
    op, schema = name_of(node), graphs.schema_of(node, opsets)
    version = f"{op}-{schema.since_version if schema else 0}"
    types = list(
        dict.fromkeys(wires[name].dtype.name for name in (*node.input, *node.output) if name in wires)
    )
    details = [" ".join(types)]
    details += [
        f"{a.name}={helper.get_attribute_value(a)}" for a in node.attribute if a.type in _PLAIN_ATTRIBUTES
    ]
    details += [
        f"input {place} {trait}"
        for place, name in enumerate(node.input)
        if name in wires
        for trait in (
            f"of rank {wires[name].rank}",
            "stored" if wires[name].origin in ("stored", "constant") else "free",
        )
    ]
    own = (op, version, *(f"{op} {detail}" for detail in details))
    return Traits(f"{version} {details[0]}", own, (f"opset {opsets['']}", *types))


def links_of(nodes: Sequence[NodeProto]) -> frozenset[Link]:
    producers = {name: name_of(node) for node in nodes if node.op_type != "Constant" for name in node.output}
    return frozenset(
        (producers[name], name_of(node))
        for node in nodes
        for name in node.input
        if name and name in producers
    )


@dataclass
class Lessons:
    """Nothing is ruled out for good, since a failure does not say which of a node's traits was the cause."""

    passes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by a trait's kind and text
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    combinations: set[frozenset[Link]] = field(default_factory=set)  # those that go wrong
    faults: set[FaultKey] = field(default_factory=set)

    def odds(self, kind: str, trait: str) -> float:
        """How likely a node with this trait is to be kept."""
        failures = self.failures.get((kind, trait), 0)
        if not failures:
            return 1.0
        passes = self.passes.get((kind, trait), 0)
        # A node can pass inside a graph because it was folded away, so one pass does not clear a cell.
        if passes >= (failures if kind == "cell" else 1):
            return 1.0
        return ((passes + _PATIENCE[kind]) / (passes + _PATIENCE[kind] + failures)) ** 2

    def has_tried(self, traits: Traits) -> bool:
        return ("cell", traits.cell) in self.passes or ("cell", traits.cell) in self.failures

    def note_passes(self, nodes: Iterable[Traits]) -> None:
        self.passes.update(key for traits in nodes for key in traits.keyed())

    def note_failure(self, traits: Traits, status: Status) -> None:
        """A refusal will come again, and a crash or a hang is dear, so those count for more."""
        self.failures.update(dict.fromkeys(traits.keyed(), 1))
        self.failures["cell", traits.cell] += 2 * (status == "unsupported" or status in FATAL)
        if status == "timeout":
            self.failures.update({key: 15 for key in traits.keyed() if key[0] != "general"})

    def add(self, other: "Lessons") -> None:
        self.passes.update(other.passes)
        self.failures.update(other.failures)
        self.combinations |= other.combinations
        self.faults |= other.faults

    def in_brief(self) -> "Lessons":
        """A copy without the passes that decide nothing, since one goes with every batch."""
        passes = {key: n for key, n in self.passes.items() if key[0] != "operator" or key in self.failures}
        return Lessons(Counter(passes), self.failures.copy(), self.combinations.copy(), self.faults.copy())
