from pathlib import Path

import pytest

from opcheck.gate.entries import Entry
from opcheck.gate.expectations import Expectations
from tests.runner.execution.support import backend, run, statuses
from tests.runner.small_suites import faulty_suite

pytestmark = pytest.mark.usefixtures("workdir")

WRONG = "\nif name == 'wrong':\n    return [x]"


@pytest.mark.parametrize(
    ("body", "seen"),
    [
        (
            "resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
            "state.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(50))",
            "error: OSError",
        ),
        ("state.append(x)\nif len(state) > 4:\n    raise MemoryError", "error: MemoryError"),
        ("state.append(x)\nif len(state) > 4:\n    os.kill(os.getpid(), signal.SIGKILL)", "crash: killed"),
        ("state.append(x)\nif len(state) > 4:\n    os.abort()", "crash: killed by SIGABRT"),
        ("state.append(x)\nif len(state) > 4:\n    return [x * 2]", "fail: output y"),
    ],
)
def test_a_backend_that_wears_its_process_out_keeps_its_true_verdicts(body, seen):
    names = ["wrong" if number % 5 == 3 else "good" for number in range(24)]
    faulty_suite(*names)
    finished = run(backend(body + WRONG))
    assert statuses(finished) == ["fail" if name == "wrong" else "pass" for name in names]
    assert any(result.damage.startswith(seen) for result in finished.results)


def test_a_failure_that_spoils_the_process_is_charged_alone():
    faulty_suite("good", "spoil", "good", "good", "spoil")
    spoiling = backend("""
        if name == "spoil":
            state.append(x)
        if state:
            raise RuntimeError("lost the device")
    """)
    finished = run(spoiling)
    assert statuses(finished) == ["pass", "error", "pass", "pass", "error"]
    assert [bool(result.damage) for result in finished.results] == [False, False, True, True, False]


def test_a_wrong_answer_that_only_one_case_gives_after_others_is_its_own():
    faulty_suite("good", "good", "stale", "good")
    finished = run(backend("state.append(x)\nif name == 'stale' and len(state) > 1:\n    return [x]"))
    assert statuses(finished) == ["pass", "pass", "fail", "pass"]
    assert finished.results[2].flaky == "pass"


def test_a_wrong_answer_of_chance_does_not_cost_each_error_a_process():
    faulty_suite("good", "once", *["broken"] * 20)
    finished = run(
        backend("""
        open(f"pid-{os.getpid()}", "w").close()
        if name == "broken":
            raise RuntimeError("no lowering")
        if name == "once" and not os.path.exists("seen"):
            open("seen", "w").close()
            return [x]
    """)
    )
    assert statuses(finished) == ["pass", "fail", *["error"] * 20]
    assert len(list(Path().glob("pid-*"))) < 10


def test_a_kernel_that_reads_memory_which_it_never_wrote_is_not_excused():
    faulty_suite("good", "good", "good")
    careless = backend("""
        state.append(state[0] if state else np.empty(1 << 24, np.float32))  # as an arena does
        stale = state[0][-3:].copy()
        state[0][-3:] = x
        return [-x + (stale != 0)]
    """)
    assert statuses(run(careless)) == ["pass", "fail", "fail"]


def test_a_hang_that_an_earlier_case_caused_is_not_the_cases_own():
    faulty_suite("lock", "good")
    finished = run(backend("time.sleep(60 * ('lock' in state))\nstate.append(name)"), timeout=0.5)
    assert (statuses(finished), finished.results[1].damage[:8]) == (["pass", "pass"], "timeout:")


@pytest.mark.parametrize("words", ["misaligned address", "unspecified launch failure"])
def test_a_sticky_fault_of_a_gpu_costs_one_case(words):
    faulty_suite("good", "fault", "good", "good")
    sticky = backend(f"state.append(name)\nif 'fault' in state:\n    raise RuntimeError({words!r})")
    finished = run(sticky)
    assert statuses(finished) == ["pass", "error", "pass", "pass"]
    assert not any(result.damage for result in finished.results)


