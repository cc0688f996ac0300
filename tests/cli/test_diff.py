import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from opcheck.records import write_run
from opcheck.runs import store
from tests.made_runs import made_run
from tests.runner.small_suites import faulty_suite, opcheck, start_opcheck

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
    assert done.returncode == 1 and "click" in imported and not {"numpy", "onnx"} & imported
    for form, start in {"--markdown": "### opcheck: 1 regression", "--html": "<!doctype html>"}.items():
        assert opcheck("diff", form, "--out", "report")[0] == 1
        assert Path("report").read_text().lower().startswith(start)


@pytest.mark.parametrize("linked", [False, True])
def test_in_a_hook_the_commit_is_left_alone_and_the_run_knows_its_tree(sources, linked, monkeypatch):
    commit("faulty.py", sources[0])
    command = shlex.join([sys.executable, "-m", "opcheck"])
    hook = Path(".git/hooks/pre-commit")
    hook.write_text(
        f"#!/bin/sh\nset -e\n{command} {shlex.join(RUN)} -k fine\n"
        f"{command} diff HEAD --run --build 'echo built > built && git add built'\n"
        f"cd suite\n{command} run --suite . -k fine --out ../inner.jsonl\n"
    )
    hook.chmod(0o755)
    if linked:  # there a hook also gets GIT_DIR
        git("worktree", "add", "-q", "../linked")
        monkeypatch.chdir("../linked")
    head = git("rev-parse", "HEAD").strip()
    Path("faulty.py").write_text(sources[1])
    git("--literal-pathspecs", "commit", "-qam", "Break the backend")
    assert git("show", "HEAD:faulty.py") == sources[1]
    assert git("diff", "--name-only", "HEAD~1", "HEAD") == "faulty.py\n"
    headers = [run.header for run in (*store.stored_runs(), store.stored_run(Path("inner.jsonl")))]
    assert [(header.commit, header.dirty) for header in headers] == [
        (head, True),
        (head, False),
        (head, True),
    ]


def test_a_shallow_clone_and_a_repository_that_git_distrusts_are_named(sources, monkeypatch):
    for text in sources:
        commit("faulty.py", text)
        git("branch", f"at{len(text)}")
    git("clone", "-q", "--depth=1", "--no-single-branch", Path.cwd().as_uri(), "../clone")
    monkeypatch.chdir("../clone")
    for name in ("HEAD~1", f"origin/at{len(sources[0])}...HEAD"):
        code, output = opcheck("diff", name)
        assert (code, "git fetch --unshallow" in output) == (2, True)
    distrust = {
        "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    for words in (("diff", "HEAD"), (*RUN, "-k", "fine")):
        assert "safe.directory" in opcheck(*words, env=os.environ | distrust)[1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("victims", ["SIGTERM", "SIGKILL", "everything"])
def test_a_killed_diff_leaves_no_process_worktree_or_file(sources, victims, tmp_path):
    commit("faulty.py", sources[0])
    (scratch := tmp_path / "tmp").mkdir()
    started = tmp_path / "started"
    build = f"(sleep 100 & echo $! > {started}.1); env -i sh -c 'echo $$ > {started}.2; exec sleep 100'"
    words = ("diff", "HEAD", "HEAD", *RUN[1:], "--run", "--build")
    with start_opcheck(*words, build, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        wait_until(lambda: started.with_suffix(".2").exists() and started.with_suffix(".2").read_text())
        sleepers = [psutil.Process(int(started.with_suffix(end).read_text())) for end in (".1", ".2")]
        assert opcheck(*words, "exit 3")[0] == 2 and git("worktree", "list").count("\n") == 2  # still in use
        if victims == "everything":
            [janitor] = [p for p in psutil.Process(process.pid).children() if "-m" in p.cmdline()]
            janitor.kill()
        process.send_signal(getattr(signal, victims, signal.SIGKILL))
    if victims == "everything":
        opcheck(*words, "exit 3")
    wait_until(lambda: git("worktree", "list").count("\n") == 1 and not any(scratch.iterdir()))
    wait_until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in sleepers))
