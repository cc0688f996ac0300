"""Going on from a stored run: what must be unchanged to finish it, and which of its results to run again."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from opcheck.records import Header, Run, Variant, is_being_written
from opcheck.runner.backends import code_files
from opcheck.runner.suites.suite import MODEL_PREFIX
from opcheck.runs.merge import PROGRAM
from opcheck.support.cache import source_digest
from opcheck.support.errors import UsageError
from opcheck.support.files import is_stream
from opcheck.support.git import uncommitted_changes
from opcheck.support.text import shell_command

# A requeued job lands on another machine. Any other field of the header must be as it was.
_MAY_DIFFER = ("id", "time", "hardware", "lookalikes", "interpreters")  # the last follows from `options`
_CALLED = {
    "suite_digest": "the suite",
    "dirty": "whether there are uncommitted changes",
    "versions": "the version of {}",
    "digests": "{}",
    "profiles": "the profile {}",
    "options": "--{}",
    "selection": "the selection by --{}",
}
_UNREADABLE = ("suite_digest", "digests", "profiles", "only")  # their values would tell a person nothing


@dataclass(frozen=True)
class Rerun:
    """The results of an earlier run that are to be run again."""

    source: str  # that run's id
    statuses: list[str]
    only: dict[str, dict[Variant, list[str]]]  # by backend and variant, the names of cases

    @staticmethod
    def of(
        run: Run, statuses: Sequence[str], backends: Sequence[str], variants: Sequence[Variant]
    ) -> "Rerun":
        """A backend or variant that the run lacks gets the cases of all those that it has."""
        rows, header = [row for row in run.results if row.status in statuses], run.header

        def cases(backend: str, variant: Variant) -> list[str]:
            of_backend = (row for row in rows if row.backend == backend or backend not in header.backends)
            return sorted(
                {r.case for r in of_backend if r.variant == variant or variant not in header.variants}
            )

        only = {backend: {variant: cases(backend, variant) for variant in variants} for backend in backends}
        return Rerun(header.id, list(statuses), only)

    @staticmethod
    def recorded_in(header: Header) -> "Rerun | None":
        if "rerun" not in header.selection:
            return None
        return Rerun(header.selection["rerun"], header.selection.get("status", []), header.only)

    def keys(self) -> set[tuple[str, Variant, str]]:
        """Each case, variant and backend."""
        return {(c, v, b) for b, columns in self.only.items() for v, cases in columns.items() for c in cases}


def code_digests(backends: Iterable[str], dirty: bool) -> dict[str, str]:
    """Of the code that decides a run's results, and that no version or commit stands for."""
    digests = {"opcheck's source": source_digest()}
    if dirty:
        digests["the uncommitted changes"] = sha256(os.fsencode(uncommitted_changes())).hexdigest()[:16]
    for backend in backends:
        for title, files in zip(("the code of ", PROGRAM), code_files(backend), strict=True):
            if files:
                digests[title + backend] = sha256(b"".join(sorted(map(_digest, files)))).hexdigest()[:16]
    return digests


def _digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file_digest(file, sha256).digest()
    except PermissionError:  # a program may be run without being read
        return b""


def how_to_resume(header: Header, path: Path, cluster: str | None) -> str:
    """A sentence, or nothing for a run that cannot be resumed."""
    if is_stream(path) or header.suite.startswith(MODEL_PREFIX):
        return ""
    words = ["opcheck", "run", "--resume", str(path), *(["--cluster", cluster] if cluster else [])]
    return f"What has finished is kept. To go on: {shell_command(words)}"


def refuse_if_running(path: Path) -> None:
    if is_being_written(path):
        raise UsageError(
            f"{path} is still being written by another opcheck. Let that one finish, or stop it."
        )


def refuse_if_changed(stored: Run, now: Header) -> None:
    """Results of two states of the code in one file would describe neither."""
    changes = [
        change
        for name in (field.name for field in fields(Header) if field.name not in _MAY_DIFFER)
        for change in _changes(name, getattr(stored.header, name), getattr(now, name))
    ]
    if changes:
        raise UsageError(
            f"cannot resume {stored.path}, since this has changed:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Put it back as it was, or start a new run."
        )


def _changes(name: str, then: Any, now: Any) -> Iterable[str]:
    pairs = {"": (then, now)}
    if isinstance(then, dict):
        pairs = {key: (then.get(key), now.get(key)) for key in then | now}
    for key, (old, new) in pairs.items():
        if old != new and (name, key) != ("options", "expect"):  # the gate may be mended meanwhile
            what = _CALLED.get(name, f"the {name}")
            what = what.format(key.replace("_", "-") if "--" in what else key)
            yield what if name in _UNREADABLE else f"{what}: {_shown(old)}, now {_shown(new)}"


def _shown(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else "none" if value is None else str(value)