@pytest.mark.parametrize(("fault", "status"), [("return [x]", "fail"), ("os.abort()", "crash")])
def test_a_fault_that_comes_and_goes_is_not_excused(fault, status):
    faulty_suite("good", "flaky", "good")
    finished = run(backend(f"if name == 'flaky' and once('seen'):\n    {fault}"))
    assert statuses(finished) == ["pass", status, "pass"]
    assert [result.flaky for result in finished.results] == [None, "pass", None]


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"])
def test_a_process_that_is_killed_from_outside_costs_no_verdict(victim):
    faulty_suite("unlucky", "good", "good")
    unlucky = backend(f"if once('seen'):\n    os.kill({victim}, signal.SIGKILL)")
    assert statuses(run(unlucky)) == ["pass"] * 3


def test_many_failures_are_confirmed_in_one_more_process():
    faulty_suite("good", *["wrong"] * 20)
    finished = run(backend("with open('pids', 'a') as file: print(os.getpid(), file=file)" + WRONG))
    assert statuses(finished) == ["pass"] + ["fail"] * 20
    assert len(set(Path("pids").read_text().split())) == 2


@pytest.mark.parametrize(
    ("expected", "body", "outcomes"),
    [
        ("fail", "if not once('seen'):\n    return [x]", ("fail", "pass")),
        ("pass", "if once('seen'):\n    raise NotImplementedError", ("unsupported", "pass")),
        ("pass", "os.abort() if once('seen') else 1 / 0", ("crash", "error")),
        ("pass", "raise NotImplementedError", ("unsupported", None)),
    ],
)
def test_a_surprise_is_tried_again_in_a_fresh_process(expected, body, outcomes):
    faulty_suite("only")
    counting = backend(f"with open('pids', 'a') as file: print(os.getpid(), file=file)\n{body}")
    [result] = run(counting, known=Expectations([Entry("*", (expected,))])).results
    assert (result.status, result.flaky) == outcomes and len(set(Path("pids").read_text().split())) == 2


COUNTED = 'open(f"pid-{os.getpid()}", "w").close()\n'


@pytest.mark.parametrize("wrong_on", [{1}, {1, 3}, {2}])
def test_a_case_that_fails_by_chance_does_not_cost_each_wrong_answer_a_process(wrong_on):
    """As a kernel does that reads memory which it never wrote."""
    faulty_suite("good", "fickle", *["wrong"] * 30)
    fickle = f"""
if name == "fickle":
    with open("tries", "a") as file:
        file.write("x")
    if os.path.getsize("tries") in {wrong_on}:
        return [x]"""
    finished = run(backend(COUNTED + fickle + WRONG))
    assert statuses(finished) == ["pass", "fail" if 1 in wrong_on else "pass", *["fail"] * 30]
    assert len(list(Path().glob("pid-*"))) < 10


SPOILING = """
if name == "spoil":
    state.append(x)
if state:
    raise RuntimeError("lost the device")
"""


def test_a_failure_of_chance_does_not_hide_the_damage_that_follows():
    faulty_suite("good", "once", "spoil", "good", "good")
    finished = run(backend("if name == 'once':\n    return 1 / 0 if once('seen') else [-x]" + SPOILING))
    assert statuses(finished) == ["pass", "error", "error", "pass", "pass"]


def test_damage_is_found_where_no_case_has_passed():
    faulty_suite("spoil", "good", "good", "good", "spoil")
    assert statuses(run(backend(SPOILING))) == ["error", "pass", "pass", "pass", "error"]


def test_a_flaky_case_says_if_it_passes_only_as_claimed():
    faulty_suite("good", "flaky")
    fickle = backend("return [x if name == 'flaky' and once('seen') else -x * np.float32(1.002)]")
    Path("opcheck.toml").write_text(
        f'[backends.npu]\nrun = "{fickle}"\ncomputes = {{ float32 = "bfloat16" }}'
    )
    assert [(r.status, r.flaky) for r in run("npu").results] == [("pass", None), ("fail", "eased")]
