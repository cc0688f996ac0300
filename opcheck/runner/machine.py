"""What this machine offers: its cores, and the facts that a run's header records."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads_each(jobs: int) -> int:
    return max(1, usable_cores() // jobs)


def share_cores(jobs: int) -> None:
    """Stops each worker's BLAS from starting a thread for every core. Call it before NumPy is imported."""
    if not any(name in os.environ for name in _THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads_each(jobs))))


def hardware() -> dict[str, str]:
    cpu = platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = match[1]
    return {"cpu": cpu, "cores": str(usable_cores()), "system": f"{platform.system()} {platform.machine()}"}
