"""Submits a job's batches to a Dask scheduler, and gives what comes back. It listens on no port."""

import logging
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol, Self

from opcheck.runner.jobs.cluster.parcel import Parcel
from opcheck.spec.plugin_loader import plugins_digest
from opcheck.support.cache import source_digest
from opcheck.support.errors import UsageError, error_message
from opcheck.support.versions import package_version

_TICK = 0.1
_CENSUS_SECONDS = 2  # between questions to the scheduler about its workers
_STRAGGLER_SECONDS = 10  # that the start waits for other machines, once one is ready
_TASKS_PER_THREAD = 2  # so that the next is at hand when one ends
_MOST_LOSSES = 3  # of one batch, each of which Dask has itself tried several times if the worker died
_OPEN_ONLY = pickle.dumps(None)  # the batch that only has a machine open the job
_MAY_DIFFER = ("backend's python",)


@dataclass(frozen=True)
class Machine:
    """What a job is given where it is opened."""

    folder: Path  # for its temporary files
    worker: int  # its number among those on that machine
    end_if_orphaned: Callable[[], None]  # to call now and then during a batch


class Job(Protocol):
    """It and its batches must survive pickling."""

    def open(self, machine: Machine) -> AbstractContextManager[tuple[dict[str, str], Callable[[Any], Any]]]:
        """Gives the backends' versions, and the function that does a batch."""


@dataclass(frozen=True)
class Outcome:
    value: Any  # of the batch
    seconds: float
    versions: dict[str, str]
    hardware: dict[str, str]
    seconds_to_open: float


@dataclass(frozen=True)
class _Task:
    batch: bytes
    losses: int = 0


def shared_versions() -> dict[str, str]:
    """Besides opcheck's source and the backends, what every machine must have alike."""
    packages = {name: package_version(name) for name in ("onnx", "numpy", "ml_dtypes")}
    return packages | {"the plugins": plugins_digest()[:16]}


