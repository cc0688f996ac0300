"""The lists of passed and failed cases that lie beside a run file."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from opcheck.records import Result, Run, read_run
from opcheck.statuses import PROBLEMS
from opcheck.support.case_names import escaped, unescaped
from opcheck.support.errors import UsageError
from opcheck.support.files import is_stream, write_text
from opcheck.support.own_files import refuse_to_replace

# Of the matrix suite and of a model, where the names differ from run to run.
_GENERATED_NAME = re.compile(r"test_\w+_v\d+_\S+|(node|stage)_\d+\S*|whole_model\w*")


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
