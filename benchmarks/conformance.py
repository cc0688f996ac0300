"""Times opcheck against ONNX's stock BackendTest under pytest: whole processes, warm caches, in turns.

python benchmarks/conformance.py [--repeat N] [--targets c,cuda]
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import opcheck

STOCK_TEST = """
import onnx.backend.base
import onnx.backend.test
{backend}
tests = onnx.backend.test.BackendTest(backend, __name__)
OnnxBackendNodeModelTest = tests.test_cases["OnnxBackendNodeModelTest"]
"""
STOCK_ONNXRUNTIME = "import onnxruntime.backend as backend"
STOCK_REFERENCE = """
from onnx.reference import ReferenceEvaluator

class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model):
        self.evaluator = ReferenceEvaluator(model)

    def run(self, inputs, **_):
        return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs)))

class backend(onnx.backend.base.Backend):
    prepare = staticmethod(lambda model, device="CPU", **_: Prepared(model))
    supports_device = staticmethod(lambda device: device == "CPU")
"""
OPCHECK = [sys.executable, "-m", "opcheck"]


@dataclass(frozen=True)
class Race:
    title: str
    ours: list[str]
    stock_backend: str
    stock_filter: str = "_cpu"


RACES = [
    Race("official suite on onnxruntime", ["--backend", "onnxruntime"], STOCK_ONNXRUNTIME),
    Race("official suite on numpy; stock on onnx.reference", ["--backend", "numpy"], STOCK_REFERENCE),
    Race(
        "--ops LSTM,MaxPool",
        ["--ops", "LSTM,MaxPool"],
        STOCK_REFERENCE,
        "_cpu and (test_lstm or test_maxpool)",
    ),
]


def seconds(command: list[str], folder: Path, cache: Path | None = None) -> float:
    environment = os.environ | ({"OPCHECK_CACHE": str(cache)} if cache else {})
    started = time.perf_counter()
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if finished.returncode not in (0, 1):  # 1 means that a case failed, for both runners
        sys.exit(
            f"{' '.join(command)} exited {finished.returncode}:\n{finished.stdout[-2000:]}{finished.stderr}"
        )
    return time.perf_counter() - started


def medians(commands: list[list[str]], folder: Path, repeat: int, cache: Path | None = None) -> list[float]:
    """Takes turns, so that a change in the machine's load falls on all alike. The first round warms up."""
    rounds = [[seconds(command, folder, cache) for command in commands] for _ in range(repeat + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--targets", default="c", help="compiled targets to time cold and warm")
    arguments = parser.parse_args()
    compileall.compile_dir(opcheck.__path__[0], quiet=1)  # as pip did for the stock runner
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| work | stock runner | opcheck | times faster |\n|---|---|---|---|")
        for race in RACES:
            (folder / "test_stock.py").write_text(STOCK_TEST.format(backend=race.stock_backend))
            # Without tracebacks or plugins, which is the stock runner at its fastest.
            stock = [sys.executable, "-m", "pytest", "-q", "--tb=no", "--disable-plugin-autoload"]
            commands = [[*stock, "-k", race.stock_filter], [*OPCHECK, "run", *race.ours]]
            theirs, ours = medians(commands, folder, arguments.repeat)
            print(f"| {race.title} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f} |", flush=True)

        print("\n| work | time |\n|---|---|")
        for target in filter(None, arguments.targets.split(",")):
            command, cache = [*OPCHECK, "run", "--backend", target], folder / f"cache-{target}"
            cold = seconds(command, folder, cache)
            warm, eager = medians([command, [*OPCHECK, "run"]], folder, arguments.repeat, cache)
            print(f"| official suite on {target}, cold | {cold:.1f} s |")
            print(f"| official suite on {target}, warm | {warm:.2f} s, {warm / eager:.1f} times numpy's |")
        for out in ("old.jsonl", "new.jsonl"):
            seconds([*OPCHECK, "run", "--out", out], folder)
        for words in (["--help"], ["diff", "old.jsonl", "new.jsonl"]):
            (median,) = medians([[*OPCHECK, *words]], folder, arguments.repeat)
            print(f"| opcheck {words[0]} | {median:.2f} s |")


if __name__ == "__main__":
    main()
