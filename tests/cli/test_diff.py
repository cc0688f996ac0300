import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck import store
from opcheck.records import write_run
from tests.made_runs import made_run
from tests.runner.small_suites import faulty_suite, opcheck

pytestmark = pytest.mark.usefixtures("workdir")

RUN = ("run", "--suite", "suite", "--backend", "py:faulty")


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], text=True)


def commit(path, text):
    Path(path).write_text(text)
    git("add", path)
    git("commit", "-qm", "Change the backend")


@pytest.fixture
def sources():
    """A repository with a suite, and the text of a backend before and after it breaks two cases."""
    git("init", "-q")
    faulty_suite("fine", "later", "wrong", "later")
    sound = Path("faulty.py").read_text()
    Path("faulty.py").unlink()
    git("add", "suite")
    return sound, sound.replace('case "wrong"', 'case "wrong" | "later"')


def changes(*words, **options):
    code, output = opcheck("diff", *words, "--json", **options)
    document = json.loads(output[output.index("{\n") :])
    return code, {change["case"]: change["kind"] for change in document["changes"]}


def stored(number, *rows, **header):
    run = made_run(*rows, id=f"2026-{number}", time=f"2026-01-0{number}T00:00:00+00:00", **header)
    write_run(run, store.new_run_path(run.header.id))


BROKEN = (1, {"test_01_later": "regression", "test_03_later": "regression"})


def test_a_backend_broken_between_two_commits_shows_exactly_its_broken_cases(sources):
    sound, broken = sources
    for text in (sound, broken):
        commit("faulty.py", text)
        opcheck(*RUN)
    Path("faulty.py").write_text(sound)
    opcheck(*RUN)  # with a dirty tree, so it does not stand for HEAD
    Path("HEAD").write_text("a file that happens to have a revision's name")

    code, output = opcheck("diff", "HEAD~1", "HEAD")
    assert code == 1 and "2 regressions, 2 unchanged" in output
    assert "test_01_later" in output and "test_03_later" in output and "test_02_wrong" not in output
    assert changes("HEAD~1..HEAD") == BROKEN
    assert changes("HEAD") == changes() == (0, dict.fromkeys(BROKEN[1], "fix"))


def test_missing_runs_are_built_and_made_in_a_worktree_and_the_checkout_is_left_alone(sources):
    Path("lib").mkdir()
    for text in sources:
        commit("lib/faulty.in", text)
    Path("lib/faulty.in").write_text("work in progress")
    Path("lib/faulty.py").write_text("raise SystemExit('this is the checkout')")
    installed = {"env": os.environ | {"PYTHONPATH": str(Path("lib").resolve())}}  # as an editable install
    before = git("status", "--porcelain"), git("worktree", "list")

    code, output = opcheck("diff", "HEAD~1", "HEAD", *RUN[1:])
    assert code == 2 and "opcheck diff 'HEAD~1' HEAD --suite suite --backend py:faulty --run" in output
    code, output = opcheck("diff", "HEAD~1", "HEAD", *RUN[1:], "--run", "--build", "exit 3")
    assert code == 2 and "--build exited with 3" in output
    build = ("--run", "--build", "cp lib/faulty.in lib/faulty.py")
    assert changes("HEAD~1", "HEAD", *RUN[1:], *build, **installed) == BROKEN
    assert changes("HEAD~1", "HEAD") == BROKEN
    assert (git("status", "--porcelain"), git("worktree", "list")) == before
    assert Path("lib/faulty.in").read_text() == "work in progress"


def test_with_no_arguments_the_last_two_comparable_runs_are_compared():
    stored(1, "a:pass")
    assert opcheck("diff")[0] == 2
    stored(2, "a:crash:c")
    stored(3, "a:fail")
    stored(4, "a:pass", complete=False)
    code, output = opcheck("diff")
    assert (
        code == 1 and "old: 2026-1" in output and "new: 2026-3" in output and "2026-4, is partial" in output
    )
    assert changes("--backend", "numpy,c") == (0, {"a": "changed_failure"})
    assert opcheck("diff", "2026-1", "2026-4")[0] == 2
    assert "no git revision" in opcheck("diff", "2026-1", "nonsense")[1]


def test_a_terminal_that_cannot_spell_a_name_still_gets_the_report():
    stored(1, "é:pass")
    stored(2, "é:fail")
    code, output = opcheck("diff", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert code == 1 and "\\xe9  pass -> fail" in output


def test_a_diff_needs_neither_onnx_nor_numpy_and_writes_each_form():
    stored(1, "a:pass")
    stored(2, "a:fail")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opcheck", "diff"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.split("\n")}
    assert done.returncode == 1 and "typer" in imported and not {"numpy", "onnx"} & imported
    for form, start in {"--markdown": "### opcheck: 1 regression", "--html": "<!doctype html>"}.items():
        assert opcheck("diff", form, "--out", "report")[0] == 1
        assert Path("report").read_text().lower().startswith(start)
