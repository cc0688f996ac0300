"""The one way to run cases on backends: cases in, observations out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Self

from opcheck.records import Result, Variant
from opcheck.runner.backends import ENGINE_TARGETS
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.answer import Answer
from opcheck.runner.execution.host import Host, Setup
from opcheck.runner.execution.observation import Observation
from opcheck.runner.execution.pool import Pool
from opcheck.runner.execution.terms import claim_of, put
from opcheck.runner.execution.worker import Work
from opcheck.support.kit import BackendOptions
from opcheck.support.processes import guarded_folder

DEFAULT_TIMEOUT = 60.0

_MANY_UNITS = 200


class Executor:
    """A context manager. All the processes that it starts end with it, as do their temporary files."""

    def __init__(
        self,
        timeout: float = DEFAULT_TIMEOUT,
        options: BackendOptions | None = None,
        worker: int = 0,
        scratch: Path | None = None,
    ) -> None:
        """`worker` is the number of the first, where other executors share the machine.

        One that lives in a worker is given `scratch`, a part of its parent's guarded folder.
        """
        self._scratch = scratch
        self._timeout, self._options, self._worker = timeout, options or BackendOptions(), worker
        self._hosts: dict[str, Host] = {}
        self._stack = ExitStack()
        self._claim_of = cache(claim_of)

    def __enter__(self) -> Self:
        scratch = self._scratch or self._stack.enter_context(guarded_folder())
        self._setup = Setup(self._options, self._timeout, scratch, self._worker)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def versions(self, backend: str) -> dict[str, str]:
        """Opens the backend. Raises `UsageError` if it cannot run here."""
        return self._host(backend).versions()

    def observe(
        self,
        case: Case,
        backend: str,
        description: Description | None = None,
        variant: Variant = "base",
        *,
        fresh: bool = False,
    ) -> Observation:
        """Runs one case, which is already in its variant, at once. `fresh` gives it a process of its own."""
        host = self._host(backend)
        if fresh:
            host.close()
        versions = host.versions()

        def ask(case: Case) -> Answer:
            answer = host.ask(case, with_sources=fresh)
            is_dead = answer.phase == "load"  # an earlier case had killed it
            return host.ask(case, with_sources=fresh) if is_dead else answer

        seen = put(case, description or describe(case), variant, backend, self._claim_of(backend), ask)
        return replace(seen, versions=versions)

    @contextmanager
    def spread(
        self,
        cases: Sequence[Description],
        load: Callable[[str], Case],
        backends: Sequence[str],
        variants: Sequence[Variant] = ("base",),
        jobs: int = 1,
    ) -> Iterator[tuple[dict[str, str], Iterator[list[Result]]]]:
        """Runs many cases on `jobs` workers. Gives the backends' versions, and results as they finish."""
        work = Work(cases, load, variants, backends)
        with self.pool(work, jobs) as pool:
            yield pool.start(), pool.results(range(work.size))

    def pool(self, work: Work, jobs: int = 1) -> Pool:
        """For a caller that chooses which units to run, and when."""
        if jobs > 1 and (work.size > _MANY_UNITS or not set(work.backends).isdisjoint(ENGINE_TARGETS)):
            # Once here, and not in each process that is forked. Variants and errata need the oracle.
            import_module("opcheck.runner.oracle")
            import_module("opcheck.engine.registry").load_operators()
        return Pool(work, self._setup, jobs)

    def _setup_of(self, backend: str) -> Setup:
        return self._setup

    def _host(self, backend: str) -> Host:
        if backend not in self._hosts:
            self._hosts[backend] = Host(backend, self._setup_of(backend))
            self._stack.callback(self._hosts[backend].close)
        return self._hosts[backend]


def observe(
    case: Case,
    description: Description,
    backend: str,
    variant: Variant = "base",
    timeout: float = DEFAULT_TIMEOUT,
    options: BackendOptions | None = None,
) -> Observation:
    """Runs one case, which is already in its variant, with an executor of its own."""
    with Executor(timeout, options) as executor:
        return executor.observe(case, backend, description, variant, fresh=True)
