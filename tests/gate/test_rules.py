"""Entries that match by more than a name, and those that `--update` writes after a whole run."""

import random
from itertools import product

import pytest
from msgspec.structs import replace

from opcheck.gate.check import check
from opcheck.gate.expectations import read_expectations
from opcheck.gate.update import update_file
from opcheck.records import Result
from opcheck.report.text.junit import junit_xml
from opcheck.support.errors import UsageError
from tests.made_runs import made_run


def grid(status_of, dtypes=("float32", "float64", "int8")):
    """Made-up cases of three operators. `status_of` takes a row that passes."""
    rows = []
    for op, version, dtype, mode, data in product(
        ("Pad", "Resize", "Softmax"), (11, 13, 19), dtypes, ("", "edge"), ("", "_nan", "_empty")
    ):
        name = f"test_{op.lower()}_v{version}_{dtype}{data}{mode and '_' + mode}"
        facts = {"version": version, "dtype": dtype, "dtypes": [dtype, "int64"]}
        row = Result(name, op, "numpy", "base", "pass", **facts, attributes={"mode": mode} if mode else {})
        rows.append(replace(row, status=status_of(row)))
    return rows


def usual(row):
    if row.dtype == "int8" or (row.version, row.dtype) == (11, "float16"):
        return "unsupported"
    if row.op == "Pad" and row.attributes:
        return "fail"
    return "error" if row.op == "Softmax" and "nan" in row.case else "pass"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known.toml"


def update(path, rows, **header):
    run = made_run(*rows, **header)
    update_file(path, run, lambda result: result.message)
    assert check(run, read_expectations(path)).passed
    return read_expectations(path).entries


@pytest.mark.parametrize(
    ("lines", "fits"),
    [
        ('op = "pad"', lambda r: r.op == "Pad"),
        ('op = ["Pad", "Resize"]\nversion = "12-"', lambda r: r.op != "Softmax" and r.version > 11),
        ("version = [11, 19]", lambda r: r.version != 13),
        ('dtype = "int64"', lambda r: True),
        ('input_dtype = ["double", "int64"]', lambda r: r.dtype == "float64"),
        ('attributes = { mode = "edge" }\ncase = "*nan*"', lambda r: r.attributes and "nan" in r.case),
        ('attributes = { mode = "*" }', lambda r: r.attributes),
        ('attributes = { mode = "constant" }', lambda r: r.op == "Pad" and not r.attributes),
        ("attributes = { axis = 1.0 }", lambda r: (r.op, r.version) == ("Softmax", 11)),
        ('case = ["*_nan", "*_empty"]', lambda r: r.case.endswith(("nan", "empty"))),
        ('op = "Pad"\nsuite = "matrix"', lambda r: False),
    ],
)
def test_an_entry_fits_the_cases_that_meet_all_its_conditions(path, lines, fits):
    path.write_text(f'[[known]]\n{lines}\nstatus = "fail"')
    assert check(made_run(*grid(lambda row: "fail" if fits(row) else "pass")), read_expectations(path)).passed


def test_a_rule_about_an_operator_of_onnx_does_not_excuse_a_vendors_of_that_name(path):
    path.write_text('[[known]]\nop = "Gelu"\nstatus = "fail"')
    vendors = Result("a", "Gelu", "numpy", "base", "fail", domain="com.microsoft")
    assert not check(made_run(vendors), read_expectations(path)).passed


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("op = []", "op names nothing"),
        ('dtype = "flaot16"', "Did you mean float16"),
        ('version = "new"', "not a version or a range"),
        ('attributes = "mode"', "must be a table"),
        ('op = "Pad"\ncount = "3"', "count must be a whole number"),
        ('op = "Pad"\nrun = "no"', "true or false"),
        ('backend = "numpy"', "case is missing"),
    ],
)
def test_a_mistake_in_a_rule_is_named(path, lines, message):
    path.write_text(f'[[known]]\n{lines}\nstatus = "fail"')
    with pytest.raises(UsageError, match=f"entry 1.*{message}"):
        read_expectations(path)


