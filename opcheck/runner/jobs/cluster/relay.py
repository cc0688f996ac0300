"""What runs inside a Dask worker: it keeps a child process for each of its threads, and passes bytes on."""

import pickle
import subprocess
import sys
from contextlib import suppress
from threading import Lock
from typing import Any

Reply = tuple[str, Any]  # ("done", bytes), ("refused", cause), ("lost", cause) or ("unprepared", None)

_lock = Lock()
_children: dict[subprocess.Popen[bytes], str] = {}  # with the token of the job that each serves
_idle: set[subprocess.Popen[bytes]] = set()


def attend(token: str, source: str, job: bytes | None, batch: bytes) -> Reply:
    """`job` is needed only to start a child. `source` is the digest of the opcheck that pickled it."""
    with _lock:
        for gone in [child for child in _idle if child.poll() is not None]:
            _forget(gone)
        child = next((child for child in _idle if _children[child] == token), None)
        if is_new := child is None:
            if job is None:
                return "unprepared", None
            command = [sys.executable, "-P", "-m", f"{__package__}.child", source]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            _children[child] = token
        assert child and child.stdin and child.stdout
        _idle.discard(child)
    try:
        with suppress(OSError):  # it has ended, and its reply may say why
            pickle.dump((job if is_new else None, batch), child.stdin)
            child.stdin.flush()
        reply: Reply = pickle.load(child.stdout)
    except (EOFError, pickle.UnpicklingError):
        reply = "lost", f"opcheck's process ended with code {child.wait()}; the worker's log may say why"
    with _lock:
        if reply[0] == "done":
            _idle.add(child)
        else:
            _forget(child)
    return reply


def stop(token: str) -> None:
    with _lock:
        for child in [child for child, own in _children.items() if own == token]:
            child.kill()  # its guard then ends what it started, and removes its files
            if child in _idle:
                _forget(child)


def _forget(child: subprocess.Popen[bytes]) -> None:
    _idle.discard(child)
    del _children[child]
    child.kill()
    with suppress(OSError), child:  # which closes its pipes, and waits
        pass
