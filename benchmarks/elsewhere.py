"""What `--python` and `serve:` add to a small case: the time to ask a backend, and judge, less that of `py:`.

python benchmarks/elsewhere.py
"""

import shlex
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from onnx import parser

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.executor import Executor
from opcheck.support.kit import BackendOptions

EXAMPLES = Path(__file__).parents[1] / "examples"
ADAPTER = f"py:{EXAMPLES / 'python_runtime.py'}"
WAYS = {
    "py:": (ADAPTER, None),
    "--python": (ADAPTER, sys.executable),
    "serve:": (f"serve:{shlex.join([sys.executable, str(EXAMPLES / 'served_runtime.py')])}", None),
}
REPEATS = {60: 1000, 1 << 22: 10}  # by the number of elements


def add(size: int) -> Case:
    text = (
        f'<ir_version: 7, opset_import: ["": 14]> g (float[{size}] a, float[{size}] b) => (float[{size}] y)'
    )
    x = np.arange(size, dtype=np.float32)
    return Case("add", parser.parse_model(text + "{ y = Add(a, b) }"), [DataSet([x, -x], [0 * x])])


def main() -> None:
    with ExitStack() as stack:
        executors = {
            way: stack.enter_context(Executor(options=BackendOptions(python=python)))
            for way, (_, python) in WAYS.items()
        }
        for size, repeats in REPEATS.items():
            case = add(size)
            description, seconds = describe(case), {way: list[float]() for way in WAYS}
            for _ in range(repeats):
                for way, (backend, _) in WAYS.items():  # in turn, so that a busy machine slows each alike
                    started = time.perf_counter()
                    assert executors[way].observe(case, backend, description).result.status == "pass"
                    seconds[way].append(time.perf_counter() - started)
            medians = {way: 1e3 * statistics.median(times) for way, times in seconds.items()}
            for way, median in medians.items():
                print(f"Add of {size:>9,}  {way:9} {median:8.2f} ms, {median - medians['py:']:+.2f}")


if __name__ == "__main__":
    main()
