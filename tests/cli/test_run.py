import json
import os
import resource
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from onnx import TensorProto

from opcheck.records import read_run
from opcheck.runs import store
from opcheck.support.files import write_text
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
    code = (
        "import sys, opcheck.cli; opcheck.cli.app(['--help'], standalone_mode=False)\n"
        "print({'numpy', 'onnx', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\nset()\n")


def capped(*words):
    if sys.platform != "linux":
        pytest.skip("needs a working address-space limit")
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    return opcheck(*words, preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


def test_oversized_inputs_are_refused_under_a_memory_cap():
    faulty_suite("file", "shape", "nesting", "good")
    with Path("suite/test_00_file/test_data_set_0/input_0.pb").open("wb") as file:
        file.truncate(8 << 30)
    huge = TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 16, 1 << 16])
    Path("suite/test_01_shape/test_data_set_0/input_0.pb").write_bytes(huge.SerializeToString())
    nested = b""
    for field in [6, 5, 1] * 3000 + [7]:  # an attribute's graph, a node's attribute, a graph's node; a model
        nested = bytes([field << 3 | 2]) + BytesValue(value=nested + b"\x78\0").SerializeToString()[1:]
    Path("suite/test_02_nesting/model.onnx").write_bytes(nested)
    capped(*FAULTY, "--out", "run.jsonl")
    *refused, good = sorted(read_run(Path("run.jsonl")).results, key=lambda result: result.case)
    assert [(r.status, r.phase, " over " in r.message) for r in refused] == [("error", "load", True)] * 3
    assert good.status == "pass"


@pytest.mark.parametrize(("gibibytes", "cause"), [(3, "limit of 2 GiB"), (40, "limit for an archive")])
def test_an_archive_that_would_unpack_past_a_limit_is_refused_under_a_memory_cap(gibibytes, cause):
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("test_x/model.onnx", "small")
        archive.getinfo("test_x/model.onnx").file_size = gibibytes << 30
    code, output = capped("run", "--suite", "bomb.zip")
    assert (code != 0, cause in output) == (True, True)
