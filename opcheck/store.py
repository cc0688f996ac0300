"""Where runs are kept, what they are called, and which commit they belong to."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from opcheck.case_names import escaped
from opcheck.errors import UsageError
from opcheck.files import write_text
from opcheck.records import Header, Result, Run, read_header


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


def stored_runs(folder: Path | None = None) -> list[StoredRun]:
    """The readable runs in a folder, oldest first. Reads only the first and last line of each."""
    found = []
    for path in (folder or runs_dir()).glob("*.jsonl"):
        with suppress(UsageError, OSError):
            found.append(stored_run(path))
    return sorted(found, key=lambda run: (run.header.time, run.path))


def _ends_complete(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 200))
        last = file.read().rstrip().rpartition(b"\n")[2]
    return last.startswith(b'{"complete"') and last.endswith(b"}")


def git_state() -> tuple[str | None, bool]:
    """The working directory's commit, and whether a tracked file outside results/ differs from it."""
    status = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    paths = [":/", ":(exclude)results", ":(top,exclude)*.pyc"]
    try:
        output = subprocess.run([*status, "--", *paths], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None, False
    lines = output.decode(errors="replace").splitlines()
    commit = next(line.split()[2] for line in lines if line.startswith("# branch.oid"))
    if commit == "(initial)":
        return None, False
    return commit, any(not line.startswith("#") for line in lines)


def write_lists(run: Run, path: Path) -> None:
    """Writes NAME.passed.txt and NAME.failed.txt beside NAME.jsonl. Skipped cases are in neither."""
    several = len(run.header.backends) > 1 or len(run.header.variants) > 1

    def lines(results: Iterable[Result]) -> str:
        rows = ((r.case, r.backend, r.variant) if several else (r.case,) for r in results)
        names = ("\t".join(map(escaped, row)) for row in rows)
        return "".join(f"{name}\n" for name in sorted(names))

    write_text(path.with_suffix(".passed.txt"), lines(r for r in run.results if r.status == "pass"))
    failed = (r for r in run.results if r.status not in ("pass", "skipped"))
    write_text(path.with_suffix(".failed.txt"), lines(failed))
