import random

import pytest

from opcheck.gate.check import check
from opcheck.gate.expectations import read_expectations
from opcheck.gate.update import update_file
from opcheck.support.case_names import lookalikes
from opcheck.support.errors import UsageError
from tests.made_runs import LOOKALIKES, made_run, row, unloaded

EDITED = '''\
# Our known failures.

# Waiting for the new parser.
[[known]]
case   = "test_b"  # since May
status = "unsupported"
reason = """
[[known]]
# not a comment"""

# Pooling
[[known]]
case = "test_d"
backend = "numpy"
status = "fail"

[[known]]
case = "test_z"
status = "crash"
link = "https://example.org/3"

# The end.
'''


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known.toml"


def update(path, run):
    update_file(path, run, lambda result: result.message)
    expectations = read_expectations(path)
    assert check(run, expectations).passed
    return [(*entry.key, *entry.statuses) for entry in expectations.entries]


def test_a_new_file_is_the_same_in_any_order_of_results(path):
    rows = [
        row("b", "fail", message='say "\\" \x1b é'),
        "a:crash:c",
        "a:error",
        "a:fail:numpy:half",
        "c:pass",
    ]
    update(path, made_run(*rows))
    first = path.read_bytes()
    path.unlink()
    assert [entry[:3] for entry in update(path, made_run(*rows[::-1]))] == [
        ("a", "c", "base"),
        ("a", "numpy", "base"),
        ("a", "numpy", "half"),
        ("b", "numpy", "base"),
    ]
    assert path.read_bytes() == first
    assert read_expectations(path).entries[-1].reason == rows[0].message


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_reasons_and_entries_outside_the_run_are_kept(path, line_end):
    path.write_bytes(EDITED.replace("\n", line_end).encode())
    update(path, made_run("test_b:fail", "test_c:error", "test_d:pass", selection={"k": ["x"]}))
    added = '[[known]]\ncase = "test_c"\nbackend = "numpy"\nstatus = "error"\n\n'
    removed = '# Pooling\n[[known]]\ncase = "test_d"\nbackend = "numpy"\nstatus = "fail"\n'
    expected = EDITED.replace('"unsupported"', '"fail"').replace(removed, added + "# Pooling\n")
    assert path.read_bytes() == expected.replace("\n", line_end).encode()


def test_another_backend_or_variant_leaves_an_entry_alone(path):
    update(path, made_run("a:fail"))
    assert update(path, made_run("a:pass:c", "a:pass:numpy:half")) == [("a", "numpy", "base", "fail")]


def test_a_glob_gets_exceptions_until_the_whole_suite_refutes_it(path):
    path.write_text('[[known]]\ncase = "a*"\nstatus = "fail"\n')
    glob = ("a*", "*", "base", "fail")
    assert update(path, made_run("a1:pass", selection={"k": ["a1"]})) == [
        glob,
        ("a1", "numpy", "base", "pass"),
    ]
    assert update(path, made_run("a1:pass", "a2:fail")) == [glob, ("a1", "numpy", "base", "pass")]
    assert update(path, made_run("a1:pass", "a2:pass")) == []


@pytest.mark.parametrize(
    ("text", "run", "message"),
    [
        (EDITED, made_run("test_b:pass", complete=False), "incomplete"),
        ('known = [{case = "a", status = "fail"}]', made_run("a:pass"), "inline array"),
        (EDITED, made_run("a:fail:no_such_backend"), "would not read back"),
        ("[[known]]\ncase = ", made_run("a:fail"), "not valid TOML"),
    ],
)
def test_a_refused_update_loses_nothing(path, text, run, message):
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        update(path, run)
    assert path.read_text() == text


def test_any_update_makes_the_gate_pass_and_a_second_changes_nothing(path):
    draw = random.Random(0)
    statuses = ["pass", "pass", "fail", "crash", "disputed"]
    for _ in range(150):
        keys = {
            (
                draw.choice(["a1", "A1", "a1_cpu", "a*", "*"]),
                draw.choice(["*", "c", "numpy"]),
                draw.choice(["*", "base"]),
            )
            for _ in range(4)
        }
        table = '[[known]]\ncase = "{}"\nbackend = "{}"\nvariant = "{}"\nstatus = "{}"\n'
        path.write_text("".join(table.format(*key, draw.choice(statuses)) for key in sorted(keys)))
        backends = draw.choice([["c"], ["c", "numpy"]])
        run = made_run(*(row(case, draw.choice(statuses), b) for case in ("a1", "a2", "b") for b in backends))
        update(path, run)
        once = path.read_bytes()
        update(path, run)
        assert path.read_bytes() == once


@pytest.mark.parametrize(
    ("name", "other"),
    [*LOOKALIKES, ("caf\udce9", "caf\\udce9"), ("caf\\udce9", "caf\udce9"), ("a\r\n\x7f", "a")],
)
def test_a_new_entry_fits_its_own_case_and_no_other(path, name, other):
    failure = row(name, "fail", message=name)
    update(path, made_run(failure, row(other, "pass"), lookalikes=lookalikes([name, other])))
    [entry] = read_expectations(path).entries
    assert entry.case == name
    assert not check(made_run(row(other, "fail")), read_expectations(path)).passed
    assert update(path, made_run(row(name, "pass"), selection={"k": ["x"]})) == []


def test_a_backend_whose_name_is_not_utf_8_reads_back(path):
    assert update(path, made_run(row("a", "fail", "py:caf\udce9.py"))) == [
        ("a", "py:caf\udce9.py", "base", "fail")
    ]


@pytest.mark.parametrize(
    "known", ["", '"a1"\nstatus = "fail"', '"a1"\nstatus = "error"', '"a*"\nstatus = "fail"']
)
def test_a_case_that_was_not_loaded_adds_changes_and_removes_no_entry(path, known):
    path.write_text(known and f"[[known]]\ncase = {known}\n")
    before = read_expectations(path).entries
    update_file(path, made_run(unloaded("a1"), "a2:pass"), str)
    assert [entry for entry in read_expectations(path).entries if entry.case != "a2"] == before
