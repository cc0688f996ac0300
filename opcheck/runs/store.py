"""Where runs are kept, what they are called, and which commit they belong to."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from opcheck.records import Header, read_header
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.files import write_text

OnDamage = Callable[[UsageError], None]  # is told of a run that cannot be read, which is then left out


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
