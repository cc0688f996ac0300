import platform
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from opcheck.runner.cases.layout import write_case
from opcheck.runner.execution import host
from opcheck.runner.execution.log import MOST_CHARACTERS
from opcheck.support.errors import UsageError
from tests.runner.execution.support import backend, run, statuses
from tests.runner.small_suites import faulty_suite, make_case

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_child_that_a_backend_forks_answers_nothing():
    faulty_suite("fork", "wrong", "good", "fork", "fork", "wrong", "good")
    forking = backend("""
        if name == "fork" and (child := os.fork()):
            os.waitpid(child, 0)
        if name == "wrong":
            return [x]
    """)
    assert statuses(run(forking)) == ["pass", "fail", "pass", "pass", "pass", "fail", "pass"]


@pytest.mark.skipif(
    platform.machine() != "x86_64" or sys.platform != "linux", reason="sets MXCSR through glibc"
)
def test_the_judge_does_not_run_under_a_backends_floating_point_flags():
    tiny = np.array([1e-40, -3e-42], np.float32)
    node = helper.make_node("Neg", ["x"], ["y"])
    write_case(make_case("test_tiny", [node], {"x": tiny}, {"y": -tiny}, atol=0), Path("suite/test_tiny"))
    flushing = backend("""
        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        environment[7] |= 0x8040
        libm.fesetenv(environment)
        return [-x * np.float32(1)]
    """)
    assert statuses(run(flushing, "numpy")) == ["fail", "pass"]


def test_a_backend_cannot_patch_the_judge():
    faulty_suite("good")
    patching = backend("""
        import opcheck.runner.judge.compare
        opcheck.runner.judge.compare._same_bits = lambda a, b: True
        return [x]
    """)
    assert statuses(run(patching)) == ["fail"]


def test_what_is_no_onnx_value_is_named_and_never_unpickled():
    faulty_suite("good")
    odd = backend("""
        class Handle:
            def __reduce__(self):
                return os.abort, ()
        return [Handle()]
    """)
    assert run(odd).results[0].message == "output y: a Python Handle, expected a tensor"


def test_closing_descriptors_costs_one_case():
    faulty_suite("good", "close", "good")
    finished = run(backend("if name == 'close': os.closerange(3, 1024)"))
    assert statuses(finished) == ["pass", "crash", "pass"]
    assert "descriptor" in finished.results[1].message


@pytest.mark.parametrize("up", ["", "..", "../.."])
def test_a_backend_may_delete_its_temporary_folder(up):
    faulty_suite("good", "delete", "good", "crash", "good")
    deleting = backend(f"""
        tempfile.TemporaryFile().close()
        if name == "delete":
            shutil.rmtree(Path(tempfile.gettempdir(), {up!r}).resolve())
        if name == "crash":
            os.abort()
    """)
    assert statuses(run(deleting)) == ["pass", "pass", "pass", "crash", "pass"]


def test_one_backends_working_directory_is_not_anothers():
    faulty_suite("good", "good")
    Path("here").touch()
    reading = backend("open('here').close()", "reading")
    assert set(statuses(run(backend("os.chdir('/')"), reading))) == {"pass"}


def test_a_log_keeps_its_start_and_its_end_and_stays_small():
    faulty_suite("flood")
    flooding = backend("""
        os.write(2, b"panicked at kernel.rs:7")
        largest = 0
        for _ in range(400):
            os.write(2, b"frame\\n" * 20_000)
            largest = max(largest, os.fstat(2).st_size)
            time.sleep(0.001)
        raise RuntimeError(largest)
    """)
    [result] = run(flooding).results
    assert int(result.message.split()[-1]) < 400 * 120_000 / 2
    assert result.stderr.startswith("panicked at kernel.rs:7") and "frame\n  File" in result.stderr
    assert len(result.stderr) < 2 * MOST_CHARACTERS


def test_words_about_a_full_disk_are_the_cases_own_while_there_is_room():
    faulty_suite("good", "large", "good")
    refusing = backend("if name == 'large': raise OSError(28, os.strerror(28))")
    assert statuses(run(refusing)) == ["pass", "error", "pass"]


def test_a_backend_that_hangs_on_every_case_is_given_up_on():
    faulty_suite(*["good"] * 30)
    with pytest.raises(UsageError, match="hangs on every model"):
        run(backend("time.sleep(60)"), timeout=0.1)


def test_a_backend_that_hangs_on_many_cases_is_not():
    faulty_suite(*["hang"] * 5, "good")
    hanging = backend("time.sleep(60 * (name == 'hang'))")
    assert statuses(run(hanging, timeout=0.5)) == ["timeout"] * 5 + ["pass"]


def test_a_slow_import_is_announced(monkeypatch, capfd):
    faulty_suite("good")
    Path("slow.py").write_text("import time; time.sleep(60)")
    monkeypatch.setattr(host, "SETUP_SECONDS", 0.3)
    with pytest.raises(UsageError, match="cannot be opened: did not finish"):
        run("py:slow", timeout=0.1)
    assert "for backend py:slow to open" in capfd.readouterr().err


def test_each_worker_tells_its_backend_its_number():
    faulty_suite(*["good"] * 8)
    run(
        backend("""
        Path(os.environ["OPCHECK_WORKER"]).touch()
        while len(list(Path().glob("[0-9]"))) < 2:
            time.sleep(0.01)
    """),
        jobs=2,
    )
    assert {path.name for path in Path().glob("[0-9]")} == {"0", "1"}


def test_a_library_that_the_machine_lacks_is_no_verdict():
    faulty_suite("good")
    lacking = backend(
        "from opcheck.support.errors import UnavailableError\nraise UnavailableError('no cuBLAS')"
    )
    [result] = run(lacking).results
    assert (result.phase, result.message) == ("load", "opcheck could not run the case: no cuBLAS")


@pytest.mark.parametrize("change", ["x[-1] = 0", "x.shape = (1, 3)"])
def test_a_changed_input_is_a_wrong_answer(change):
    faulty_suite("good")
    [result] = run(backend(f"y = -x\n{change}\nreturn [y]")).results
    assert (result.status, result.message.startswith("input x: changed by the run")) == ("fail", True)
