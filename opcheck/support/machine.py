"""What this machine offers: its cores, and the facts that a run's header records."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *_quotas()])


def _quotas(root: Path = Path("/")) -> Iterator[int]:
    """The cores that each control group around this process may use. A container's limit is one of these."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for part in (inside := Path(group.lstrip("/")), *inside.parents):
                folder = root / "sys/fs/cgroup" / controllers / part
                with suppress(OSError, ValueError):  # no such limit, or "max"
                    quota, period = (int(n) for name in names for n in (folder / name).read_text().split())
                    if quota > 0:
                        yield math.ceil(quota / period)


def threads_each(jobs: int) -> int:
    return max(1, usable_cores() // jobs)


def share_cores(jobs: int) -> None:
    """Stops each worker's BLAS from starting a thread for every core. Call it before NumPy is imported."""
    if not any(name in os.environ for name in _THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads_each(jobs))))


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from giving each large array back to the system, and faulting in the next."""
    from ctypes import CDLL

    def keep(size: int) -> None:
        with suppress(AttributeError, TypeError):  # only glibc has this
            CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            CDLL(None).mallopt(_M_TRIM_THRESHOLD, size)
            CDLL(None).malloc_trim(0)

    keep(256 << 20)
    try:
        yield
    finally:
        keep(64 << 20)  # as high as glibc goes by itself


def hardware() -> dict[str, str]:
    cpu = platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = match[1]
    return {"cpu": cpu, "cores": str(usable_cores()), "system": f"{platform.system()} {platform.machine()}"}
