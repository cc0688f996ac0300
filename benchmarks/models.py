"""Checks real models on the engine's targets, and compares outputs and times with onnxruntime.

python benchmarks/models.py --targets numpy,c             # downloads MiniLM into the Hugging Face cache
python benchmarks/models.py --targets cuda --minilm DIR   # DIR holds model.onnx and model_quantized.onnx
python benchmarks/models.py --targets cuda --light-only   # needs no network
python benchmarks/models.py --targets c --memory          # peak memory of `opcheck model`, uncached

Exits 1 if a case does not pass on a target, or if rounding cannot explain its gap to onnxruntime.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import psutil

from opcheck.analysis.scores import tally
from opcheck.engine.interpreter import tensors_in
from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.records import Result, read_run
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.description import WHOLE
from opcheck.runner.suites.model.files import read_model
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import inputs_for, open_model
from opcheck.statuses import PROBLEMS
from opcheck.support.kit import BackendOptions

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_FILES = ("model.onnx", "model_quantized.onnx")
PEER = "onnxruntime"
MB = 1 << 20


def find_models(minilm: Path | None, light_only: bool) -> dict[str, ModelRequest]:
    models = {}
    for name in () if light_only else MINILM_FILES:
        if minilm:
            path = (minilm / "onnx" if (minilm / "onnx").is_dir() else minilm) / name
            if not path.exists():
                print(f"{path} is missing, and is left out.", file=sys.stderr)
                continue
        else:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(MINILM, f"onnx/{name}"))
        models[path.stem.replace("model", "minilm")] = ModelRequest(path, shapes=("input_ids=1x128",))
    light = Path(onnx.__file__).parent / "backend/test/data/light"
    return models | {p.stem.removeprefix("light_"): ModelRequest(p) for p in sorted(light.glob("*.onnx"))}


def with_random_weights(request: ModelRequest, folder: Path) -> ModelRequest:
    """A light model fills each weight with one number, which hides any mix-up of channels."""
    model, rng = read_model(request.model)[0], np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape" and node.input[0] in stored]
    if not fills:
        return request
    for node in fills:
        shape = onnx.numpy_helper.to_array(stored[node.input[0]])
        weight = rng.random(shape, np.float32) - np.float32(0.5)
        weight = weight * (12 * shape[0] / weight.size) ** 0.5 if len(shape) > 1 else weight / 2 + 0.75
        graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)  # in which an initializer need not be an input
    onnx.save(model, folder / request.model.name)
    return ModelRequest(folder / request.model.name)


def command(request: ModelRequest, backends: list[str], out: Path) -> list[str]:
    shapes = [word for shape in request.shapes for word in ("--shape", shape)]
    options = ["--backend", ",".join(backends), "--out", str(out), "--timeout", "1800", *shapes]
    return [sys.executable, "-m", "opcheck", "model", str(request.model), *options]


def check(request: ModelRequest, backends: list[str]) -> list[Result]:
    with TemporaryDirectory() as folder:
        out = Path(folder, "run.jsonl")
        done = subprocess.run(command(request, backends, out), capture_output=True, text=True)
        if not out.exists():
            sys.exit(done.stderr)
        return read_run(out).results


def best_time(run: Callable[[], Any], budget: float) -> float:
    """The fastest of as many runs as fit the budget, and of at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, request: ModelRequest, targets: list[str], budget: float, threads: int | None) -> bool:
    results = check(request, [PEER, *targets])
    case = open_model(request).load(WHOLE)
    [data] = case.data_sets
    sound = True
    for spec in (PEER, *targets):
        own = [result for result in results if result.backend == spec]
        kinds = [tally(r for r in own if r.case.startswith(kind)) for kind in ("node", "stage")]
        status = next(result.status for result in own if result.case == WHOLE)
        cells = [
            f"{name:<17}{spec:<12}",
            *(f"{k.passed}/{k.total}".rjust(8) for k in kinds),
            f"  {status:<9}",
        ]
        if status in ("pass", "skipped", "fail"):
            prepared = open_backend(spec, BackendOptions(threads)).prepare(case.model)
            output: Any = prepared.run(data.inputs)[0]
            seconds = best_time(lambda: prepared.run(data.inputs), budget)  # noqa: B023
            del prepared
            if spec == PEER:
                peer_output, peer_seconds = output, seconds
            gap = np.abs(output.astype(np.float64) - peer_output)
            allowed: Any = data.allowances[0] if data.allowances and data.allowances[0] is not None else 0
            sound &= bool((gap <= 2 * allowed).all())  # each may be an allowance from the oracle
            cells += [f"{gap.max():>10.1e}{1000 * seconds:>10.1f}{seconds / peer_seconds:>8.2f}"]
        print("".join(cells), flush=True)
        for result in own:
            if result.status in PROBLEMS:
                print(f"    {result.status} {result.case}: {result.message[:160]}", flush=True)
                sound &= spec == PEER
    return sound


