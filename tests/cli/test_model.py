import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opcheck.records import read_run
from tests.runner.suites.model.support import PLANTED, decoder, model_of, network, save


def opcheck(*words):
    return subprocess.run([sys.executable, "-m", "opcheck", *words], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(workdir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    save(network(3))


def check(fault, *more):
    done = opcheck(
        "model", "net.onnx", "--backend", PLANTED + fault, "--out", "run.jsonl", "--jobs", "1", *more
    )
    failed = {r.case: r for r in read_run(Path("run.jsonl")).results if r.status not in ("pass", "skipped")}
    return done, failed


def last_command(done):
    return shlex.split([line for line in done.stdout.splitlines() if "opcheck show" in line][-1])[1:]


def test_a_planted_fault_is_pinned_to_its_node_and_reproduces_without_opcheck():
    done, failed = check("softmax", "--shape", "batch=4")
    assert done.returncode == 1
    assert failed.keys() - {"whole_model"} == {"node_0009_head_Softmax"}
    assert "FAIL  Softmax node 'head'" in done.stdout
    assert opcheck(*last_command(done), "--repro", "bug").returncode == 1
    again = subprocess.run([sys.executable, "bug/repro.py"], capture_output=True, text=True)
    assert (again.returncode, "Traceback" in again.stderr) == (1, False)


def test_a_fault_of_fusion_is_traced_to_the_first_tensor_and_the_fewest_nodes():
    done, failed = check("fusion")
    assert list(failed) == ["whole_model"]
    assert "'a0' diverges first, at Add node 'add0'" in failed["whole_model"].note
    assert "It takes 2 nodes together, from MatMul node 'mm0' on: MatMul, Add." in done.stdout
    assert "FAIL on" in opcheck(*last_command(done)).stdout


def test_a_node_that_is_wrong_only_on_later_data_is_found():
    text = "g (float[4] x) => (float[4] y) { a = Relu(x) b = Mul(a, w) [late] c = Relu(b) y = Neg(c) }"
    save(model_of(text, w=np.float32(100)))
    np.savez("in.npz", x=[1, 2, 3, -4])
    done, _ = check("relu6", "--inputs", "in.npz")
    assert "'c' diverges first, at Relu node 'late'" in done.stdout
    assert "It goes wrong alone on these values" in done.stdout


def test_a_constant_that_a_wrong_node_reads_is_not_blamed_with_it():
    text = """g (float[4, 4] x) => (float[4, 4] y) { w = ConstantOfShape<value = float[1] {0.5}>(size)
        a = MatMul(x, w) [late] b = MatMul(a, w) y = Neg(b) }"""
    save(model_of(text, size=np.int64([4, 4])))
    done, _ = check("late")
    assert "at MatMul node 'late'" in done.stdout
    assert "It goes wrong alone on these values" in done.stdout


def test_a_fault_that_needs_the_step_before_is_found_only_with_steps():
    save(model_of("g (float[4] x, float[4] h) => (float[4] new_h) { s = Add(x, h) new_h = Tanh(s) }"))
    done, _ = check("stale")
    assert (done.returncode, "--steps 3 checks it" in done.stdout) == (0, True)
    done, failed = check("stale", "--steps", "3")
    assert failed["whole_model"].message.startswith("step 2: output new_h")
    assert "what a session keeps from the step before" in done.stdout


def test_an_error_in_a_later_step_is_traced():
    save(decoder())
    done, failed = check("one_token", "--steps", "2")
    assert failed["whole_model"].status == "error"
    assert "it first stops at Add node of 'h'" in done.stdout


def test_a_crash_that_takes_two_nodes_is_traced():
    done, failed = check("crash")
    assert failed["whole_model"].status == "crash"
    assert "it first stops at Relu node 'relu0'" in done.stdout


def test_a_refusal_of_local_functions_is_told_from_a_refusal_of_their_nodes():
    text = """g (float[4] x) => (float[4] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) { e = Abs(a) b = Neg(e) }"""
    save(model_of(text))
    done, failed = check("no_functions")
    assert list(failed) == ["whole_model"]
    assert "with its local functions inlined" in done.stdout


def test_gate_diff_report_and_variants_work_on_the_results():
    assert check("no_softmax", "--expect", "known.toml", "--update")[0].returncode == 0
    assert check("no_softmax", "--expect", "known.toml")[0].returncode == 0
    assert opcheck("model", "net.onnx", "--all-variants", "--out", "good.jsonl").returncode == 0
    statuses = {(r.op, r.variant): r.status for r in read_run(Path("good.jsonl")).results}
    assert statuses["MatMul", "half"] == statuses["(graph)", "constant"] == "pass"
    assert statuses["(graph)", "half"] == "skipped"
    assert opcheck("report", "good.jsonl", "run.jsonl", "--html", "--out", "site").returncode == 0
    difference = opcheck("diff", "good.jsonl", "run.jsonl")
    assert (difference.returncode, "node_0009_head_Softmax" in difference.stdout) == (1, True)


def test_check_support_reads_stored_results():
    support = ("model", "net.onnx", "--check-support", "--backend", PLANTED + "no_softmax")
    assert "holds no run of" in opcheck(*support).stderr
    opcheck("run", "--suite", "model:net.onnx", "--ops", "Add,Softmax", "--backend", PLANTED + "no_softmax")
    done = opcheck(*support)
    lines = {" ".join(line.split()) for line in done.stdout.splitlines()}
    assert done.returncode == 1
    assert lines >= {
        "Add-14 float32 3 nodes 1 of 1 passed",
        "MatMul-13 float32 3 nodes untested",
        "Softmax-13 float32 1 node 0 of 1 passed, 1 unsupported, such as node_0009_head_Softmax",
    }
    save(model_of("g (float[2] x) => (float[2] y) { y = Add(x, x) }"), "sum.onnx")
    assert opcheck("model", "sum.onnx", *support[2:]).returncode == 0


def test_support_is_looked_up_by_all_of_a_nodes_types():
    save(model_of("g (float[2] x) => (int64[2] y) { y = Cast<to = 7>(x) }"))
    np.savez("in.npz", x=[1.5, -3])
    assert (
        opcheck("model", "net.onnx", "--inputs", "in.npz").returncode
        == opcheck("model", "net.onnx", "--check-support").returncode
        == 0
    )
    save(model_of("g (float[2] x) => (bool[2] y) { y = Cast<to = 9>(x) }"))
    assert "Cast-13 float32,bool 1 node untested" in " ".join(
        opcheck("model", "net.onnx", "--check-support").stdout.split()
    )


def test_a_backend_that_cannot_open_is_refused_before_the_walk():
    done = opcheck("model", "net.onnx", "--seed", "77", "--backend", "py:no_such_module")
    assert (done.returncode, "no_such_module" in done.stderr, "Computing" in done.stderr) == (2, True, False)


def test_the_run_file_never_replaces_the_model():
    before = Path("net.onnx").read_bytes()
    assert opcheck("model", "net.onnx", "--out", "./net.onnx").returncode == 2
    assert Path("net.onnx").read_bytes() == before
