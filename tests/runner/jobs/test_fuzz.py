import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import onnx
import psutil
import pytest

from opcheck.analysis.faults import find_faults
from opcheck.runner.jobs.fuzz.batch import Batch, Target, fuzz_batch
from opcheck.runner.jobs.fuzz.campaign import Plan, fuzz
from opcheck.runner.jobs.fuzz.draw import draw
from opcheck.runner.jobs.fuzz.lessons import Lessons
from opcheck.runner.jobs.fuzz.scope import scope_of
from opcheck.runner.jobs.fuzz.shelf import Shelf
from opcheck.spec import graphs
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions
from tests.runner.planted_graphs import asked, planted
from tests.runner.small_suites import opcheck, start_opcheck

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.usefixtures("workdir"),
]

OPS = ["Neg", "Tanh", "Sqrt", "Sigmoid"]
FUSION = 'for n in pairs("Neg", "Tanh"): n.op_type = "Abs"'


def target(fault, ops=OPS, timeout=60):
    backend = planted(fault)
    return Target(backend, BackendOptions(), timeout, scope_of(backend, ops))


def fuzzed(fault, out="out", count=40, jobs=1, **more):
    return fuzz(Plan(target(fault, **more), 1, Path(out), graphs=count, jobs=jobs))


def shelved(folder="out"):
    models = (onnx.load(path) for path in Path(folder).glob("*/model.onnx"))
    return sorted([node.op_type for node in model.graph.node] for model in models)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_fault_gets_one_small_case_whose_reproducer_shows_it():
    outcome = fuzzed(FUSION + '\nif "Sigmoid" in ops: os.abort()')
    assert shelved() == [["Neg", "Tanh"], ["Sigmoid"]]
    crash, fusion = outcome.entries
    assert (crash.fault.status, fusion.fault.ops) == ("crash", ["Neg", "Tanh"])
    done = subprocess.run(
        [sys.executable, fusion.folder / "repro.py"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "is wrong" in done.stdout) == (1, True)


def test_a_refused_operator_is_no_fault_and_is_soon_left_out():
    harvest = fuzz_batch(
        Batch(target('if "Sqrt" in ops: raise NotImplementedError'), 1, range(60), Lessons(), 600)
    )
    assert not harvest.findings
    assert 0 < harvest.statuses["unsupported"] < 25
    assert sum("Sqrt" in ops for ops in asked()[-20:]) < 8


def test_a_hang_is_a_fault_and_the_search_goes_on():
    outcome = fuzzed('if "Sqrt" in ops: time.sleep(600)', count=8, timeout=2)
    assert ["Sqrt"] in shelved()
    assert outcome.total.statuses["pass"]


def test_a_seed_gives_the_same_folder_on_any_number_of_workers():
    one, two = (fuzzed(FUSION, f"out{jobs}", 170, jobs, ops=["Neg", "Tanh"]) for jobs in (1, 2))
    assert (one.total.statuses, one.total.nodes) == (two.total.statuses, two.total.nodes)
    assert contents("out1") == contents("out2") != {}


def test_a_second_run_keeps_what_is_there_and_adds_no_known_fault():
    [first] = fuzzed(FUSION, count=12).entries
    for path in (Path("out/notes.txt"), first.folder / "repro.py"):
        path.write_text("mine")
    before = contents("out")
    [again] = fuzz(Plan(target(FUSION), 2, Path("out"), graphs=12)).entries
    assert (again.folder, again.is_new, contents("out")) == (first.folder, False, before)


def test_an_earlier_case_whose_node_is_now_refused_is_no_fault():
    assert fuzzed('if "Sqrt" in ops: os.abort()', count=2, ops=["Sqrt"]).entries
    assert not fuzzed('if "Sqrt" in ops: raise NotImplementedError', count=2, ops=["Sqrt"]).entries


def test_a_reproducer_runs_the_backend_under_the_interpreter_that_was_fuzzed():
    elsewhere = replace(target(FUSION, ["Neg", "Tanh"]), options=BackendOptions(python=sys.executable))
    [entry] = fuzz(Plan(elsewhere, 1, Path("out"), graphs=4)).entries
    assert f"Runtime = under({sys.executable!r}" in (entry.folder / "repro.py").read_text()


def test_a_file_added_to_a_case_outlives_any_regrouping(monkeypatch):
    harvest = fuzz_batch(Batch(target(FUSION, ["Neg", "Tanh"]), 1, range(4), Lessons(), 600))
    shelf = Shelf(Path("out"))
    shelf.add(harvest.findings)
    (notes := shelf.entries[0].folder / "notes.txt").write_text("mine")
    for grouping in (lambda _: [], find_faults, lambda _: []):
        monkeypatch.setattr("opcheck.runner.jobs.fuzz.shelf.find_faults", grouping)
        shelf.add([])
    assert notes.read_text() == "mine"


def test_a_batch_and_its_harvest_can_be_sent_to_another_machine():
    batch = pickle.loads(pickle.dumps(Batch(target(FUSION), 1, range(12), Lessons(), 600)))
    harvest = pickle.loads(pickle.dumps(fuzz_batch(batch)))
    assert harvest.findings[0].seen.result.combination == ["Neg", "Tanh"]


def test_graphs_stay_inside_a_profiles_claim_and_average_ten_nodes():
    claim = 'opsets = "13-17"\ndtypes = ["float32", "int64"]\nexclude_ops = ["Add"]\ndomains = ["ai.onnx"]'
    Path("opcheck.toml").write_text(f'[backends.npu]\nrun = "numpy"\n{claim}\n')
    scope = scope_of("npu")
    models = [drawn.case.model for number in range(40) if (drawn := draw(scope, Lessons(), 0, number))]
    nodes = [node for model in models for node in graphs.nested_nodes(model.graph.node)]
    types = {kind.tensor_type.elem_type for model in models for kind in graphs.inferred_types(model).values()}
    assert {graphs.opsets(model)[""] for model in models} <= set(range(13, 18))
    assert types - {0} == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
    assert not any(node.op_type == "Add" for node in nodes)
    assert sum(node.op_type != "Constant" for node in nodes) >= 400


def test_operators_that_make_no_graph_are_refused():
    with pytest.raises(UsageError, match="no graph can be made"):
        fuzzed("", ops=["RandomNormal"], count=2)


def test_a_right_backend_exits_0_with_an_empty_folder():
    code, output = opcheck("fuzz", "--backend", "numpy", "--graphs", 40, "--seed", 0, "--out", "out")
    assert (code, "0 distinct faults with --seed 0" in output, contents("out")) == (0, True, {})


def test_ctrl_c_keeps_what_was_found_and_leaves_no_process():
    words = "--backend", planted(FUSION), "--ops", "Neg,Tanh", "--time", "inf", "--out", "out", "-j", 1
    # A job in the background inherits an ignored SIGINT.
    process = start_opcheck("fuzz", *words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while process.poll() is None and not any(Path().glob("out/*/repro.py")):
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, "1 distinct fault" in output, shelved()) == (130, True, [["Neg", "Tanh"]])
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]


