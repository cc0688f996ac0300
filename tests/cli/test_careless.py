"""The command line under slips of the hand, and on a machine that is short of room."""

import os
import resource
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from opcheck import __version__
from opcheck.records import RunWriter, read_run
from opcheck.runs import store
from opcheck.support.files import write_text
from tests.runner.small_suites import faulty_suite, opcheck

pytestmark = pytest.mark.usefixtures("workdir")

FAULTY = ("run", "--suite", "suite", "--backend", "py:faulty", "--jobs", "1")


def test_a_list_may_have_spaces_that_the_shell_splits_it_at():
    code, output = opcheck("list", "--ops", "Abs,", "Det", ",Sign,", "--suite", "ONNX")
    assert (code, output.splitlines()[-1]) == (0, "cases: 4, operators: 3")


def test_a_mistyped_case_or_suite_is_named():
    assert opcheck("show", "abs") == (2, "error: no case named 'abs'. Did you mean test_abs?\n")
    assert opcheck("list", "--suite", "")[1].startswith("error: --suite names nothing")


@pytest.mark.parametrize(
    "ending", ["| true", "2>&1 | true", ">&-", ">&- 2>&- <&-", "--out /dev/stdout | true"]
)
def test_files_and_exit_code_do_not_depend_on_anyone_reading_the_output(ending):
    faulty_suite("fine", "wrong")
    words = [sys.executable, "-m", "opcheck", *FAULTY, "--expect", "k.toml", "--update", "--junit", "j.xml"]
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{shlex.join(words)} {ending}"], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert "test_01_wrong" in Path("k.toml").read_text() and "test_00_fine" in Path("j.xml").read_text()


def test_two_runs_with_one_out_leave_the_later_one_whole():
    fixture = read_run(Path(__file__).parents[1] / "fixtures" / "run-format-1.jsonl")
    path = Path("run.jsonl")
    with RunWriter(path, fixture.header) as earlier, RunWriter(path, fixture.header) as later:
        later.add(fixture.results[:1])
        later.finish()
        earlier.add(fixture.results[1:])
    assert (read_run(path).results, read_run(path).complete) == (fixture.results[:1], True)


def test_the_failed_list_of_several_backends_selects_its_cases_again():
    faulty_suite("good", "wrong")
    opcheck(*FAULTY, "--backend", "reference", "--out", "run.jsonl")
    assert opcheck("list", "--suite", "suite", "-f", "run.failed.txt")[1].startswith("test_01_wrong ")


def test_a_printed_command_shows_its_case_whatever_the_config_says():
    write_text(Path("opcheck.toml"), 'suite = "matrix"\nseed = 7\n')
    faulty_suite()
    printed = opcheck("run", "--suite", "onnx", "--ops", "Abs", "--backend", "py:faulty")[1]
    [command] = [line for line in printed.splitlines() if "opcheck show" in line]
    code, output = opcheck(*shlex.split(command)[1:])
    assert (code, "FAIL on py:faulty" in output) == (1, True)


def test_a_case_that_finds_the_disk_full_gets_no_verdict():
    faulty_suite("hoard")
    cap = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
    code, output = opcheck(*FAULTY, "--expect", "known.toml", "--update", preexec_fn=cap)
    [stored] = store.stored_runs()
    assert (code, "the disk was full while test_00_hoard ran" in output) == (2, True)
    assert (stored.complete, read_run(stored.path).results, Path("known.toml").exists()) == (False, [], False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_message():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "opcheck", "cache"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (2, "error: No space left on device.\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("re", "report"), ("run --backend c,ref", "c,reference"), ("run --ops Abs,LS", "Abs,LSTM")],
)
def test_the_shell_completes_commands_backends_and_operators(typed, offered):
    asking = {"COMP_WORDS": f"opcheck {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert opcheck(env=os.environ | asking | {"_OPCHECK_COMPLETE": "bash_complete"}) == (
        0,
        f"plain,{offered}\n",
    )


def test_installing_completion_twice_adds_one_line_to_the_start_up_file(tmp_path):
    (tmp_path / ".bashrc").write_text("mine")
    bash = os.environ | {"HOME": str(tmp_path), "SHELL": "/bin/bash"}
    assert [opcheck("--install-completion", env=bash)[0] for _ in range(2)] == [0, 0]
    assert (tmp_path / ".bashrc").read_text() == "mine\nsource ~/.bash_completions/opcheck.sh\n"
    script = (tmp_path / ".bash_completions/opcheck.sh").read_text()
    assert "bash_complete" in script and script in opcheck("--show-completion", env=bash)[1]


def test_version_and_short_help():
    assert opcheck("--version") == (0, f"opcheck {__version__}\n")
    assert "Usage" in opcheck("run", "-h")[1]
