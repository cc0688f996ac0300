"""Weighs a backend's stored results: which still speak for it, and whether they show that a cell works."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from opcheck import __version__
from opcheck.records import Header, Result, is_verdict, read_run
from opcheck.runner.backends import resolve
from opcheck.runner.cases.case import Case, Value
from opcheck.runner.cases.description import BadCaseError
from opcheck.runner.jobs.model_support.cells import Key, NeededCell
from opcheck.runner.jobs.run import probe_backend
from opcheck.runner.judge.compare import judge
from opcheck.runner.suites import open_suite, source_of
from opcheck.runner.suites.model.request import parse_request
from opcheck.runner.suites.model.suite import open_model
from opcheck.runner.suites.suite import DEFAULT_SEED, MODEL_PREFIX, Suite
from opcheck.runs import store
from opcheck.spec import dtypes
from opcheck.support.errors import UsageError
from opcheck.support.git import checkout_state

Origin = tuple[str, int | None]  # a suite and its seed


@dataclass(frozen=True)
class Stored:
    """The latest result of each case and variant that ran the operator's own node."""

    basis: str  # which version of the backend they are of, and how that is known
    results: dict[Key, list[tuple[Origin, Result]]]
    outdated: set[Key]  # tested on another version


@dataclass(frozen=True)
class Evidence:
    results: list[Result]  # the verdicts on the cell
    doubt: str = ""  # why they do not confirm it, even if all passed

    @property
    def is_troubled(self) -> bool:
        return any(result.status != "pass" for result in self.results)

    @property
    def confirms(self) -> bool:
        return bool(self.results) and not self.is_troubled and not self.doubt


def stored_results(backend: str) -> Stored:
    runs = [run for run in store.stored_runs(on_damage=_tell) if backend in run.header.backends]
    if not runs:
        raise UsageError(
            f"{store.runs_dir()} holds no run of {backend}. `opcheck run --suite matrix` with that --backend "
            "stores one."
        )
    basis, marks = _current_version(backend, runs[-1].header)
    latest: dict[tuple[Origin, str, str], Result] = {}
    outdated: set[Key] = set()
    for run in runs:
        try:
            results = [r for r in read_run(run.path).results if r.backend == backend and not r.expanded]
        except UsageError as error:
            _tell(error)
            continue
        if marks <= _marks(run.header):
            latest |= {((run.header.suite, run.header.seed), r.case, r.variant): r for r in results}
        else:
            outdated.update(map(_key, results))
    by_key = defaultdict(list)
    for (source, _, _), result in latest.items():
        by_key[_key(result)].append((source, result))
    return Stored(basis, dict(by_key), outdated)


def _tell(damage: UsageError) -> None:
    print(f"note: a run is left out. {damage}", file=sys.stderr)


def _key(result: Result) -> Key:
    return result.op, result.domain, result.version, result.dtype or "?"


def _marks(header: Header) -> set[str]:
    """What tells the version of a run's backends, in the words of `probe_backend`."""
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    return {*versions.split(", "), f"commit {header.commit}"}


def _current_version(backend: str, newest: Header) -> tuple[str, set[str]]:
    """In words, and as the marks that a run of that version has."""
    state, versions = probe_backend(backend)
    if state != "ready":
        basis = "It does not open here, so only runs with the versions and commit of its newest count"
        return basis, _marks(newest)
    if resolve(backend)[0].is_engine:
        versions = f"opcheck {__version__}, {versions}"
    if versions:
        return f"Only runs on {versions} count", set(versions.split(", "))
    commit = checkout_state()[0]
    counted = "only runs at this commit count" if commit else "its runs may be of an earlier one"
    return f"It reports no version, so {counted}", {f"commit {commit}"}