def test_an_input_that_only_a_second_run_changes_is_a_fault():
    fault = """
    prepared, runs = engine.prepare(model), []
    class Spoiling:
        def run(self, inputs):
            outputs = [y.copy() for y in prepared.run(inputs)]
            if runs and pairs("Neg", "Tanh"): inputs[-1][...] = 0
            runs.append(inputs)
            return outputs
    return Spoiling()
    """
    [entry] = fuzzed(fault, count=4, ops=["Neg", "Tanh"]).entries
    assert (entry.fault.smallest.symptom, shelved()) == ("changed_input", [["Neg", "Tanh"]])


def test_two_faults_among_the_same_operators_get_a_case_each():
    fuzzed(FUSION + '\nfor n in pairs("Tanh", "Neg"): n.op_type = "Sin"', ops=["Neg", "Tanh"])
    assert shelved() == [["Neg", "Tanh"], ["Tanh", "Neg"]]


def test_a_lost_batch_does_not_clear_the_backend():
    fault = 'if not os.path.exists("once"): open("once", "w").close(); os.kill(os.getppid(), 9)'
    words = "--backend", planted(fault), "--ops", "Neg", "--graphs", 40, "--out", "out", "-j", 1
    code, output = opcheck("fuzz", *words)
    assert (code, "lost a batch" in output) == (2, True)


def test_a_batch_that_outlasts_all_patience_counts_as_lost(monkeypatch):
    monkeypatch.setattr("opcheck.runner.jobs.fuzz.campaign._PATIENCE", -185)  # so, none after the end
    outcome = fuzz(Plan(target("time.sleep(600)"), 1, Path("out"), seconds=0.3))
    assert "had not ended" in outcome.lost[0]


@pytest.mark.parametrize("damaged", ["model.onnx", "test_data_set_0/input_0.pb"])
def test_a_damaged_case_of_an_earlier_run_is_left_alone(damaged):
    [first] = fuzzed(FUSION, ops=["Neg", "Tanh"]).entries
    [path] = Path("out").glob(f"*/{damaged}")
    path.write_text("junk")
    [again] = fuzzed(FUSION, ops=["Neg", "Tanh"]).entries
    assert (again.fault.title, path.read_text()) == (first.fault.title, "junk")
