"""Makes sure that workers, and all that they start, end with the run, even if the run is killed outright."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

MARK = "OPCHECK_WORKER_LOG"  # in the environment of all that a worker starts


def leave_terminal_group() -> None:
    """Leads a new process group: Ctrl-C reaches only the parent, and one signal ends all descendants."""
    if sys.platform != "win32":
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN if sys.platform == "win32" else signal.SIG_DFL)


def kill_tree(pid: int) -> None:
    """Kills a process, its group, and descendants that left the group."""
    import psutil

    tree = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts nothing new meanwhile
        tree = [root, *root.children(recursive=True)]
    for process in tree:
        kill_group(process.pid)
        with suppress(psutil.Error):
            process.kill()
    kill_group(pid)


def kill_strays(logs: Path) -> None:
    """Kills what a dead worker started in sessions of their own, given its log or the folder of all logs.

    Nothing links those to the worker any more, except the environment or the output that they inherited.
    """
    import psutil

    began = psutil.Process().create_time()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.create_time() >= began:
                marks = [file.path for file in process.open_files() if file.fd in (1, 2)]
                marks.append(process.environ().get(MARK, ""))
                if any(Path(mark).is_relative_to(logs) for mark in marks):
                    kill_tree(pid)


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def stand_guard(news: Connection, writing_end: Connection, scratch: Path) -> None:
    """Cleans up when the parent's end of `news` closes.

    Each worker sends its pid, and the parent sends minus that pid once the worker is gone.
    This is a process of its own because a thread cannot act while a hung backend holds the interpreter.
    """
    leave_terminal_group()
    writing_end.close()
    alive: set[int] = set()
    with suppress(EOFError):
        while True:
            pid = news.recv()
            if pid > 0:
                alive.add(pid)
            else:
                alive.discard(-pid)
    for pid in alive:
        kill_tree(pid)
    kill_strays(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


def describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"killed by signal {-code}"
