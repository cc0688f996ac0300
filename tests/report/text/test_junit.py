from xml.etree import ElementTree

import pytest

from opcheck.gate.check import check
from opcheck.gate.entries import Entry
from opcheck.gate.expectations import Expectations
from opcheck.report.text import junit
from opcheck.report.text.junit import junit_xml
from tests.made_runs import made_run, row


def outcomes(run, gate=None):
    root = ElementTree.fromstring(junit_xml(run, gate).encode())
    counts = [int(root.get(name)) for name in ("tests", "failures", "errors")]
    counts.append(sum(int(suite.get("skipped")) for suite in root))
    return {case.get("name"): case[0].tag if len(case) else None for case in root.iter("testcase")}, counts


def test_only_a_pass_reads_as_a_pass_whatever_a_message_holds():
    crash = row("c", "crash", message="<&\x00\udc80", stderr="\x1b[0m\n]]>")
    found, counts = outcomes(made_run("a:pass", "b:fail", crash, "d:unsupported", "e:skipped"))
    assert found == {"a": None, "b": "failure", "c": "error", "d": "failure", "e": "skipped"}
    assert counts == [5, 2, 1, 1]


def test_under_a_gate_known_failures_are_skipped_and_an_unexpected_pass_fails():
    run = made_run("a:pass", "b:fail", "c:fail")
    gate = check(run, Expectations([Entry("a", ("fail",)), Entry("b", ("fail",))]))
    assert outcomes(run, gate)[0] == {"a": "failure", "b": "skipped", "c": "failure"}


def test_an_incomplete_run_holds_an_error():
    assert outcomes(made_run("a:pass", complete=False))[1] == [2, 0, 1, 0]


def test_a_run_that_judged_nothing_holds_an_error():
    assert outcomes(made_run("a:skipped"))[1] == [2, 0, 1, 1]


def test_the_root_has_only_the_attributes_that_jenkins_allows():
    root = ElementTree.fromstring(junit_xml(made_run("a:skipped", "b:pass")).encode())
    assert root.attrib.keys() <= {"name", "time", "tests", "failures", "errors"}


@pytest.mark.parametrize(
    ("limit", "tests", "failures"), [(150_000, 1100, 100), (50_000, 101, 100), (5000, 2, 1)]
)
def test_a_large_report_gives_up_detail_and_keeps_its_failures(limit, tests, failures, monkeypatch):
    monkeypatch.setattr(junit, "MAX_BYTES", limit)
    wrong = [row(f"w{n}", "fail", message="é" * 500, stderr="x" * 2000) for n in range(100)]
    run = made_run(*wrong, *(f"p{n}:pass" for n in range(1000)))
    assert len(junit_xml(run).encode()) < limit and "under 30 MB" in junit_xml(run)
    assert outcomes(run)[1] == [tests, failures, 0, 0]
