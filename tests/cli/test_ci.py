"""The gate, the config and merging, through the command line."""

import os
import shutil
from pathlib import Path

import pytest

from opcheck.runs import store
from tests.runner.execution.support import backend
from tests.runner.small_suites import faulty_suite, opcheck, statuses

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_configured_gate_passes_on_known_failures_and_fails_on_a_new_one():
    faulty_suite("fine", "wrong")
    Path("opcheck.toml").write_text('backend = "py:faulty"\nsuite = "suite"\nexpect = "known.toml"')
    code, output = opcheck("run")
    assert code == 2 and "--update" in output and not store.stored_runs()
    assert opcheck("run", "--update")[0] == 0
    assert opcheck("run")[0] == 0

    Path("faulty.py").write_text(Path("faulty.py").read_text().replace('case "wrong"', 'case "fine"'))
    Path("summary.md").write_text("earlier\n")
    code, output = opcheck(
        "run", "--junit", "junit.xml", env=os.environ | {"GITHUB_STEP_SUMMARY": "summary.md"}
    )
    assert code == 1 and "NEW FAILURE  test_00_fine" in output and "UNEXPECTED PASS  test_01_wrong" in output
    assert 'failures="2"' in Path("junit.xml").read_text()
    summary = Path("summary.md").read_text()
    assert summary.startswith("earlier\n") and "Gate failed: 1 new failure, 1 unexpected pass." in summary


def test_an_option_outranks_the_config():
    faulty_suite("wrong")
    Path("opcheck.toml").write_text('backend = "py:faulty"\nsuite = "suite"')
    assert opcheck("run", "--backend", "reference")[0] == 0


def test_shards_merge_into_the_whole_run_which_can_be_gated():
    faulty_suite("fine", "wrong", "refuse")
    for shard in (1, 2):
        opcheck(
            "run", "--suite", "suite", "-b", "py:faulty", "--shard", f"{shard}/2", "--out", f"s/{shard}.jsonl"
        )
    assert opcheck("merge", "s/1.jsonl", "--out", "all.jsonl")[0] == 2 and not Path("all.jsonl").exists()
    assert opcheck("merge", "s", "--out", "s/1.jsonl")[0] == 2
    Path("known.toml").write_text('[[known]]\ncase = "*wrong"\nstatus = "fail"')
    code, output = opcheck("merge", "s", "--out", "all.jsonl", "--expect", "known.toml")
    assert code == 1 and "NEW FAILURE  test_02_refuse" in output
    assert sorted(statuses("all.jsonl").values()) == ["fail", "pass", "unsupported"]


FAULTY = ("run", "--suite", "suite", "-b", "py:faulty", "-j", "1")


def test_an_entry_for_one_case_does_not_hide_its_lookalike_in_a_partial_run_or_its_merge():
    faulty_suite("wrong")
    shutil.copytree("suite/test_00_wrong", "suite/test_00_wrong_cpu")
    Path("known.toml").write_text('[[known]]\ncase = "test_00_wrong_cpu"\nstatus = "fail"')
    partial = (*FAULTY, "-k", "test_00_wrong", "--shard", "1/1", "--out", "1.jsonl")
    for words in (partial, ("merge", "1.jsonl")):
        code, output = opcheck(*words, "--expect", "known.toml")
        assert (code, "NEW FAILURE  test_00_wrong " in output) == (1, True)


def test_a_bad_case_is_named_but_neither_recorded_nor_scored():
    faulty_suite("fine", "fine")
    Path("suite/test_01_fine/model.onnx").write_text("damaged")
    code, output = opcheck(*FAULTY, "--expect", "known.toml", "--update")
    assert code == 1 and "NOT LOADED  test_01_fine" in output and "Gate failed: 1 case not loaded." in output
    assert "1 of 1 passed (100%), 1 not loaded" in output
    assert "test_01_fine" not in Path("known.toml").read_text()


def test_a_run_that_judged_nothing_exits_1_and_a_shard_leaves_that_to_the_merge():
    nothing = ("run", "--ops", "BitShift", "--float_as_half", "-j", "1")
    for shard in (1, 2):
        assert opcheck(*nothing, "--shard", f"{shard}/2", "--out", f"s/{shard}.jsonl")[0] == 0
    for words in (nothing, ("merge", "s")):
        code, output = opcheck(*words)
        assert (code, "No case was judged" in output) == (1, True)


def test_showing_a_case_that_is_not_judged_exits_1():
    faulty_suite("fine")
    Path("suite/test_00_fine/data.json").write_text('{"undecided": "the spec is silent"}')
    code, output = opcheck("show", "test_00_fine", *FAULTY[1:5])
    assert (code, "No case was judged" in output) == (1, True)


def test_a_known_hang_is_not_run_and_still_counts_against_the_score():
    faulty_suite("good", "hang")
    hanging = backend("if name == 'hang':\n    Path('ran').touch()")
    Path("known.toml").write_text('[[known]]\ncase = "*hang"\nstatus = "timeout"\nrun = false')
    before = Path("known.toml").read_text()
    code, output = opcheck("run", "--suite", "suite", "-b", hanging, "--expect", "known.toml", "--update")
    assert code == 0 and "1 of 2 passed" in output and not Path("ran").exists()
    assert Path("known.toml").read_text() == before
