import subprocess
from dataclasses import replace
from pathlib import Path

from opcheck.records import Header, Run, write_run
from opcheck.runs import store
from opcheck.support.files import write_text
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
