"""Checks each backend's answer, and times those that are right."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from opcheck.runner.cases.case import Case
from opcheck.runner.jobs.bench import limits, timing
from opcheck.runner.jobs.bench.workloads import Workload
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.randomness import judge_random
from opcheck.support.errors import UnsupportedError, error_message
from opcheck.support.kit import Backend, MachineError, Prepared


@dataclass(frozen=True)
class Timing:
    seconds: float | None = None
    problem: str = ""  # why there is no time
    wrong: bool = False
    bandwidth_share: float | None = None
    resident: bool = False  # timed on the GPU, without the copies to and from it
    first_seconds: float | None = None  # to prepare the model and run it once
    peak_share: float | None = None  # of a whole model: its float32 products, against the CPU's peak


@dataclass(frozen=True)
class Row:
    name: str
    size: str
    dtype: str
    timings: dict[str, Timing]  # by backend


@dataclass(frozen=True)
class Bench:
    backends: Mapping[str, Backend]  # ratios are against the last
    threads: int
    budget: float  # seconds for each result

    def rows(self, workload: Workload, sizes: Sequence[str]) -> Iterator[Row]:
        for size in sizes:
            try:
                case = workload.case(size, partial(_runs, list(self.backends.values())[-1]))
            except Exception as error:
                timings = dict.fromkeys(self.backends, Timing(problem=f"no case: {error_message(error)}"))
            else:
                timings = self.timings(case)
            yield Row(workload.name, size, workload.dtype.name, timings)

    def timings(self, case: Case, flops: int = 0) -> dict[str, Timing]:
        return {name: self._time(backend, case, flops) for name, backend in self.backends.items()}

    def _time(self, backend: Backend, case: Case, flops: int) -> Timing:
        data = case.data_sets[0]
        try:
            start = perf_counter()
            with _prepared(backend, case) as prepared:
                outputs = prepared.run(data.inputs)
                first = perf_counter() - start
                if fault := _fault(case, outputs):
                    return Timing(problem=f"wrong answer: {fault}", wrong=True)
                del outputs  # so that the backend can use their memory again
                seconds, resident = timing.seconds_per_run(prepared, data.inputs, self.budget)
                # The later calls are those that were timed, and they may take another path than the first.
                if fault := _fault(case, prepared.run(data.inputs)):
                    return Timing(problem=f"wrong answer: after the first call, {fault}", wrong=True)
        except (UnsupportedError, MachineError):
            return Timing(problem="unsupported")
        except Exception as error:
            return Timing(problem=f"error: {error_message(error)}", wrong=True)
        moved = sum(value.nbytes for value in (*data.inputs, *data.outputs) if isinstance(value, np.ndarray))
        bandwidth = limits.gpu_bandwidth() if resident else limits.host_bandwidth(self.threads)
        peak = limits.peak_flops(self.threads) if flops and not resident else None
        return Timing(
            seconds,
            bandwidth_share=moved / seconds / bandwidth,
            resident=resident,
            first_seconds=first,
            peak_share=peak and flops / seconds / peak,
        )


def _fault(case: Case, outputs: object) -> str:
    data = case.data_sets[0]
    return (judge_random(case, data, outputs) or judge(case, data, outputs)).message


@contextmanager
def _prepared(backend: Backend, case: Case) -> Iterator[Prepared]:
    prepared = backend.prepare(case.model)
    try:
        yield prepared
    finally:
        prepared.release()


def _runs(backend: Backend, case: Case) -> bool:
    with _prepared(backend, case) as prepared:
        return bool(prepared.run(case.data_sets[0].inputs))
