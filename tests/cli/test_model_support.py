from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from opcheck.records import read_run, write_run
from opcheck.runs import store
from tests.cli.test_model import opcheck
from tests.runner.suites.model.support import model_of, save

MATRIX = ("run", "--suite", "matrix", "--ops", "Neg", "--backend", "numpy", "--jobs", "1")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(workdir):
    save(model_of("g (float[n] x) => (float[n] y) { y = Neg(x) }"))


def support():
    done = opcheck("model", "net.onnx", "--check-support", "--backend", "numpy")
    assert "proven" not in done.stdout
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def rewrite(change=lambda result: result, **header):
    run = read_run(store.stored_runs()[-1].path)
    results = list(map(change, run.results))
    write_run(replace(run, header=replace(run.header, **header), results=results), run.path)


@pytest.mark.parametrize("x", [[], [0, 0], [np.nan, np.nan]])
def test_a_case_that_a_blank_answer_passes_confirms_nothing(x):
    np.savez("in.npz", x=np.float32(x))
    opcheck("model", "net.onnx", "--inputs", "in.npz", "--backend", "numpy")
    code, text = support()
    assert (code, "0 of 1 cell confirmed" in text) == (1, True)


def test_shards_confirm_a_cell_only_together():
    opcheck(*MATRIX, "--shard", "1/2")
    code, text = support()
    assert (code, "passed, but only" in text, "1 with too little evidence" in text) == (1, True, True)
    opcheck(*MATRIX, "--shard", "2/2")
    code, text = support()
    assert (code, "1 of 1 cell confirmed, by" in text) == (0, True)


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"standing": "self-only"}, "(self-only)"),
        ({"status": "skipped"}, "none was judged"),
        ({"digest": "other"}, "have changed since"),
    ],
)
def test_weak_results_confirm_nothing(fields, doubt):
    opcheck(*MATRIX)
    rewrite(lambda result: structs.replace(result, **fields))
    code, text = support()
    assert (code, doubt in text) == (1, True)


def test_a_run_on_another_version_neither_confirms_nor_condemns():
    opcheck(*MATRIX)
    rewrite(versions={"numpy": "1.0"})
    code, text = support()
    assert (code, "tested only on another version" in text) == (1, True)
    rewrite(lambda result: structs.replace(result, status="fail"))
    opcheck(*MATRIX)
    Path(store.runs_dir(), "torn.jsonl").write_text("{")
    code, text = support()
    assert (code, "torn.jsonl" in text) == (0, True)
