"""Scores over time, and what each run broke and fixed, from the whole runs among the stored ones."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec

from opcheck.analysis.diff import compare
from opcheck.analysis.scores import Tally, grouped, is_scored, operator_name
from opcheck.analysis.sheets import Series, Sheet, is_whole, series_of
from opcheck.records import Header, Result, read_run
from opcheck.runs.store import OnDamage, StoredRun
from opcheck.statuses import ShownStatus
from opcheck.support.cache import cached_bytes, source_digest
from opcheck.support.errors import UsageError
from opcheck.support.text import plain

MAX_POINTS = 50  # for each series


@dataclass(frozen=True)
class Step:
    """How a run differs from the one before it, as `opcheck diff` would say. Names are printable."""

    broke: list[tuple[str, str]]  # operator and case
    fixed: list[tuple[str, str]]
    otherwise: int  # other changes, such as another kind of failure or a new case


@dataclass(frozen=True)
class Point:
    header: Header
    tally: Tally
    operators: int  # that have a scored case
    step: Step | None = None

    @property
    def share(self) -> float:
        return 100 * self.tally.passed / self.tally.total


History = dict[Series, list[Point]]  # oldest first
_Figures = tuple[dict[ShownStatus, int], int, Step | None]
_Reader = Callable[[StoredRun, Series], Sheet]


def load_history(runs: list[StoredRun], sheets: list[Sheet], on_damage: OnDamage) -> History:
    """Partial runs are left out: their numbers would read as a drop or a leap."""
    whole = list(filter(is_whole, runs))
    left = Counter(series for run in whole for series in series_of(run.header))
    read = _reader(sheets)
    history: History = {}
    previous: dict[Series, StoredRun] = {}
    for run in whole:  # in order of time, so that few are in memory at once
        left.subtract(series_of(run.header))
        try:
            wanted = (series for series in series_of(run.header) if left[series] < MAX_POINTS)
            figures = {series: _stored_figures(previous.get(series), run, series, read) for series in wanted}
        except UsageError as error:
            on_damage(error)
            continue
        for series, (counts, operators, step) in figures.items():
            if (tally := Tally(Counter(counts))).total:
                history.setdefault(series, []).append(Point(run.header, tally, operators, step))
                previous[series] = run
    return history


def _reader(sheets: list[Sheet]) -> _Reader:
    """Gives one series of a run, and reads no file whose results are at hand."""
    shown = {(id(s.header), s.backend, s.variant): s for s in sheets if not s.partial}

    @lru_cache(maxsize=2)
    def parts(path: Path) -> dict[tuple[str, str], list[Result]]:
        run = read_run(path)
        return grouped(run.results if run.complete else [], lambda result: (result.backend, result.variant))

    def read(run: StoredRun, series: Series) -> Sheet:
        backend, variant = series.backend, series.variant
        if sheet := shown.get((id(run.header), backend, variant)):
            return sheet
        results = parts(run.path).get((backend, variant), [])
        return Sheet(run.header, results, True, name=backend, backend=backend, variant=variant)

    return read


def _stored_figures(before: StoredRun | None, run: StoredRun, series: Series, read: _Reader) -> _Figures:
    """Kept in the cache, so that a long history is read only once."""

    def compute() -> bytes:
        old, new = before and read(before, series), read(run, series)
        operators: set[str] = set()
        operators.update(r.op for r in new.results if r.op not in operators and is_scored(r))
        return msgspec.json.encode((new.score.scored.counts, len(operators), old and _step(old, new)))

    files = [(p.resolve(), p.stat().st_size, p.stat().st_mtime_ns) for p in (run.path, (before or run).path)]
    stored = cached_bytes("trend", ascii((source_digest(), series, files)), compute)
    return msgspec.json.decode(stored, type=_Figures)


def _step(old: Sheet, new: Sheet) -> Step | None:
    try:
        diff = compare(old, new, backends=[(old.backend, new.backend)])
    except UsageError:  # they have no case in common
        return None
    broke, fixed = (
        [(plain(operator_name(change.result)), plain(change.result.case)) for change in changes]
        for changes in (diff.of_kind("regression"), diff.of_kind("fix"))
    )
    return Step(broke, fixed, len(diff.changes) - len(broke) - len(fixed))
