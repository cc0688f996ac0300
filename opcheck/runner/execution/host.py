"""A backend in a process of its own. It is sent models and inputs, and never sees an expected value.

So nothing that a backend does to its process, such as forking, flushing subnormals or closing descriptors,
reaches the judge or another backend.
"""

import faulthandler
import os
import pickle
import selectors
import shutil
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, c_int8
from dataclasses import dataclass, replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, BinaryIO, get_args

from onnx import ModelProto

from opcheck.records import Phase
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case
from opcheck.runner.execution.answer import Answer, ask
from opcheck.runner.execution.log import Log
from opcheck.support import processes
from opcheck.support.errors import UnavailableError, UsageError, error_message
from opcheck.support.kit import BackendOptions, describe_exit

SETUP_SECONDS = 300  # the least time allowed for opening a backend, or for making a case

_PHASES: tuple[Phase, ...] = get_args(Phase)
_TICK = 0.02
_NOTICE_SECONDS = 10
_CUT_OFF = 87  # the exit code of a process that can no longer answer
_M_PERTURB = -6
_DIRT = 0xA5
_PROTOCOL = 4  # 5 would hand a backend read-only inputs


@dataclass(frozen=True)
class Setup:
    """What all the backends of one worker share."""

    options: BackendOptions
    timeout: float  # seconds for one case
    scratch: Path
    worker: int = 0  # by which a backend may choose among several devices
    dirty_memory: bool = False  # what `malloc` gives is never zeros


class _NoReplyError(Exception):
    def __init__(self, cause: str, late: bool) -> None:
        super().__init__(cause)
        self.late = late


class Host:
    """Its process starts when it is needed, and again after it has died or been closed."""

    def __init__(self, name: str, setup: Setup, on_wait: Callable[[], None] = lambda: None) -> None:
        self.name = name
        self._on_wait = on_wait  # called now and then while the backend takes its time
        self.seconds_to_open = 0.0
        self._setup = setup
        self._process: BaseProcess | None = None
        self._versions: dict[str, str] | None = None
        self._phase = processes.context().RawValue(c_int8)  # in shared memory, to be read after a crash

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, dirty_memory: bool = False) -> None:
        """Begins to open the backend, and does not wait."""
        self._setup.scratch.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(dir=self._setup.scratch))
        self._log = Log(self._folder.with_suffix(".log"))
        self._socket, theirs = socket.socketpair()
        self._started = time.monotonic()
        setup = replace(self._setup, dirty_memory=dirty_memory)
        with theirs:
            self._process = processes.start(_serve, self.name, setup, theirs, self._phase, self._folder)
        self._socket.settimeout(SETUP_SECONDS)  # for a message that stops halfway
        self._stream = self._socket.makefile("rwb")
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def versions(self) -> dict[str, str]:
        """Waits until the backend is open. Raises `UsageError` if it cannot be."""
        for last_try in (False, True):  # a process that dies here may have been killed from outside
            if self._versions is not None:
                break
            if self._process is None:
                self.start()
            try:
                reply = self._wait_until_open()
            except _NoReplyError as error:
                printed = self._bury()
                if error.late or last_try:
                    message = f"backend {self.name} cannot be opened: {error}.\n{printed}"
                    raise UnavailableError(message.rstrip()) from error
                continue
            if isinstance(reply, str):
                raise UnavailableError(f"{reply}\n{self._bury()}".rstrip())
            self._versions, self.seconds_to_open = reply, time.monotonic() - self._started
            self._log.take()
        return self._versions or {}

    def ask(self, case: Case, with_sources: bool = False) -> Answer:
        """A crash or a hang is an answer like any other. Its phase is `load` if the case had not begun."""
        self.versions()
        self._phase.value = _PHASES.index("load")
        feeds = [data_set.inputs for data_set in case.data_sets]
        started = time.monotonic()
        try:
            with suppress(OSError):  # it has died, as the wait will find
                _send(self._stream, (case.model.SerializeToString(), feeds, with_sources))
            answer: Answer = self._receive(self._setup.timeout)
        except _NoReplyError as error:
            return Answer(
                stopped="timeout" if error.late else "crash",
                phase=_PHASES[self._phase.value],
                message=str(error),
                seconds=round(time.monotonic() - started, 3),
                stderr=self._bury(),
            )
        answer.stderr = self._log.take() + answer.stderr
        if answer.poisoned:
            self.close()
        return answer

    def close(self) -> None:
        if self._process is None:
            return
        processes.end(self._process)
        self._process = self._versions = None
        for resource in (self._selector, self._stream, self._socket, self._log):
            with suppress(OSError):
                resource.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _bury(self) -> str:
        """Ends the process and all that it started. Returns its last words."""
        processes.kill_strays(self._log.path)
        printed = self._log.take()
        self.close()
        return printed

    def _wait_until_open(self) -> Any:
        limit = max(self._setup.timeout, SETUP_SECONDS)
        if not self._wait(min(self._setup.timeout, _NOTICE_SECONDS)) and not self._setup.worker:
            print(f"Waiting up to {limit:g} s for backend {self.name} to open.", file=sys.stderr, flush=True)
        return self._receive(limit)

    def _wait(self, seconds: float) -> bool:
        """Whether the process spoke or ended in time."""
        assert self._process
        deadline = time.monotonic() + seconds
        while not self._selector.select(_TICK):
            self._on_wait()
            self._log.trim()
            if not self._process.is_alive():
                # What it forked may still hold the socket open, so reading could wait for ever.
                self._socket.shutdown(socket.SHUT_RD)
            elif time.monotonic() > deadline:
                return False
        return True

    def _receive(self, seconds: float) -> Any:
        assert self._process
        if not self._wait(seconds):
            raise _NoReplyError(f"did not finish in {seconds:g} s", late=True)
        try:
            return pickle.load(self._stream)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            cause = "closed or wrote to a descriptor that belongs to opcheck"
            if processes.has_ended(self._process, 5) and self._process.exitcode != _CUT_OFF:
                cause = describe_exit(self._process.exitcode)
            raise _NoReplyError(cause, late=False) from error


