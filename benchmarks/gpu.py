"""Checks and times the `cuda` target on a real GPU.

    python benchmarks/gpu.py [PART ...] [--out DIR]

`suite`, `variants`, `graphs`, `microsoft` and `matrix` run cases, and `sanitizer` runs random programs under
compute-sanitizer. `kernels` times every operator that PyTorch has, and `models` whole networks with random
weights, beside PyTorch eager in one process, with CUDA events on resident data. They need PyTorch, and
`models` transformers and onnxscript. With `--device cpu`, all but `sanitizer` do the same for `c`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import onnx

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import DataSet
from opcheck.runner.jobs.bench.limits import gpu_bandwidth, host_bandwidth
from opcheck.runner.jobs.bench.timing import median_seconds, on_the_clock, seconds_per_run
from opcheck.runner.jobs.bench.workloads import workloads
from opcheck.runner.suites.matrix import resizing
from opcheck.spec import dtypes
from opcheck.support.errors import error_message
from opcheck.support.kit import BackendOptions, Prepared
from opcheck.support.machine import usable_cores

ROOT = Path(__file__).parent.parent
SCALE = 16  # times the batch, which makes most workloads a few times the size of a GPU's cache
STEPWISE = ("RNN", "LSTM")  # whose first size is time


class Trial(NamedTuple):
    prepared: Prepared
    inputs: list
    function: Callable  # the same work in PyTorch
    nbytes: int = 0  # of the inputs and outputs, if moving them is the least that it takes


def target_of(arguments):
    return "cuda" if arguments.device == "cuda" else "c"


def opcheck_run(title, arguments, *options, ops=None, env=None):
    """Whether it failed."""
    start, out = time.perf_counter(), arguments.out / f"{target_of(arguments)}-{title.split(',')[0]}.jsonl"
    command = [sys.executable, "-m", "opcheck", "run", "--backend", target_of(arguments), "--out", str(out)]
    narrowed = ["--ops", ops] if (ops := arguments.only or ops) else []
    done = subprocess.run([*command, *options, *narrowed], capture_output=True, text=True, env=env)
    print(f"{title}: {time.perf_counter() - start:.1f} s, exit {done.returncode}")
    print(*(done.stdout or done.stderr).splitlines()[-40 if done.returncode else -1 :], sep="\n", flush=True)
    return done.returncode


def suite(arguments):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"OPCHECK_CACHE": cache}
        subprocess.run([sys.executable, "-m", "opcheck", "list"], capture_output=True, env=env)
        return sum(
            opcheck_run(f"official, {state} kernels", arguments, env=env) for state in ("cold", "warm")
        )


def variants(arguments):
    return opcheck_run("variants", arguments, "--all-variants")


def graphs(arguments):
    return opcheck_run("graphs", arguments, "--suite", "graphs")


def microsoft(arguments):
    return opcheck_run("microsoft", arguments, "--suite", "matrix", ops="com.microsoft")


def matrix(arguments):
    return opcheck_run("matrix", arguments, "--suite", "matrix")


def sanitizer(arguments):
    """The random programs reach every schedule, at sizes that a sanitizer can afford."""
    for tool in ("memcheck", "racecheck"):
        tests = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "tests/engine/compiler/test_real_gpu.py",
            "-k",
            "chain",
        ]
        done = subprocess.run(
            ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *tests],
            capture_output=True,
            text=True,
            cwd=ROOT,
        )
        print(f"{tool}: exit {done.returncode}", *done.stdout.splitlines()[-4:], sep="\n", flush=True)
        if done.returncode:
            return done.returncode
    return 0


def torch_seconds(function, device):
    import torch

    def by_events():
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            function()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 10_000

    function()
    return median_seconds(by_events if device == "cuda" else lambda: on_the_clock(function), 0.03)


def scaled(workload, factor):
    """With more of its first size, which is the batch."""
    (first, size), *others = resizing.numbers(workload.use.sizes)
    batch = (first, *(path for path, other in others if (path[-1], other) == (first[-1], size)))
    stretch = resizing.Stretch(((batch, factor),))
    sizes, odd = stretch(workload.use.sizes, ()), stretch(workload.use.odd, ())
    return replace(workload, use=replace(workload.use, sizes=sizes, odd=odd))


def error_of(result, exact):
    """As a share of the largest value. `exact` is PyTorch's in float64: the oracle would take minutes."""
    assert result.shape == exact.shape, (
        f"its shape is {tuple(result.shape)}, and PyTorch's {tuple(exact.shape)}"
    )
    if not result.is_floating_point():
        assert result.equal(exact), "its values are not PyTorch's"
        return 0
    return float((result - exact).abs().max() / exact.abs().max())


def checked(backend, model, inputs, exact, allowed):
    """The prepared model, once its first output is right, and all its outputs."""
    import torch

    prepared = backend.prepare(model)
    results = prepared.run(inputs)
    error = error_of(torch.tensor(results[0], device=exact.device), exact)
    assert error <= allowed, f"it is off by {error:.1e} of its largest value, where {allowed:.1e} is allowed"
    return prepared, results


def rounding_of(dtype):
    return (4 if dtype.bits == 16 else 256) * dtype.eps


