"""Measures how long a call takes."""

from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter, process_time, sleep

from opcheck.runner.cases.case import Value
from opcheck.support.kit import Prepared

_LEAST_CALLS, _MOST_CALLS = 5, 2000
_PATIENCE = 0.3  # seconds past the budget, after which a slow call is not repeated for the median's sake
_GLANCE, _MOST_GLANCES = 0.004, 250


def on_the_clock(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def wait_until_idle() -> None:
    """A runtime's threads spin for a while after a call, and would take cores from whatever is timed next."""
    for _ in range(_MOST_GLANCES):
        before = process_time()
        sleep(_GLANCE)
        if process_time() - before < _GLANCE / 10:
            return


def median_seconds(measure: Callable[[], float], budget: float) -> float:
    """Repeats the measurement for about `budget` seconds."""
    wait_until_idle()
    start, times = perf_counter(), [measure()]
    while len(times) < _MOST_CALLS and perf_counter() - start < budget + _PATIENCE * (
        len(times) < _LEAST_CALLS
    ):
        times.append(measure())
    return median(times)


def seconds_per_run(prepared: Prepared, inputs: list[Value], budget: float) -> tuple[float, bool]:
    """For a model that has run once. Also says whether the time is the GPU's, with the data already there."""
    resident = prepared.resident_timer()
    measure = resident or partial(on_the_clock, lambda: prepared.run(inputs))
    return median_seconds(measure, budget), bool(resident)
