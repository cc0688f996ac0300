"""Measures how long a call takes, and how fast memory can be copied."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from statistics import median
from time import perf_counter

import numpy as np

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Value
from opcheck.runner.jobs.bench.workloads import Workload
from opcheck.spec import dtypes
from opcheck.support.kit import BackendOptions, Prepared

_WARM_UP_CALLS = 2
_LEAST_CALLS, _MOST_CALLS = 5, 2000
_COPIED_BYTES = 1 << 26


def on_the_clock(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def median_seconds(measure: Callable[[], float], budget: float) -> float:
    """Repeats the measurement for about `budget` seconds."""
    for _ in range(_WARM_UP_CALLS):
        measure()
    times: list[float] = []
    deadline = perf_counter() + budget
    while len(times) < _LEAST_CALLS or (len(times) < _MOST_CALLS and perf_counter() < deadline):
        times.append(measure())
    return median(times)


def seconds_per_run(prepared: Prepared, inputs: list[Value], budget: float) -> tuple[float, bool]:
    """For a model that has run once. Also says whether the time is the GPU's, with the data already there."""
    resident = prepared.resident_timer()
    measure = resident or partial(on_the_clock, lambda: prepared.run(inputs))
    return median_seconds(measure, budget), bool(resident)


@cache
def host_bandwidth(threads: int) -> float:
    """Bytes read and written each second by a plain copy."""
    source = np.ones((threads, _COPIED_BYTES // threads), np.uint8)
    copy = np.zeros_like(source)
    with ThreadPoolExecutor(threads) as pool:
        measure = partial(on_the_clock, lambda: list(pool.map(np.copyto, copy, source)))
        return 2 * source.nbytes / median_seconds(measure, 0.2)


@cache
def gpu_bandwidth() -> float:
    shape = (2 * _COPIED_BYTES,)
    case = Workload("Identity", (shape, shape, shape)).case("large", dtypes.FLOAT32)
    prepared, inputs = open_backend("cuda", BackendOptions()).prepare(case.model), case.data_sets[0].inputs
    prepared.run(inputs)
    return 2 * 4 * shape[0] / seconds_per_run(prepared, inputs, 0.05)[0]
