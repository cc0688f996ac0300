"""Runs `opcheck model` on real models, and on a backend that has a fault in one node of each.

python benchmarks/models.py ZOO                        # ZOO is the folder that zoo.py fills
python benchmarks/models.py ZOO --only piper,kokoro --backends c,onnxruntime --faults 3
python benchmarks/models.py ZOO --only light           # the onnx package's models, which need no network
python benchmarks/models.py ZOO --backends c --memory  # peak memory of `opcheck model`, uncached

Exits 1 if a case goes wrong on a backend, if a whole model is not judged, or if a fault is not pinned.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import psutil
import zoo

from opcheck.analysis.scores import tally
from opcheck.engine.interpreter import tensors_in
from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.records import Result, read_run
from opcheck.runner.cases.description import AS_SAVED, kind_of
from opcheck.runner.suites.model.files import read_model
from opcheck.runner.suites.model.graph import OrderedGraph, label
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import inputs_for
from opcheck.statuses import PROBLEMS

MB = 1 << 20
FAULTY = f"py:{Path(__file__).with_name('one_fault.py')}"
# A fault goes into one of these, whose outputs are floats.
FLOAT_LAYERS = ("Conv", "Gemm", "MatMul", "MatMulNBits", "Softmax", "Gelu", "LayerNormalization", "LeakyRelu")


def find_models(folder: Path, parts: list[str], steps: int) -> dict[str, ModelRequest]:
    """Those whose names contain one of `parts`. A part that ends in `$` is the end of a name."""
    light = {
        path.stem: path
        for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
    }
    models = {}
    for name in (name for name in (*zoo.MAKERS, *light) if any(part in f"{name}$" for part in parts)):
        if name in light:
            models[name] = ModelRequest(light[name])
        else:
            own = zoo.fetch(name, folder)
            has_cache = any(input_name.startswith("past") for input_name in zoo.feeds_of(own))
            models[name] = ModelRequest(own / zoo.MODEL, own / zoo.INPUTS, steps=steps if has_cache else 1)
    return models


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
    return replace(request, model=folder / request.model.name)


def command(request: ModelRequest, backends: list[str], out: Path) -> list[str]:
    options = ["--backend", ",".join(backends), "--out", str(out), "--timeout", "1800", "--jobs", "1"]
    options += ["--steps", str(request.steps), *(["--inputs", str(request.inputs)] if request.inputs else [])]
    return [sys.executable, "-m", "opcheck", "model", str(request.model), *options]


def check(request: ModelRequest, backends: list[str], **environment: str) -> list[Result]:
    with TemporaryDirectory() as folder:
        out = Path(folder, "run.jsonl")
        words = command(request, backends, out)
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
        if not out.exists():
            sys.exit(done.stderr)
        return read_run(out).results


def print_verdicts(name: str, request: ModelRequest, backends: list[str]) -> bool:
    results, sound = check(request, backends), True
    for backend in backends:
        own = [result for result in results if result.backend == backend]
        cells = [f"{name:<23}{backend:<12}"]
        for kind in ("node", "graph"):
            of_kind = [result for result in own if kind_of(result) == kind]
            cells.append(f"{tally(of_kind).passed}/{len(of_kind)}".rjust(9))
        whole = [r for r in own if kind_of(r) == "model" and not r.case.startswith(AS_SAVED)]
        print(
            *cells, "  ", " | ".join(f"{r.status}: {r.message or r.note}" for r in whole) or "not run", sep=""
        )
        for result in own:
            if result.status in PROBLEMS or (result.status == "skipped" and backend == backends[0]):
                print(f"    {result.status} {result.case}: {result.message[:240]}", flush=True)
        sound &= {result.status for result in whole} == {"pass"} and not any(
            r.status in PROBLEMS for r in own
        )
    return sound


def print_faults(name: str, request: ModelRequest, count: int, factor: float) -> bool:
    """A fault is pinned if no other node fails, and its own case does or the search ends at it."""
    graph = OrderedGraph(read_model(request.model, external_data=False)[0])
    layers = [
        node for node in graph.nodes if node.op_type in FLOAT_LAYERS and node.output[0] not in graph.fixed
    ]
    sound = True
    for node in random.Random(name).sample(layers, count):
        results = check(request, [FAULTY], FAULTY_OUTPUT=node.output[0], FAULT_FACTOR=str(factor))
        failed = [result for result in results if result.status in PROBLEMS]
        alone = [result.note for result in failed if kind_of(result) == "node"]
        if alone and all(note.startswith(label(node)) for note in alone):
            verdict = "pinned by its own case"
        elif not alone and any(f"at {label(node)}:" in r.note and "wrong alone" in r.note for r in failed):
            verdict = "pinned by the search"
        else:
            verdict, sound = "NOT PINNED: " + (" | ".join(r.note for r in failed) or "not noticed"), False
        print(f"{name:<23}a fault in {label(node)}: {verdict}", flush=True)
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
    return graph.weight_bytes + made, int(alive.max())


def peak_memory(request: ModelRequest, target: str) -> int:
    """Of all the command's processes together, with shared pages counted once. Sampled every 10 ms."""
    with TemporaryDirectory() as folder:
        words = command(request, [target], Path(folder, "run.jsonl"))
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process, peak = psutil.Popen(words, env=os.environ | {"OPCHECK_CACHE": folder}, **quiet), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.01)
    return peak


def print_memory(models: dict[str, ModelRequest], targets: list[str]) -> None:
    print(f"{'model':<23}{'target':<8}{'weights':>9}{'alive':>7}{'peak':>7}{'ratio':>7}  (MB)")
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
            print(f"{name:<23}{target:<8}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "zoo", type=Path, help="where the models are kept, and fetched to if they are missing"
    )
    parser.add_argument("--backends", default="c,onnxruntime", help="separated by commas")
    parser.add_argument("--only", default="", help="parts of model names, separated by commas; $ ends a name")
    parser.add_argument("--steps", type=int, default=3, help="of each decoder")
    parser.add_argument("--faults", type=int, default=1, help="planted in each model, one at a time")
    parser.add_argument("--factor", type=float, default=1.05, help="by which the faulty node is too large")
    parser.add_argument("--random-weights", action="store_true", help="in place of the light models' fills")
    parser.add_argument("--memory", action="store_true", help="measure memory instead; needs Linux")
    arguments = parser.parse_args()
    backends = list(filter(None, arguments.backends.split(",")))
    models = find_models(arguments.zoo, arguments.only.split(","), arguments.steps)
    if not models:
        parser.error(f"no model's name contains {arguments.only}")
    with TemporaryDirectory() as folder:
        if arguments.random_weights:
            models = {name: with_random_weights(request, Path(folder)) for name, request in models.items()}
        if arguments.memory:
            return print_memory(models, backends)
        print(f"{'model':<23}{'backend':<12}{'nodes':>9}{'stages':>9}  whole model")
        sound = True
        for name, request in models.items():
            sound &= not backends or print_verdicts(name, request, backends)
            sound &= print_faults(name, request, arguments.faults, arguments.factor)
    sys.exit(0 if sound else 1)


if __name__ == "__main__":
    main()
