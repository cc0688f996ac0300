"""A run as JUnit XML, which CI services show as a test report. It follows Jenkins' junit-10.xsd."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from xml.sax.saxutils import escape, quoteattr

from opcheck.analysis.messages import with_severity
from opcheck.analysis.scores import column_name, grouped, operator_name
from opcheck.gate.outcome import Gate
from opcheck.records import NOTHING_JUDGED, Header, Result, Run, is_unloaded, judged_nothing
from opcheck.report.commands import reproduce_command
from opcheck.statuses import BROKEN, COUNTED, FAULTS
from opcheck.support.text import count, one_line, plain, plain_lines

MAX_BYTES = 29_000_000  # GitLab refuses a file of 30 MB


class _Detail(IntEnum):
    """A report takes the first of these that fits."""

    FULL = 0
    BRIEF = 1
    FAILURES = 2
    COUNTS = 3


_LEFT_OUT = {
    _Detail.BRIEF: "long messages are cut, and what the backend printed is left out",
    _Detail.FAILURES: "messages are cut, and each operator's passed and skipped cases stand as one",
    _Detail.COUNTS: "each operator's cases of one status stand as one",
}


@dataclass(frozen=True, slots=True)
class _Outcome:
    result: Result
    tag: str  # of the element inside `testcase`; none for a pass
    message: str


def junit_xml(run: Run, gate: Gate | None = None) -> str:
    """A suite per backend and variant. Under a gate, known failures are skipped and surprises fail."""
    overruled = {id(outcome.result): outcome for outcome in _gate_outcomes(gate)} if gate else {}
    columns = {
        name: [
            overruled.get(id(result)) or _outcome(result) for result in sorted(results, key=lambda r: r.case)
        ]
        for name, results in sorted(grouped(run.results, column_name).items())
    }
    documents = (_document(run, columns, detail, _problem(run, gate)) for detail in _Detail)
    return next(filter(None, documents))


def _outcome(result: Result) -> _Outcome:
    message = f"not loaded: {result.message}" if is_unloaded(result) else _message(result)
    if result.status in FAULTS:
        return _Outcome(result, "error" if result.status in BROKEN else "failure", message)
    return _Outcome(result, "" if result.status == "pass" else "skipped", message)


def _message(result: Result) -> str:
    flaky = f"flaky, {result.status} or {result.flaky}: " if result.flaky else ""
    return flaky + with_severity(result, result.message)


def _gate_outcomes(gate: Gate) -> Iterator[_Outcome]:
    for known in gate.known:
        result = known.result
        yield _Outcome(result, "skipped", f"known {result.status}: {known.reason or _message(result)}")
    for surprise in gate.surprises:
        if surprise.expected != ("pass",) or surprise.result.status not in FAULTS:
            message = f"{surprise.surprise}: {surprise.transition}. {_message(surprise.result)}"
            yield _Outcome(surprise.result, "failure", message.strip())


def _document(run: Run, columns: dict[str, list[_Outcome]], detail: _Detail, problem: str) -> str | None:
    """None if it is too large, and less detail would help."""
    totals: Counter[str] = Counter()
    suites, size = [], 0
    for name, outcomes in columns.items():
        cases = []
        for case in _test_cases(outcomes, run.header, detail):
            cases.append(case)
            size += len(case[1].encode())
            if size > MAX_BYTES and detail < _Detail.COUNTS:
                return None
        time = f"{sum(outcome.result.seconds for outcome in outcomes):.3f}"
        suites.append(_suite(name, cases, totals, detail, timestamp=run.header.time[:19], time=time))
    if problem:
        suites.append(_suite("opcheck", [("error", problem)], totals, _Detail.FULL))
    root = f"<testsuites{_attributes(name='opcheck', **_counts(totals))}>\n"
    return "".join(['<?xml version="1.0" encoding="utf-8"?>\n', root, *suites, "</testsuites>\n"])


def _problem(run: Run, gate: Gate | None) -> str:
    if not run.complete:
        name, kind, message = "run_is_complete", "incomplete", "the run stopped before its last case"
    elif judged_nothing(run):
        name, kind, message = "run_judged_a_case", "empty", NOTHING_JUDGED
    elif gate and gate.outgrown:
        name, kind, message = "rules_have_no_new_cases", "outgrown", one_line("; ".join(gate.outgrown), 2000)
    else:
        return ""
    return _test_case("opcheck", name, 0, [_element("error", type=kind, message=message)])


def _suite(
    name: str, cases: list[tuple[str, str]], totals: Counter[str], detail: _Detail, **more: str
) -> str:
    tags = Counter(tag for tag, _ in cases)
    totals.update(tags)
    lines = [text for _, text in cases]
    if detail in _LEFT_OUT:
        note = f"To keep this file under 30 MB, {_LEFT_OUT[detail]}. The run file has everything."
        lines.append(f"    {_element('system-out', note)}\n")
    attributes = _attributes(name=name, **more, **_counts(tags), skipped=str(tags["skipped"]))
    return "".join([f"  <testsuite{attributes}>\n", *lines, "  </testsuite>\n"])


def _counts(tags: Counter[str]) -> dict[str, str]:
    return {"tests": str(tags.total()), "failures": str(tags["failure"]), "errors": str(tags["error"])}


def _test_cases(outcomes: list[_Outcome], header: Header, detail: _Detail) -> Iterator[tuple[str, str]]:
    """Each with the tag of its outcome."""
    folded: dict[tuple[str, str, str], list[_Outcome]] = {}
    for outcome in outcomes:
        result = outcome.result
        group = f"{column_name(result)}.{operator_name(result)}"
        if detail == _Detail.COUNTS or (detail == _Detail.FAILURES and outcome.tag in ("", "skipped")):
            folded.setdefault((group, outcome.tag, result.status), []).append(outcome)
        else:
            yield (
                outcome.tag,
                _test_case(group, result.case, result.seconds, _inside(outcome, header, detail)),
            )
    for (group, tag, status), alike in folded.items():
        inside = _inside(alike[0], header, detail)
        seconds = sum(outcome.result.seconds for outcome in alike)
        name = f"known {status}" if tag == "skipped" and status in COUNTED else status
        yield tag, _test_case(group, f"{name}: {count(len(alike), 'case')}", seconds, inside)


def _inside(outcome: _Outcome, header: Header, detail: _Detail) -> list[str]:
    result, full = outcome.result, detail == _Detail.FULL
    if not outcome.tag:
        return []
    attributes = {"type": result.status, "message": one_line(outcome.message, 300 if full else 120)}
    if outcome.tag == "skipped":
        return [_element("skipped", **attributes)]
    lines = [*(plain_lines(outcome.message) if full else ()), reproduce_command(result, header)]
    elements = [_element(outcome.tag, "\n".join(lines), **attributes)]
    if full and result.stderr:
        elements.append(_element("system-err", "\n".join(plain_lines(result.stderr))))
    return elements


def _test_case(group: str, name: str, seconds: float, inside: Iterable[str]) -> str:
    start = f"    <testcase{_attributes(classname=group, name=name, time=f'{seconds:.3f}')}"
    body = "".join(f"      {element}\n" for element in inside)
    return f"{start}>\n{body}    </testcase>\n" if body else f"{start} />\n"


def _element(tag: str, text: str = "", /, **attributes: str) -> str:
    start = f"<{tag}{_attributes(**attributes)}"
    return f"{start}>{escape(text)}</{tag}>" if text else f"{start} />"


def _attributes(**values: str) -> str:
    return "".join(f" {name}={quoteattr(plain(value))}" for name, value in values.items())
