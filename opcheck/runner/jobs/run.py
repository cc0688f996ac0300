"""A whole run: chosen cases, in their variants, on their backends, into a run file."""

import json
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from opcheck import __version__
from opcheck.records import Header, Result, Run, RunWriter, Variant, strict_json
from opcheck.runner.backends import ENGINE_TARGETS, follows_python, profile_of, resolve
from opcheck.runner.execution.executor import DEFAULT_TIMEOUT, Executor
from opcheck.runner.execution.terms import shipped_domains
from opcheck.runner.execution.worker import Known, Work
from opcheck.runner.jobs.resume import (
    Rerun,
    code_digests,
    how_to_resume,
    refuse_if_changed,
    refuse_if_running,
)
from opcheck.runner.suites.selection import Chosen
from opcheck.runs import case_lists, store
from opcheck.statuses import FAULTS
from opcheck.support.case_names import lookalikes
from opcheck.support.errors import UsageError
from opcheck.support.git import checkout_state
from opcheck.support.kit import BackendOptions
from opcheck.support.machine import hardware, threads_each, usable_cores


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None  # None stores the run under results/runs
    jobs: int | None = None  # None is one for each core
    timeout: float = DEFAULT_TIMEOUT  # seconds for one case on one backend
    nan_check: bool = False
    profile: bool = False
    python: str | None = None  # the interpreter of the backends
    known: Known | None = None  # so that a surprise is tried again, and a known hang is not run
    expect: str | None = None  # the file that `known` was read from
    cluster: str | None = None  # a Dask scheduler's address or file
    resumed: Run | None = None  # the run to finish, which lies at `out`
    rerun: Rerun | None = None

    def recorded(self) -> dict[str, Any]:
        """For the header, from which `--resume`, `--rerun` and `diff --run` take them again."""
        names = ("timeout", "nan_check", "profile", "python", "expect")
        return strict_json({n: getattr(self, n) for n in names if getattr(self, n) != getattr(RunOptions, n)})


@dataclass(frozen=True)
class Plan:
    """What a run has yet to do."""

    chosen: Chosen
    options: RunOptions
    work: Work
    units: list[int]
    earlier: list[Result]  # of the run that is resumed

    @staticmethod
    def of(
        chosen: Chosen, backends: Sequence[str], variants: Sequence[Variant], options: RunOptions
    ) -> "Plan":
        if (options.nan_check or options.profile) and not any(resolve(b)[0].is_engine for b in backends):
            raise UsageError(
                f"--nan-check and --profile look inside the engine: use {', '.join(ENGINE_TARGETS)}."
            )
        chosen = replace(chosen, cases=sorted(chosen.cases, key=lambda case: not case.quick))
        left_out = {backend: chosen.left_out(shipped_domains(backend)) for backend in backends}
        earlier = options.resumed.results if options.resumed else []
        done = {(result.case, result.variant, result.backend) for result in earlier}
        asked = options.rerun.keys() if options.rerun else None
        keys = product((case.name for case in chosen.cases), variants, backends)  # in the order of the units
        units = [
            unit
            for unit, key in enumerate(keys)
            if key[0] not in left_out[key[2]] and key not in done and (asked is None or key in asked)
        ]
        work = Work(chosen.cases, chosen.suite.load, variants, backends, options.known)
        return Plan(chosen, options, work, units, earlier)

    @property
    def total(self) -> int:
        return len(self.earlier) + len(self.units)


def run_suite(
    chosen: Chosen,
    backends: Sequence[str],
    variants: Sequence[Variant] = ("base",),
    options: RunOptions | None = None,
    on_progress: Callable[[list[Result]], None] = lambda _: None,
) -> Run:
    return carry_out(Plan.of(chosen, backends, variants, options or RunOptions()), on_progress)


