import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import parser

from opcheck.records import Result
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.execution.observation import Observation
from opcheck.runner.jobs.repro import write_repro
from opcheck.support.errors import UsageError
from tests.runner.small_suites import X, faulty_suite, make_case, neg_case, opcheck

pytestmark = pytest.mark.usefixtures("workdir")

FAULTY = ("--suite", "suite", "--backend", "py:faulty")
PROGRAM = shlex.join([sys.executable, str(Path(__file__).parents[2] / "examples" / "command_runtime.py")])


def run_script(path):
    assert "opcheck" not in "".join(line for line in path.read_text().split("\n") if "import" in line)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout


def repro(case, backend, folder="repro"):
    result = Result(case.name, "Op", backend, "base", "fail", message="one\nraise SystemExit(9)")
    return write_repro(case, Observation(result, []), Path(folder))


def test_show_prints_the_model_the_inputs_and_the_worst_elements_and_writes_a_script():
    faulty_suite("wrong")
    code, output = opcheck("show", "TEST_00_wrong_cpu", *FAULTY, "--repro", "bug")
    assert code == 1 and "y = Neg (x)" in output and "[ 1. -2.  3.]" in output
    rows = [line.split() for line in output[output.index("index") :].split("\n")]
    assert rows[1:3] == [["[2]", "-3.0", "3.0", "6"], ["[1]", "2.0", "-2.0", "4"]]
    assert run_script(Path("bug/repro.py"))[0] == 1
    Path("faulty.py").write_text(Path("faulty.py").read_text().replace('case "wrong"', 'case "mended"'))
    assert run_script(Path("bug/repro.py")) == (0, "The outputs match.\n")


@pytest.mark.parametrize(("fault", "words"), [("segfault", "last words"), ("hang", "TIMEOUT on py:faulty")])
def test_show_survives_its_backend(fault, words):
    faulty_suite(fault)
    code, output = opcheck("show", f"test_00_{fault}", *FAULTY, "--timeout", 1)
    assert code == 1 and words in output and "y, expected" in output


def test_kernels_prints_the_generated_code():
    faulty_suite("fine")
    code, output = opcheck("show", "test_00_fine", "--suite", "suite", "--backend", "c", "--kernels")
    assert code == 0 and "void " in output[output.index("Kernels on c") :]


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("onnxruntime", np.float32),
        ("onnxruntime", ml_dtypes.bfloat16),
        ("openvino", np.float32),
        ("openvino", ml_dtypes.bfloat16),
        ("reference", np.int64),
        (f"cmd:{PROGRAM} {{model}} {{inputs}} {{outputs}}", np.float32),
    ],
)
def test_a_script_runs_its_backend_and_tells_right_from_wrong(backend, dtype):
    x = np.abs(X).astype(dtype)
    node = parser.parse_node("y = Relu(x)" if "cmd" in backend else "y = Transpose(x)")
    case = make_case("test", [node], {"x": x}, {"y": x})
    case.model.ir_version = 7
    case.data_sets.append(DataSet([x], [x[::-1]]))
    code, output = run_script(repro(case, backend))
    assert code == 1 and output.count("y is wrong") == 1


def test_a_script_honours_allowances_in_sequences():
    text = (
        '<ir_version: 8, opset_import: ["": 16]> g (seq(float[3]) x) => (seq(float[3]) y) { y = Identity(x) }'
    )
    data_sets = [DataSet([[X]], [[X + 1]], [[np.full(3, allowed)]]) for allowed in (1.0, np.inf, 0.5)]
    code, output = run_script(repro(Case("test", parser.parse_model(text), data_sets), "reference"))
    assert code == 1 and output.count("y is wrong") == 1


def test_a_repro_replaces_none_of_the_users_files():
    Path("repro").mkdir()
    Path("repro/notes.txt").write_text("mine")
    script = repro(neg_case(), "reference")
    assert repro(neg_case(), "reference") == script
    with pytest.raises(UsageError, match="already holds another"):
        repro(replace(neg_case(), rtol=0.5), "reference")
    assert Path("repro/notes.txt").read_text() == "mine"
