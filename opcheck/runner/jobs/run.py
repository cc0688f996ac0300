"""A whole run: chosen cases, in their variants, on their backends, into a run file."""

import json
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from opcheck import __version__
from opcheck.records import Header, Result, Run, RunWriter, Variant, strict_json
from opcheck.runner.backends import ENGINE_TARGETS, profile_of, resolve
from opcheck.runner.execution.executor import DEFAULT_TIMEOUT, Executor
from opcheck.runner.execution.terms import shipped_domains
from opcheck.runner.execution.worker import Known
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


def run_suite(
    chosen: Chosen,
    backends: Sequence[str],
    variants: Sequence[Variant] = ("base",),
    options: RunOptions | None = None,
    on_progress: Callable[[list[Result]], None] = lambda _: None,
) -> Run:
    """Runs and stores it all. After Ctrl-C, returns what had finished as a run that is not complete.

    Raises `UsageError`, before it writes anything, if a backend cannot be opened.
    """
    options = options or RunOptions()
    jobs = max(1, min(options.jobs or usable_cores(), len(chosen.cases)))
    if (options.nan_check or options.profile) and not any(resolve(name)[0].is_engine for name in backends):
        raise UsageError(
            f"--nan-check and --profile look inside the engine: use {', '.join(ENGINE_TARGETS)}."
        )
    backend_options = BackendOptions(
        threads_each(jobs), options.nan_check, options.profile, python=options.python
    )
    left_out = {backend: chosen.left_out(shipped_domains(backend)) for backend in backends}
    results: list[Result] = []
    complete = False
    with (
        Executor(options.timeout, backend_options) as executor,
        executor.spread(
            chosen.cases, chosen.suite.load, backends, variants, jobs, options.known, left_out
        ) as (versions, batches),
    ):
        header = _header(chosen, backends, variants, versions)
        path = options.out or store.new_run_path(header.id)
        with RunWriter(path, header) as writer:
            try:
                for batch in batches:
                    meant = [result for result in batch if result.case not in left_out[result.backend]]
                    writer.add(meant)
                    results += meant
                    on_progress(batch)
                writer.finish()
                complete = True
            except KeyboardInterrupt:
                pass
    results.sort(key=lambda r: (r.case, variants.index(r.variant), backends.index(r.backend)))
    run = Run(header, results, complete, path)
    case_lists.write_lists(run, path)
    return run


def probe_backend(spec: str, python: str | None = None) -> tuple[str, str]:
    """Opens a backend in a worker, where it may safely crash: "ready" and its versions, or why it is not."""
    try:
        with Executor(options=BackendOptions(python=python)) as executor:
            return "ready", ", ".join(
                f"{name} {version}" for name, version in executor.versions(spec).items()
            )
    except UsageError as error:
        return "unavailable", str(error).partition("\n")[0]


def _header(
    chosen: Chosen, backends: Sequence[str], variants: Sequence[Variant], backend_versions: dict[str, str]
) -> Header:
    now = datetime.now(UTC)
    commit, dirty = checkout_state()
    shard = chosen.selection.shard
    versions = {"opcheck": __version__, "python": platform.python_version()}
    versions |= {package.__name__: package.__version__ for package in (onnx, np, ml_dtypes)}
    versions |= {"witnesses": chosen.suite.witnesses} if chosen.suite.witnesses else {}
    return Header(
        id=store.new_run_id(now),
        time=now.isoformat(timespec="milliseconds"),
        suite=chosen.suite.name,
        suite_digest=chosen.suite.digest,
        backends=list(backends),
        variants=list(variants),
        selection=chosen.selection.filters(),
        seed=chosen.seed,
        shard=f"{shard[0]}/{shard[1]}" if shard else None,
        commit=commit,
        dirty=dirty,
        versions=versions | backend_versions,
        hardware=hardware(),
        lookalikes=lookalikes([case.name for case in chosen.suite.index]),
        profiles={name: _as_json(profile.table) for name in backends if (profile := profile_of(name))},
    )


def _as_json(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML also has dates, NaN and infinity."""
    return strict_json(json.loads(json.dumps(table, default=str)))


def all_as_expected(run: Run) -> bool:
    """With no known failures to go by."""
    return run.complete and not any(result.status in FAULTS for result in run.results)
