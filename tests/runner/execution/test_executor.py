import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from opcheck.records import read_run
from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.layout import write_case
from opcheck.runner.jobs.run import RunOptions, all_as_expected, run_suite
from opcheck.runner.suites.selection import Selection, choose
from opcheck.support.errors import UsageError
from tests.runner.small_suites import X, faulty_suite, neg_case, opcheck, start_opcheck, statuses

pytestmark = pytest.mark.usefixtures("workdir")


def run(backends=("py:faulty",), **options):
    return run_suite(choose("suite", Selection()), backends, options=RunOptions(**{"jobs": 1} | options))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hung_pids():
    eventually(Path("pids").exists)
    return [int(pid) for pid in Path("pids").read_text().split()]


def test_each_fault_costs_one_case_and_gets_its_own_status():
    expected = {
        "segfault": ("crash", "run", "killed by SIGSEGV"),
        "killed": ("crash", "run", "killed by SIGKILL"),
        "abort": ("crash", "prepare", "killed by SIGABRT"),
        "exit": ("crash", "run", "exited with code 0"),
        "raise": ("error", "run", "RuntimeError: broken"),
        "poison": ("error", "run", "illegal address"),
        "gpu": ("error", "run", "CUDA failure 719"),
        "refuse": ("unsupported", "prepare", "no Neg here"),
        "nothing": ("fail", "compare", "returned"),
        "wrong": ("fail", "compare", "3 of 3 elements wrong"),
    }
    faulty_suite(*(name for fault in expected for name in (fault, "noisy")))
    finished = run()
    assert finished.complete and not all_as_expected(finished)
    assert sorted(read_run(finished.path).results, key=lambda result: result.case) == finished.results
    assert {(result.status, result.stderr) for result in finished.results[1::2]} == {("pass", "")}
    failures = dict(zip(expected, finished.results[::2], strict=True))
    for fault, (status, phase, message) in expected.items():
        assert (failures[fault].status, failures[fault].phase) == (status, phase)
        assert message in failures[fault].message
    assert failures["segfault"].stderr.startswith("last words")
    assert failures["raise"].stderr.startswith("about to raise")
    assert failures["wrong"].stderr == ""
    assert not any(result.damage for result in finished.results)


def test_workers_also_run_under_spawn(monkeypatch):
    monkeypatch.setenv("OPCHECK_START_METHOD", "spawn")
    faulty_suite("segfault", "good")
    assert [result.status for result in run().results] == ["crash", "pass"]


def test_a_hang_times_out_and_its_whole_tree_is_ended():
    faulty_suite("good", "hang", "good")
    assert [result.status for result in run(timeout=3).results] == ["pass", "timeout", "pass"]
    eventually(lambda: all(map(is_gone, hung_pids())))


@pytest.mark.parametrize(("fault", "status"), [("abandon", "crash"), ("daemon", "pass")])
def test_what_a_worker_started_in_another_session_ends_with_it(fault, status):
    faulty_suite(fault)
    assert [result.status for result in run().results] == [status]
    eventually(lambda: all(map(is_gone, hung_pids())))


def test_one_backend_can_neither_change_nor_lose_the_case_for_the_next():
    faulty_suite("inplace", "segfault")
    results = run(["py:faulty", "reference"]).results
    assert [result.status for result in results] == ["fail", "pass", "crash", "pass"]


def test_many_workers_run_each_case_once():
    faulty_suite(*["good"] * 49, "killed", *["good"] * 30)
    results = run(jobs=3).results
    assert len({result.case for result in results}) == len(results) == 80
    assert [result.case for result in results if result.status != "pass"] == ["test_49_killed"]


def test_every_data_set_is_judged():
    faulty_suite()
    write_case(replace(neg_case(), data_sets=[DataSet([X], [-X]), DataSet([X], [X])]), Path("suite/test_two"))
    assert run().results[0].message.startswith("data set 1: output y")


def test_a_bad_case_is_one_error_row_that_blames_the_case():
    faulty_suite("good", "good")
    Path("suite/test_00_good/model.onnx").write_bytes(b"")
    bad, good = run().results
    assert (bad.status, bad.phase, bad.backend, good.status) == ("error", "load", "py:faulty", "pass")
    assert bad.message == "bad case: test_00_good/model.onnx: the file is empty"


@pytest.mark.parametrize(
    ("source", "message"),
    [("import os; os.abort()", "cannot be opened: killed by SIGABRT"), ("1 / 0", "ZeroDivision")],
)
def test_a_backend_that_cannot_open_is_one_message_and_no_file(source, message):
    faulty_suite("good")
    Path("faulty.py").write_text(source)
    Path("earlier.jsonl").write_text("kept")
    with pytest.raises(UsageError, match=message):
        run(out=Path("earlier.jsonl"))
    assert Path("earlier.jsonl").read_text() == "kept"


def test_any_command_removes_its_temporary_files_when_terminated(tmp_path):
    faulty_suite("hang")
    words = ["show", "test_00_hang", "--suite", "suite", "--backend", "py:faulty"]
    process = start_opcheck(*words, env=os.environ | {"TMPDIR": str(tmp_path)})
    hung_pids()
    process.terminate()
    assert (process.wait(60), list(tmp_path.glob("opcheck-*"))) == (130, [])


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_is_readable_and_incomplete_and_leaves_nothing_behind(stop, code, tmp_path):
    faulty_suite("good", "hang", "good")
    (tmp_path / "temp").mkdir()
    process = start_opcheck(
        *["run", "--suite", "suite", "--backend", "py:faulty", "--jobs", "1", "--out", "run.jsonl"],
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(tmp_path / "temp")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    hung = hung_pids()
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    eventually(lambda: Path("run.jsonl").exists() and "test_00_good" in Path("run.jsonl").read_text())
    os.killpg(process.pid, stop)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode == code
    eventually(lambda: all(map(is_gone, hung + family)))
    stopped = read_run(Path("run.jsonl"))
    assert ([result.status for result in stopped.results], stopped.complete) == (["pass"], False)
    assert not list((tmp_path / "temp").glob("opcheck-*"))


@pytest.mark.parametrize("how", ["cache clear", "remove"])
def test_losing_the_cache_during_a_run_costs_no_verdict(own_cache, how):
    Path("clearing.py").write_text(
        "import os, shutil, subprocess, sys\n"
        "from opcheck import backend\n"
        "def prepare(model, device='CPU'):\n"
        "    if not os.path.exists('done'):\n"
        "        open('done', 'w').close()\n"
        f"        if {how == 'remove'}: shutil.rmtree(os.environ['OPCHECK_CACHE'])\n"
        "        else: subprocess.run([sys.executable, '-m', 'opcheck', 'cache', 'clear'], check=True)\n"
        "    return backend.prepare(model)\n"
    )
    words = ["--suite", "matrix", "--ops", "Not,Xor", "-b", "py:clearing", "-j", "1", "--out", "run.jsonl"]
    code, _ = opcheck("run", *words)
    assert (code, set(statuses("run.jsonl").values()), Path("done").exists()) == (0, {"pass"}, True)
