"""Chooses what a report shows. A sheet is the results of one backend, variant and suite from one run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from opcheck.analysis.claims import broken_claims
from opcheck.analysis.scores import Score, grouped, partial_reason, score
from opcheck.records import Header, Result, Run, Variant, read_run
from opcheck.runs.store import OnDamage, StoredRun
from opcheck.support.errors import UsageError
from opcheck.support.files import from_here
from opcheck.variant_table import variant_flags, variant_order


class Series(NamedTuple):
    """Runs that follow each other in a trend. Under two interpreters, a backend is two releases of it."""

    backend: str
    variant: Variant
    suite: str
    python: str

    @staticmethod
    def of(header: Header, backend: str, variant: Variant) -> "Series":
        return Series(backend, variant, header.suite, header.interpreters.get(backend, ""))


@dataclass(frozen=True, kw_only=True)
class Sheet(Run):
    name: str  # the backend, with its interpreter and its run's id where those tell two sheets apart
    backend: str
    variant: Variant

    @property
    def suite(self) -> str:
        return self.header.suite

    @property
    def title(self) -> str:
        return self.name.removesuffix(f" (run {self.header.id})")

    @property
    def series(self) -> Series:
        return Series.of(self.header, self.backend, self.variant)

    @property
    def flag(self) -> str:
        return " ".join(variant_flags(self.variant))

    @property
    def partial(self) -> str:
        return partial_reason(self)

    @property
    def broken_claims(self) -> list[str]:
        return list(broken_claims(self.results, self.header))

    @cached_property
    def score(self) -> Score:
        return score(self.results)


def is_whole(run: StoredRun) -> bool:
    return not partial_reason(Run(run.header, [], run.complete))


def series_of(header: Header) -> list[Series]:
    return [Series.of(header, backend, variant) for backend in header.backends for variant in header.variants]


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
    for (backend, variant, _, python), chosen in shown.items():
        is_rivalled = any(other.backend == backend and other.python != python for other in shown)
        title = f"{backend} under {_environment(python)}" if python and is_rivalled else backend
        for position, run in enumerate(chosen):
            name = f"{title} (run {run.header.id})" if position else title
            complete = loaded[run.path].complete
            if results := parts[run.path].get((backend, variant)):
                sheets.append(
                    Sheet(run.header, results, complete, name=name, backend=backend, variant=variant)
                )
    if not sheets:
        raise UsageError(f"{newest} holds no results. Let `opcheck run` finish, and report again.")
    return sorted(
        sheets,
        key=lambda s: (s.name, s.suite != "onnx", s.suite, variant_order(s.variant)),
    )


def _environment(python: str) -> str:
    return from_here(python).removeprefix("./").removesuffix("/bin/python")


def by_backend(sheets: list[Sheet]) -> dict[str, list[Sheet]]:
    return grouped(sheets, lambda sheet: sheet.name)


def results_of(sheets: list[Sheet]) -> list[Result]:
    return [result for sheet in sheets for result in sheet.results]
