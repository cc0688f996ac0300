"""Lines the backends up on the cases that they share, and ranks them there."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from opcheck.analysis.grades import SELF_ONLY, GradedSheet, selector, tally_of
from opcheck.analysis.scores import Tally, grouped
from opcheck.analysis.sheets import Sheet
from opcheck.runs.digests import content_changed
from opcheck.spec.domains import is_onnx_domain
from opcheck.statuses import BUGS
from opcheck.variant_table import variant_order

_IS_COUNTED = selector(lambda grade: grade.is_counted)


@dataclass(frozen=True)
class Entry:
    """One backend's line in a ranking."""

    sheet: Sheet
    grades: Counter[int]  # on the shared cases
    place: int | None  # shared by equal scores; a partial run has none, and counts its own cases

    @cached_property
    def tally(self) -> Tally:
        return tally_of(self.grades.items())


@dataclass(frozen=True, eq=False)
class Comparison:
    """All sheets of one suite and variant."""

    suite: str
    variant: str
    members: list[GradedSheet]
    rivals: list[GradedSheet]  # those of whole runs if there are any: a selection would leave little to share
    grades: dict[GradedSheet, dict[str, int]]  # by case, of those that were judged and are not unlike
    unlike: dict[GradedSheet, list[str]]  # cases whose content is not that of the newest rival's
    cases: dict[str, tuple[str, int]]  # each with its operator and evidence
    shared: frozenset[str]  # the scored cases that every rival has

    def patterns(self) -> Counter[tuple[Any, ...]]:
        """How many cases have each operator and evidence, and each grade or None in each member."""
        columns = (map(self.grades[member].get, self.cases) for member in self.members)
        return Counter(zip(self.cases.values(), *columns, strict=True))

    def ranking(self) -> list[Entry]:
        entries = []
        shared = [name for name in self.cases if name in self.shared]  # in the rows' order, which is faster
        for member in self.members:
            sheet = member.sheet
            grades = _scored_grades(member) if sheet.partial else map(self.grades[member].__getitem__, shared)
            entries.append(Entry(sheet, Counter(grades), None))
        passes = [entry.tally.passed for entry in entries if not entry.sheet.partial]
        entries.sort(key=lambda e: (bool(e.sheet.partial), -e.tally.passed, e.tally.of(BUGS)))
        return [
            e if e.sheet.partial else Entry(e.sheet, e.grades, 1 + sum(n > e.tally.passed for n in passes))
            for e in entries
        ]


def comparisons(sheets: list[GradedSheet]) -> list[Comparison]:
    """The official suite first, and in each suite the cases as they are."""
    groups = grouped(sheets, lambda each: (each.sheet.suite, each.sheet.variant))
    order = sorted(groups, key=lambda key: (key[0] != "onnx", key[0], variant_order(key[1])))
    return [_compare(*key, groups[key]) for key in order]


def _compare(suite: str, variant: str, members: list[GradedSheet]) -> Comparison:
    rivals = [member for member in members if not member.sheet.partial] or members
    by_age = sorted(members, key=lambda member: (member in rivals, member.sheet.header.time))
    unlike = {member: _unlike(member.sheet, by_age[-1].sheet) for member in members}
    grades: dict[GradedSheet, dict[str, int]] = {}
    cases: dict[str, tuple[str, int]] = {}
    for member in by_age:
        names = [result.case for result in member.sheet.results]
        grades[member] = dict(
            compress(zip(names, member.grades, strict=True), member.grades.translate(_IS_COUNTED))
        )
        for name in unlike[member]:
            grades[member].pop(name, None)
        if member is by_age[-1] or not grades[member].keys() <= cases.keys():
            cases.update(zip(names, zip(member.operators, member.evidence, strict=True), strict=True))
    scored = frozenset(
        r.case
        for r, evidence in zip(by_age[-1].sheet.results, by_age[-1].evidence, strict=True)
        if evidence != SELF_ONLY and is_onnx_domain(r.domain)
    )
    shared = scored.intersection(*(grades[rival] for rival in rivals))
    return Comparison(suite, variant, members, rivals, grades, unlike, cases, shared)


def _unlike(sheet: Sheet, newest: Sheet) -> list[str]:
    """A name may stand for other data under another seed, or in another release of the suite."""
    if (sheet.header.suite_digest, sheet.header.seed) == (newest.header.suite_digest, newest.header.seed):
        return []
    digests = {result.case: result.digest for result in newest.results}
    return [
        r.case for r in sheet.results if content_changed(r.digest, digests.get(r.case, ""), same_suite=True)
    ]


def _scored_grades(member: GradedSheet) -> list[int]:
    rows = zip(member.sheet.results, member.grades, member.evidence, strict=True)
    return [grade for r, grade, evidence in rows if evidence != SELF_ONLY and is_onnx_domain(r.domain)]