def weigh(cell: NeededCell, stored: Stored) -> Evidence:
    """A cell is confirmed if nothing failed, and one suite's cases of it all ran and some tell much."""
    by_source = defaultdict(list)
    for source, result in stored.results.get(cell.key, []):
        if cell.dtypes.issuperset(result.dtypes):
            by_source[source].append(result)
    verdicts = [r for own in by_source.values() for r in own if is_verdict(r) and r.status != "disputed"]
    if not cell.is_covered_by(verdicts):
        if any(result.status == "unclaimed" for own in by_source.values() for result in own):
            return Evidence([], "its profile does not claim it")
        if by_source and not verdicts:
            return Evidence([], "its cases ran, and none was judged")
        return Evidence([], "tested only on another version" if cell.key in stored.outdated else "")
    if (evidence := Evidence(verdicts)).is_troubled:
        return evidence
    doubts = []
    for source in sorted(by_source, key=lambda source: source[1] is None):  # generated suites first
        if not (doubt := _doubt(cell, source, by_source[source])):
            return evidence
        doubts.append(doubt)
    return Evidence(verdicts, doubts[0])


def _doubt(cell: NeededCell, source: Origin, results: list[Result]) -> str:
    """Why one suite's results, none of which failed, do not confirm the cell."""
    passed = [result for result in results if result.status == "pass"]
    if not cell.is_covered_by(passed):
        return "no judged case has these types"
    confirmed = [result for result in passed if result.standing != "self-only"]
    if not cell.is_covered_by(confirmed):
        return "only opcheck vouches for the expected values (self-only)"
    suite = _open(*source, cell.op if source_of(source[0]).operator_of else None)
    if suite is None:
        return f"the cases of {source[0]} are gone, so what they checked is unknown"
    digests = {case.name: case.digest for case in suite.index}
    current = [result for result in results if digests.get(result.case) == result.digest]
    if not current:
        return f"the cases of {source[0]} have changed since"
    wanted = {
        case.name
        for case in suite.index
        if (case.op, case.domain, case.version, case.dtype or "?") == cell.key
        and cell.dtypes.issuperset(case.dtypes)
        and not case.expanded
    }
    ran = {r.case for r in current if r.variant == "base" and (is_verdict(r) or r.status == "skipped")}
    if not wanted:
        return "only variants of other cases ran"
    if wanted - ran:
        return f"only {len(wanted & ran):,} of its {len(wanted):,} cases in {source[0]} ran"
    telling: list[Result] = []
    for result in confirmed:
        with suppress(BadCaseError):
            # An empty sequence is all that SequenceEmpty can give.
            if result.case in wanted and (cell.op == "SequenceEmpty" or _is_telling(suite.load(result.case))):
                telling.append(result)
        if cell.is_covered_by(telling):
            return ""
    return "its cases are empty, or zeros or NaN would pass them"


@cache
def _open(name: str, seed: int | None, op: str | None) -> Suite | None:
    def refuse_to_walk() -> None:
        raise UsageError("the model's cases are no longer cached")

    with suppress(UsageError):
        if name.startswith(MODEL_PREFIX):
            return open_model(parse_request(name), refuse_to_walk)
        return open_suite(name, [op] if op else None, DEFAULT_SEED if seed is None else seed)
    return None


def _is_telling(case: Case) -> bool:
    """Whether a backend must compute something to pass."""
    for data_set in case.data_sets:
        if any(isinstance(x, np.ndarray) and not x.size for x in data_set.inputs[:1]):
            continue
        if not any(judge(case, data_set, answer).passed for answer in _blank_answers(data_set.outputs)):
            return True
    return False


def _blank_answers(outputs: list[Value]) -> Iterator[list[Value]]:
    def blank(value: Value, filler: float) -> Value:
        if isinstance(value, list):
            return [blank(item, filler) for item in value]
        if isinstance(value, dict):
            return {}
        if value is None:
            return None
        dtype = dtypes.from_numpy(value.dtype)
        return np.full_like(value, filler if dtype.is_float else "" if dtype is dtypes.STRING else 0)

    return ([blank(value, filler) for value in outputs] for filler in (0, np.nan))
