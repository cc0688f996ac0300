"""The process in which a machine does a job's batches. It ends with its Dask worker, or when left idle."""

import os
import pickle
import select
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from opcheck.support.cache import source_digest
from opcheck.support.errors import UsageError
from opcheck.support.machine import hardware, share_cores, usable_cores
from opcheck.support.processes import guarded_folder

_IDLE_SECONDS = 120  # after which the command that submitted the job must have been killed
_MOST_WORKERS = 4096


def main(source: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(*message: object) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        try:
            job, batch = pickle.load(requests)
            if source_digest() != source:
                raise UsageError("its opcheck is not the one that started the run. Install the same on both.")
            _serve(job, batch, requests, reply)
        except UsageError as error:
            reply("refused", str(error))


def _serve(pickled: bytes, batch: bytes, requests: BinaryIO, reply: Callable[..., None]) -> None:
    dask_worker = os.getppid()

    def end_if_orphaned() -> None:
        if os.getppid() != dask_worker:
            raise EOFError

    share_cores(usable_cores())  # a Dask thread stands for one core
    with ExitStack() as stack:
        folder = stack.enter_context(guarded_folder())
        number = stack.enter_context(_place_on_machine())
        parcel, job = pickle.loads(pickled)
        parcel.unpack(folder / "files")
        from opcheck.runner.jobs.cluster.client import Machine, Outcome, shared_versions

        started = time.monotonic()
        versions, do = stack.enter_context(pickle.loads(job).open(Machine(folder, number, end_if_orphaned)))
        facts: tuple[Any, ...] = shared_versions() | versions, hardware(), time.monotonic() - started
        while True:
            started, asked = time.monotonic(), pickle.loads(batch)
            value = None if asked is None else do(asked)
            reply("done", pickle.dumps(Outcome(value, time.monotonic() - started, *facts)))
            if not select.select([requests], [], [], _IDLE_SECONDS)[0]:
                return
            _, batch = pickle.load(requests)


@contextmanager
def _place_on_machine() -> Iterator[int]:
    """The lowest number that no other child holds. Of several GPUs, it leaves this process that one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = [str(n) for n, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    gpus = found if visible is None else [name.strip() for name in visible.split(",")]
    name = f"opcheck-places-{os.getuid()}-{'-'.join(gpus).replace('/', '')[:128]}.lock"
    with os.fdopen(
        os.open(Path(tempfile.gettempdir(), name), os.O_RDWR | os.O_CREAT, 0o600), "wb", 0
    ) as places:
        for number in range(_MOST_WORKERS):
            places.seek(number)
            with suppress(BlockingIOError, PermissionError):
                os.lockf(places.fileno(), os.F_TLOCK, 1)  # held until this process ends, however it does
                break
        if len(gpus) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
        yield number


if __name__ == "__main__":
    main(sys.argv[1])
