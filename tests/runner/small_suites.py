"""Small cases, and a backend that misbehaves as a case's name tells it to."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper

from opcheck.records import read_run
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.layout import write_case

X = np.array([1, -2, 3], np.float32)

# Computes Neg, unless the graph's name ends in one of the faults below.
BACKEND = """
import ctypes, os, signal, subprocess, sys, time, unittest
from pathlib import Path
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt

poisoned = False

class Fault(Exception):
    poisons_process = True

class Prepared:
    def __init__(self, fault):
        self.fault = fault

    def run(self, inputs, **_):
        global poisoned
        x = inputs[0]
        match self.fault:
            case "segfault":
                os.write(2, b"last words")
                ctypes.string_at(0)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                sys.exit(0)
            case "hang":
                sleeper = [sys.executable, "-c", "import time; time.sleep(90)"]
                child = subprocess.Popen(sleeper, start_new_session=True)
                Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
                Path("pids.tmp").rename("pids")
                ctypes.PyDLL(None).sleep(90)  # holds the interpreter lock
            case "abandon" | "daemon":
                sleeper = [sys.executable, "-c", "import time; time.sleep(90)"]
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                child = subprocess.Popen(sleeper, start_new_session=True, **quiet)
                if not (forked := os.fork()):
                    os.setsid()
                    os.closerange(3, 256)
                    time.sleep(90)
                    os._exit(0)
                while os.getsid(forked) != forked:
                    time.sleep(0.01)
                Path("pids").write_text(f"{child.pid} {forked}")
                if self.fault == "abandon":
                    os.abort()
            case "raise":
                print("about to raise")
                raise RuntimeError("broken")
            case "hoard":
                Path("hoard").write_bytes(bytes(1 << 20))
            case "noisy":
                print("all is well")
            case "nothing":
                return None
            case "wrong":
                return [x]
            case "poison":
                poisoned = True
                raise Fault("illegal address")
            case "gpu":
                poisoned = True
                raise RuntimeError("CUDA failure 719: unspecified launch failure")
            case "inplace":
                x *= -1
                return [x]
        return [x if poisoned else -x]

def prepare(model, device="CPU", **_):
    fault = model.graph.name.rpartition("_")[2]
    if fault == "refuse":
        raise BackendIsNotSupposedToImplementIt("no Neg here")
    if fault == "abort":
        os.abort()
    return Prepared(fault)

def supports_device(device):
    return device == "CPU"
"""


def info(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_case(name, nodes, inputs, outputs, opset=13, initializers=(), **fields):
    """`inputs` and `outputs` map names to arrays."""
    infos = [[info(*item) for item in values.items()] for values in (inputs, outputs)]
    graph = helper.make_graph(nodes, name, *infos, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return Case(name, model, [DataSet(list(inputs.values()), list(outputs.values()))], **fields)


def neg_case(name="test_neg", **fields):
    return make_case(name, [helper.make_node("Neg", ["x"], ["y"])], {"x": X}, {"y": -X}, **fields)


def faulty_suite(*faults):
    """Writes `suite` and the backend `py:faulty` into the working directory."""
    Path("faulty.py").write_text(BACKEND)
    for number, fault in enumerate(faults):
        case = neg_case(f"test_{number:02}_{fault}")
        write_case(case, Path("suite", case.name))


def start_opcheck(*words, **options):
    command = [sys.executable, "-m", "opcheck", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def opcheck(*words, **options):
    """The exit code, and all that was printed."""
    process = start_opcheck(*words, **options)
    output = process.communicate(timeout=300)[0]
    assert "Traceback" not in output
    return process.returncode, output


def statuses(path):
    return {result.case: result.status for result in read_run(Path(path)).results}
