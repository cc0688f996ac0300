"""Scores over time, from the whole runs among the stored ones."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from opcheck.analysis.scores import Tally, grouped, is_scored, score
from opcheck.analysis.sheets import Series, Sheet, is_whole, series_of
from opcheck.records import Header, Result, read_run
from opcheck.runs.store import OnDamage, StoredRun
from opcheck.statuses import ShownStatus
from opcheck.support.cache import cached_bytes, source_digest
from opcheck.support.errors import UsageError

MAX_POINTS = 50  # for each series


@dataclass(frozen=True)
class Point:
    header: Header
    tally: Tally
    operators: int  # that have a scored case

    @property
    def share(self) -> float:
        return 100 * self.tally.passed / self.tally.total


History = dict[Series, list[Point]]  # oldest first


def load_history(runs: list[StoredRun], sheets: list[Sheet], on_damage: OnDamage) -> History:
    """Partial runs are left out: their numbers would read as a drop or a leap."""
    wanted: dict[Series, list[StoredRun]] = {}
    for run in filter(is_whole, runs):
        for series in series_of(run.header):
            wanted.setdefault(series, []).append(run)
    history: History = {}
    damaged: set[Path] = set()
    for (backend, variant, suite), own in wanted.items():
        shown = [s for s in sheets if (s.backend, s.variant) == (backend, variant) and not s.partial]
        for run in own[-MAX_POINTS:]:
            if sheet := next((sheet for sheet in shown if sheet.header is run.header), None):
                figures = _figures(sheet.results)
            else:
                try:
                    figures = _stored_figures(run).get(f"{variant} {backend}", ({}, 0))
                except UsageError as error:
                    if run.path not in damaged:
                        on_damage(error)
                    damaged.add(run.path)
                    continue
            counts, operators = figures
            if (tally := Tally(Counter(counts))).total:
                history.setdefault((backend, variant, suite), []).append(Point(run.header, tally, operators))
    return history


def _figures(results: list[Result]) -> tuple[dict[ShownStatus, int], int]:
    """The scored cases by status, and how many operators they test."""
    return score(results).scored.counts, len({(r.domain, r.op) for r in results if is_scored(r)})


def _stored_figures(stored: StoredRun) -> dict[str, tuple[dict[ShownStatus, int], int]]:
    """Kept in the cache, so that a long history is read only once."""

    def read() -> bytes:
        run = read_run(stored.path)
        parts = grouped(run.results if run.complete else [], lambda r: f"{r.variant} {r.backend}")
        return json.dumps({name: _figures(results) for name, results in parts.items()}).encode()

    stat = stored.path.stat()
    key = ascii((source_digest(), stored.path.resolve(), stat.st_size, stat.st_mtime_ns))
    return json.loads(cached_bytes("trend", key, read))
