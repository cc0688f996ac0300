"""`--resume` and `--rerun`."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.records import Header, read_run, write_run
from opcheck.runner.jobs.recipe import Recipe
from opcheck.runner.jobs.resume import code_digests
from tests.runner.jobs.stalling import stalling_suite, verdicts, wait_until
from tests.runner.small_suites import faulty_suite, opcheck, start_opcheck, statuses

pytestmark = pytest.mark.usefixtures("workdir")

RUN = ("run", "--suite", "suite", "-j1")
PROFILE = '[backends.npu]\nrun = "py:faulty.py"\n'


def git(*words):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.org"]
    subprocess.run(["git", *identity, *words], check=True, capture_output=True)


def cut_short(path, kept):
    run = read_run(Path(path))
    write_run(replace(run, results=run.results[:kept], complete=False), Path(path))


def test_a_run_that_was_killed_and_resumed_equals_one_that_was_not():
    gate, words = stalling_suite(), (*RUN, "-b", "py:faulty.py", "--all-variants", "--timeout", "200")
    opcheck(*words, "-k", "fine,stall,wrong", "--out", "whole.jsonl")
    gate.touch()
    process = start_opcheck(*words, "-k", "fine,stall,wrong")
    wait_until(
        lambda: gate.read_text() and any(len(verdicts(p)[1]) for p in Path().glob("results/runs/*.jsonl"))
    )
    [path] = Path("results/runs").glob("*.jsonl")
    assert "is still being written" in opcheck("run", "--resume", path)[1]
    process.kill()
    process.communicate()
    gate.unlink()
    before = read_run(path)
    with path.open("a") as file:
        file.write('{"case": "test_06_sta')
    Path("opcheck.toml").write_text('ops = "Abs"\nbackend = "numpy"\n')  # the run's own options come first
    assert opcheck("run", "--resume", path.stem, "-j2")[0] == 1
    after = read_run(path)
    assert verdicts(path) == verdicts("whole.jsonl")
    assert (after.header, after.results[: len(before.results)]) == (before.header, before.results)
    assert "is complete already" in opcheck("run", "--resume", path)[1]


def test_a_run_is_not_resumed_after_a_change_and_each_is_named(monkeypatch):
    stalling_suite()
    Path("opcheck.toml").write_text(PROFILE)
    Path("kernel.c").write_text("one")
    git("init")
    git("add", "kernel.c")
    git("commit", "-m", "Start")
    Path("kernel.c").write_text("two")
    opcheck(*RUN, "-b", "npu", "-k", "fine", "--shard", "1/2", "--out", "run.jsonl")
    cut_short("run.jsonl", 1)
    stored = Path("run.jsonl").read_bytes()
    shutil.copy("run.jsonl", "copy.jsonl")
    assert opcheck("run", "--resume", "copy.jsonl")[0] == 0 and len(statuses("copy.jsonl")) == 3

    git("commit", "--allow-empty", "-m", "Next")
    Path("kernel.c").write_text("three")
    Path("faulty.py").write_text(Path("faulty.py").read_text() + "\n")
    Path("opcheck.toml").write_text(PROFILE + 'opsets = "7-"\n')
    shutil.rmtree("suite/test_01_wrong")
    monkeypatch.setenv("FAULTY_VERSION", "2")
    code, output = opcheck("run", "--resume", "run.jsonl", "--timeout", "9")
    changes = ["the suite", "the commit: ", "the uncommitted changes", "the code of npu", "the profile npu"]
    changes += ["the version of faulty: 1, now 2", "--timeout: none, now 9.0"]
    assert code == 2 and [change for change in changes if f"\n  {change}" not in output] == []
    assert Path("run.jsonl").read_bytes() == stored


def test_a_rebuilt_program_has_another_digest_wherever_it_lies(tmp_path):
    digests = []
    for text in ("#!/bin/sh\n", "#!/bin/sh\n\n"):
        (tmp_path / "runner").write_text(text)
        digests.append(code_digests([f"serve:{tmp_path / 'runner'} --fast"], dirty=False))
    assert digests[0] != digests[1]


def test_a_rerun_runs_just_those_results_until_none_is_left():
    faulty_suite("fine", "wrong", "abort", "refuse")
    opcheck(*RUN, "-b", "py:faulty,reference", "--float_as_half", "--out", "run.jsonl")
    assert opcheck("run", "--rerun", "run.jsonl", "--status", "FAIL, crash", "--out", "run.jsonl")[0] == 1
    again = verdicts("run.jsonl")
    assert [row[:4] for row in again[1]] == [
        ("test_01_wrong", "half", "py:faulty", "fail"),
        ("test_02_abort", "half", "py:faulty", "crash"),
    ]
    cut_short("run.jsonl", 1)
    assert "partial: rerun" in opcheck("run", "--resume", "run.jsonl")[1]
    assert verdicts("run.jsonl") == again

    assert opcheck("run", "--rerun", "run.jsonl", "-b", "numpy", "--out", "run.jsonl")[0] == 0
    assert statuses("run.jsonl") == {"test_01_wrong": "pass", "test_02_abort": "pass"}
    code, output = opcheck("run", "--rerun", "run.jsonl")
    assert code == 0 and "Nothing to run again" in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--resume", "nothing"), "'nothing' is no run file"),
        (("--status", "fail"), "Name that with --rerun"),
        (("--rerun", "run.jsonl", "--status", "failed"), "Did you mean fail?"),
        (("--rerun", "run.jsonl", "--resume", "run.jsonl"), "Choose one"),
        (("--resume", "run.jsonl", "--out", "other.jsonl"), "Leave out --out"),
        (("--cluster", " "), "names no scheduler"),
    ],
)
def test_a_mistaken_call_is_refused(words, message):
    shutil.copy(Path(__file__).parents[2] / "fixtures/run-format-1.jsonl", "run.jsonl")
    code, output = opcheck("run", *words)
    assert code == 2 and message in output


def test_a_recipe_spells_any_recorded_option_by_its_name():
    selection = {"k": ["a", "b"], "exclude_ops": ["If"], "later": True, "rerun": "id", "status": ["fail"]}
    options = {"python": "/env/bin/python", "nan_check": True, "expect": "known.toml"}
    header = Header("", "", "matrix", "", ["npu"], ["base"], selection, seed=0, options=options)
    assert " ".join(Recipe.of(header).arguments()) == (
        "--backend npu --suite matrix --seed 0 -k a,b --exclude-ops If --later "
        "--python /env/bin/python --nan-check"
    )