class Cluster:
    """Use as a context manager: call `start`, then `submit` and `finished`. Fork nothing meanwhile."""

    def __init__(self, address: str, job: Job, backends: Sequence[str]) -> None:
        self._address, self._token = address, os.urandom(8).hex()
        self._job = pickle.dumps((Parcel.of(backends), pickle.dumps(job)))  # the job may need the parcel
        self._tasks: dict[Any, _Task] = {}  # by future
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._known = {name: (version, "this one") for name, version in shared_versions().items()}
        self._threads: dict[str, int] = {}  # by the address of a worker
        self._census_due, self._is_empty = 0.0, False

    @property
    def threads(self) -> int:
        return max(1, sum(self._threads.values()))

    @property
    def has_room(self) -> bool:
        return len(self._tasks) < _TASKS_PER_THREAD * self.threads

    @property
    def busy(self) -> int:
        return sum(task.batch != _OPEN_ONLY for task in self._tasks.values())

    def __enter__(self) -> Self:
        try:
            from distributed import Client
        except ImportError as error:
            raise UsageError(
                f"--cluster needs Dask ({error}). Install opcheck with the extra [cluster]."
            ) from error
        logging.disable()  # Dask logs tracebacks of what we then say once
        place = {"scheduler_file" if Path(self._address).is_file() else "address": self._address}
        try:
            self._client = Client(**place, name="opcheck", set_as_default=False, direct_to_workers=False)
        except (OSError, ValueError, KeyError) as error:
            raise UsageError(
                f"no Dask scheduler answers at {self._address} ({error}). "
                "Give the address that `dask scheduler` prints, or its --scheduler-file."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # children that are not reached end when they have been idle a while
                self._client.cancel(list(self._tasks))
                self._client.run(_in_worker(), "stop", self._token, on_error="ignore", callback_timeout=5)
        with suppress(Exception):
            self._client.close(timeout=5)

    def start(self) -> Outcome:
        """Waits until the machines have opened the job, and gives the word of one. Raises `UsageError`."""
        first, deadline = None, float("inf")
        with self._connected():
            while not self._take_census():
                time.sleep(_TICK)
            for worker in self._threads:
                self._submit(_Task(_OPEN_ONLY), worker)
            while first is None or (self._tasks and time.monotonic() < deadline):
                if (outcomes := self._collect()) and first is None:
                    first, deadline = outcomes[0], time.monotonic() + _STRAGGLER_SECONDS
        own = shared_versions()
        return replace(first, versions={k: v for k, v in first.versions.items() if k not in own})

    def submit(self, batch: Any) -> None:
        with self._connected():
            self._submit(_Task(pickle.dumps(batch)))

    def finished(self) -> list[Outcome]:
        """Waits a moment for batches to end. Raises `UsageError`."""
        with self._connected():
            return [outcome for outcome in self._collect() if outcome.value is not None]

    def _submit(self, task: _Task, worker: str | None = None) -> None:
        """Only a task for a `worker` carries the job, which can be large."""
        arguments = "attend", self._token, source_digest(), self._job if worker else None, task.batch
        future = self._client.submit(
            _in_worker(),
            *arguments,
            key=f"opcheck-{os.urandom(12).hex()}",
            workers=[worker] if worker else None,
            allow_other_workers=bool(worker),
        )
        self._tasks[future] = task
        future.add_done_callback(self._finished.put)

    def _collect(self) -> list[Outcome]:
        self._take_census()
        futures = []
        with suppress(Empty):
            futures.append(self._finished.get(timeout=_TICK))
            while True:
                futures.append(self._finished.get_nowait())
        return [outcome for future in futures if (outcome := self._outcome(future))]

    def _outcome(self, future: Any) -> Outcome | None:
        task = self._tasks.pop(future)
        try:
            worker, name, (state, detail) = future.result(timeout=60)
        except Exception as error:
            self._check_connection()
            worker, name, state, detail = None, "a machine", "lost", error_message(error)
        if state == "done":
            outcome: Outcome = pickle.loads(detail)
            self._check_versions(name, outcome.versions)
            return outcome
        if state == "refused":
            raise UsageError(f"{name} cannot take part: {detail}")
        if state == "lost" and (task := replace(task, losses=task.losses + 1)).losses == _MOST_LOSSES:
            raise UsageError(f"one batch was lost {_MOST_LOSSES} times, last on {name}: {detail}.")
        self._submit(task, worker if state == "unprepared" else None)
        return None

    def _check_versions(self, machine: str, versions: dict[str, str]) -> None:
        for name, version in versions.items():
            known, where = self._known.setdefault(name, (version, machine))
            if version != known and not name.startswith(_MAY_DIFFER):
                raise UsageError(
                    f"{machine} has version {version} of {name}, and {where} has {known}. "
                    "Install the same on every machine, or take the odd one out of the cluster."
                )

    def _take_census(self) -> bool:
        """Whether the scheduler has a worker."""
        self._check_connection()
        if time.monotonic() > self._census_due:
            self._threads = self._client.nthreads(callback_timeout=60)
            self._census_due = time.monotonic() + _CENSUS_SECONDS
            if not self._threads and not self._is_empty:
                print(f"Waiting for a worker to join {self._address}.", file=sys.stderr, flush=True)
            self._is_empty = not self._threads
        return bool(self._threads)

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ConnectionError

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            from distributed.comm import CommClosedError

            is_cut = isinstance(error, ConnectionError | TimeoutError | CommClosedError)
            if is_cut or self._client.status != "running":
                raise UsageError(f"the Dask scheduler at {self._address} is gone.") from error
            raise


def _in_worker() -> Callable[..., Any]:
    """A nested function is pickled whole: a scheduler needs no opcheck, and a worker may lack it."""

    def opcheck(action: str, *arguments: Any) -> Any:
        from importlib import import_module
        from socket import gethostname

        from distributed import get_worker

        try:
            reply = getattr(import_module("opcheck.runner.jobs.cluster.relay"), action)(*arguments)
        except ImportError as error:
            reply = (
                "refused",
                f"it lacks the opcheck that started the run ({error}). Install the same on both.",
            )
        if action == "stop":
            return None
        worker = get_worker()
        return worker.address, f"the machine {gethostname()} (worker {worker.name})", reply

    return opcheck
