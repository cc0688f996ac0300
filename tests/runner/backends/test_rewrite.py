import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from opcheck.analysis.graph_counts import graph_lines
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.executor import observe
from opcheck.runner.execution.observation import run_case
from opcheck.runner.jobs.repro import write_repro
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions
from tests.runner.planted_graphs import graph_case

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.usefixtures("workdir"),
]

GRAPH = """g (float[3] unread, float[3] x) => (float[3] y, float[3] z) {
    a = Identity(x)  b = Neg(a)  y = Tanh(b)  z = Sin(x) }"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("passes", None)


def own_pass(body):
    Path("passes.py").write_text(f"def mine(model):\n    g = model.graph\n{textwrap.indent(body, '    ')}\n")
    return "rewrite:passes:mine"


def result_of(spec, text=GRAPH):
    return run_case(graph_case(text), open_backend(spec, BackendOptions()), spec).result


@pytest.mark.parametrize(
    ("body", "status", "rewritten", "words"),
    [
        ("return model", "pass", False, ""),
        (
            "g.node[0].output[0] = g.node[1].input[0] = 'renamed'; g.node.insert(0, g.node.pop())",
            "pass",
            False,
            "",
        ),
        ("del g.node[0]; g.node[0].input[0] = 'x'; del g.input[0]; g.output.reverse()", "pass", True, ""),
        ("g.node[1].op_type = 'Abs'", "fail", True, "output y"),
        ("del g.node[0]", "error", True, "fails onnx.checker"),
        ("g.output[0].type.tensor_type.shape.dim[0].dim_value = 4", "error", True, "fails onnx.checker"),
        ("del g.output[1]", "error", True, "lost the output 'z'"),
        ("g.input[0].name = 'new'", "error", True, "needs an input 'new'"),
        ("g.node[1].domain = 'local'", "skipped", None, "engine cannot run the result"),
        ("raise NotImplementedError('not yet')", "unsupported", None, "not yet"),
        ("return model, True", "error", None, "returned a tuple"),
    ],
)
def test_the_result_of_a_pass_is_checked_and_run(body, status, rewritten, words):
    result = result_of(own_pass(body))
    assert (result.status, result.rewritten) == (status, rewritten)
    assert words in result.message


@pytest.mark.parametrize("name", ["onnxslim", "onnxscript"])
def test_a_packaged_optimiser_passes_and_the_summary_counts_what_it_rewrote(name):
    pytest.importorskip(name)
    results = [result_of(name), result_of(name, "g (float[3] x) => (float[3] y) { y = Sin(x) }")]
    assert [(result.status, result.rewritten) for result in results] == [("pass", True), ("pass", False)]
    assert list(graph_lines(results)) == ["The optimiser rewrote 1 of 2 cases."]


@pytest.mark.parametrize(
    ("spec", "words"), [("passes", "names no function"), ("passes:mien", "Did you mean mine")]
)
def test_a_wrong_name_is_explained(spec, words):
    own_pass("pass")
    with pytest.raises(UsageError, match=words):
        open_backend(f"rewrite:{spec}", BackendOptions())


def test_a_reproducer_brings_the_pass_and_shows_the_fault():
    case = graph_case(GRAPH)
    script = write_repro(
        case, observe(case, describe(case), own_pass("g.node[1].op_type = 'Abs'")), Path("out")
    )
    Path("passes.py").unlink()
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (done.returncode, "y is wrong" in done.stdout) == (1, True)
