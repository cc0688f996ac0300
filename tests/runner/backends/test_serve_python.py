"""`--python PATH`, with environments that hold only some of this one's packages, and no opcheck."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import parser

from opcheck.records import read_run
from opcheck.runner.execution.executor import Executor
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions
from tests.runner.small_suites import X, faulty_suite, make_case, neg_case, opcheck

pytestmark = pytest.mark.usefixtures("workdir")

ADAPTER = """
import os, sys
print("opcheck:ok")
__version__ = os.path.basename(sys.prefix)

class Session:
    def run(self, inputs):
        os.write(1, b"opcheck:error 1\\n")
        assert sys.stdin.read() == ""
        return [{}]

def prepare(model, device):
    return Session()
"""


def environment(name, *packages):
    venv.create(name, symlinks=True)
    [site] = Path(name).glob("lib/*/site-packages")
    for package in packages:
        for path in Path(sysconfig.get_path("purelib")).glob(f"{package}*"):
            (site / path.name).symlink_to(path)
    return str(Path(name, "bin/python").absolute())


def identity(x):
    case = make_case("test", [parser.parse_node("y = Identity(x)")], {"x": x}, {"y": x})
    case.model.ir_version = 7
    return case


def test_a_backend_gets_the_same_verdicts_as_under_our_own_interpreter():
    faults = ("fine", "wrong", "refuse", "raise", "segfault", "exit", "abort", "noisy", "nothing", "inplace")
    faulty_suite(*faults, "poison", "fine")
    rows = []
    for more in ((), ("--python", sys.executable)):
        opcheck("run", "--suite", "suite", "-b", "py:faulty", "-j1", "--out", "run.jsonl", *more)
        results = sorted(read_run(Path("run.jsonl")).results, key=lambda result: result.case)
        rows.append([(r.case, r.status, r.phase, r.message, r.damage, r.stderr[:10]) for r in results])
    assert rows[0] == rows[1] and len(rows[0]) == len(faults) + 2
    assert read_run(Path("run.jsonl")).header.interpreters == {"py:faulty": sys.executable}


@pytest.mark.parametrize("output", ["object()", "{'a': 1.5}", "(-inputs[0]).astype('>f4')", "-inputs[0]"])
def test_prints_do_not_reach_the_protocol_and_odd_outputs_are_judged_alike(output):
    Path("adapter.py").write_text(ADAPTER.format(output))
    with Executor(options=BackendOptions(python=environment("bare", "numpy"))) as executor:
        result = executor.observe(neg_case(), "py:adapter.py").result
    assert result.status == ("pass" if output == "-inputs[0]" else "fail")


def test_onnxruntime_needs_no_onnx_and_refuses_a_type_that_cannot_cross():
    pytest.importorskip("onnxruntime")
    with Executor(options=BackendOptions(python=environment("ort", "numpy", "onnxruntime"))) as executor:
        assert "backend's onnx" not in executor.versions("onnxruntime")
        for x in (X, np.array(["a", "é"], object)):
            assert executor.observe(identity(x), "onnxruntime").result.status == "pass"
        narrow = executor.observe(identity(X.astype(ml_dtypes.bfloat16)), "onnxruntime").result
    assert narrow.status == "unsupported" and "ml_dtypes" in narrow.message


def test_narrow_types_cross_where_ml_dtypes_is_installed():
    Path("adapter.py").write_text(ADAPTER.format("inputs[0]"))
    with Executor(options=BackendOptions(python=environment("ml", "numpy", "ml_dtypes"))) as executor:
        for dtype in (ml_dtypes.bfloat16, ml_dtypes.int4):
            assert executor.observe(identity(X.astype(dtype)), "py:adapter.py").result.status == "pass"


@pytest.mark.parametrize(
    ("packages", "words"), [((), "Install NumPy for"), (("numpy",), "onnxruntime is not installed")]
)
def test_our_python_path_does_not_make_up_for_what_is_missing(packages, words, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    options = BackendOptions(python=environment("bare", *packages))
    with Executor(options=options) as executor, pytest.raises(UsageError, match=words):
        executor.versions("onnxruntime")


def test_two_profiles_run_side_by_side_each_with_its_own_versions():
    faulty_suite("fine")
    Path("adapter.py").write_text(ADAPTER.format("-inputs[0]"))
    for name in ("old", "new"):
        environment(name, "numpy")
        with Path("opcheck.toml").open("a") as config:
            config.write(f'[backends.{name}]\nrun = "py:adapter.py"\npython = "{name}/bin/python"\n')
    assert opcheck("run", "--suite", "suite", "-b", "old,new", "--out", "run.jsonl")[0] == 0
    versions = read_run(Path("run.jsonl")).header.versions
    assert (versions["adapter (old)"], versions["adapter (new)"]) == ("old", "new")
    assert versions["backend's numpy"] == np.__version__


def test_a_reproducer_uses_the_interpreter_while_it_exists():
    faulty_suite("fine")
    Path("adapter.py").write_text(ADAPTER.format("inputs[0] if __version__ == 'bare' else -inputs[0]"))
    environment("bare", "numpy")
    words = ("--suite", "suite", "-b", "py:adapter.py", "--python", "bare", "--repro", "repro")
    assert opcheck("show", "test_00_fine", *words)[0] == 1
    script = [sys.executable, "repro/repro.py"]
    assert "y is wrong" in subprocess.run(script, capture_output=True, text=True).stdout
    Path("bare").rename("gone")
    assert "The outputs match" in subprocess.run(script, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-b", "reference", "--python", "nowhere"), "no Python interpreter is at 'nowhere'"),
        (("--python", sys.executable, "-b", "numpy"), "--python does not apply to numpy"),
        (("--python", sys.executable), "--python does not apply to numpy"),
    ],
)
def test_an_interpreter_that_would_not_be_used_is_refused(words, message):
    code, output = opcheck("run", *words)
    assert code == 2 and message in output


def test_an_optimiser_rewrites_under_the_interpreter_and_its_result_runs_here():
    faulty_suite("fine")
    Path("passes.py").write_text(
        "import sys\ndef mine(model):\n"
        "    model.graph.node[0].op_type = 'Abs' if sys.prefix.endswith('sdk') else 'Neg'"
    )
    environment("sdk", "numpy", "onnx", "google", "ml_dtypes", "typing_extensions")
    words = ("show", "test_00_fine", "--suite", "suite", "-b", "rewrite:passes:mine")
    assert (opcheck(*words)[0], opcheck(*words, "--python", "sdk", "--repro", "repro")[0]) == (0, 1)
    Path("passes.py").unlink()
    assert (
        "y is wrong"
        in subprocess.run([sys.executable, "repro/repro.py"], capture_output=True, text=True).stdout
    )