def carry_out(plan: Plan, on_progress: Callable[[list[Result]], None]) -> Run:
    """Runs and stores it all. After Ctrl-C, returns what had finished as a run that is not complete.

    Raises `UsageError`, before it writes anything, if a backend cannot be opened or a run resumed.
    """
    resumed, results, complete = plan.options.resumed, list(plan.earlier), False
    with _started(plan) as (header, batches):
        path = plan.options.out or store.new_run_path(header.id)
        if resumed:
            refuse_if_changed(resumed, header)
            refuse_if_running(path)
            header = resumed.header
        with RunWriter(path, header, resumed.results if resumed else None) as writer:
            try:
                for batch in batches:
                    writer.add(batch)
                    results += batch
                    on_progress(batch)
                writer.finish()
                complete = True
            except KeyboardInterrupt:
                pass
            except UsageError as error:
                raise UsageError(
                    f"{error}\n{how_to_resume(header, path, plan.options.cluster)}".rstrip()
                ) from error
    results.sort(key=lambda r: (r.case, header.variants.index(r.variant), header.backends.index(r.backend)))
    run = Run(header, results, complete, path)
    case_lists.write_lists(run, path)
    return run


@contextmanager
def _started(plan: Plan) -> Iterator[tuple[Header, Iterator[list[Result]]]]:
    """Opens the backends. Gives the run's header, and results as they finish."""
    options = plan.options
    jobs = max(1, min(options.jobs or usable_cores(), len(plan.chosen.cases), len(plan.units)))
    shared = BackendOptions(threads_each(jobs), options.nan_check, options.profile, python=options.python)
    header = _header(plan)  # now, as the code may be edited while a cluster is awaited
    if options.cluster:
        from opcheck.runner.jobs.cluster.cases import spread

        if options.resumed:
            refuse_if_changed(options.resumed, replace(header, versions=options.resumed.header.versions))
        with spread(options.cluster, plan.work, plan.units, options.timeout, shared) as (first, batches):
            yield replace(header, versions=header.versions | first.versions, hardware=first.hardware), batches
    else:
        with Executor(options.timeout, shared) as executor, executor.pool(plan.work, jobs) as pool:
            yield replace(header, versions=header.versions | pool.start()), pool.results(plan.units)


def probe_backend(spec: str, python: str | None = None) -> tuple[str, str]:
    """Opens a backend in a worker, where it may safely crash: "ready" and its versions, or why it is not."""
    try:
        with Executor(options=BackendOptions(python=python)) as executor:
            return "ready", ", ".join(
                f"{name} {version}" for name, version in executor.versions(spec).items()
            )
    except UsageError as error:
        return "unavailable", str(error).partition("\n")[0]


def _header(plan: Plan) -> Header:
    chosen, backends, rerun = plan.chosen, plan.work.backends, plan.options.rerun
    now = datetime.now(UTC)
    commit, dirty = checkout_state()
    shard, python = chosen.selection.shard, plan.options.python
    versions = {"opcheck": __version__, "python": platform.python_version()}
    versions |= {package.__name__: package.__version__ for package in (onnx, np, ml_dtypes)}
    versions |= {"witnesses": chosen.suite.witnesses} if chosen.suite.witnesses else {}
    return Header(
        id=store.new_run_id(now),
        time=now.isoformat(timespec="milliseconds"),
        suite=chosen.suite.name,
        suite_digest=chosen.suite.digest,
        backends=list(backends),
        variants=list(plan.work.variants),
        selection=chosen.selection.filters()
        | ({"rerun": rerun.source, "status": rerun.statuses} if rerun else {}),
        seed=chosen.seed,
        shard=f"{shard[0]}/{shard[1]}" if shard else None,
        commit=commit,
        dirty=dirty,
        versions=versions,
        hardware=hardware(),
        lookalikes=lookalikes([case.name for case in chosen.suite.index]),
        profiles={name: _as_json(profile.table) for name in backends if (profile := profile_of(name))},
        options=plan.options.recorded(),
        interpreters={name: python for name in backends if python and follows_python(name)},
        digests=code_digests(backends, dirty),
        only=rerun.only if rerun else {},
    )


def _as_json(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML also has dates, NaN and infinity."""
    return strict_json(json.loads(json.dumps(table, default=str)))


def all_as_expected(run: Run) -> bool:
    """With no known failures to go by."""
    return run.complete and not any(result.status in FAULTS for result in run.results)
