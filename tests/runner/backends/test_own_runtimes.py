"""`py:` and `cmd:` backends from end to end, sound and unsound."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

from opcheck.records import read_run
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.layout import write_case
from tests.runner.small_suites import X, make_case, neg_case, opcheck, statuses

pytestmark = pytest.mark.usefixtures("workdir")

EXAMPLES = Path(__file__).parents[3] / "examples"
PYTHON = shlex.quote(sys.executable)

MISBEHAVING = """
import ctypes, os, time
import numpy as np

class Backend:
    @classmethod
    def is_compatible(cls, model):
        return model.graph.name != "incompatible"

    @classmethod
    def prepare(cls, model, device):
        backend = cls()
        backend.run = ANSWERS[model.graph.name]
        return backend

def refuse(inputs):
    raise NotImplementedError

ANSWERS = {
    "sound": lambda inputs: (inputs[0], inputs[1]),
    "by_name": lambda inputs: {"b": inputs[1], "a": inputs[0]},
    "segfault": lambda inputs: ctypes.string_at(0),
    "hang": lambda inputs: time.sleep(90),
    "exit": lambda inputs: os._exit(0),
    "nothing": lambda inputs: None,
    "nones": lambda inputs: [None, None],
    "bare_scalar": lambda inputs: np.float32(1),
    "truncated": lambda inputs: [inputs[0], inputs[1][:1]],
    "emptied": lambda inputs: [inputs[0], []],
    "wrong_dtype": lambda inputs: [inputs[0].astype(np.uint64), inputs[1]],
    "off_by_one": lambda inputs: [inputs[0] + 1, inputs[1]],
    "refuses": refuse,
}
"""

PROGRAM = """#!/bin/sh
model=${1#--model=}
ls "$(dirname "$model")" "$2" "$3" >> seen.txt
case $(cat "$model") in
*segfault*) echo "last words" >&2; kill -SEGV $$ ;;
*wrapped*) exit 139 ;;
*refuses*) echo "no Neg here" >&2; exit 77 ;;
*fails*) echo "out of memory" >&2; exit 3 ;;
*garbage*) echo "not a tensor" > "$3/output_0.pb" ;;
*echoes*) cp "$2/input_0.pb" "$3/output_0.pb" ;;
*twice*) cp "$2/input_0.pb" "$3/output_0.pb"; cp "$2/input_0.pb" "$3/output_1.pb" ;;
*hang*) echo "stuck" >&2; sleep 90 ;;
esac
"""


def test_each_misbehaviour_of_a_python_backend_gets_its_status_and_the_run_completes():
    expected = {"sound": "pass", "by_name": "pass", "segfault": "crash", "exit": "crash", "hang": "timeout"}
    expected |= {"refuses": "unsupported", "incompatible": "unsupported"}
    wrong = ("nothing", "nones", "bare_scalar", "truncated", "emptied", "wrong_dtype", "off_by_one")
    expected |= dict.fromkeys(wrong, "fail")
    Path("mine.py").write_text(MISBEHAVING)
    graph = "(int64[1] x, seq(float[3]) s) => (int64[1] a, seq(float[3]) b)"
    graph += "{ a = Identity(x) b = Identity(s) }"
    values = [np.array([2**60], np.int64), [X, X]]
    for name in expected:
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 16]> {name} {graph}')
        write_case(Case(name, model, [DataSet(values, values)]), Path("suite", name))
    code, _ = opcheck(
        "run", "--suite", "suite", "-b", "py:mine:Backend", "--timeout", 3, "--out", "run.jsonl"
    )
    assert (code, statuses("run.jsonl")) == (1, expected)
    assert read_run(Path("run.jsonl")).complete


@pytest.mark.skipif(sys.platform == "win32", reason="the program is a shell script")
def test_each_way_that_a_program_ends_gets_its_status_and_it_sees_no_expected_value():
    expected = {
        "segfault": ("crash", "last words"),
        "wrapped": ("crash", "the program died"),
        "refuses": ("unsupported", "no Neg here"),
        "fails": ("error", "exited with 3: out of memory"),
        "garbage": ("error", "output_0.pb"),
        "silent": ("fail", "returned 0 outputs"),
        "echoes": ("fail", "3 of 3 elements wrong"),
        "twice": ("fail", "returned 2 outputs"),
        "hang": ("timeout", "did not finish"),
    }
    for name in expected:
        write_case(neg_case(name), Path("suite", name))
    Path("my program").write_text(PROGRAM)
    Path("my program").chmod(0o755)
    backend = "cmd:'./my program' --model={model} {inputs} {outputs}"
    assert opcheck("run", "--suite", "suite", "-b", backend, "--timeout", 3, "--out", "run.jsonl")[0] == 1
    results = {result.case: result for result in read_run(Path("run.jsonl")).results}
    for name, (status, message) in expected.items():
        assert results[name].status == status and message in results[name].message
    assert "stuck" in results["hang"].stderr
    seen = {line for line in Path("seen.txt").read_text().split("\n") if line and not line.endswith(":")}
    assert seen == {"model.onnx", "in", "out", "input_0.pb"}


@pytest.mark.parametrize(
    "backend",
    [
        f"py:{EXAMPLES / 'python_runtime.py'}",
        f"cmd:{PYTHON} {shlex.quote(str(EXAMPLES / 'command_runtime.py'))} {{model}} {{inputs}} {{outputs}}",
    ],
    ids=["py", "cmd"],
)
def test_the_examples_work(backend):
    add = make_case("test_add", [parser.parse_node("z = Add(x, y)")], {"x": X, "y": 2 * X}, {"z": 3 * X})
    for case in (add, neg_case()):
        write_case(case, Path("suite", case.name))
    opcheck("run", "--suite", "suite", "--backend", backend, "--out", "run.jsonl")
    assert statuses("run.jsonl") == {"test_add": "pass", "test_neg": "unsupported"}
