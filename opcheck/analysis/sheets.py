"""Chooses what a report shows. A sheet is the results of one backend, variant and suite from one run."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opcheck.analysis.scores import Score, grouped, partial_reason, score
from opcheck.records import Header, Result, Run, Variant, read_run
from opcheck.runner.variants import variant_flags, variant_order
from opcheck.runs.store import StoredRun, runs_dir, stored_run, stored_runs
from opcheck.support.errors import UsageError, did_you_mean

Series = tuple[str, Variant, str]  # backend, variant and suite
OnDamage = Callable[[UsageError], None]  # is told of a run that cannot be read, which is then left out


@dataclass(frozen=True)
class Sheet:
    name: str  # the backend; with the run's id where two sheets of one series are shown
    backend: str
    variant: Variant
    header: Header
    results: list[Result]
    complete: bool

    @property
    def run(self) -> Run:
        return Run(self.header, self.results, self.complete)

    @property
    def suite(self) -> str:
        return self.header.suite

    @property
    def flag(self) -> str:
        return " ".join(variant_flags(self.variant))

    @property
    def partial(self) -> str:
        return partial_reason(self.run)

    @cached_property
    def score(self) -> Score:
        return score(self.results)


def find_runs(names: list[str], on_damage: OnDamage) -> list[StoredRun]:
    """The runs named by file, folder or id, or else every complete stored run. Oldest first."""
    if not names:
        stored = stored_runs(on_damage=on_damage)
        if complete := [run for run in stored if run.complete]:
            return complete
        way_out = f"Name one to see what it holds: `opcheck report {stored[-1].path.stem}`" if stored else ""
        raise UsageError(f"{runs_dir()} holds no complete run. {way_out or '`opcheck run` stores one'}.")
    found = {run.path.resolve(): run for name in names for run in _named(name, on_damage)}
    return sorted(found.values(), key=lambda run: run.header.time)


def _named(name: str, on_damage: OnDamage) -> list[StoredRun]:
    path = Path(name)
    if path.is_dir():
        if found := stored_runs(path, on_damage) or stored_runs(path / "runs", on_damage):
            return found
        raise UsageError(f"the folder {name} holds no run file (*.jsonl).")
    if path.exists():
        return [stored_run(path)]
    by_id = {run.path.stem: run for run in stored_runs()}
    if name in by_id:
        return [by_id[name]]
    raise UsageError(f"{name} is neither a run file nor a run in {runs_dir()}.{did_you_mean(name, by_id)}")


def is_whole(run: StoredRun) -> bool:
    return not partial_reason(Run(run.header, [], run.complete))


def series_of(header: Header) -> list[Series]:
    return [(backend, variant, header.suite) for backend in header.backends for variant in header.variants]


def load_sheets(
    runs: list[StoredRun], on_damage: OnDamage, *, every_partial: bool = False
) -> tuple[list[Sheet], list[StoredRun]]:
    """The sheets, and the runs less any found damaged. An older run never passes for a damaged newest one."""
    loaded: dict[Path, Run] = {}
    while True:
        shown = _shown(runs, every_partial)
        wanted = {run.path for chosen in shown.values() for run in chosen}
        if not (unread := wanted - loaded.keys()):
            return _sheets(shown, loaded, runs[-1].path), runs
        for path in sorted(unread):
            try:
                loaded[path] = read_run(path)
            except UsageError as error:
                if path == runs[-1].path:
                    raise
                on_damage(error)
                runs = [run for run in runs if run.path != path]


def _shown(runs: list[StoredRun], every_partial: bool) -> dict[Series, list[StoredRun]]:
    """For each series its latest whole run and, beside it, the latest partial run that is newer."""
    shown: dict[Series, list[StoredRun]] = {}
    for run in runs:
        for series in series_of(run.header):
            whole = [other for other in shown.get(series, []) if is_whole(other)]
            partial = [other for other in shown.get(series, []) if every_partial and not is_whole(other)]
            shown[series] = [run, *partial] if is_whole(run) else [*whole, *partial, run]
    return shown


def _sheets(shown: dict[Series, list[StoredRun]], loaded: dict[Path, Run], newest: Path) -> list[Sheet]:
    parts = {path: grouped(run.results, lambda r: (r.backend, r.variant)) for path, run in loaded.items()}
    sheets = []
    for (backend, variant, _), chosen in shown.items():
        for position, run in enumerate(chosen):
            name = f"{backend} (run {run.header.id})" if position else backend
            if results := parts[run.path].get((backend, variant)):
                sheets.append(Sheet(name, backend, variant, run.header, results, loaded[run.path].complete))
    if not sheets:
        raise UsageError(f"{newest} holds no results. Let `opcheck run` finish, and report again.")
    return sorted(
        sheets,
        key=lambda s: (s.name, s.suite != "onnx", s.suite, variant_order(s.variant)),
    )


def by_backend(sheets: list[Sheet]) -> dict[str, list[Sheet]]:
    return {name: [s for s in sheets if s.name == name] for name in dict.fromkeys(s.name for s in sheets)}


def results_of(sheets: list[Sheet]) -> list[Result]:
    return [result for sheet in sheets for result in sheet.results]


def file_names(labels: list[str]) -> list[str]:
    """A distinct name for each label, safe in any file system and URL."""
    seen: Counter[str] = Counter()
    names = []
    for label in labels:
        name = re.sub(r"[^a-z0-9]+", "-", label.lower())[:80].strip("-") or "backend"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names
