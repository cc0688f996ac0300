import json

import pytest

from opcheck.errors import UsageError
from opcheck.report.diff import compare
from opcheck.report.diff_text import diff_json, diff_markdown, diff_text
from tests.made_runs import made_run, row


def kinds(old, new, **options):
    return {change.result.case: change.kind for change in compare(old, new, **options).changes}


def test_each_kind_of_change_stands_apart():
    old = made_run(
        "same:fail", "a:pass", "b:crash", "c:unsupported", "gone:pass", row("d", "pass", digest="1")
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
    [line] = [line for line in diff_markdown(diff).split("\n") if "img" in line]
    assert line.replace("\\|", "").count("|") == 5 and "\\<img" in line and "\\@all" in line
    assert "\\x1b[2J [red]" in diff_text(diff).plain
