"""Finds the two runs that a diff means, from run files, run ids and git revisions. Imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opcheck.records import Header, read_header
from opcheck.runs import store
from opcheck.runs.store import StoredRun
from opcheck.support.errors import UsageError
from opcheck.support.git import GitError, git, in_checkout


@dataclass(frozen=True)
class RunFilter:
    """Narrows the stored runs that count. What is left empty is free."""

    backends: list[str] = field(default_factory=list)
    suite: str | None = None
    selection: dict[str, Any] = field(default_factory=dict)

    def accepts(self, header: Header) -> bool:
        return (
            set(self.backends) <= set(header.backends)
            and self.suite in (None, header.suite)
            and (not self.selection or _folded(self.selection) == _folded(header.selection))
        )


@dataclass(frozen=True)
class NamedRuns:
    """What a name on the command line stands for."""

    label: str
    runs: list[StoredRun]  # newest first
    commit: str | None = None  # of a revision


# Makes a run for a revision that lacks one, like another run if there is one. May refuse with `UsageError`.
Maker = Callable[[NamedRuns, Header | None], StoredRun]


def resolve(name: str, wanted: RunFilter) -> NamedRuns:
    path = Path(name)
    # A project may well hold a program called `main`.
    commit = None if path.suffix == ".jsonl" else commit_of(name)
    if commit:
        at_commit = [
            run for run in whole_runs(wanted) if run.header.commit == commit and not run.header.dirty
        ]
        return NamedRuns(name, at_commit, commit)
    if path.is_file() or path.suffix == ".jsonl":
        return NamedRuns(name, [StoredRun(path, read_header(path), complete=True)])
    found = stored_named(name)
    if not found:
        raise UsageError(
            f"{name} is no run file, no id of a run in {store.runs_dir()}, and no git revision here."
            + _why_no_revision()
        )
    return NamedRuns(found.header.id, [found])


def stored_named(name: str) -> StoredRun | None:
    """The stored run with this id, or with an id that starts or ends so."""
    stored = store.stored_runs()
    named = [run for run in stored if name in (run.header.id, run.path.stem)]
    found = named[-1:] or [
        r for r in stored if r.header.id.startswith(name) or r.header.id.endswith(f"-{name}")
    ]
    if len(found) > 1:
        raise UsageError(
            f"{len(found)} run ids start with {name}. Give more of it, such as {found[-1].header.id}."
        )
    return found[0] if found else None


def whole_runs(wanted: RunFilter) -> list[StoredRun]:
    """The stored runs that are complete and no shard, newest first."""
    runs = reversed(store.stored_runs())
    return [run for run in runs if run.complete and not run.header.shard and wanted.accepts(run.header)]


def latest_pair(wanted: RunFilter) -> tuple[StoredRun, StoredRun]:
    runs = whole_runs(wanted)
    for position, new in enumerate(runs):
        if old := counterpart(new, runs[position + 1 :]):
            return old, new
    raise UsageError(
        f"{store.runs_dir()} holds no two complete runs of the same backend and cases. "
        "Use `opcheck run` before and after a change, or name two runs."
    )


def pair(old: NamedRuns, new: NamedRuns, make: Maker) -> tuple[StoredRun, StoredRun]:
    """The newest runs of two sources that can be compared."""
    if not (old.commit or new.commit):
        return old.runs[0], new.runs[0]
    for candidate in new.runs:
        if found := counterpart(candidate, old.runs):
            return found, candidate
    if not old.commit or (old.runs and not new.runs):
        return old.runs[0], make(new, old.runs[0].header)
    made = new.runs[0] if new.runs else make(new, None)
    return make(old, made.header), made


def range_ends(text: str) -> tuple[str, str]:
    """As in git, `A..B` is the two revisions, and `A...B` starts where they parted."""
    dots = "..." if "..." in text else ".."
    start, end = (name or "HEAD" for name in text.split(dots, 1))
    if dots == "..":
        return start, end
    try:
        return git("merge-base", "--end-of-options", start, end)[:12], end
    except GitError as error:
        unknown = [name for name in (start, end) if not commit_of(name)]
        cause = f"{unknown[0]} is no git revision here" if unknown else "they have no commit in common"
        raise UsageError(
            f"cannot find where {start} and {end} parted: {cause}.{_why_no_revision()}"
        ) from error


def latest_like(old: NamedRuns, wanted: RunFilter) -> NamedRuns:
    """The newest stored run that is like `old`; for a revision, the newest of all that is not its own."""
    own = {run.path.resolve() for run in old.runs}
    others = [run for run in whole_runs(wanted) if run.path.resolve() not in own]
    found = next(iter(others), None) if old.commit else counterpart(old.runs[0], others)
    if found is None:
        raise UsageError(
            f"no stored run to compare {old.label} with. Use `opcheck run` first, or name a second."
        )
    return NamedRuns(found.header.id, [found])


def runs_of_backends(name: str | None, wanted: RunFilter, make: Maker) -> list[StoredRun]:
    found = []
    for backend in wanted.backends:
        one = replace(wanted, backends=[backend])
        if name:
            source = resolve(name, one)
            found.append(source.runs[0] if source.runs else make(source, None))
        elif runs := whole_runs(one):
            found.append(runs[0])
        else:
            raise UsageError(f"no stored run of {backend}. Make one with `opcheck run --backend`.")
    return found


def counterpart(run: StoredRun, candidates: list[StoredRun]) -> StoredRun | None:
    """The first run made with the same options, or else the first that covers some of the same results."""
    for fits in (_same_options, _overlap):
        if found := next((other for other in candidates if fits(run.header, other.header)), None):
            return found
    return None


def commit_of(revision: str) -> str | None:
    try:
        return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        return None


def _why_no_revision() -> str:
    """A sentence to append, if git cannot see the whole repository."""
    try:
        shallow = git("rev-parse", "--is-shallow-repository") == "true"
    except GitError as error:
        return f"\n{error}" if in_checkout() else ""
    way_out = "Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
    return f" This clone is shallow, so its history is cut short. {way_out}" if shallow else ""


def _same_options(a: Header, b: Header) -> bool:
    same_columns = (set(a.backends), set(a.variants)) == (set(b.backends), set(b.variants))
    return same_columns and (a.suite, a.seed, a.selection) == (b.suite, b.seed, b.selection)


def _overlap(a: Header, b: Header) -> bool:
    same_cases = a.selection == b.selection or not a.selection or not b.selection
    shares_a_column = bool(set(a.backends) & set(b.backends) and set(a.variants) & set(b.variants))
    return same_cases and shares_a_column and (a.suite, a.seed) == (b.suite, b.seed)


def _folded(selection: dict[str, Any]) -> dict[str, set[str]]:
    return {
        name: {str(item).lower() for item in (value if isinstance(value, list) else [value])}
        for name, value in selection.items()
    }
