"""Deals units of work to worker processes, and charges a crash or a hang to the one case that caused it."""

import errno
import gc
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from opcheck.errors import UnavailableError, UsageError
from opcheck.records import Result, Status
from opcheck.runner.execute import make_result
from opcheck.runner.processes import describe_exit, kill_group, kill_strays, kill_tree, stand_guard
from opcheck.runner.worker import IDLE, PHASES, Activity, Plan, read_log, serve

_SETUP_SECONDS = 300  # the least time allowed for opening backends, or for making a case
_TICK = 0.05
_GATHER = 0.004  # answers collect for this long, so that the parent wakes once for many
_MOST_CASES_DEALT = 32
_LEAST_FREE_BYTES = 1 << 20
_NOT_ALONE = ", but not in a fresh process: an earlier case may have done the damage"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@dataclass
class _Worker:
    process: Any
    connection: Connection
    activity: Activity
    log: Path
    pending: deque[int] = field(default_factory=deque)  # sent and not yet answered, in order
    versions: dict[str, str] | None = None  # None until its backends are open
    retiring: bool = False
    fresh: bool = True  # it has finished no case


def start_method() -> str:
    method = os.environ.get("OPCHECK_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")
    if method not in (known := multiprocessing.get_all_start_methods()):
        raise UsageError(f"OPCHECK_START_METHOD is {method!r}, and must be one of {', '.join(known)}.")
    return method