def _send(stream: Any, message: object) -> None:
    pickle.dump(message, stream, _PROTOCOL)
    stream.flush()


def _serve(name: str, setup: Setup, connection: socket.socket, phase: Any, folder: Path) -> None:
    """Sends the backend's versions, or why it cannot be opened. Then answers each question."""
    log = folder.with_suffix(".log")
    processes.print_to(log, 1, 2)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    faulthandler.enable(all_threads=False)
    tempfile.tempdir = str(folder)
    os.environ.update({"TMPDIR": str(folder), processes.MARK: str(log), "OPCHECK_WORKER": str(setup.worker)})
    if setup.dirty_memory:
        os.environ["MALLOC_PERTURB_"] = str(_DIRT)  # for the programs that a backend starts
        with suppress(AttributeError, TypeError):  # only glibc has this
            CDLL(None).mallopt(_M_PERTURB, _DIRT)
    code = _CUT_OFF
    try:
        _answer_all(name, setup.options, connection.makefile("rwb"), phase, folder)  # type: ignore[arg-type]
    except (EOFError, OSError):
        pass
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        code = 1
        traceback.print_exc()
    finally:
        os._exit(code)  # a backend's threads and destructors could hang an orderly exit


def _answer_all(name: str, options: BackendOptions, stream: BinaryIO, phase: Any, folder: Path) -> None:
    pid = os.getpid()

    def end_if_forked() -> None:
        if os.getpid() != pid:  # the backend forked, and its child has come back here
            os._exit(0)

    def on_phase(entered: Phase) -> None:
        end_if_forked()
        phase.value = _PHASES.index(entered)

    reply: object
    try:
        backend = open_backend(name, options)
        reply = backend.versions()
    except UsageError as error:
        reply = str(error)
    except Exception as error:
        reply = f"backend {name} cannot be opened: {error_message(error)}"
    while True:
        end_if_forked()
        _send(stream, reply)
        reply = None
        model, feeds, with_sources = pickle.load(stream)
        model = ModelProto.FromString(model)
        if not os.access(folder, os.F_OK):
            folder.mkdir(parents=True)
        reply = ask(backend, model, feeds, with_sources, on_phase)
        del model, feeds
