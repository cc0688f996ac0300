"""How `--cluster` scales: a backend that sleeps 0.2 s a case, on Dask workers on the loopback address.

python benchmarks/cluster.py --workers 16 --seconds 40
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import parser

from opcheck.records import read_run
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.layout import write_case

SLEEP = 0.2
ADAPTER = f"""
import time

class Session:
    def run(inputs):
        started = time.time()
        time.sleep({SLEEP})
        with open("times", "a") as times:
            print(started, time.time(), file=times)
        return [-inputs[0]]

def prepare(model, device):
    return Session
"""
MODEL = '<ir_version: 7, opset_import: ["": 13]> g (float[60] x) => (float[60] y) { y = Neg(x) }'
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_dask(stack: ExitStack, count: int, ready: str, *words: str) -> None:
    """Starts that many, and waits until the log of each has the words `ready`."""
    command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", "scheduler.json"]
    logs = [Path(f"{words[0]}-{n}.log") for n in range(count)]
    files = [stack.enter_context(log.open("w")) for log in logs]
    processes = [subprocess.Popen(command, stderr=file, start_new_session=True) for file in files]
    for process in processes:
        stack.callback(stack.enter_context(process).kill)
    for process, log in zip(processes, logs, strict=True):
        while ready not in log.read_text() and process.poll() is None:
            time.sleep(0.05)


def rates(workers: int, seconds: float) -> tuple[float, float]:
    """Cases a second: from the start of the first case to the end of the last, and over the whole command."""
    count, x = round(workers * seconds / SLEEP), np.arange(60, dtype=np.float32)
    with TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(folder)
        Path("sleeper.py").write_text(ADAPTER)
        for n in range(count):
            write_case(
                Case(f"test_{n}", parser.parse_model(MODEL), [DataSet([x], [-x])]), Path("suite", f"test_{n}")
            )
        start_dask(stack, 1, "Scheduler at", "scheduler", "--port", "0")
        start_dask(stack, workers, "Registered to", "worker", "--nthreads", "1", "--no-nanny")
        words = ["--suite", "suite", "-b", "py:sleeper", "--cluster", "scheduler.json", "--out", "run.jsonl"]
        started = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "opcheck", "run", *words], check=True, stdout=subprocess.DEVNULL
        )
        whole, times = time.monotonic() - started, np.loadtxt("times")
        assert len(read_run(Path("run.jsonl")).results) == count
    print(f"{workers:3} workers, {count:5} cases: {np.ptp(times):.1f} s of cases, {whole:.1f} s in all")
    return count / np.ptp(times), count / whole


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--workers", type=int, default=16)
    options.add_argument("--seconds", type=float, default=40, help="of sleep for each worker")
    given = options.parse_args()
    one, many = rates(1, given.seconds), rates(given.workers, given.seconds)
    print(f"{many[0] / one[0]:.1f} times one worker's rate; {many[1] / one[1]:.1f} over the whole command")


if __name__ == "__main__":
    main()
