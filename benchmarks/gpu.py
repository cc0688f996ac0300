"""Checks and times the `cuda` target on a real GPU, within ten minutes. Needs PyTorch.

    python benchmarks/gpu.py [suite] [variants] [kernels] [sanitizer] [matrix] [--out DIR]

`matrix` runs only if named. Kernels are timed with CUDA events on resident data, beside PyTorch
eager and torch.compile in one process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from opcheck.runner.backends import open_backend
from opcheck.runner.jobs.bench.limits import gpu_bandwidth
from opcheck.runner.jobs.bench.timing import median_seconds, seconds_per_run
from opcheck.runner.jobs.bench.workloads import workloads
from opcheck.runner.suites.matrix import resizing
from opcheck.spec import dtypes
from opcheck.support.kit import BackendOptions

ROOT = Path(__file__).parent.parent
SCALE = 64  # makes the streaming workloads hundreds of megabytes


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


def torch_functions(torch):
    f = torch.nn.functional

    def lstm(x, w, r, b):
        layer = torch.nn.LSTM(x.shape[2], r.shape[2]).to(x)
        for own, given in zip(layer.parameters(), (w[0], r[0], *b[0].chunk(2)), strict=True):
            i, o, forget, cell = given.chunk(4)
            own.data.copy_(torch.cat([i, forget, cell, o]))
        layer.flatten_parameters()
        return lambda x, *_: layer(x)[0].unsqueeze(1)

    return lstm, {
        "LayerNormalization": lambda x, scale, bias: f.layer_norm(x, x.shape[-1:], scale, bias),
        "InstanceNormalization": lambda x, scale, bias: f.instance_norm(x, weight=scale, bias=bias),
        "LogSoftmax last axis": lambda x: x.log_softmax(-1),
        "LogSoftmax first axis": lambda x: x.log_softmax(0),
        "MaxPool": lambda x: f.max_pool2d(x, 3, 2, 1),
        "AveragePool": lambda x: f.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        "GlobalAveragePool": lambda x: f.adaptive_avg_pool2d(x, 1),
        "LeakyRelu": lambda x: f.leaky_relu(x),
        "Log": lambda x: x.log(),
        "Transpose 2-D": lambda x: x.t().contiguous(),
        "Transpose to NHWC": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "Chain of five": lambda x, y: ((x * y + x).sigmoid() * x).relu(),
        "MatMul": lambda a, b: a @ b,
        "Conv": lambda x, w, b: f.conv2d(x, w, b, padding=1),
    }


def torch_seconds(torch, function, inputs):
    def measure():
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            function(*inputs)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 10_000

    return median_seconds(measure, 0.03)


def scaled(workload, factor):
    """With more of its first size, which is the batch."""
    (first, size), *others = resizing.numbers(workload.use.sizes)
    batch = (first, *(path for path, other in others if (path[-1], other) == (first[-1], size)))
    sizes = resizing.Stretch(((batch, factor),))(workload.use.sizes, ())
    return replace(workload, use=replace(workload.use, sizes=sizes, odd=()))


def kernels(arguments):
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    lstm, functions = torch_functions(torch)
    backend, ratios = open_backend("cuda", BackendOptions()), {"eager": [], "compile": [], "floor": []}
    print(backend.versions(), f"torch {torch.__version__}; a copy moves {gpu_bandwidth() / 1e12:.2f} TB/s")
    print(f"{'microseconds':38}{'opcheck':>9}{'eager':>9}{'compile':>9}{'x floor':>9}")
    ops = [arguments.only or ",".join(name.split()[0] for name in (*functions, "LSTM"))]
    for workload in workloads(ops, [dtypes.FLOAT16, dtypes.FLOAT32]):
        dtype, streams = workload.dtype, workload.op not in ("MatMul", "Conv", "LSTM")
        for size in ("large", "odd") if workload.name in (*functions, "LSTM") else ():
            model, fed = scaled(workload, SCALE if streams else 8).built(workload.cells[0], size)
            inputs = [torch.tensor(array, device="cuda") for array in fed]
            function = functions.get(workload.name) or lstm(*inputs)
            prepared = backend.prepare(model)
            result, *_ = prepared.run(fed)
            wide = [x.double() for x in inputs]
            exact = (functions.get(workload.name) or lstm(*wide))(*wide)
            error = (torch.tensor(result, device="cuda") - exact).abs().max() / exact.abs().max()
            assert error < (2 if dtype.bits == 16 else 64) * dtype.eps, (
                workload.name,
                size,
                dtype,
                error,
            )
            del wide, exact

            own = seconds_per_run(prepared, fed, 0.03)[0]
            row = {"eager": torch_seconds(torch, function, inputs), "compile": np.nan, "floor": np.nan}
            if streams:
                row["floor"] = sum(x.nbytes for x in (*fed, result)) / gpu_bandwidth()
                if not arguments.no_compile:
                    torch.compiler.reset()
                    row["compile"] = torch_seconds(torch, torch.compile(function, dynamic=False), inputs)
                for peer, seconds in row.items():
                    if (peer, workload.name) != ("eager", "LogSoftmax first axis"):
                        ratios[peer].append(seconds / own)
            times = "".join(f"{seconds * 1e6:9.0f}" for seconds in (own, row["eager"], row["compile"]))
            print(f"{workload.name:23}{size:6}{dtype.name:9}{times}{own / row['floor']:9.2f}", flush=True)
    for peer, values in ratios.items():
        if values and not np.isnan(values).any():
            mean, worst = geometric_mean(values), min(values)
            print(f"speed against {peer}: {mean:.2f}x in geometric mean, worst {worst:.2f}x")


PARTS = {part.__name__: part for part in (suite, variants, kernels, sanitizer, matrix)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "runs")
    parser.add_argument("--only", help="the operators whose kernels to time")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which is slow to start"
    )
    given = parser.parse_args()
    for name in given.parts or list(PARTS)[:-1]:
        PARTS[name](given)
