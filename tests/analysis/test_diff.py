import json

import pytest
from msgspec.structs import replace

from opcheck.analysis.diff import compare
from opcheck.report.site.diff_page import write_diff_page
from opcheck.report.text.diff import diff_json, diff_markdown, diff_text
from opcheck.support.errors import UsageError
from tests.made_runs import made_run, row


def kinds(old, new, **options):
    return {change.result.case: change.kind for change in compare(old, new, **options).changes}


def test_a_change_of_severity_is_shown_unless_the_old_run_states_none():
    old = made_run(row("a", "fail", severity="tolerance"), "b:fail", row("c", "fail", severity="shape"))
    new = made_run(*(row(name, "fail", severity="shape") for name in "abc"))
    assert kinds(old, new) == {"a": "changed_failure"}
    assert "fail (within the error model) -> fail (wrong shape or type)" in diff_text(compare(old, new)).plain
    assert json.loads(diff_json(compare(old, new)))["changes"][0]["old"]["severity"] == "tolerance"


def test_each_kind_of_change_stands_apart():
    old = made_run(
        "same:fail", "a:pass", "b:crash", "c:unsupported", "gone:pass", row("d", "error", digest="1")
    )
    new = made_run("same:fail", "a:timeout", "b:pass", "c:fail", "born:fail", row("d", "fail", digest="2"))
    assert kinds(old, new) == {
        "a": "regression",
        "b": "fix",
        "c": "changed_failure",
        "born": "added",
        "gone": "removed",
        "d": "changed_case",
    }
    assert json.loads(diff_json(compare(old, new)))["counts"]["unchanged"] == 1


def test_a_case_that_was_not_loaded_is_neither_a_regression_nor_a_fix():
    runs = made_run("a:pass"), made_run(row("a", "error", phase="load"))
    assert (kinds(*runs), kinds(*reversed(runs))) == ({"a": "not_loaded"}, {"a": "added"})


FIRST_RELEASE, ONE, OTHER = "0" * 16, "1" * 20, "2" * 20


@pytest.mark.parametrize(("digest", "marked"), [(ONE, False), (OTHER, True), (FIRST_RELEASE, False)])
def test_a_case_that_stops_passing_is_always_a_regression_marked_if_it_changed(digest, marked, tmp_path):
    diff = compare(made_run(row("a", "pass", digest=digest)), made_run(row("a", "fail", digest=ONE)))
    [change] = json.loads(diff_json(diff))["changes"]
    assert (change["kind"], change["content_changed"]) == ("regression", marked)
    write_diff_page(diff, tmp_path / "diff.html")
    for text in (diff_text(diff).plain, diff_markdown(diff), (tmp_path / "diff.html").read_text()):
        assert "1 regression" in text
        assert ("case changed" in text) == marked


@pytest.mark.parametrize(
    ("old", "new", "suite", "changed"),
    [
        (FIRST_RELEASE, ONE, "onnx", False),
        (FIRST_RELEASE, "f" * 16, "onnx", True),
        (f"{ONE}-a", f"{ONE}-b", "folder", True),
        (ONE, f"{ONE}-a", "onnx.whl", False),
        (ONE, f"{OTHER}-a", "onnx.whl", True),
        (ONE, f"{ONE}-a", "onnx", True),  # an export that somebody edited
    ],
)
def test_a_case_has_changed_only_if_its_digests_show_it(old, new, suite, changed):
    runs = made_run(row("a", "pass", digest=old)), made_run(row("a", "pass", digest=new), suite=suite)
    assert kinds(*runs) == kinds(*reversed(runs)) == ({"a": "changed_case"} if changed else {})


@pytest.mark.parametrize(("digest", "kind"), [(ONE, "regression"), (FIRST_RELEASE, "changed_failure")])
def test_losing_an_answer_that_the_spec_allows_is_a_regression(digest, kind):
    old, new = made_run(row("a", "disputed", digest=digest)), made_run(row("a", "fail", digest=ONE))
    assert kinds(old, new) == {"a": kind}


@pytest.mark.parametrize("limit", [{"selection": {"k": ["a"]}}, {"shard": "1/2"}, {"complete": False}])
def test_a_case_that_a_run_did_not_reach_is_not_removed_from_the_suite(limit):
    diff = compare(made_run("a:pass", "b:pass"), made_run("a:pass", **limit))
    assert diff.changes == [] and "Not compared" in diff.notes[-1]


def test_backends_and_variants_are_matched_with_their_like():
    old = made_run("a:pass:c", "a:fail:numpy", "a:pass:c:half")
    new = made_run("a:fail:numpy", "a:pass:c", "a:fail:c:half")
    [change] = compare(old, new).changes
    assert (change.kind, change.result.backend, change.result.variant) == ("regression", "c", "half")


def test_two_backends_can_be_compared():
    assert kinds(made_run("a:pass:c"), made_run("a:fail:cuda")) == {"a": "regression"}
    both = made_run("a:pass:c", "a:fail:cuda")
    assert kinds(both, both, backends=[("cuda", "c")]) == {"a": "fix"}


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(UsageError, match="no case and variant in common"):
        compare(made_run("a:pass"), made_run("b:pass"))


def test_a_backends_words_stay_text():
    new = made_run(row("a|`b", "error", message="<img src=x> | @all \x1b[2J\n[red]"))
    diff = compare(made_run("a|`b:pass"), new)
    of_fault, of_case = [line for line in diff_markdown(diff).split("\n") if "img" in line]
    for line in (of_fault, of_case):
        assert line.replace("\\|", "").count("|") == 5 and "\\<img" in line and "\\@all" in line
    assert "\\x1b[2J" in diff_text(diff).plain


def test_a_diff_names_the_faults_that_came_and_went():
    old = made_run("a:fail", *(replace(row(name, "pass"), op="Neg") for name in "bc"))
    new = made_run("a:pass", *(replace(row(name, "fail"), op="Neg") for name in "bc"))
    diff = compare(old, new)
    assert [(f["kind"], f["title"], f["cases"]) for f in json.loads(diff_json(diff))["faults"]] == [
        ("new", "Neg: wrong values", ["b", "c"]),
        ("fixed", "Abs: wrong values", ["a"]),
    ]
    assert "Neg: wrong values" in diff_text(diff).plain and "Neg: wrong values" in diff_markdown(diff)


def test_a_failure_that_passes_only_as_claimed_is_no_fix():
    [change] = compare(made_run("a:fail"), made_run(row("a", "pass", eased=True))).changes
    assert (change.kind, change.transition) == ("eased", "fail -> eased")


@pytest.mark.parametrize(("phase", "kind"), [("run", "regression"), (None, "removed")])
def test_a_pass_that_the_backend_itself_skips_is_a_regression(phase, kind):
    [change] = compare(made_run("a:pass"), made_run(row("a", "skipped", phase=phase))).changes
    assert change.kind == kind


def test_a_vendor_domain_that_a_profile_drops_is_a_claim_that_shrank():
    vendors = [row(status, status, domain="com.microsoft") for status in ("fail", "pass")]
    old = made_run("a:pass", *vendors, profiles={"numpy": {"domains": ["com.microsoft"]}})
    diff = compare(old, made_run("a:pass", profiles={"numpy": {"domains": []}}))
    assert [(c.kind, c.mark) for c in diff.changes] == [("unclaimed", ""), ("regression", "claim shrank")]
    assert "shrank by 2 cases, of which 1 had passed" in diff_text(diff).plain
    same_profile = made_run("a:pass", profiles=old.header.profiles)
    assert {change.kind for change in compare(old, same_profile).changes} == {"removed"}
