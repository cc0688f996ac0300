import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.records import Header, Result, Run, write_run
from opcheck.runs import store
from opcheck.support.errors import UsageError
from opcheck.support.files import write_lines, write_text
from opcheck.support.git import checkout_state

HEADER = Header("b", "2027-01-01T00:00:00+00:00", "onnx", "abc", ["numpy"], ["base"])


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def test_stored_runs_come_oldest_first_without_stray_files(workdir):
    write_run(
        Run(replace(HEADER, id="a", time="2027-02-01T00:00:00+00:00"), [], False), store.new_run_path("a")
    )
    write_run(Run(HEADER, [], True), store.new_run_path("b"))
    store.new_run_path("stray").write_text("not a run")
    assert [(run.header.id, run.complete) for run in store.stored_runs()] == [("b", True), ("a", False)]


def test_only_a_change_to_tracked_source_makes_the_tree_dirty(workdir):
    git("init", "-q")
    assert checkout_state() == (None, False)
    for name in ("source.py", "results/STATUS.md"):
        write_text(Path(name), "one")
    git("add", ".")
    git("commit", "-qm", "first")
    write_run(Run(HEADER, [], True), store.new_run_path("a"))
    assert git("status", "--porcelain") == ""
    Path("results/STATUS.md").write_text("two")
    assert checkout_state() == (git("rev-parse", "HEAD"), False)
    Path("source.py").write_text("two")
    assert checkout_state() == (git("rev-parse", "HEAD"), True)


def test_the_lists_beside_a_run_leave_out_skipped_cases(tmp_path):
    results = [
        Result(f"test_{s}", "Abs", "numpy", "base", s) for s in ("pass", "fail", "skipped", "disputed")
    ]
    store.write_lists(Run(HEADER, results, True), tmp_path / "run.jsonl")
    assert (tmp_path / "run.passed.txt").read_text() == "test_pass\n"
    assert (tmp_path / "run.failed.txt").read_text() == "test_disputed\ntest_fail\n"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def fill_disk():
        yield "par"
        raise OSError(28, "No space left on device")

    (tmp_path / "kept").write_text("old")
    with pytest.raises(UsageError, match="kept: No space"):
        write_lines(tmp_path / "kept", fill_disk())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}
