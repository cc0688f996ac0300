"""A run as JUnit XML, which CI services show as a test report."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opcheck.gate_record import Gate, Judged
from opcheck.records import Header, Result, Run
from opcheck.report.scores import column_name, grouped, operator_name
from opcheck.report.text import one_line, plain, plain_lines, reproduce_command

_ELEMENTS = {"fail": "failure", "unsupported": "failure", "disputed": "skipped", "skipped": "skipped"}
_COUNTED = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}


def junit_xml(run: Run, gate: Gate | None = None) -> str:
    """A suite per backend and variant. Under a gate, known failures are skipped and surprises fail."""
    known = {id(judged.result): judged for judged in gate.known} if gate else {}
    surprises = {id(judged.result): judged for judged in gate.surprises} if gate else {}
    root = Element("testsuites", name="opcheck")
    for name, results in sorted(grouped(run.results, column_name).items()):
        seconds = sum(result.seconds for result in results)
        suite = SubElement(
            root, "testsuite", name=plain(name), timestamp=run.header.time[:19], time=f"{seconds:.3f}"
        )
        for result in sorted(results, key=lambda r: r.case):
            suite.append(_test_case(result, run.header, known.get(id(result)), surprises.get(id(result))))
    if not run.complete:
        suite = SubElement(root, "testsuite", name="opcheck")
        case = SubElement(suite, "testcase", classname="opcheck", name="run_is_complete")
        SubElement(case, "error", type="incomplete", message="the run stopped before its last case")
    for element in (root, *root):
        for attribute, child in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//testcase{child}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_case(result: Result, header: Header, known: Judged | None, surprise: Judged | None) -> Element:
    group = plain(f"{column_name(result)}.{operator_name(result)}")
    case = Element("testcase", classname=group, name=plain(result.case), time=f"{result.seconds:.3f}")
    if result.status == "pass" and not surprise:
        return case
    tag, message = _ELEMENTS.get(result.status, "error"), result.message
    if known:
        tag, message = "skipped", f"known {result.status}: {known.reason or message}"
    elif surprise and surprise.expected != ("pass",):
        tag, message = "failure", f"{surprise.surprise}: {surprise.transition}. {message}".strip()
    outcome = SubElement(case, tag, type=result.status, message=one_line(message, 300))
    if tag != "skipped":
        outcome.text = "\n".join([*plain_lines(message), reproduce_command(result, header)])
        if result.stderr:
            SubElement(case, "system-err").text = "\n".join(plain_lines(result.stderr))
    return case
