"""`opcheck bench`."""

import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from opcheck.cli import options
from opcheck.cli.declare import as_command, flag, option
from opcheck.support.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from opcheck.runner.jobs.bench.measure import Row, Timing

_CELL = 27


@as_command
@options.backend(help="Ratios are against the last.")
@options.python
@options.ops()
@option("--dtype", default="float32", metavar="T,U", help="float16, bfloat16, float32, float64.")
@option("--size", default="small,large", metavar="S,...", help="small, large, odd.")
@option("--threads", type=click.IntRange(1), metavar="N", help="By default, one a core.")
@option("--seconds", type=click.FloatRange(0), default=0.3, metavar="S", help="To spend timing each result.")
@flag("--json", "as_json", help="One JSON object a line.")
def command(
    backend: tuple[str, ...],
    python: str | None,
    ops: tuple[str, ...],
    dtype: str,
    size: str,
    threads: int | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Time operators on backends, by default c and onnxruntime or numpy. A wrong result is not timed."""
    from opcheck.runner.backends import open_backend
    from opcheck.runner.jobs.bench.measure import FLOAT_VARIANTS, Row, chosen_cases, mean_speedup, measure
    from opcheck.runner.jobs.bench.workloads import SIZES
    from opcheck.spec import dtypes
    from opcheck.support.kit import BackendOptions
    from opcheck.support.machine import usable_cores
    from opcheck.support.text import one_line

    types = [dtypes.BY_NAME[name] for name in _choices("--dtype", dtype, ("float32", *FLOAT_VARIANTS))]
    sizes, threads = _choices("--size", size, SIZES), threads or usable_cores()
    names = options.backends_of(backend or ["c,onnxruntime" if find_spec("onnxruntime") else "c,numpy"])
    backends = {name: open_backend(name, BackendOptions(threads, python=python)) for name in names}
    rows: list[Row] = []
    for case, case_size, case_type in chosen_cases(ops, sizes, types):
        if not rows and not as_json:
            print(f"Median time, speed-up over {one_line(names[-1])}, and share of a plain copy's bandwidth.")
            print(f"{'':42}" + "".join(f"{one_line(name, _CELL - 1):>{_CELL}}" for name in names))
        rows.append(
            row := Row(case.name, case_size, case_type.name, measure(case, backends, threads, seconds))
        )
        print(json.dumps(asdict(row)) if as_json else _line(row, names[-1]), flush=True)
    if not rows:
        raise UsageError("nothing to time: those operators have no workload of that size and dtype.")
    if not as_json:
        for name in names[:-1]:
            for each in sizes:
                if mean := mean_speedup([row for row in rows if row.size == each], name, names[-1]):
                    print(f"{one_line(name)}, {each}: {mean[0]:.2f}x in geometric mean over {mean[1]}")
        if any(timing.resident for row in rows for timing in row.timings.values()):
            print("* by the GPU's clock, with the data already there")
    sys.exit(int(any(timing.wrong for row in rows for timing in row.timings.values())))


def _choices(option: str, text: str, allowed: tuple[str, ...]) -> list[str]:
    words = list(dict.fromkeys(text.lower().replace(",", " ").split())) or [text]
    for word in words:
        if word not in allowed:
            raise UsageError(
                f"{option} takes {', '.join(allowed)}, not {word!r}.{did_you_mean(word, allowed)}"
            )
    return words


def _line(row: "Row", baseline: str) -> str:
    from opcheck.support.text import one_line

    cells = "".join(f"{_cell(timing, row.timings[baseline]):>{_CELL}}" for timing in row.timings.values())
    notes = [
        f"\n    {one_line(name)}: {one_line(t.problem)}"
        for name, t in row.timings.items()
        if ":" in t.problem
    ]
    return f"{row.name:26} {row.size:6} {row.dtype:8}{cells}{''.join(notes)}"


def _cell(timing: "Timing", baseline: "Timing") -> str:
    if timing.seconds is None:
        return timing.problem.partition(":")[0]
    time = f"{timing.seconds * 1e3:.2f} ms" if timing.seconds >= 1e-3 else f"{timing.seconds * 1e6:.1f} us"
    ratio = f"{baseline.seconds / timing.seconds:.2f}x" if baseline.seconds else ""
    return f"{'*' * timing.resident}{time} {ratio:>7} {timing.bandwidth_share:5.0%}"