def kernel_trial(workload, size, backend, arguments):
    from torch_eager import eager

    device, factor = arguments.device, arguments.scale or (SCALE if arguments.device == "cuda" else 1)
    model, fed = (workload if workload.op in STEPWISE else scaled(workload, factor)).built(
        workload.cells[0], size
    )
    function, exact = (
        eager(workload.op, model, fed, device),
        eager(workload.op, model, fed, device, exactly=True)(),
    )
    outputs = backend.prepare(model).run(fed)
    case, dtype = workload.deployed(model, DataSet(fed, outputs)), dtypes.from_numpy(outputs[0].dtype)
    inputs = case.data_sets[0].inputs
    prepared, results = checked(
        backend, case.model, inputs, exact, rounding_of(dtype) if dtype.is_float else 0
    )
    return Trial(prepared, inputs, function, sum(x.nbytes for x in (*fed, *results)))


def model_trial(exported, backend, arguments):
    """Roundings add up from layer to layer, so a model may be four times as far off as PyTorch is."""
    import torch

    path = exported.result()
    network, x = torch.load(path.with_suffix(".pt"), arguments.device, weights_only=False)
    exact = deepcopy(network).double()(x.double() if x.is_floating_point() else x)
    inputs, allowed = [x.cpu().numpy()], 4 * error_of(network(x), exact)
    return Trial(checked(backend, onnx.load(path), inputs, exact, allowed)[0], inputs, partial(network, x))


def timed(trial, arguments):
    """The seconds of opcheck, and of each peer."""
    import torch

    device = arguments.device
    trial.prepared.run(trial.inputs)
    own, is_resident = seconds_per_run(trial.prepared, trial.inputs, 0.03)
    peers = {"eager": torch_seconds(trial.function, device)}
    if device == "cuda" and not is_resident:  # it waits for the host, so its time includes the copies
        return own, {"eager, which copies nothing": peers["eager"]}
    if trial.nbytes:
        peers["a copy"] = trial.nbytes / (
            gpu_bandwidth() if device == "cuda" else host_bandwidth(usable_cores())
        )
    if arguments.compile:
        torch.compiler.reset()
        peers["compile"] = torch_seconds(torch.compile(trial.function, dynamic=False), device)
    return own, peers


def compare(trials, arguments):
    """Trials are made on all cores, and then timed one by one. Returns how many failed."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    backend = open_backend(target_of(arguments), BackendOptions())
    print(backend.versions(), f"torch {torch.__version__}")
    print("Microseconds, and the speed-up over each peer.")
    speedups, failed, cores = defaultdict(list), 0, usable_cores()
    for first in range(0, len(trials), cores):
        with ThreadPoolExecutor(cores, initializer=partial(torch.set_grad_enabled, False)) as pool:
            made = {title: pool.submit(make, backend, arguments) for title, make in trials[first:][:cores]}
        for title, trial in made.items():
            try:
                own, peers = timed(trial.result(), arguments)
            except Exception as error:  # one wrong kernel must not cost the other figures
                failed += 1
                print(f"{title}FAILED: {error_message(error)[:200]}", flush=True)
                continue
            for peer, seconds in peers.items():
                speedups[peer].append((seconds / own, " ".join(title.split())))
            cells = "".join(f"{seconds / own:8.2f}x {peer}" for peer, seconds in peers.items())
            print(f"{title}{own * 1e6:9.0f}{cells}", flush=True)
    for peer, rows in speedups.items():
        worst = ", ".join(f"{title} {speedup:.2f}x" for speedup, title in sorted(rows)[:5])
        mean = geometric_mean(speedup for speedup, _ in rows)
        print(f"Over {peer}: {mean:.2f}x in geometric mean of {len(rows)}. The worst: {worst}.")
    return failed


def kernels(arguments):
    from torch_eager import OPERATORS

    types = [dtypes.BY_NAME[name] for name in arguments.dtype.split(",")]
    trials = [
        (f"{workload.name:28}{size:6}{workload.dtype.name:8}", partial(kernel_trial, workload, size))
        for workload in workloads([arguments.only] if arguments.only else OPERATORS, types)
        if workload.op in OPERATORS
        for size in arguments.size.split(",")
    ]
    return compare(trials, arguments)


def models(arguments):
    from torch_models import MODELS, export

    batch = arguments.scale or (SCALE if arguments.device == "cuda" else 1)
    chosen = list(
        product(arguments.only.split(",") if arguments.only else MODELS, arguments.dtype.split(","))
    )
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(min(usable_cores(), len(chosen)), get_context("spawn")) as pool:
            exports = {
                f"{name:28}{dtype:8}": pool.submit(export, name, dtype, batch, Path(folder))
                for name, dtype in chosen
            }
        return compare([(title, partial(model_trial, each)) for title, each in exports.items()], arguments)


PARTS = {
    part.__name__: part for part in (suite, variants, graphs, microsoft, matrix, sanitizer, kernels, models)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "runs")
    parser.add_argument("--only", help="operators, or names of models, with commas")
    parser.add_argument("--size", default="large", help="large, odd, or both with a comma")
    parser.add_argument("--dtype", default="float32", help="float16, float32, or both with a comma")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=int, help=f"multiplies each batch; {SCALE} on a GPU, and otherwise 1")
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, which is slow to start"
    )
    given = parser.parse_args()
    sys.exit(any([PARTS[name](given) for name in given.parts or PARTS]))  # noqa: C419
