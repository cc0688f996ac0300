"""Asks independent implementations whether they agree with a case, in a process that is free to crash."""

import multiprocessing
import os
import signal
import warnings
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from opcheck.runner.backends import open_backend
from opcheck.runner.backends.protocol import BackendOptions
from opcheck.runner.case import Case
from opcheck.runner.execute import run_case
from opcheck.runner.pool import start_method
from opcheck.runner.suites.encoding import decode, encode
from opcheck.runner.suites.matrix.restate import restatements
from opcheck.runner.suites.protocol import Description

# Both run an operator's function body where they have no kernel for it.
WITNESSES = ("onnxruntime", "reference")

_PATIENCE = 120  # seconds; far more than any answer takes, so that load does not change a standing


def agrees(case: Case) -> bool:
    """Whether a witness gives the case's expected values."""
    return any(_ask(witness, case) for witness in WITNESSES) or _ask("restated", case)


def _ask(witness: str, case: Case) -> bool:
    connection, process = _session(os.getpid())
    with suppress(EOFError, OSError):
        connection.send((witness, encode(case)))
        if connection.poll(_PATIENCE):
            return connection.recv()
    process.kill()
    process.join()
    _session.cache_clear()
    return False


@cache
def _session(owner: int) -> tuple[Connection, Any]:
    """Keyed by the process that asks, so that a forked one does not share its parent's."""
    context: Any = multiprocessing.get_context(start_method())
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, ours), daemon=True)
    process.start()
    theirs.close()
    return ours, process


def _serve(connection: Connection, other_end: Connection) -> None:
    other_end.close()  # so that this process ends when the one that asks does
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # dying of Ctrl-C would be cached as a disagreement
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    backends = {name: open_backend(name, BackendOptions(threads=1)) for name in WITNESSES}
    while True:
        witness, blob = connection.recv()
        case = decode(blob)
        backend = backends.get(witness, backends["onnxruntime"])
        forms = [case] if witness in backends else restatements(case)
        runs = (run_case(form, backend, witness, description=Description(case.name, "")) for form in forms)
        connection.send(any(run.result.status == "pass" for run in runs))
