"""Deals units of work to worker processes, and replaces a worker that dies or hangs."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ctypes import Structure, c_double, c_int64
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from opcheck.records import Result
from opcheck.runner.execution.examiner import Verdicts
from opcheck.runner.execution.host import SETUP_SECONDS, Setup
from opcheck.runner.execution.worker import Work, Worker
from opcheck.support import processes
from opcheck.support.errors import UsageError
from opcheck.support.kit import describe_exit

_TICK = 0.05
_GATHER = 0.008  # seconds for which a worker collects verdicts
_MOST_CASES_DEALT = 64
_NO_UNIT = -1


class _Activity(Structure):
    """The unit that a worker is making or judging, in shared memory, to be read after a crash."""

    _fields_ = (("unit", c_int64), ("since", c_double))


@dataclass
class _Member:
    setup: Setup
    process: BaseProcess
    connection: Connection
    activity: _Activity
    unanswered: set[int] = field(default_factory=set)
    ahead: int = 0  # units that it was dealt and has not begun
    told_to_settle: bool = False
    is_ready: bool = False


class Pool:
    """Use as a context manager: call `start`, then read `results`, as often as needed."""

    def __init__(self, work: Work, setup: Setup, jobs: int) -> None:
        self._work, self._setup, self._jobs = work, setup, jobs
        self._queue = deque[int]()
        self._members: list[_Member] = []
        self._versions: dict[str, str] | None = None
        self._finished: list[Result] = []
        self._suspects: set[int] = set()  # units on which a worker has died once
        self._fruitless_deaths = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self._members:  # their backends' processes end with the scratch folder
            processes.end(member.process)
            member.connection.close()

    def start(self) -> dict[str, str]:
        """Waits until a worker has opened every backend, and returns their versions. Raises `UsageError`."""
        for number in range(self._jobs):
            self._launch(self._setup.worker + number)
        while self._versions is None:
            self._attend()
        return self._versions

    def results(self, units: Iterable[int]) -> Iterator[list[Result]]:
        """Results in batches as they finish. A batch may be empty, so that a display can keep time."""
        self._queue.extend(units)
        for member in self._members:
            if member.is_ready:
                self._deal(member)
        while self._queue or any(member.unanswered for member in self._members):
            try:
                self._attend()
            finally:
                finished, self._finished = self._finished, []
                yield finished

    def _launch(self, number: int) -> None:
        ours, theirs = processes.context().Pipe()
        activity = processes.context().RawValue(_Activity, _NO_UNIT, 0)
        setup = replace(self._setup, worker=number, scratch=self._setup.scratch / f"worker-{number}")
        with theirs:
            process = processes.start(_serve, self._work, setup, theirs, activity)
        self._members.append(_Member(setup, process, ours, activity))

    def _attend(self) -> None:
        wait([member.connection for member in self._members], _TICK)
        limit = max(self._setup.timeout, SETUP_SECONDS)
        for member in list(self._members):
            if not (self._receive(member) and member.process.is_alive()):
                processes.has_ended(member.process, 1)
                self._replace(member, describe_exit(member.process.exitcode))
            elif member.activity.unit != _NO_UNIT and time.monotonic() - member.activity.since > limit:
                self._replace(member, f"did not finish in {limit:g} s")
            elif member.is_ready:
                self._deal(member)

    def _deal(self, member: _Member) -> None:
        """Tops a worker up with whole cases: many at first, and fewer as the end nears."""
        per_case = self._work.units_per_case
        share = min(max(len(self._queue) // (4 * self._jobs * per_case), 1), _MOST_CASES_DEALT) * per_case
        if member.ahead >= share or (member.told_to_settle and not self._queue):
            return
        units: list[int] = []
        while self._queue and (len(units) < share or self._queue[0] // per_case == units[-1] // per_case):
            units.append(self._queue.popleft())
        member.unanswered.update(units)
        member.ahead += len(units)
        member.told_to_settle = not units
        with suppress(OSError):  # it has died, as `_attend` will find
            member.connection.send(units)

    def _receive(self, member: _Member) -> bool:
        """False once the worker's end of the connection is closed."""
        try:
            while member.connection.poll():
                message = member.connection.recv()
                if isinstance(message, UsageError):
                    raise message
                if isinstance(message, dict):
                    member.is_ready, self._versions = True, message
                    continue
                begun, verdicts = message
                member.ahead -= begun
                for unit, result in verdicts:
                    member.unanswered.remove(unit)
                    self._finished.append(result)
                    self._fruitless_deaths = 0
        except (EOFError, OSError):
            return False
        return True

    def _replace(self, member: _Member, cause: str) -> None:
        """No backend runs in a worker, so its death is the fault of opcheck, the case or the machine."""
        processes.end(member.process)
        processes.kill_strays(member.setup.scratch)
        self._receive(member)
        member.connection.close()
        self._members.remove(member)
        unit = member.activity.unit
        if unit not in member.unanswered:
            self._fruitless_deaths += 1
            if self._fruitless_deaths > 2 * self._jobs:
                raise UsageError(
                    f"workers keep dying: {cause}. Try fewer --jobs, or a machine with more memory."
                )
        elif unit in self._suspects:
            member.unanswered.remove(unit)
            self._finished.append(self._work.unmade(unit, cause))
        self._suspects.add(unit)
        self._queue.extendleft(sorted(member.unanswered, reverse=True))
        self._launch(member.setup.worker)


class _Reporter:
    """A worker's end. Verdicts go in batches, since a message costs as much as judging a small case."""

    def __init__(self, parent: Connection, activity: _Activity) -> None:
        self._parent, self._activity = parent, activity
        self._begun, self._due = 0, 0.0
        self._verdicts: Verdicts = []

    def note(self, unit: int | None) -> None:
        self._activity.since, self._activity.unit = time.monotonic(), _NO_UNIT if unit is None else unit

    def add(self, verdicts: Verdicts, begun: int) -> None:
        self._verdicts += verdicts
        self._begun += begun
        if time.monotonic() > self._due:
            self.flush()

    def flush(self) -> None:
        if self._begun or self._verdicts:
            self._parent.send((self._begun, self._verdicts))
            self._begun, self._verdicts, self._due = 0, [], time.monotonic() + _GATHER


def _serve(work: Work, setup: Setup, parent: Connection, activity: _Activity) -> None:
    """Sends the backends' versions and then verdicts, or else a `UsageError`.

    An empty list of units asks for the verdicts that it is holding back.
    """
    setup.scratch.mkdir(parents=True, exist_ok=True)
    processes.print_to(setup.scratch / "worker.log", 1)
    line = _Reporter(parent, activity)
    worker = Worker(work, setup, line.note, line.flush)
    try:
        parent.send(worker.open())
        while True:
            if not parent.poll():
                line.flush()
            units = parent.recv()
            for unit in units:
                line.add(worker.do(unit), 1)
            if not units:
                line.add(worker.settle(), 0)
    except UsageError as error:
        line.flush()
        parent.send(error)
    except (EOFError, ConnectionError):  # the parent was killed
        pass
    finally:
        worker.close()
