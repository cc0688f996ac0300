"""`opcheck bench`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import options
from opcheck.cli.declare import PATH, as_command, flag, option
from opcheck.cli.model import model_inputs
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.support.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from opcheck.runner.jobs.bench.measure import Row, Timing

_CELL, _NAME = 27, 30
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_WORST = 10  # rows, and any more that are slow


@as_command
@click.argument("models", metavar="[MODEL.onnx]...", type=PATH, nargs=-1)
@options.backend(help="Ratios are against the last.")
@options.python
@options.ops("Operators or domains. By default, all of ONNX's operators.")
@option("--dtype", metavar="T,U", help="float16, bfloat16, float32 (the default), float64.")
@option("--size", metavar="S,...", help="small, large (the default), odd.")
@option("--threads", type=click.IntRange(1), metavar="N", help="By default, one a core.")
@option(
    "--seconds", type=click.FloatRange(0), metavar="S", help="To time each result: 0.1, or 2 for a model."
)
@flag("--json", "as_json", help="One JSON object a line.")
@model_inputs
def command(
    models: tuple[Path, ...],
    backend: tuple[str, ...],
    python: str | None,
    ops: tuple[str, ...],
    dtype: str | None,
    size: str | None,
    threads: int | None,
    seconds: float | None,
    as_json: bool,
    inputs: Path | None,
    shape: tuple[str, ...],
    seed: int,
) -> None:
    """Time operators or whole models, by default on c, numpy and onnxruntime. A wrong result is not timed."""
    if models and (ops or dtype or size):
        raise UsageError("--ops, --dtype and --size choose operators. Leave them out to time a model.")
    if not models and (inputs or shape or seed):
        raise UsageError("--inputs, --shape and --seed are for a model. Name its file.")

    from opcheck.support.machine import share_cores, usable_cores

    threads = threads or usable_cores()
    share_cores(max(usable_cores() // threads, 1))  # so that NumPy's BLAS has as many threads

    from opcheck.runner.backends import open_backend
    from opcheck.runner.jobs.bench.measure import Bench
    from opcheck.runner.jobs.bench.whole_model import model_row
    from opcheck.runner.jobs.bench.workloads import SIZES, workloads
    from opcheck.spec import dtypes
    from opcheck.support.kit import BackendOptions

    types = [dtypes.BY_NAME[name] for name in _choices("--dtype", dtype, _FLOATS, "float32")]
    sizes = _choices("--size", size, SIZES, "large")
    names = options.backends_of(backend or ["c,numpy" + ",onnxruntime" * bool(find_spec("onnxruntime"))])
    backends = {name: open_backend(name, BackendOptions(threads, python=python)) for name in names}
    bench = Bench(backends, threads, (2 if models else 0.1) if seconds is None else seconds)
    measured: Iterator[Row]
    if models:
        measured = (model_row(bench, ModelRequest(model, inputs, shape, seed)) for model in models)
    else:
        measured = (row for workload in workloads(ops, types) for row in bench.rows(workload, sizes))
    rows: list[Row] = []
    for row in measured:
        if not rows and not as_json:
            _print_heading(names, bool(models))
        rows.append(row)
        print(json.dumps(asdict(row)) if as_json else _line(row), flush=True)
    if not rows:
        raise UsageError("nothing to time: those operators do not take that dtype.")
    if not as_json:
        _print_summary(rows, names)
    sys.exit(int(any(timing.wrong for row in rows for timing in row.timings.values())))


def _choices(option: str, text: str | None, allowed: tuple[str, ...], default: str) -> list[str]:
    text = default if text is None else text
    words = list(dict.fromkeys(text.lower().replace(",", " ").split())) or [text]
    for word in words:
        if word not in allowed:
            raise UsageError(
                f"{option} takes {', '.join(allowed)}, not {word!r}.{did_you_mean(word, allowed)}"
            )
    return words


def _print_heading(names: list[str], of_models: bool) -> None:
    from opcheck.support.text import one_line

    share = "the CPU's peak in float32 products" if of_models else "a plain copy's bandwidth"
    print(f"Median time, speed-up over {one_line(names[-1])}, and share of {share}.")
    print(" " * (_NAME + 16) + "".join(f"{one_line(name, _CELL - 1):>{_CELL}}" for name in names))


def _print_summary(rows: list["Row"], names: list[str]) -> None:
    from opcheck.runner.jobs.bench.standing import SLOW, standing
    from opcheck.support.text import one_line

    means = []
    for name in names[:-1]:
        if name == names[0] and len(rows) > _WORST and (overall := standing(rows, name, names[-1])):
            print(f"\nThe worst of {one_line(name)}:")
            print(*(_line(row) for _, row in overall.ranked[: max(_WORST, overall.slow)]), "", sep="\n")
        for size in dict.fromkeys(row.size for row in rows):
            if found := standing([row for row in rows if row.size == size], name, names[-1]):
                means.append(
                    f"{one_line(name)}, {size}: {found.mean:.2f}x in geometric mean over {found.operators}; "
                    f"{found.slow} of {len(found.ranked)} rows under {SLOW}x"
                )
    if any(timing.resident for row in rows for timing in row.timings.values()):
        means.append("* by the GPU's clock, with the data already there")
    print(*means, sep="\n", end="\n" * bool(means))


def _line(row: "Row") -> str:
    from opcheck.support.text import one_line

    timings, is_model = list(row.timings.values()), row.size == "model"
    name = one_line(row.name)
    line = f"{name:{_NAME}}" if len(name) <= _NAME else f"{name}\n{'':{_NAME}}"
    line += f" {row.size:6} {row.dtype:8}"
    line += "".join(f"{_cell(timing, timings[-1], is_model):>{_CELL}}" for timing in timings)
    if is_model:
        firsts = (f"{_time(t.first_seconds)}{'':14}" if t.first_seconds else "" for t in timings)
        line += (
            f"\n{'    first call':{_NAME + 16}}" + "".join(f"{first:>{_CELL}}" for first in firsts).rstrip()
        )
    problems = {t.problem: name for name, t in reversed(row.timings.items()) if ":" in t.problem}
    return line + "".join(f"\n    {one_line(name)}: {one_line(text)}" for text, name in problems.items())


def _cell(timing: "Timing", baseline: "Timing", is_model: bool) -> str:
    if timing.seconds is None:
        return timing.problem.partition(":")[0]
    ratio = f"{baseline.seconds / timing.seconds:.2f}x" if baseline.seconds else ""
    share = timing.peak_share if is_model else timing.bandwidth_share
    percent = "" if share is None else f"{share:.0%}"
    return f"{'*' * timing.resident}{_time(timing.seconds)} {ratio:>7} {percent:>5}"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
