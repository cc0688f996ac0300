"""Runs batches on this machine, in worker processes that each keep the backend open."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from opcheck.runner.jobs.fuzz.batch import Batch, Harvest, Runners, Target, fuzz_batch, open_runners
from opcheck.support import processes
from opcheck.support.errors import UsageError
from opcheck.support.kit import describe_exit

_TICK = 0.1


@dataclass(frozen=True)
class Lost:
    """A batch that ended its worker. No backend runs there, so opcheck or the machine is at fault."""

    cause: str


@dataclass
class _Hand:
    process: BaseProcess
    connection: Connection
    ticket: int | None = None  # of the batch that it works on


class Crew:
    """A context manager. Its processes end with it."""

    def __init__(self, target: Target, size: int) -> None:
        self._target, self._size = target, size
        self._hands: dict[int, _Hand] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._scratch = self._stack.enter_context(processes.guarded_folder())
        return self

    def __exit__(self, *_: object) -> None:
        for number in list(self._hands):
            self._dismiss(number)
        self._stack.close()

    @property
    def busy(self) -> int:
        return sum(hand.ticket is not None for hand in self._hands.values())

    @property
    def has_room(self) -> bool:
        return self.busy < self._size

    def submit(self, ticket: int, batch: Batch) -> None:
        number = next(n for n in range(self._size) if n not in self._hands or self._hands[n].ticket is None)
        if number not in self._hands:
            ours, theirs = processes.context().Pipe()
            with theirs:
                scratch = self._scratch / str(number)
                self._hands[number] = _Hand(
                    processes.start(_serve, self._target, number, theirs, scratch), ours
                )
        self._hands[number].ticket = ticket
        with suppress(OSError):  # it has died, as `finished` will find
            self._hands[number].connection.send(batch)

    def finished(self) -> Iterator[tuple[int, Harvest | Lost]]:
        """Waits a moment for batches to end. Raises a worker's `UsageError`."""
        working = {number: hand for number, hand in self._hands.items() if hand.ticket is not None}
        wait([hand.connection for hand in working.values()], _TICK)
        for number, hand in working.items():
            is_alive, reply = hand.process.is_alive(), None
            with suppress(EOFError, OSError):
                reply = hand.connection.recv() if hand.connection.poll() else None
            if isinstance(reply, UsageError):
                raise reply
            if reply is None and not is_alive:
                reply = Lost(describe_exit(hand.process.exitcode))
                self._dismiss(number)
                processes.kill_strays(self._scratch / str(number))
            if reply is not None and (ticket := hand.ticket) is not None:
                hand.ticket = None
                yield ticket, reply

    def _dismiss(self, number: int) -> None:
        hand = self._hands.pop(number)
        processes.end(hand.process)
        hand.connection.close()


def _serve(target: Target, number: int, parent: Connection, scratch: Path) -> None:
    scratch.mkdir(exist_ok=True)
    processes.print_to(scratch / "worker.log", 1)
    with open_runners(target, number, scratch) as runners, suppress(EOFError, ConnectionError):
        while True:
            batch = parent.recv()
            try:
                parent.send(harvest_of(batch, runners))
            except UsageError as error:
                parent.send(error)


def harvest_of(batch: Batch, runners: Runners) -> Harvest | Lost:
    """Raises `UsageError`."""
    try:
        return fuzz_batch(batch, runners)
    except UsageError:
        raise
    except Exception:
        return Lost(traceback.format_exc(limit=-3).strip())
