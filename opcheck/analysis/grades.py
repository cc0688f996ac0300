"""Each result's grade, which is its status and severity, and the kind of evidence that it is."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opcheck.analysis.faults import WORST_FIRST
from opcheck.analysis.scores import Tally, operator_name
from opcheck.analysis.sheets import Sheet
from opcheck.records import Result, shown_status
from opcheck.statuses import MEANINGS, SEVERITIES, ShownStatus


class Grade(NamedTuple):
    status: ShownStatus
    severity: str = ""  # of a wrong answer, if its run states one that this release knows

    @property
    def is_counted(self) -> bool:
        """Whether it is in the denominator of the spec's score."""
        return bool(Tally(Counter([self.status])).total)


def _place(grade: Grade) -> int:
    """A wrong answer of no stated severity may be of the worst kind."""
    kind = grade.severity or ("values" if grade.status == "fail" else grade.status)
    return (*WORST_FIRST, *MEANINGS).index(kind)


# Worst first, as faults are. A grade is passed around as its place here.
GRADES = sorted([*(Grade("fail", name) for name in SEVERITIES), *map(Grade, MEANINGS)], key=_place)
_PLACES: dict[tuple[str, str], int] = {grade: place for place, grade in enumerate(GRADES)}

# Only a node proves a cell: the backend never sees the operator of an expanded case.
EVIDENCE = ("node", "expanded", "self-only")
NODE, EXPANDED, SELF_ONLY = range(3)


def grade_number(status: ShownStatus, severity: str) -> int:
    return _PLACES.get((status, severity), _PLACES[status, ""])


def result_grade(result: Result) -> int:
    status = shown_status(result)
    return grade_number(status, result.severity) if result.severity else _PLACES[status, ""]


def selector(wanted: Callable[[Grade], bool]) -> bytes:
    """For `bytes.translate`, which then marks the wanted ones among a sheet's grades."""
    return bytes(map(wanted, GRADES)).ljust(256, b"\0")


def tally_of(grades: Iterable[tuple[int, int]]) -> Tally:
    """From grades, each with how many results have it."""
    counts = Counter[ShownStatus]()
    for grade, number in grades:
        counts[GRADES[grade].status] += number
    return Tally(counts)


@dataclass(frozen=True, eq=False)
class GradedSheet:
    """A sheet with an item for each result in each column, so that large ones are counted quickly."""

    sheet: Sheet
    grades: bytes
    evidence: bytes
    operators: list[str]

    @cached_property
    def cells(self) -> Counter[tuple[str, int | None, str | None, int, int]]:
        """How many results have each operator, version, dtype, evidence and grade."""
        versions, dtypes = [r.version for r in self.sheet.results], [r.dtype for r in self.sheet.results]
        return Counter(zip(self.operators, versions, dtypes, self.evidence, self.grades, strict=True))


def graded(sheet: Sheet) -> GradedSheet:
    rows = sheet.results
    evidence = [SELF_ONLY if r.standing == "self-only" else EXPANDED if r.expanded else NODE for r in rows]
    operators = [operator_name(r) if r.domain else r.op for r in rows]
    return GradedSheet(sheet, bytes(map(result_grade, rows)), bytes(evidence), operators)
