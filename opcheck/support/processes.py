"""Starts processes, and makes sure that they end with the run, even if the run is killed outright."""

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from opcheck.support.errors import UsageError

MARK = "OPCHECK_WORKER_LOG"  # in the environment of all that a backend starts


def context() -> Any:
    method = os.environ.get("OPCHECK_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")
    if method not in (known := multiprocessing.get_all_start_methods()):
        raise UsageError(f"OPCHECK_START_METHOD is {method!r}, and must be one of {', '.join(known)}.")
    return multiprocessing.get_context(method)


def start(target: Callable[..., None], *arguments: object) -> BaseProcess:
    process = context().Process(target=_run_apart, args=(target, *arguments))
    gc.freeze()  # or a forked process's collector would scan, and so copy, all that it inherits
    try:
        process.start()
    except OSError as error:
        raise UsageError(f"cannot start a worker process: {error.strerror}. Try fewer --jobs.") from error
    finally:
        gc.unfreeze()
    return process


def _run_apart(target: Callable[..., None], *arguments: object) -> None:
    """Leads a new process group: Ctrl-C reaches only the parent, and one signal ends all descendants."""
    if sys.platform != "win32":
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN if sys.platform == "win32" else signal.SIG_DFL)
    target(*arguments)


def print_to(log: Path, *streams: int) -> None:
    """Sends these descriptors to a file. That also marks the process for `kill_strays`."""
    handle = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in streams:
        os.dup2(handle, stream)
    if handle not in streams:
        os.close(handle)


def has_ended(process: BaseProcess, patience: float) -> bool:
    """Polls, since `join` would wait without end for a process that has closed its descriptors."""
    deadline = time.monotonic() + patience
    while process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.001)
    return not process.is_alive()


def end(process: BaseProcess) -> None:
    """Kills the process and its group."""
    assert process.pid
    _kill_group(process.pid)
    process.kill()
    process.join()


def kill_tree(pid: int) -> None:
    """Kills a process, its group, and descendants that left the group."""
    import psutil

    tree = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts nothing new meanwhile
        tree = [root, *root.children(recursive=True)]
    for process in tree:
        _kill_group(process.pid)
        with suppress(psutil.Error):
            process.kill()
    _kill_group(pid)


def kill_strays(logs: Path) -> None:
    """Kills all that prints to a log, or to any log in a folder, or was started by a backend that did.

    Nothing else links a process in a session of its own to a backend that is dead.
    """
    import psutil

    began = psutil.Process().create_time()

    def is_stray(process: psutil.Process) -> bool:
        if process.create_time() < began:
            return False
        marks = [file.path for file in process.open_files() if file.fd in (1, 2)]
        return any(Path(mark).is_relative_to(logs) for mark in [*marks, process.environ().get(MARK, "")])

    kill_matching(is_stray)


def kill_matching(fits: Callable[[Any], bool]) -> None:
    """Kills the tree of each other process that fits, as a `psutil.Process`."""
    import psutil

    seen = {os.getpid()}
    again = True
    while again:  # one may start another while we look
        fresh, again = set(psutil.pids()) - seen, False
        seen |= fresh
        for pid in fresh:
            with suppress(psutil.Error, OSError):
                if fits(psutil.Process(pid)):
                    kill_tree(pid)
                    again = True


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


@contextmanager
def guarded_folder() -> Iterator[Path]:
    """A folder for logs and temporary files. It goes at the end, with every process that logs to it."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="opcheck-")).resolve()
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder: {error}. Set TMPDIR to one with room.") from error
    news, ours = context().Pipe(duplex=False)
    guard = start(_stand_guard, os.getpid(), news, folder)
    news.close()
    try:
        yield folder
    finally:
        with ours, suppress(OSError):
            ours.send(None)
        guard.join(10)


def _stand_guard(parent: int, news: Any, folder: Path) -> None:
    """A process of its own, so that it outlives a parent that is killed."""
    import psutil  # noqa: F401  now, so that the end of a run need not wait for it

    with suppress(EOFError, OSError):
        while os.getppid() == parent and not news.poll(0.1):
            pass
    kill_strays(folder)
    shutil.rmtree(folder, ignore_errors=True)
