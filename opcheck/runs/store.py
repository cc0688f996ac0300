"""Where runs are kept, what they are called, and which commit they belong to."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from opcheck.records import Header, Result, Run, read_header, read_run
from opcheck.statuses import PROBLEMS
from opcheck.support.case_names import escaped, unescaped
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.files import is_stream, write_text
from opcheck.support.own_files import refuse_to_replace

OnDamage = Callable[[UsageError], None]  # is told of a run that cannot be read, which is then left out

# Of the matrix suite and of a model, where the names differ from run to run.
_GENERATED_NAME = re.compile(r"test_\w+_v\d+_\S+|(node|stage)_\d+\S*|whole_model")


@dataclass(frozen=True)
class StoredRun:
    path: Path
    header: Header
    complete: bool


def results_dir() -> Path:
    return Path(os.environ.get("OPCHECK_RESULTS") or "results")


def runs_dir() -> Path:
    return results_dir() / "runs"


def new_run_id(time: datetime) -> str:
    """Sorts by time, and differs between runs that start together."""
    return f"{time:%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def new_run_path(run_id: str) -> Path:
    """Where to store a run. The folder hides itself from git."""
    if not runs_dir().exists():
        write_text(runs_dir() / ".gitignore", "*\n")
    return runs_dir() / f"{run_id}.jsonl"


def stored_run(path: Path) -> StoredRun:
    return StoredRun(path, read_header(path), _ends_complete(path))


def stored_runs(folder: Path | None = None, on_damage: OnDamage = lambda _: None) -> list[StoredRun]:
    """The readable runs in a folder, oldest first. Reads only the first and last line of each."""
    found = []
    for path in (folder or runs_dir()).glob("*.jsonl"):
        try:
            with suppress(OSError):
                found.append(stored_run(path))
        except UsageError as error:
            on_damage(error)
    return sorted(found, key=lambda run: (run.header.time, run.path))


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


def _ends_complete(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 200))
        last = file.read().rstrip().rpartition(b"\n")[2]
    return last.startswith(b'{"complete"') and last.endswith(b"}")


def list_paths(path: Path) -> tuple[Path, Path]:
    return path.with_suffix(".passed.txt"), path.with_suffix(".failed.txt")


def check_lists(path: Path, suite_names: Callable[[], Iterable[str]]) -> None:
    """Raises `UsageError` if the lists beside a run file at `path` would replace files of the user's.

    A list bears no mark, and the run beside it may be gone, so it is known by its form and its names.
    """

    def is_ours(own: Path) -> bool:
        if (lines := _list_lines(own)) is None:
            return False
        unknown = {line.partition("\t")[0] for line in lines}
        [other] = (_list_lines(twin) for twin in list_paths(path) if twin != own)
        if other is not None and set(other).isdisjoint(lines):
            unknown = {name for name in unknown if not _GENERATED_NAME.fullmatch(name)}
            unknown = unknown and _not_among(unknown, suite_names())
        with suppress(UsageError):
            unknown = unknown and _not_among(unknown, (result.case for result in read_run(path).results))
        return not unknown

    if not is_stream(path):
        for own in list_paths(path):
            refuse_to_replace(own, is_ours, "a run's list of cases")


def _list_lines(path: Path) -> list[str] | None:
    """None unless the file is sorted, with each line ended."""
    if not path.is_file():
        return None
    *lines, rest = path.read_text(encoding="utf-8", errors="replace").split("\n")
    return lines if not rest and lines == sorted(lines) else None


def _not_among(listed: set[str], names: Iterable[str]) -> set[str]:
    known = set(names)
    return {name for name in listed if name not in known and unescaped(name) not in known}


def write_lists(run: Run, path: Path) -> None:
    """Writes NAME.passed.txt and NAME.failed.txt beside NAME.jsonl. Skipped cases are in neither."""
    if is_stream(path):
        return
    several = len(run.header.backends) > 1 or len(run.header.variants) > 1
    spelt = cache(escaped)  # each name comes once for every backend and variant

    def lines(results: Iterable[Result]) -> str:
        names = [
            f"{spelt(r.case)}\t{spelt(r.backend)}\t{r.variant}" if several else escaped(r.case)
            for r in results
        ]
        return "\n".join([*sorted(names), ""])

    passed, failed = list_paths(path)
    write_text(passed, lines(r for r in run.results if r.status == "pass"))
    write_text(failed, lines(r for r in run.results if r.status in PROBLEMS))
