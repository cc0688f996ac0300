import shlex
import shutil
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
from tests.runner.jobs.scripts import run_script
from tests.runner.small_suites import X, make_case, neg_case

pytestmark = pytest.mark.usefixtures("workdir")

EXAMPLES = Path(__file__).parents[3] / "examples"
PROGRAM = shlex.join([sys.executable, str(EXAMPLES / "command_runtime.py")])
MATCH = (0, "The outputs match.\n")
ADAPTER = """
{imports}

class Backend:
    def prepare(model, device):
        return Backend

    def run(inputs):
        return [negate(inputs[0])]
"""


def repro(case, backend, folder="repro"):
    result = Result(case.name, "Op", backend, "base", "fail", message="one\nraise SystemExit(9)")
    return write_repro(case, Observation(result, []), Path(folder))


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("onnxruntime", np.float32),
        ("onnxruntime", ml_dtypes.bfloat16),
        ("openvino", np.float32),
        ("openvino", ml_dtypes.bfloat16),
        ("reference", np.int64),
        ("numpy", np.float32),
        (f"cmd:{PROGRAM} {{model}} {{inputs}} {{outputs}}", np.float32),
    ],
)
def test_a_script_runs_its_backend_and_tells_right_from_wrong(backend, dtype):
    x = np.abs(X).astype(dtype)
    node = parser.parse_node("y = Relu(x)" if "cmd" in backend else "y = Transpose(x)")
    case = make_case("test", [node], {"x": x}, {"y": x})
    case.model.ir_version = 7
    case.data_sets.append(DataSet([x], [x[::-1]]))
    code, output = run_script(repro(case, backend), with_opcheck=backend == "numpy")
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


@pytest.mark.parametrize(
    ("folder", "imports", "backend"),
    [
        (".", "from maths import negate", "py:adapter:Backend"),
        ("tools", "import maths; negate = maths.negate", "py:tools/adapter.py:Backend"),
        ("glue", "from .maths import negate", "py:glue.adapter:Backend"),
        ("a/b", "from a.b import maths; negate = maths.negate", "py:a.b.adapter:Backend"),
        ("../outside", "from maths import negate", "py:../outside/adapter.py:Backend"),
    ],
)
def test_a_script_brings_a_local_adapter_and_what_it_imports(folder, imports, backend, monkeypatch):
    Path("mine/project").mkdir(parents=True)
    top = Path.cwd()
    monkeypatch.chdir("mine/project")
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "adapter.py").write_text(ADAPTER.format(imports=imports))
    Path(folder, "maths.py").write_text("def negate(x): return -x")
    Path(folder, "unrelated.py").touch()
    script = repro(neg_case(), backend)
    assert run_script(script) == MATCH and str(top) not in script.read_text()
    shutil.copytree("repro", top / "sent")
    monkeypatch.chdir(top)
    shutil.rmtree("mine")
    assert run_script(Path("sent/repro.py")) == MATCH
    assert sorted(path.name for path in Path("sent/local").rglob("*.py")) == ["adapter.py", "maths.py"]


def test_a_script_brings_a_commands_program_and_no_other_file_that_it_names():
    Path("run.sh").write_text(f'#!/bin/sh\nexec {PROGRAM} "$1" "$2" "$3"\n')
    Path("run.sh").chmod(0o755)
    Path("key").touch()
    x = np.abs(X)
    case = make_case("test", [parser.parse_node("y = Relu(x)")], {"x": x}, {"y": x})
    script = repro(case, "cmd:./run.sh {model} {inputs} {outputs} key")
    Path("run.sh").unlink()
    assert run_script(script) == MATCH
    assert [path.name for path in Path("repro/local").iterdir()] == ["run.sh"]


def test_a_script_judges_the_values_of_outputs_that_no_draw_reaches():
    nodes = [parser.parse_node("r = RandomUniformLike(x)"), parser.parse_node("y = Neg(x)")]
    code, output = run_script(repro(make_case("test", nodes, {"x": X}, {"r": X, "y": X}), "reference"))
    assert code == 1 and "y is wrong" in output and "r is wrong" not in output


def test_a_script_brings_a_loose_adapter_from_the_python_path(monkeypatch):
    Path("loose").mkdir()
    Path("loose/adapter.py").write_text(ADAPTER.format(imports="if 0: import old\nnegate = lambda x: -x"))
    Path("loose/old.py").write_text("print 'never imported'")
    monkeypatch.setenv("PYTHONPATH", "loose")
    script = repro(neg_case(), "py:adapter:Backend")
    shutil.rmtree("loose")
    assert run_script(script) == MATCH
