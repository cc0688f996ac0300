"""Plugins in a temporary folder, used through the command line and `opcheck.backend` in fresh processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("workdir")

ROOT = Path(__file__).parents[2]
MATRIX = ("--suite", "matrix", "--dtype", "float32")
GELU = """
from opcheck.plugin import Domain, dtypes
{imports}
acme = Domain("com.acme")

@acme.operator("Gelu", inputs={{"X": "T"}}, outputs={{"Y": "T"}}, types={{"T": [dtypes.FLOAT32]}})
def gelu(x):
    return x * {factor}

@acme.declare("Gelu")
def inputs(c):
    c.tensor("X", (3,))
"""
DOUBLING_RUNTIME = """
class Session:
    def run(self, inputs):
        return [inputs[0] * 2]

def prepare(model, device):
    return Session()
"""


def python(*arguments, **environment):
    paths = os.pathsep.join([str(ROOT), environment.pop("PYTHONPATH", "")]).rstrip(os.pathsep)
    return subprocess.run(
        [sys.executable, "-P", "-B", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment | {"PYTHONPATH": paths},
        timeout=300,
    )


def run(*options, **environment):
    done = python("-m", "opcheck", "run", "--out", "run.jsonl", "--jobs", "1", *options, **environment)
    assert done.returncode in (0, 1), done.stderr
    return [row for row in map(json.loads, Path("run.jsonl").read_text().splitlines()) if "case" in row]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_the_example_runs_on_every_target_and_reaches_the_dashboard_outside_the_score():
    shutil.copy(ROOT / "examples/custom_domain.py", "my ops.py")
    write("opcheck.toml", 'plugins = ["my ops.py"]')
    backends = ["numpy", "c", "py:tests.engine.emulated_gpu"]
    rows = run(*MATRIX, "--ops", "com.example", "-k", "gain", "--backend", ",".join(backends))
    assert {(r["domain"], r["op"], r["backend"], r["status"]) for r in rows} == {
        ("com.example", "ScaleNorm", backend, "pass") for backend in backends
    }
    assert not any(row.get("host_ops") for row in rows)

    Path("my ops.py").unlink()  # a report needs the run file alone
    assert python("-m", "opcheck", "report", "run.jsonl", "--html", "--out", "site").returncode == 0
    pages = [path for path in Path("site").rglob("*") if path.is_file()]
    assert any(b"com.example.ScaleNorm" in page.read_bytes() for page in pages)
    assert "outside the score" in python("-m", "opcheck", "report", "run.jsonl").stdout


def test_an_entry_point_serves_spawned_workers_and_the_python_api():
    write("site/acme_ops.py", GELU.format(imports="", factor=2))
    write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    write("site/acme-1.dist-info/entry_points.txt", "[opcheck.plugins]\nacme = acme_ops\n")
    site = str(Path("site").resolve())
    rows = run(*MATRIX, "--ops", "COM.ACME.gelu", PYTHONPATH=site, OPCHECK_START_METHOD="spawn")
    statuses = {row["case"].removeprefix("test_gelu_v1_com_acme_float32"): row["status"] for row in rows}
    assert statuses == {"": "pass", "_dynamic": "pass", "_rerun": "pass"}
    script = (
        "import numpy, onnx, opcheck.backend\n"
        "node = onnx.helper.make_node('Gelu', ['x'], ['y'], domain='com.acme')\n"
        "print(opcheck.backend.run_node(node, [numpy.float32([1, 2])])[0])"
    )
    assert python("-c", script, PYTHONPATH=site).stdout == "[2. 4.]\n"


def test_a_plugin_that_reuses_a_name_leaves_onnxs_operator_and_runtimes_alone():
    write("opcheck.toml", 'plugins = "acme_ops"')
    write("acme_ops.py", GELU.format(imports="", factor=5))
    rows = run(*MATRIX, "--ops", "Gelu", "--backend", "numpy,reference")
    assert {row["status"] for row in rows if row["backend"] == "numpy"} == {"pass"}
    assert {(r.get("domain", ""), r["standing"]) for r in rows} == {
        ("", "corroborated"),
        ("com.microsoft", "corroborated"),
        ("com.acme", "self-only"),
    }
    assert {r["status"] for r in rows if r["backend"] == "reference" and r.get("domain")} == {"unsupported"}


def test_the_cached_cases_follow_a_file_that_the_plugin_imports():
    write("pyproject.toml", '[tool.opcheck]\nplugins = "ops/random.py"')  # not the library's `random`
    write("ops/random.py", GELU.format(imports="from acme_factors import FACTOR", factor="FACTOR"))
    write("runtime.py", DOUBLING_RUNTIME)
    verdicts = []
    for factor in (2, 3):
        write("ops/acme_factors.py", f"FACTOR = {factor}")
        options = ("--ops", "com.acme", "--backend", "numpy,py:runtime")
        rows = run(*MATRIX, *options, OPCHECK_START_METHOD="spawn")
        verdicts.append([row["status"] for row in rows if row["case"].endswith("float32")])
    assert verdicts == [["pass", "pass"], ["pass", "fail"]]


def test_a_broken_plugin_stops_only_the_commands_that_need_plugins():
    write("opcheck.toml", 'plugins = ["broken.py"]')
    write("broken.py", "\nimport a_missing_module")
    assert {row["status"] for row in run("--ops", "Relu")} == {"pass"}
    done = python("-m", "opcheck", "run", *MATRIX, "--ops", "Relu")
    assert done.returncode == 2
    assert done.stderr == (
        f"error: cannot load the plugin broken.py (listed in {Path.cwd() / 'opcheck.toml'}): "
        f"ModuleNotFoundError: No module named 'a_missing_module', at {Path.cwd() / 'broken.py'}:2. "
        "Fix it, or take it out of `plugins`.\n"
    )
