"""`--cluster`, on a Dask scheduler and workers that listen on the loopback address only."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from opcheck.records import read_run
from opcheck.runner.jobs.cluster import relay
from tests.runner.jobs.stalling import stalling_suite, verdicts, wait_until
from tests.runner.small_suites import opcheck, start_opcheck

pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("workdir")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# Takes Abs for Identity.
NEGATING = """
import opcheck.backend

def prepare(model, device):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Abs", "Identity")
    return opcheck.backend.prepare(model)
"""


class Dask:
    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", {}
        folder.mkdir()
        self.start("scheduler", "scheduler", "--port", "0")
        wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"))

    def start(self, name, *words, **variables):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", self.file]
        environment = os.environ | {"WORKER_NAME": name, "TMPDIR": str(self.folder), **variables}
        with (self.folder / name).open("w") as log:
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log)

    def add_workers(self, *names, **variables):
        for name in names:
            self.start(name, "worker", "--name", name, "--nthreads", "1", "--no-nanny", **variables)
        wait_until(lambda: all("Registered to" in (self.folder / name).read_text() for name in names))

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()


@pytest.fixture
def dask(tmp_path):
    cluster = Dask(tmp_path / "dask")
    yield cluster
    for name in cluster.processes:
        cluster.kill(name)


def test_a_run_that_loses_a_worker_equals_a_local_run(dask, tmp_path, monkeypatch):
    gate = stalling_suite()
    Path("opcheck.toml").write_text('[backends.npu]\nrun = "py:faulty"\ndtypes = ["float16"]\n')
    Path("suite/test_12_bad").mkdir()
    Path("suite/test_12_bad/model.onnx").write_text("no model")
    (tmp_path / "apart").mkdir()
    adapter = tmp_path / "apart/adapter.py"
    adapter.write_text(
        Path("faulty.py").read_text()
        + "__version__ = str(os.getenv('CUDA_VISIBLE_DEVICES') in (None, '4', '7'))"
    )
    words = ("run", "--suite", "suite", "-b", f"npu,py:{adapter}")
    opcheck(*words, "-j1", "--out", "local.jsonl")
    gate.touch()
    process = start_opcheck(*words, "--cluster", dask.file, "--out", "run.jsonl")
    assert "Waiting for a worker" in process.stdout.readline()
    for unshared in (adapter, Path("faulty.py"), Path("opcheck.toml")):
        unshared.unlink()
    dask.add_workers("one", "two", CUDA_VISIBLE_DEVICES="4,7")
    wait_until(gate.read_text, process)
    assert not [c for c in psutil.Process(process.pid).net_connections() if c.status == psutil.CONN_LISTEN]
    dask.kill(gate.read_text())
    gate.unlink()
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 1 and verdicts("run.jsonl") == verdicts("local.jsonl"), output
    assert read_run(Path("run.jsonl")).header.versions == read_run(Path("local.jsonl")).header.versions
    wait_until(lambda: not [path for path in dask.folder.glob("opcheck-*") if path.is_dir()])


def test_an_odd_machine_is_refused_and_a_lost_cluster_leaves_a_run_to_resume(dask):
    gate, words = stalling_suite(), ("run", "--suite", "suite", "-b", "py:faulty", "-k", "fine,stall")
    dask.add_workers("odd", FAULTY_VERSION="2")
    dask.add_workers("usual")
    code, output = opcheck(*words, "--cluster", dask.file, "--out", "run.jsonl")
    assert code == 2 and "(worker odd)" in output and "of faulty" in output
    dask.kill("odd")
    gate.touch()
    process = start_opcheck(*words, "--cluster", dask.file, "--out", "run.jsonl")
    wait_until(gate.read_text, process)
    dask.kill("scheduler")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 2 and "is gone" in output and "--resume run.jsonl" in output, output
    assert "Traceback" not in output
    gate.unlink()
    assert opcheck("run", "--resume", "run.jsonl", "-j1")[0] == 0
    assert len(verdicts("run.jsonl")[1]) == 6


def test_the_fuzzer_finds_on_a_cluster_what_it_finds_here(dask):
    Path("negating.py").write_text(NEGATING)
    dask.add_workers("one")
    words = ("fuzz", "-b", "py:negating", "--ops", "Abs,Neg", "--graphs", "6", "--seed", "1", "-j1")
    for out, more in (("here", ()), ("there", ("--cluster", dask.file))):
        code, output = opcheck(*words, "--out", out, *more)
        assert code == 1, output
    here, there = (
        sorted(path.parent.name for path in Path(out).glob("*/repro.py")) for out in ("here", "there")
    )
    assert here == there != []
    # The earlier cases run there too, since this machine may lack the backend.
    Path("negating.py").write_text(f"import os\nos.environ['WORKER_NAME']\n{NEGATING}")
    code, output = opcheck(*words, "--out", "there", "--cluster", dask.file)
    assert (code, "from an earlier run" in output) == (1, True), output


def test_a_machine_with_another_opcheck_unpickles_nothing():
    assert relay.attend("token", "another source", None, b"") == ("unprepared", None)
    state, cause = relay.attend("token", "another source", b"no pickle", pickle.dumps(None))
    assert state == "refused" and "not the one that started the run" in cause
