import json
import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from onnx import TensorProto

from opcheck import store
from opcheck.files import write_text
from opcheck.records import read_run
from tests.runner.small_suites import faulty_suite, opcheck, start_opcheck, statuses

pytestmark = pytest.mark.usefixtures("workdir")

FAULTY = ("run", "--suite", "suite", "--backend", "py:faulty")


def test_a_run_is_stored_with_its_lists_and_exits_0():
    code, output = opcheck("run", "--ops", "abs", "--backend", "reference")
    (stored,) = store.stored_runs()
    assert (code, stored.complete, stored.header.selection) == (0, True, {"ops": ["Abs"]})
    assert stored.path.with_suffix(".passed.txt").read_text() == "test_abs\n"
    assert "\x1b" not in output


def test_a_backend_that_refuses_everything_passes_nothing():
    faulty_suite("refuse", "refuse")
    assert opcheck(*FAULTY, "--out", "run.jsonl")[0] == 1
    assert set(statuses("run.jsonl").values()) == {"unsupported"}


def test_a_filter_that_matches_nothing_exits_2():
    code, output = opcheck("run", "-k", "nothing_like_it")
    assert (code, output.count("\n")) == (2, 1)
    assert not Path("results").exists()


def test_each_variant_flag_runs_one_variant():
    opcheck("run", "-k", "test_neg,test_not_2d", "--float-as-half", "--float_as_double", "--out", "run.jsonl")
    assert {(r.case, r.variant, r.dtype, r.status) for r in read_run(Path("run.jsonl")).results} == {
        ("test_neg", "half", "float16", "pass"),
        ("test_neg", "double", "float64", "pass"),
        ("test_not_2d", "half", "bool", "skipped"),
        ("test_not_2d", "double", "bool", "skipped"),
    }


def test_a_shard_beyond_the_last_case_is_an_empty_complete_run():
    assert opcheck("run", "-k", "test_abs", "--shard", "2/2", "--out", "run.jsonl")[0] == 0
    run = read_run(Path("run.jsonl"))
    assert (run.results, run.complete, run.header.shard) == ([], True, "2/2")


def test_two_runs_at_once_share_a_results_folder():
    faulty_suite("good")
    processes = [start_opcheck(*FAULTY) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert [statuses(run.path) for run in store.stored_runs()] == [{"test_00_good": "pass"}] * 2


def test_an_exported_suite_gives_the_same_results():
    selection = ("--ops", "Identity,Clip,LSTM,StringSplit")
    assert opcheck("export", "out", *selection)[0] == 0
    opcheck("run", *selection, "--backend", "onnxruntime", "--out", "official.jsonl")
    opcheck("run", "--suite", "out", "--backend", "onnxruntime", "--out", "exported.jsonl")
    assert statuses("exported.jsonl") == statuses("official.jsonl")


def test_list_shows_cases_and_backends():
    assert opcheck("list", "--ops", "Abs")[1].split("\n")[:2].count("test_abs  Abs-13  float32") == 1
    lines = opcheck("list", "--ops", "Abs", "--json")[1].splitlines()
    assert [json.loads(line)["name"] for line in lines if line.startswith("{")] == ["test_abs"]
    assert ["reference", "ready"] in [
        line.split()[:2] for line in opcheck("list", "--backends")[1].splitlines()
    ]


def test_cache_shows_and_clears(own_cache):
    write_text(own_cache / "kernels" / "one", "x" * (1 << 20))
    assert "1.0 MB  1 files" in opcheck("cache")[1]
    assert opcheck("cache", "clear")[1].startswith("freed 1.0 MB")


def test_building_the_command_line_imports_nothing_heavy():
    code = "import sys, opcheck.cli; opcheck.cli.build_app(); print({'numpy', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a working address-space limit")
def test_oversized_inputs_are_refused_under_a_memory_cap():
    faulty_suite("file", "shape", "good")
    with Path("suite/test_00_file/test_data_set_0/input_0.pb").open("wb") as file:
        file.truncate(8 << 30)
    huge = TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 16, 1 << 16])
    Path("suite/test_01_shape/test_data_set_0/input_0.pb").write_bytes(huge.SerializeToString())
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    opcheck(*FAULTY, "--out", "run.jsonl", preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    results = sorted(read_run(Path("run.jsonl")).results, key=lambda result: result.case)
    assert [(r.status, "over the limit" in r.message) for r in results] == [("error", True)] * 2 + [
        ("pass", False)
    ]