def sizes(request: ModelRequest) -> tuple[int, int]:
    """In bytes: the weights, stored or computed from constants, and the most activations alive at once."""
    graph = OrderedGraph(read_model(request.model)[0])
    inputs = inputs_for(graph, request)
    size = {info.name: np.asarray(x).nbytes for info, x in zip(graph.inputs, inputs, strict=True)}

    def measure(step: Any, _: Any, outputs: list[Any]) -> None:
        for name, value in zip(step.outputs, outputs, strict=False):
            size[name] = sum(x.size * x.dtype.numpy.itemsize for x in tensors_in(value))

    Session(graph.model, NumpyTarget(), observer=measure).run(inputs)
    made = sum(size[node.output[0]] for node in graph.nodes if node.op_type == "ConstantOfShape")
    alive = np.zeros(len(graph.nodes) + 1, np.int64)
    for name in size.keys() - graph.fixed & graph.last_use.keys():
        alive[graph.producer.get(name, 0) : graph.last_use[name] + 1] += size[name]
    return request.model.stat().st_size + made, int(alive.max())


def peak_memory(request: ModelRequest, target: str) -> int:
    """Of all the command's processes together, with shared pages counted once. Sampled every 10 ms."""
    with TemporaryDirectory() as folder:
        words = [*command(request, [target], Path(folder, "run.jsonl")), "--jobs", "1"]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process, peak = psutil.Popen(words, env=os.environ | {"OPCHECK_CACHE": folder}, **quiet), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.01)
    return peak


def print_memory(models: dict[str, ModelRequest], targets: list[str]) -> None:
    print(f"{'model':<17}{'target':<8}{'weights':>9}{'alive':>7}{'peak':>7}{'ratio':>7}  (MB)")
    with TemporaryDirectory() as folder:
        tiny = Path(folder, "tiny.onnx")
        text = '<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
        onnx.save(onnx.parser.parse_model(text), tiny)
        floors = {target: peak_memory(ModelRequest(tiny), target) for target in targets}
    for name, request in models.items():
        weights, alive = sizes(request)
        for target in targets:
            peak = peak_memory(request, target) - floors[target]
            figures = f"{weights // MB:>9}{alive // MB:>7}{peak // MB:>7}{peak / (weights + alive):>7.1f}"
            print(f"{name:<17}{target:<8}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--targets", default="numpy,c", help="backends, separated by commas")
    parser.add_argument("--minilm", type=Path, help="a folder with MiniLM's files")
    parser.add_argument("--light-only", action="store_true", help="only the models in the onnx package")
    parser.add_argument("--only", default="", help="parts of model names, separated by commas")
    parser.add_argument("--seconds", type=float, default=1.0, help="spent timing each model on each backend")
    parser.add_argument("--threads", type=int, help="of each timed backend; NumPy's BLAS has its own setting")
    parser.add_argument("--random-weights", action="store_true", help="in place of the light models' fills")
    parser.add_argument("--memory", action="store_true", help="measure memory instead; needs Linux")
    arguments = parser.parse_args()
    targets, parts = arguments.targets.split(","), arguments.only.split(",")
    models = find_models(arguments.minilm, arguments.light_only)
    models = {name: request for name, request in models.items() if any(part in name for part in parts)}
    if not models:
        parser.error(f"no model's name contains {arguments.only}")
    with TemporaryDirectory() as folder:
        if arguments.random_weights:
            models = {name: with_random_weights(request, Path(folder)) for name, request in models.items()}
        if arguments.memory:
            return print_memory(models, targets)
        print(
            f"{'model':<17}{'backend':<12}{'nodes':>8}{'stages':>8}  {'whole':<9}   max gap        ms   ratio"
        )
        verdicts = [
            compare(name, request, targets, arguments.seconds, arguments.threads)
            for name, request in models.items()
        ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
