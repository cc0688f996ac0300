"""Checks and times the `cuda` target on a real GPU, within ten minutes. Needs PyTorch.

    python benchmarks/gpu.py [suite] [variants] [kernels] [sanitizer] [matrix] [--out DIR]

`matrix` runs only if named. `kernels` times every operator that PyTorch has, beside PyTorch eager in one
process, with CUDA events on resident data. With `--device cpu` it does the same for `c`, by the clock.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import DataSet
from opcheck.runner.jobs.bench.limits import gpu_bandwidth, host_bandwidth
from opcheck.runner.jobs.bench.timing import median_seconds, on_the_clock, seconds_per_run
from opcheck.runner.jobs.bench.workloads import workloads
from opcheck.runner.suites.matrix import resizing
from opcheck.spec import dtypes
from opcheck.support.errors import error_message
from opcheck.support.kit import BackendOptions
from opcheck.support.machine import usable_cores

ROOT = Path(__file__).parent.parent
SCALE = 16  # times the batch, which makes most workloads a few times the size of a GPU's cache
STEPWISE = ("RNN", "LSTM")  # whose first size is time


def opcheck_run(title, out, *options, env=None):
    start = time.perf_counter()
    command = [sys.executable, "-m", "opcheck", "run", "--backend", "cuda", *options, "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    print(f"{title}: {time.perf_counter() - start:.1f} s, exit {done.returncode}")
    print(*(done.stdout or done.stderr).splitlines()[-40 if done.returncode else -1 :], sep="\n", flush=True)


def suite(arguments):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"OPCHECK_CACHE": cache}
        subprocess.run([sys.executable, "-m", "opcheck", "list"], capture_output=True, env=env)
        for state in ("cold", "warm"):
            opcheck_run(f"official suite, {state} kernels", arguments.out / "cuda.jsonl", env=env)


def variants(arguments):
    opcheck_run("every variant", arguments.out / "cuda-variants.jsonl", "--all-variants")


def matrix(arguments):
    opcheck_run("matrix suite", arguments.out / "cuda-matrix.jsonl", "--suite", "matrix")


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
            ["compute-sanitizer", "--tool", tool, *tests], capture_output=True, text=True, cwd=ROOT
        )
        print(f"{tool}: exit {done.returncode}", *done.stdout.splitlines()[-4:], sep="\n", flush=True)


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


def check(result, exact):
    """Against PyTorch in float64, since the oracle would take minutes at these sizes."""
    assert result.shape == exact.shape, f"its shape is {result.shape}, and PyTorch's {exact.shape}"
    if result.dtype.kind != "f":
        assert np.array_equal(result, exact), "its values are not PyTorch's"
        return
    dtype = dtypes.from_numpy(result.dtype)
    error = np.abs(result - exact).max() / np.abs(exact).max()
    assert error < (4 if dtype.bits == 16 else 256) * dtype.eps, (
        f"it is off by {error:.1e} of its largest value"
    )


def timed_beside_torch(workload, size, backend, arguments):
    """The seconds of opcheck, of each peer, and of a plain copy of the inputs and outputs."""
    import torch
    from torch_eager import eager

    device, factor = arguments.device, arguments.scale or (SCALE if arguments.device == "cuda" else 1)
    model, fed = (workload if workload.op in STEPWISE else scaled(workload, factor)).built(
        workload.cells[0], size
    )
    function = eager(workload.op, model, fed, device)
    exact = eager(workload.op, model, fed, device, exactly=True)().cpu().numpy()
    case = workload.deployed(model, DataSet(fed, backend.prepare(model).run(fed)))
    prepared, inputs = backend.prepare(case.model), case.data_sets[0].inputs
    results = prepared.run(inputs)
    check(results[0], exact)
    own, _ = seconds_per_run(prepared, inputs, 0.03)
    bandwidth = gpu_bandwidth() if device == "cuda" else host_bandwidth(usable_cores())
    peers = {
        "eager": torch_seconds(function, device),
        "a copy": sum(x.nbytes for x in (*fed, *results)) / bandwidth,
    }
    if arguments.compile:
        torch.compiler.reset()
        peers["compile"] = torch_seconds(torch.compile(function, dynamic=False), device)
    return own, peers


def kernels(arguments):
    import torch
    from torch_eager import OPERATORS

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    backend = open_backend("cuda" if arguments.device == "cuda" else "c", BackendOptions())
    print(backend.versions(), f"torch {torch.__version__}")
    print("Microseconds, and the speed-up over each peer.")
    speedups, failed = defaultdict(list), 0
    types = [dtypes.BY_NAME[name] for name in arguments.dtype.split(",")]
    for workload in workloads([arguments.only] if arguments.only else OPERATORS, types):
        for size in arguments.size.split(",") if workload.op in OPERATORS else ():
            title = f"{workload.name:28}{size:6}{workload.dtype.name:8}"
            try:
                own, peers = timed_beside_torch(workload, size, backend, arguments)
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


PARTS = {part.__name__: part for part in (suite, variants, kernels, sanitizer, matrix)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "runs")
    parser.add_argument("--only", help="the operators whose kernels to time")
    parser.add_argument("--size", default="large", help="large, odd, or both with a comma")
    parser.add_argument("--dtype", default="float32", help="float16, float32, or both with a comma")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="for `kernels`")
    parser.add_argument("--scale", type=int, help=f"multiplies each batch; {SCALE} on a GPU, and otherwise 1")
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, which is slow to start"
    )
    given = parser.parse_args()
    sys.exit(any([PARTS[name](given) for name in given.parts or list(PARTS)[:-1]]))  # noqa: C419