class Pool:
    """Use as a context manager: call `start`, then read `results`."""

    def __init__(self, plan: Plan, jobs: int, timeout: float) -> None:
        self._plan = plan
        self._jobs = jobs
        self._timeout = timeout
        self._context: Any = multiprocessing.get_context(start_method())
        self._queue = deque(range(plan.size))
        self._workers: list[_Worker] = []
        self._launched = 0
        self._fruitless_deaths = 0
        self._finished: list[Result] = []
        self._unconfirmed: dict[int, Result] = {}  # crashes that are being tried again alone, by unit

    def __enter__(self) -> Self:
        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="opcheck-")).resolve()
        except OSError as error:
            raise UsageError(
                f"cannot make a temporary folder: {error}. Set TMPDIR to one with room."
            ) from error
        news, self._guard_news = self._context.Pipe(duplex=False)
        self._guard = self._context.Process(target=stand_guard, args=(news, self._guard_news, self._scratch))
        self._guard.start()
        news.close()
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            if worker.versions is not None and not worker.pending:
                with suppress(OSError):
                    worker.connection.send(None)
        try:
            for worker in list(self._workers):
                worker.process.join(0 if worker.pending or worker.versions is None else 1)
                self._bury(worker)
        finally:
            self._guard_news.close()
            self._guard.join(10)

    def start(self) -> dict[str, str]:
        """Waits until a worker has opened every backend, and returns their versions. Raises `UsageError`."""
        for _ in range(self._jobs):
            self._launch()
        while True:
            wait([worker.connection for worker in self._workers], _TICK)
            for worker in list(self._workers):
                self._attend(worker)
                if worker.versions is not None:
                    return worker.versions

    def results(self) -> Iterator[list[Result]]:
        """Results in batches as they finish. A batch may be empty, so that a display can keep time."""
        while self._queue or any(worker.pending for worker in self._workers):
            for worker in self._workers:
                self._deal(worker)
            time.sleep(_GATHER)
            wait([worker.connection for worker in self._workers], _TICK)
            for worker in list(self._workers):
                self._attend(worker)
                self._deal(worker)
            finished, self._finished = self._finished, []
            for result in finished:
                self._refuse_if_disk_is_full(result)
            yield finished

    def _refuse_if_disk_is_full(self, result: Result) -> None:
        """A case that goes wrong for want of room says nothing about the backend, so it gets no verdict."""
        if result.status not in ("fail", "error", "crash"):
            return
        usage = shutil.disk_usage(self._scratch)
        if (usage.total and usage.free < _LEAST_FREE_BYTES) or any(
            words in result.message + result.stderr for words in _NO_ROOM
        ):
            raise UsageError(
                f"the disk was full while {result.case} ran, so the run stops there. "
                f"Make room in {self._scratch.parent}, or set TMPDIR to another folder."
            )

    def _launch(self) -> None:
        self._launched += 1
        ours, theirs = self._context.Pipe()
        activity = self._context.RawValue(Activity, IDLE, 0, time.monotonic())
        log = self._scratch / f"worker-{self._launched}.log"
        process = self._context.Process(
            target=serve, args=(self._plan, theirs, self._guard_news, activity, log)
        )
        gc.freeze()  # or a forked worker's collector would scan, and so copy, all that it inherits
        try:
            process.start()
        except OSError as error:
            raise UsageError(f"cannot start a worker process: {error.strerror}. Try fewer --jobs.") from error
        finally:
            gc.unfreeze()
        theirs.close()
        self._workers.append(_Worker(process, ours, activity, log))

    def _deal(self, worker: _Worker) -> None:
        """Tops a worker up with whole cases: many at first, and fewer as the end nears."""
        per_case = self._plan.units_per_case
        share = min(max(len(self._queue) // (4 * self._jobs * per_case), 1), _MOST_CASES_DEALT) * per_case
        if worker.versions is None or worker.retiring or len(worker.pending) >= share:
            return
        units: list[int] = []
        while self._queue and (len(units) < share or self._queue[0] % per_case):
            units.append(self._queue.popleft())
        self._send(worker, units)

    def _send(self, worker: _Worker, units: list[int]) -> None:
        if units:
            worker.pending.extend(units)
            with suppress(OSError):  # it has died, which `_attend` will find
                worker.connection.send(units)

    def _attend(self, worker: _Worker) -> None:
        """Takes a worker's answers, and replaces it if it is dead or late."""
        hung_up = not self._receive(worker)
        unit, phase, since = worker.activity.unit, worker.activity.phase, worker.activity.since
        opening = worker.versions is None
        limit = max(self._timeout, _SETUP_SECONDS) if opening or PHASES[phase] == "load" else self._timeout
        late = (opening or unit != IDLE) and time.monotonic() - since > limit
        if not (late or hung_up or worker.retiring or not worker.process.is_alive()):
            return
        if hung_up:
            worker.process.join(1)  # for its own exit code
        late = late and worker.process.is_alive()
        self._bury(worker)
        kill_strays(worker.log)
        if not late:
            unit, phase, since = worker.activity.unit, worker.activity.phase, worker.activity.since
        cause = f"did not finish in {limit:g} s" if late else describe_exit(worker.process.exitcode)
        again: list[int] = []
        if worker.pending and worker.pending[0] == unit:
            result = self._charge(
                worker, "timeout" if late else "crash", phase, cause, time.monotonic() - since
            )
            if result.status == "crash" and not worker.fresh and unit not in self._unconfirmed:
                self._unconfirmed[unit], again = result, [unit]
            else:
                self._finish(unit, result)
        elif not worker.retiring:
            self._note_fruitless_death(worker, phase, cause, late)
        self._queue.extendleft(reversed(worker.pending))
        worker.pending.clear()
        worker.retiring = True
        if self._queue or opening or again:
            self._launch()
            self._send(self._workers[-1], again)

    def _finish(self, unit: int, result: Result) -> None:
        """A crash that does not repeat is still a fault of the backend, but perhaps not on this case."""
        crash = self._unconfirmed.pop(unit, None)
        if crash and result.status != "crash":
            result = structs.replace(crash, message=crash.message + _NOT_ALONE)
        self._finished.append(result)
        self._fruitless_deaths = 0

    def _receive(self, worker: _Worker) -> bool:
        """False once the worker's end of the connection is closed."""
        try:
            while worker.connection.poll():
                message = worker.connection.recv()
                if isinstance(message, UsageError):
                    raise message
                if isinstance(message, dict):
                    worker.versions = message
                    continue
                values, worker.retiring = message
                worker.fresh = False
                self._finish(worker.pending.popleft(), Result(*values))
        except (EOFError, OSError):
            return False
        return True

    def _charge(self, worker: _Worker, status: Status, phase: int, cause: str, seconds: float) -> Result:
        description, variant, backend = self._plan.unit(worker.pending.popleft())
        if PHASES[phase] == "load":
            status, cause = "error", f"opcheck could not make the case: {cause}"
        found = {"phase": PHASES[phase], "message": cause, "stderr": read_log(worker.log)}
        return make_result(description, backend, variant, status, seconds=round(seconds, 3), **found)

    def _note_fruitless_death(self, worker: _Worker, phase: int, cause: str, late: bool) -> None:
        """A worker that dies outside any case may have been killed from outside, so it is tried again."""
        self._fruitless_deaths += 1
        opening = worker.versions is None
        if (late and opening) or self._fruitless_deaths > 2 * self._jobs:
            what = (
                f"backend {self._plan.backends[phase]} cannot be opened" if opening else "workers keep dying"
            )
            raise UnavailableError(f"{what}: {cause}.\n{read_log(worker.log)}".rstrip())

    def _bury(self, worker: _Worker) -> None:
        """Ends the worker and all that it started, and takes its last answers."""
        pid = worker.process.pid
        if worker.process.is_alive():
            kill_tree(pid)
        kill_group(pid)
        worker.process.join()
        self._workers.remove(worker)
        with suppress(OSError):
            self._guard_news.send(-pid)
        with suppress(UsageError):
            self._receive(worker)
        worker.connection.close()
