import json
import subprocess
import sys

import numpy as np
import pytest

from opcheck.runner.jobs.bench.measure import Row, Timing, chosen_cases, mean_speedup
from opcheck.spec.dtypes import FLOAT32

OFF_BY_A_LITTLE = """
from opcheck import backend

class Wrong:
    def __init__(self, model):
        self.right = backend.prepare(model)

    def run(self, inputs):
        return [output + 0.01 for output in self.right.run(inputs)]

def prepare(model, device="CPU", **options):
    return Wrong(model)
"""


def bench(*arguments):
    command = [sys.executable, "-m", "opcheck", "bench", "--seconds", "0", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_small_workload_is_checked_and_timed_on_each_backend(workdir):
    done = bench("--size", "small", "--dtype", "float32,float16", "--backend", "c,numpy", "--json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and {"LSTM", "Chain of five"} <= {row["name"] for row in rows}
    assert all(timing["seconds"] > 0 for row in rows for timing in row["timings"].values())


def test_a_wrong_answer_is_not_timed(workdir):
    (workdir / "wrong.py").write_text(OFF_BY_A_LITTLE)
    done = bench("--ops", "Log", "--size", "small", "--backend", "py:wrong,numpy")
    assert done.returncode == 1
    assert "py:wrong: wrong answer: output y" in done.stdout and "geometric mean" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--size", "larg"], "Did you mean large?"), (["--ops", "MaxPol"], "Did you mean MaxPool?")],
)
def test_a_misspelt_choice_is_named(workdir, arguments, message):
    done = bench(*arguments)
    assert done.returncode == 2 and message in done.stderr


def test_an_operator_without_a_workload_gets_an_official_case_grown():
    ((case, _, _),) = chosen_cases(["add"], ["large"], [FLOAT32])
    a, b = case.data_sets[0].inputs
    assert case.name == "Add" and a.size > 1_000_000 and np.broadcast_shapes(a.shape, b.shape) == a.shape


def test_the_mean_leaves_out_rows_that_either_backend_did_not_run():
    times = [(1, 2), (1, 8), (None, 5), (5, None)]
    rows = [Row("", "", "", {"a": Timing(a), "b": Timing(b)}) for a, b in times]
    assert mean_speedup(rows, "a", "b") == (pytest.approx(4), 2)
