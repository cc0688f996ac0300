"""The gate, the config and merging, through the command line."""

import os
from pathlib import Path

import pytest

from opcheck import store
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