def test_a_whole_run_gives_few_rules_and_a_partial_one_names(path):
    assert len(update(path, grid(usual))) == 3 and "format = 2" in path.read_text()
    path.unlink()
    names = update(path, grid(usual), selection={"k": ["test"]})
    assert [entry.case for entry in names] == sorted(row.case for row in grid(usual) if row.status != "pass")
    assert "format = 1" in path.read_text()


@pytest.mark.parametrize("seed", range(4))
def test_no_change_of_one_status_hides_behind_a_rule_whatever_updates_came_before(path, seed):
    draw, statuses = random.Random(seed), ("pass", "fail", "unsupported", "error")
    for noise, header in ((0.1, {}), (0.05, {"selection": {"k": ["test"]}}), (seed / 10, {})):
        rows = grid(lambda row, noise=noise: draw.choice(statuses) if draw.random() < noise else usual(row))
        update(path, rows, **header)
        once = path.read_bytes()
        update(path, draw.sample(rows, len(rows)), **header)
        expectations = read_expectations(path)
        assert path.read_bytes() == once
        for row, status in product(rows, statuses):
            assert expectations.is_surprise(replace(row, status=status)) == (status != row.status)


def test_a_new_case_that_fails_under_an_old_rule_is_news(path):
    update(path, grid(usual))
    newcomer = replace(grid(usual)[-1], case="test_softmax_v19_int8_huge")
    run = made_run(*grid(usual), newcomer)
    gate = check(run, read_expectations(path))
    assert not gate.passed and "55 cases, and its count is 54" in gate.outgrown[0]
    assert 'errors="1"' in junit_xml(run, gate)
    before = path.read_text()
    update(path, run.results)
    assert path.read_text() == before.replace("count = 54", "count = 55")


def test_a_rule_that_is_partly_fixed_is_written_again_with_its_reason_and_link(path):
    update(path, grid(usual))
    path.write_text(path.read_text().replace('status = "fail"', 'status = "fail"\nlink = "bug 7"'))
    fixed = grid(
        lambda row: "pass" if (row.op, row.version, usual(row)) == ("Pad", 19, "fail") else usual(row)
    )
    assert len(update(path, fixed, selection={"ops": ["Pad"]})) == 3 + 6
    [rule] = (entry for entry in update(path, fixed) if entry.link)
    assert (rule.conditions.versions, rule.count, len(read_expectations(path).entries)) == ("11,13", 12, 3)


def test_the_rules_of_one_suite_leave_another_alone(path):
    rules = update(path, grid(usual), suite="matrix")
    assert update(path, grid(lambda _: "pass")) == rules
    assert not check(made_run(*grid(usual)), read_expectations(path)).passed


def test_a_flaky_case_needs_both_outcomes_which_update_writes_and_keeps(path):
    *rows, last = grid(usual)
    rules = update(path, [*rows, last])
    flaky = replace(last, flaky="pass")
    [surprise] = check(made_run(*rows, flaky), read_expectations(path)).surprises
    assert (surprise.surprise, surprise.transition) == ("flaky case", "unsupported -> unsupported or pass")
    for outcome in (flaky, last, replace(last, status="pass")):
        entries = update(path, [*rows, outcome])
        assert len(entries) == len(rules) + 1
        assert [e.statuses for e in entries if e.case == last.case] == [("unsupported", "pass")]


def test_graphs_are_told_apart_by_the_operators_that_they_contain(path):
    graphs = list(product(("Abs", "Det", "Loop", "Neg"), repeat=3))
    rows = [
        Result(f"test_{n}", "(graph)", "numpy", "base", "pass", graph_ops=list(ops))
        for n, ops in enumerate(graphs)
    ]
    [rule] = update(
        path, [replace(r, status="unsupported") if {"Det", "Loop"} & {*r.graph_ops} else r for r in rows]
    )
    assert (rule.conditions.contains, rule.count) == (("Det", "Loop"), 56)


def test_comments_inside_a_rule_outlive_its_rewriting(path):
    update(path, grid(usual))
    notes = 'status = "fail"  # see #12\n# ask the kernel team\nlink = "https://example.org/#top"'
    path.write_text(path.read_text().replace('status = "fail"', notes))
    update(path, grid(lambda row: "pass" if (row.op, row.version) == ("Pad", 19) else usual(row)))
    comments = [line for line in path.read_text().splitlines() if line.startswith("#")]
    assert comments[1:] == ["# see #12", "# ask the kernel team"]


