"""What makes two reduced failures one fault."""

from dataclasses import dataclass, replace

from opcheck.analysis.faults.signs import sign_of
from opcheck.records import Result
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import case_dtypes, describe
from opcheck.runner.execution.anatomy import all_working
from opcheck.runner.jobs.fuzz.lessons import FaultKey, Lessons, Link, links_of, name_of
from opcheck.spec import dtypes


@dataclass(frozen=True)
class WrongTogether:
    """A wrong answer of several nodes. It has no message, so their wiring and its manner must tell it."""

    operators: frozenset[str]
    links: frozenset[Link]
    manner: tuple[object, ...]

    def is_part_of(self, other: "WrongTogether") -> bool:
        return self.manner == other.manner and self.operators <= other.operators and self.links <= other.links


def fault_key(case: Case, result: Result) -> FaultKey:
    """Equal for failures that are surely one fault."""
    nodes, sign = all_working(case.model), sign_of(result)
    if len(nodes) == 1:
        facts = describe(replace(case, kind="node", subject=nodes[0]))
        return name_of(nodes[0]), facts.dtype, *sorted(facts.attributes), sign
    operators = frozenset(map(name_of, nodes))
    if result.status != "fail":
        return operators, sign
    # How far the values are off depends on the data, and one bug often shows in every type of a kind.
    is_float = any(dtypes.BY_NAME[name].is_float for name in case_dtypes(case)[1] if name in dtypes.BY_NAME)
    manner = is_float, sign.severity == "shape", result.symptom == "changed_input"
    return WrongTogether(operators, links_of(nodes), manner)


def note_fault(lessons: Lessons, case: Case, result: Result) -> None:
    lessons.faults.add(fault_key(case, result))
    if links := links_of(case.model.graph.node):
        lessons.combinations.add(links)
