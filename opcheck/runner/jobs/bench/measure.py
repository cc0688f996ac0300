"""Chooses workloads, checks each backend's answer, and times those that are right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, log

import numpy as np

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.jobs.bench import timing
from opcheck.runner.jobs.bench.enlarge import enlarged
from opcheck.runner.jobs.bench.workloads import WORKLOADS
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites import OFFICIAL
from opcheck.runner.suites.selection import choose, parse_selection
from opcheck.runner.variants import Skipped, make_variant
from opcheck.spec.dtypes import FLOAT32, DType
from opcheck.support.errors import UnsupportedError, error_message
from opcheck.support.kit import Backend
from opcheck.variant_table import RETYPE, VARIANTS

FLOAT_VARIANTS = {form.arguments[0]: name for name, form in VARIANTS.items() if form.maker == RETYPE}


@dataclass(frozen=True)
class Timing:
    seconds: float | None = None
    problem: str = ""  # why there is no time
    wrong: bool = False
    bandwidth_share: float | None = None
    resident: bool = False  # timed on the GPU, without the copies to and from it


@dataclass(frozen=True)
class Row:
    name: str
    size: str
    dtype: str
    timings: dict[str, Timing]  # by backend


def chosen_cases(
    ops: Sequence[str], sizes: Sequence[str], types: Sequence[DType]
) -> Iterator[tuple[Case, str, DType]]:
    """The standard workloads, or those of `ops`. An operator without one gets an official case, grown."""
    standard = {workload.op.lower() for workload in WORKLOADS}
    named = [name.strip() for text in ops for name in text.split(",") if name.strip()]
    others = [name for name in named if name.lower() not in standard]
    chosen = choose(OFFICIAL, parse_selection(others)) if others else None
    official = {case.op: case for case in reversed(chosen.cases if chosen else []) if not case.expanded}
    wanted = {name.lower() for name in (*named, *official)}
    for workload in WORKLOADS:
        if not named or workload.op.lower() in wanted:
            yield from ((workload.case(size, dtype), size, dtype) for size in sizes for dtype in types)
    for op, description in sorted(official.items()):
        if chosen and op.lower() not in standard:
            for dtype in types:
                yield from _from_official(replace(chosen.suite.load(description.name), name=op), sizes, dtype)


def _from_official(case: Case, sizes: Sequence[str], dtype: DType) -> Iterator[tuple[Case, str, DType]]:
    try:
        case = case if dtype is FLOAT32 else make_variant(case, FLOAT_VARIANTS[dtype.name])
    except Skipped:
        return
    for size in sizes:
        if sized := case if size == "small" else enlarged(case, size):
            yield sized, size, dtype


def measure(case: Case, backends: Mapping[str, Backend], threads: int, budget: float) -> dict[str, Timing]:
    data = case.data_sets[0]
    try:
        data = data if data.outputs else expect(case.model, data.inputs)
    except UndecidedError as error:
        return dict.fromkeys(backends, Timing(problem=f"cannot be checked: {error}"))
    return {name: _time(backend, case, data, threads, budget) for name, backend in backends.items()}


def _time(backend: Backend, case: Case, data: DataSet, threads: int, budget: float) -> Timing:
    try:
        prepared = backend.prepare(case.model)
        outputs = prepared.run(data.inputs)
        verdict = judge_random(case, data, outputs) or judge(case, data, outputs)
        if not verdict.passed:
            return Timing(problem=f"wrong answer: {verdict.message}", wrong=True)
        seconds, resident = timing.seconds_per_run(prepared, data.inputs, budget)
    except UnsupportedError:
        return Timing(problem="unsupported")
    except Exception as error:
        return Timing(problem=f"error: {error_message(error)}", wrong=True)
    moved = sum(value.nbytes for value in (*data.inputs, *data.outputs) if isinstance(value, np.ndarray))
    bandwidth = timing.gpu_bandwidth() if resident else timing.host_bandwidth(threads)
    return Timing(seconds, bandwidth_share=moved / seconds / bandwidth, resident=resident)


def mean_speedup(rows: Sequence[Row], backend: str, baseline: str) -> tuple[float, int] | None:
    """The geometric mean over the rows that both ran, and how many those are."""
    pairs = [(row.timings[baseline].seconds, row.timings[backend].seconds) for row in rows]
    logs = [log(base / own) for base, own in pairs if base and own]
    return (exp(sum(logs) / len(logs)), len(logs)) if logs else None
