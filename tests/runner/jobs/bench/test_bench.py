import json
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

from opcheck.runner.jobs.bench import drafting, timing
from opcheck.runner.jobs.bench.measure import Row, Timing
from opcheck.runner.jobs.bench.standing import standing
from opcheck.runner.jobs.bench.whole_model import product_flops
from opcheck.runner.jobs.bench.workloads import workloads
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec.domains import is_onnx_domain
from opcheck.spec.dtypes import FLOAT32

OFF_BY_A_LITTLE = """
from opcheck import backend

class Wrong:
    def __init__(self, model):
        self.right, self.calls = backend.prepare(model), 0

    def run(self, inputs):
        self.calls += 1
        return [output + 0.01 * (self.calls > RIGHT_CALLS) for output in self.right.run(inputs)]

def prepare(model, device="CPU", **options):
    return Wrong(model)
"""


def bench(*arguments):
    command = [sys.executable, "-m", "opcheck", "bench", "--seconds", "0", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def only(op):
    return next(workloads([op], [FLOAT32]))


def test_workloads_are_checked_and_timed_on_each_backend(workdir):
    chosen = "--ops", "lstm,chain,QLinearConv,com.microsoft.BiasGelu", "--dtype", "float32,float16"
    done = bench(*chosen, "--size", "small", "--backend", "c,numpy", "--json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and {"LSTM", "Chain of five"} <= {row["name"] for row in rows}
    assert all(timing["seconds"] > 0 for row in rows for timing in row["timings"].values())


@pytest.mark.parametrize(("right_calls", "when"), [(0, ""), (1, "after the first call, ")])
def test_a_wrong_answer_is_not_timed(workdir, right_calls, when):
    (workdir / "wrong.py").write_text(f"{OFF_BY_A_LITTLE}\nRIGHT_CALLS = {right_calls}")
    done = bench("--ops", "Log", "--size", "small", "--backend", "py:wrong,numpy")
    assert done.returncode == 1
    assert f"py:wrong: wrong answer: {when}output" in done.stdout and "geometric mean" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "larg"], "Did you mean large?"),
        (["--ops", "MaxPol"], "Did you mean MaxPool?"),
        (["net.onnx", "--ops", "Add"], "Leave them out to time a model."),
        (["--shape", "n=2"], "are for a model"),
    ],
)
def test_a_wrong_choice_is_named(workdir, arguments, message):
    done = bench(*arguments)
    assert done.returncode == 2 and message in done.stderr


def test_every_operator_of_onnx_has_a_real_use_and_a_small_case():
    every = list(workloads([], [FLOAT32]))
    assert {each.op for each in every} == {op for domain, op in declarations([""]) if is_onnx_domain(domain)}
    assert all(each.use and each.case("small").data_sets[0].outputs for each in every)


def test_a_use_gives_the_sizes_and_stores_what_a_real_model_stores():
    case = only("TopK").case("odd")
    (x,), (values, _) = case.data_sets[0].inputs, case.data_sets[0].outputs
    assert x.shape[1] > 40_000 and x.shape[1] % 2 and values.shape == (16, 39)
    assert [tensor.name for tensor in case.model.graph.initializer] == ["K"]


def test_a_model_keeps_an_input_so_that_no_backend_can_fold_it():
    assert len(only("Range").case("large").data_sets[0].inputs) == 3


def test_an_operator_without_a_use_is_grown(monkeypatch):
    monkeypatch.setattr(drafting, "_GROWN_TO", 50_000)
    case = only("com.microsoft.BiasGelu").case("large")
    x, bias = case.data_sets[0].inputs
    assert 25_000 <= x.size < 100_000 and bias.shape == x.shape[-1:]


def test_the_version_is_the_newest_that_the_baseline_runs():
    case = only("Relu").case("small", lambda case: case.model.opset_import[0].version < 14)
    assert case.model.opset_import[0].version == 13


def test_the_mean_counts_an_operator_once_and_leaves_out_what_either_backend_did_not_run():
    times = {"A x": (1, 4), "A y": (1, 16), "B": (2, 1), "C": (None, 5), "D": (5, None)}
    rows = [Row(name, "", "", {"a": Timing(a), "b": Timing(b)}) for name, (a, b) in times.items()]
    found = standing(rows, "a", "b")
    assert (found.mean, found.operators, found.slow) == (pytest.approx(2), 2, 1)
    assert [row.name for _, row in found.ranked] == ["B", "A x", "A y"]


def test_timing_waits_until_other_threads_have_stopped_spinning(monkeypatch):
    clock = iter([0, 1, 1, 2, 2, 2])
    monkeypatch.setattr(timing, "process_time", lambda: next(clock))
    unread = []
    timing.median_seconds(lambda: unread.extend(clock) or 0, 0)
    assert not unread


def test_a_model_is_timed_with_its_first_call_and_its_share_of_the_peak(workdir):
    text = """<ir_version: 10, opset_import: ["": 22]>
        g (float[n, 8] a, float[8, 4] b) => (float[n, 4] y) { p = MatMul(a, b) y = Relu(p) }"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    done = bench("net.onnx", "--shape", "n=3", "--backend", "numpy", "--json")
    timed = json.loads(done.stdout)["timings"]["numpy"]
    assert done.returncode == 0 and timed["first_seconds"] > 0 and 0 < timed["peak_share"] < 1
    assert "first call" in bench("net.onnx", "--backend", "numpy").stdout


def test_the_products_of_a_convolution_are_counted():
    case = only("Conv").case("small")
    taps = np.prod(case.model.graph.initializer[0].dims[1:])
    assert product_flops(case) == 2 * case.data_sets[0].outputs[0].size * taps
