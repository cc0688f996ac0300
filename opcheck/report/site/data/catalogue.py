"""What all data files share: the analysis of the sheets, and the numbers that stand for things."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from opcheck.analysis import grid as spec
from opcheck.analysis.comparison import Comparison, comparisons
from opcheck.analysis.faults import Fault, find_faults
from opcheck.analysis.features import spell
from opcheck.analysis.grades import GradedSheet, graded
from opcheck.analysis.scores import grouped
from opcheck.analysis.sheets import Sheet, results_of
from opcheck.analysis.status_lines import OperatorStatus, operator_statuses
from opcheck.analysis.trend import History, Step
from opcheck.records import Result
from opcheck.support.text import one_line, plain, plain_lines

MAX_TEXT = 4000  # characters of a message or of stderr


@dataclass(frozen=True, eq=False)
class BackendReport:
    name: str
    sheets: list[GradedSheet]
    results: list[Result]
    faults: list[Fault]


class Catalogue:
    def __init__(self, sheets: list[Sheet], history: History) -> None:
        self.sheets = {graded(sheet): number for number, sheet in enumerate(sheets)}
        self.comparisons: list[Comparison] = comparisons(list(self.sheets))
        self.history = history
        self.backends = []
        for name, own in grouped(self.sheets, lambda each: each.sheet.name).items():
            results = results_of([each.sheet for each in own])
            self.backends.append(BackendReport(name, own, results, find_faults(results)))
        names = set(spec.operators()).union(*(each.operators for each in self.sheets))
        ordered = sorted(names, key=lambda name: (name.lower(), name))
        self.operators = {name: number for number, name in enumerate(ordered)}
        self._statuses: dict[tuple[GradedSheet, ...], list[OperatorStatus]] = {}
        self._settings: dict[tuple[int, ...], tuple[str, ...]] = {}

    def statuses(self, sheets: Iterable[GradedSheet]) -> list[OperatorStatus]:
        key = tuple(sheets)
        if key not in self._statuses:
            self._statuses[key] = operator_statuses(results_of([each.sheet for each in key]))
        return self._statuses[key]

    def latest_step(self, sheet: Sheet) -> Step | None:
        points = self.history.get(sheet.series)
        return points[-1].step if points and points[-1].header is sheet.header else None

    def settings(self, r: Result) -> tuple[str, ...]:
        """A case's attributes, choices and optional inputs and outputs, as a user would type them."""
        key = (
            id(r.attributes),
            id(r.optional_inputs),
            id(r.optional_outputs),
            id(r.choices),
        )  # rows share these
        if key not in self._settings:
            attributes = (f"{name}={one_line(spell(value), 60)}" for name, value in r.attributes.items())
            choices = (choice for choice in r.choices if choice.partition("=")[0] not in r.attributes)
            inputs = (f"input {name}" for name in r.optional_inputs)
            outputs = (f"output {name}" for name in r.optional_outputs)
            self._settings[key] = tuple(map(plain, (*attributes, *choices, *inputs, *outputs)))
        return self._settings[key]


def numbering() -> defaultdict[Any, int]:
    """Gives each new key the next number, so that rows hold numbers and each item is stored once."""
    return defaultdict(count().__next__)


def block(text: str) -> str:
    """Text whose line breaks matter."""
    if text.isprintable():
        return text[:MAX_TEXT]
    return "\n".join(plain_lines(text[:MAX_TEXT]))
