from pathlib import Path

import pytest

from opcheck.gate.check import check
from opcheck.gate.entries import Entry
from opcheck.gate.expectations import Expectations, read_expectations
from opcheck.support import case_names
from opcheck.support.errors import UsageError
from tests.made_runs import LOOKALIKES, made_run, row, unloaded

FIXTURE = Path(__file__).parents[1] / "fixtures" / "expectations-format-1.toml"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "known.toml").write_bytes(text.encode())
        return read_expectations(tmp_path / "known.toml")

    return read


def surprises(run, expectations):
    return {judged.result.case: judged.surprise for judged in check(run, expectations).surprises}


@pytest.mark.parametrize(
    ("known", "status", "surprise"),
    [
        (None, "pass", None),
        (None, "skipped", None),
        (None, "disputed", None),
        (None, "unsupported", "new failure"),
        ("fail", "fail", None),
        ("fail", "pass", "unexpected pass"),
        ("unsupported", "fail", "changed failure"),
        ("unsupported", "crash", "changed failure"),
        ("pass", "disputed", "new failure"),
    ],
)
def test_only_the_expected_status_passes(known, status, surprise):
    expectations = Expectations([Entry("a", (known,))] if known else [])
    run = made_run(f"a:{status}", "b:pass")
    assert surprises(run, expectations) == ({"a": surprise} if surprise else {})
    assert check(run, expectations).passed == (surprise is None)


def test_a_run_that_is_incomplete_or_ran_nothing_never_passes():
    assert not check(made_run("a:pass", complete=False), Expectations([])).passed
    assert not check(made_run("a:skipped"), Expectations([])).passed


def test_format_1_opens_whole():
    expectations = read_expectations(FIXTURE)
    first = expectations.entries[0]
    assert (first.reason, first.link) == ("No linear algebra yet.", "https://example.org/issues/12")
    run = made_run(
        "test_det_2d:unsupported",
        "test_det_2d:pass:onnxruntime",
        "test_det_nd:unsupported:onnxruntime:half",
        "test_abs:timeout:numpy:half",
    )
    assert check(run, expectations).passed
    assert surprises(made_run("test_abs:timeout"), expectations) == {"test_abs": "new failure"}


def test_a_name_outranks_a_glob_and_a_long_glob_a_short_one():
    entries = [Entry("test_*", ("error",)), Entry("test_a_b", ("crash",)), Entry("test_a_*", ("fail",))]
    run = made_run("test_a_b:crash", "test_a_c:fail", "test_d:error")
    assert check(run, Expectations(entries)).passed and check(run, Expectations(entries[::-1])).passed


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[[known]]\r\ncase = "test_cast_FLOAT"\r\n\r\nstatus = "fail" # why\r\n',
        '[[Known]]\nCase = " TEST_CAST_float "\nSTATUS = "Fail"\nbackend = "NumPy"',
        '[[known]]\ncase = "test_cast_FLOAT_cpu"\nstatus = "fail"',
        '[[known]]\ncase = "OnnxBackendNodeModelTest::test_cast_*_cpu"\nstatus = "fail"',
        'known = [{case = "test_cast_FLOAT", status = "fail"}]',
    ],
)
def test_a_file_reads_the_same_however_it_is_typed(text, read):
    assert check(made_run("test_cast_FLOAT:fail"), read(text)).passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[known]]\ncase = "a"\nstauts = "fail"',
            r"entry 1 \(a\): unknown key 'stauts'. Did you mean status",
        ),
        ('[[known]]\ncase = "a"\nstatus = "failed"', "Did you mean fail"),
        ('[[known]]\ncase = "a"', "status is missing"),
        ('[[known]]\ncase = 3\nstatus = "fail"', "case must be one text"),
        ('[[known]]\ncase = "a"\nstatus = "fail"\nbackend = "nunpy"', "Did you mean numpy"),
        ('[known]\ncase = "a"\nstatus = "fail"', "double brackets"),
        ('[[knwon]]\ncase = "a"', "Did you mean known"),
        ('[[known]]\ncase = "a"\nstatus = "fail"\nexact = "yes"', "exact must be true or false"),
        ("format = 3\nnews = 1", "Upgrade opcheck"),
        ("case = test_a", "not valid TOML.*line 1"),
        ('known = [{case = "a", status = "fail"}, {case = "a", status = "crash"}]', "disagree"),
    ],
)
def test_a_mistake_is_named(text, message, read):
    with pytest.raises(UsageError, match=f"known.toml.*{message}"):
        read(text)


def test_an_entry_that_matches_nothing_is_reported_only_for_a_whole_suite():
    expectations = Expectations([Entry("typo", ("fail",)), Entry("elsewhere", ("fail",), "c")])
    assert check(made_run(row("a", "pass")), expectations).unused == ["typo"]
    assert check(made_run("a:pass", selection={"ops": ["Abs"]}), expectations).unused == []


@pytest.mark.parametrize(("name", "other"), LOOKALIKES)
def test_an_entry_that_is_a_cases_exact_name_excuses_no_other(name, other, read):
    expectations = read(f'[[known]]\ncase = "{name}"\nstatus = "fail"')
    whole = made_run(row(name, "fail"), row(other, "fail"))
    partial = made_run(row(other, "fail"), lookalikes=case_names.lookalikes([name, other, "third"]))
    assert surprises(whole, expectations) == surprises(partial, expectations) == {other: "new failure"}
    assert check(made_run(row(other, "fail")), expectations).passed  # in a suite without the first


def test_a_name_is_tried_against_few_of_many_globs(monkeypatch):
    tried, match = [], case_names.fnmatchcase
    monkeypatch.setattr(case_names, "fnmatchcase", lambda *pair: tried.append(pair) or match(*pair))
    entries = [Entry(glob.format(n), ("fail",)) for n in range(1000) for glob in ("test_op{}_*", "*_v{}_?")]
    run = made_run(*(f"test_op{n}_v{n}_x:fail" for n in range(1000)))
    assert check(run, Expectations(entries)).passed and len(tried) < 20 * len(run.results)


@pytest.mark.parametrize(
    ("known", "message", "passed"),
    [
        (None, "bad case: no model", False),
        ("fail", "bad case: no model", False),
        ("error", "bad case: no model", True),
        ("error", "opcheck could not make the case: MemoryError", False),
    ],
)
def test_a_case_that_was_not_loaded_fails_the_gate_unless_it_is_a_known_bad_case(known, message, passed):
    gate = check(
        made_run(unloaded("a", message), "b:pass"), Expectations([Entry("a", (known,))] if known else [])
    )
    assert (gate.passed, gate.surprises, len(gate.unloaded)) == (passed, [], 1 - passed)