def conceded(row, how):
    return replace(row, eased=True) if how == "eased" else replace(row, status="unclaimed")


@pytest.mark.parametrize("how", ["unclaimed", "eased"])
def test_a_claim_that_shrinks_fails_the_gate_until_the_file_says_so(path, how):
    rows = grid(lambda row: "pass")
    update(path, rows)
    modest = [conceded(row, how) if row.dtype == "float64" else row for row in rows]
    gate = check(made_run(*modest), read_expectations(path))
    assert {judged.transition for judged in gate.surprises} == {f"pass -> {how}"}
    assert 'failures="54"' in junit_xml(made_run(*modest), gate)
    [rule] = update(path, modest)
    assert (rule.statuses, rule.count) == ((how,), 54) and "format = 2" in path.read_text()
    for changed in ([conceded(rows[0], how), *modest[1:]], rows):
        assert not check(made_run(*changed), read_expectations(path)).passed
    assert not update(path, rows)


def test_a_known_failure_that_is_given_up_changes_its_entry(path):
    row = grid(lambda row: "fail")[0]
    update(path, [row, replace(row, case="other", status="pass")], shard="1/2")
    [entry] = update(path, [conceded(row, "unclaimed")], shard="1/2")
    assert entry.statuses == ("unclaimed",) and "format = 2" in path.read_text()


@pytest.mark.parametrize("first", [{}, {"shard": "1/2"}])
@pytest.mark.parametrize(
    ("reason", "kept"), [("no edge mode yet", "no edge mode yet"), ("such as x", "boom")]
)
def test_a_rule_whose_cases_all_change_status_hands_on_what_people_wrote(path, first, reason, kept):
    rows = grid(lambda row: "fail" if row.op == "Pad" and row.attributes else "pass")
    update(path, rows)
    path.write_text(path.read_text().partition("reason")[0] + f'reason = "{reason}"\nlink = "bug 7"\n')
    worse = [replace(row, status="crash", message="boom") if row.status == "fail" else row for row in rows]
    update(path, worse, **first)
    notes = {(e.statuses, e.reason.removeprefix("such as "), e.link) for e in update(path, worse)}
    assert notes == {(("crash",), kept, "bug 7")}


def test_a_pass_that_the_backend_begins_to_skip_fails_the_gate(path):
    rows = grid(usual)
    entries = update(path, rows)

    def skipping(status, phase):
        return [
            replace(r, status="skipped", phase=phase) if r.status == status and r.op == "Pad" else r
            for r in rows
        ]

    assert update(path, skipping("fail", "prepare"), shard="1/2") == entries
    assert check(made_run(*skipping("pass", None)), read_expectations(path)).passed
    gate = check(made_run(*skipping("pass", "run")), read_expectations(path))
    assert {(judged.surprise, judged.transition) for judged in gate.surprises} == {
        ("skipped case", "pass -> skipped")
    }
    assert ("skipped",) in {entry.statuses for entry in update(path, skipping("pass", "run"))}
    assert ("skipped",) not in {entry.statuses for entry in update(path, rows)}


@pytest.mark.parametrize("facts", [{"domain": "com.microsoft"}, {"graph_ops": ["Neg", "com.microsoft.Gelu"]}])
def test_a_vendor_domain_that_leaves_the_run_fails_the_gate_until_the_file_says_so(path, facts):
    rows, header = grid(lambda row: "pass"), {"seed": 0, "profiles": {"numpy": {"run": "c"}}}
    vendors = replace(rows[0], case="test_vendor", **facts)
    [claim] = update(path, [*rows, vendors], **header)
    assert update(path, [*rows, vendors], **header) == update(path, rows, **header, shard="1/2") == [claim]
    assert check(made_run(*rows, **header, suite="other"), read_expectations(path)).passed
    assert not check(
        made_run(*rows, replace(vendors, status="fail"), **header), read_expectations(path)
    ).passed
    assert "no case of com.microsoft" in check(made_run(*rows, **header), read_expectations(path)).obstacle
    assert not update(path, rows, **header)
