from xml.etree import ElementTree

from opcheck.report.junit import junit_xml
from opcheck.runner.expectations import Entry, Expectations
from opcheck.runner.gate import check
from tests.made_runs import made_run, row


def outcomes(run, gate=None):
    root = ElementTree.fromstring(junit_xml(run, gate).encode())
    counts = [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]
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
