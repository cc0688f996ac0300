"""The status document: scores, operators, faults, unsupported dtypes, and the lists of cases."""

from collections.abc import Callable, Iterable, Iterator

from opcheck.analysis.faults import find_faults
from opcheck.analysis.features import Code, Phrase
from opcheck.analysis.scores import damage_lines, grouped, operator_name, tally
from opcheck.analysis.sheets import Sheet, by_backend, results_of
from opcheck.analysis.status_lines import blocked_by_dtype, describe, operator_statuses, outcome_of
from opcheck.records import Header, Result
from opcheck.report.commands import reproduce_command
from opcheck.spec.domains import is_onnx_domain
from opcheck.statuses import BUGS, COUNTED, MEANINGS
from opcheck.support.text import (
    count,
    first_few,
    markdown,
    markdown_code,
    markdown_table,
    short_time,
)
from opcheck.variant_table import variant_flags, variant_order

TITLE = "# ONNX operator status"
MAX_BUGS = 20
MAX_GAPS = 10
MAX_BUGS_IN_SUMMARY = 5
GITHUB_COMMENT_LIMIT = 65536  # characters
# Past this many cases, as in the matrix suite, each operator's list is cut to its share of them.
MAX_LISTED = 5000


def status_document(sheets: list[Sheet], *, command: str = "", brief: bool = False) -> str:
    """`brief` leaves out the names of cases. If several backends are too long even so, it sums each up."""
    head = [TITLE, _scores(sheets), *([f"Made by {markdown_code(command)}."] if command else [])]
    backends = by_backend(sheets)

    def document(section: Callable[[list[Sheet]], Iterable[str]], *ending: str) -> str:
        parts = (block for name, own in backends.items() for block in (f"## {markdown(name)}", *section(own)))
        return "\n\n".join([*head, *parts, *ending]) + "\n"

    whole = document(lambda own: _backend(own, brief))
    if brief and len(backends) > 1 and len(whole) > GITHUB_COMMENT_LIMIT:
        return document(_summary, *_side_by_side(backends))
    return whole


def _scores(sheets: list[Sheet]) -> str:
    rows = [(sheet, *line) for sheet in sheets for line in sheet.score.lines()]
    present = {"fail", *(status for *_, counts in rows for status in counts.counts)} - {"pass"}
    statuses = [status for status in MEANINGS if status in present]
    header = [
        "backend",
        "suite",
        "variant",
        "score:",
        "passed:",
        *(f"{MEANINGS[s].label}:" for s in statuses),
    ]
    cells = [
        [
            markdown(sheet.name + (scope and f", of the {scope}")),
            markdown(sheet.suite + (kind and f", {kind} cases") + (sheet.partial and f" ({sheet.partial})")),
            markdown_code(sheet.flag) if sheet.flag else "base",
            "not scored" if kind else "partial" if sheet.partial else f"**{counts.percent}**",
            counts.fraction,
            *(f"{counts.counts[status]:,}" for status in statuses),
        ]
        for sheet, kind, scope, counts in rows
    ]
    return markdown_table(header, cells)


def _side_by_side(backends: dict[str, list[Sheet]]) -> Iterator[str]:
    columns = [
        grouped(results_of([sheet for sheet in own if sheet.variant == "base"] or own), operator_name)
        for own in backends.values()
    ]
    operators = sorted({op for column in columns for op in column})
    tallies = {op: [tally(column.get(op, ())) for column in columns] for op in operators}
    rows = [
        [markdown(op), *(f"{each.passed}/{each.total}" if each.total else "" for each in row)]
        for op, row in tallies.items()
    ]
    yield "## Operators"
    yield "Cases passed. Variants count only for a backend that ran nothing else."
    yield markdown_table(["operator", *(f"{markdown(name)}:" for name in backends)], rows)


def _summary(sheets: list[Sheet]) -> Iterator[str]:
    yield from _circumstances(sheets)
    yield from _faults(sheets, MAX_BUGS_IN_SUMMARY, 0)


def _circumstances(sheets: list[Sheet]) -> Iterator[str]:
    yield _bullets(dict.fromkeys(_provenance(sheet.header) for sheet in sheets))
    if partial := "; ".join(dict.fromkeys(sheet.partial for sheet in sheets if sheet.partial)):
        yield f"These results are partial ({markdown(partial)}), and say nothing of the other cases."
    yield from map(markdown, damage_lines(results_of(sheets)))
    for sheet in sheets:
        where = f"Suite {sheet.suite} {sheet.flag}".rstrip()
        yield from (f"**{markdown(f'{where}: {line}')}**" for line in sheet.broken_claims)


def _backend(sheets: list[Sheet], brief: bool) -> Iterator[str]:
    results = results_of(sheets)
    statuses = operator_statuses(results)
    yield from _circumstances(sheets)
    custom = {operator_name(result) for result in results if not is_onnx_domain(result.domain)}
    for title, wanted in (("Operators", False), ("Operators of other domains", True)):
        if own := [status for status in statuses if (status.op in custom) == wanted]:
            yield f"### {title}"
            yield _bullets(f"{markdown(status.op)}: {_phrase(status.line)}" for status in own)
    yield from _faults(sheets, MAX_BUGS, MAX_GAPS)
    if blocked := blocked_by_dtype(results, statuses):
        yield "### Unsupported dtypes"
        yield "Refused everywhere, or by the operators named, in some or all of their versions."
        yield _bullets(_blocked(name, cases, brief) for name, cases in blocked.items())
    if not brief:
        yield from _case_lists(results)


def _faults(sheets: list[Sheet], most_bugs: int, most_gaps: int) -> Iterator[str]:
    faults = find_faults(results_of(sheets))
    bugs = [fault for fault in faults if fault.status in BUGS]
    gaps = [fault for fault in faults if fault.status == "unsupported"]
    headers = {id(r): sheet.header for sheet in sheets for r in sheet.results if r.status != "pass"}
    for title, own, limit in (("Faults, worst first", bugs, most_bugs), ("What is missing", gaps, most_gaps)):
        rows = [
            [
                markdown(fault.label),
                f"{fault.count:,}",
                markdown(fault.title),
                markdown_code(reproduce_command(fault.smallest, headers[id(fault.smallest)]), in_table=True),
            ]
            for fault in own[:limit]
        ]
        if rows:
            yield f"### {title}"
            yield markdown_table(["kind", "results:", "fault", "smallest case"], rows)
        if rows and (rest := own[limit:]):
            yield f"And {len(rest):,} more, with {count(sum(fault.count for fault in rest), 'result')}."


def _provenance(header: Header) -> str:
    facts = [f"Suite {header.suite} ({header.suite_digest[:12]}), run {short_time(header.time)}"]
    if header.commit:
        facts[0] += f" at commit {header.commit[:10]}{' with uncommitted changes' * header.dirty}"
    for details in (header.versions, header.hardware):
        facts.append(", ".join(f"{name} {value}" for name, value in details.items()))
    return markdown("; ".join(filter(None, facts)) + ".")


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _phrase(phrase: Phrase) -> str:
    return "".join(markdown_code(piece) if isinstance(piece, Code) else markdown(piece) for piece in phrase)


def _some(names: list[str]) -> str:
    return markdown(first_few(names, 3))


def _names(names: Iterable[str], limit: int) -> str:
    return first_few(sorted(set(names)), limit, markdown_code)


def _blocked(dtype: str, results: list[Result], brief: bool) -> str:
    names = {result.case for result in results}
    operators = sorted(set(map(operator_name, results)))
    summary = f"{markdown(dtype)} blocks {count(len(names), 'case')} of {_some(operators)}"
    return summary if brief else f"{summary}: {_names(names, MAX_LISTED // 25)}"


def _case_lists(results: list[Result]) -> Iterator[str]:
    """A case is listed once: as passed if it passes in every form that it has."""
    cases = grouped((r for r in results if r.status in COUNTED), lambda r: (operator_name(r), r.case))
    lists: dict[str, dict[tuple[str, str], list[str]]] = {"Failed": {}, "Passed": {}}
    for (op, name), forms in cases.items():
        title = "Passed" if all(result.status == "pass" for result in forms) else "Failed"
        lists[title].setdefault((op, _note(forms)), []).append(name)
    for title, groups in lists.items():
        total = sum(map(len, groups.values()))
        if not total:
            continue
        limit = total if total <= MAX_LISTED else max(3, MAX_LISTED // (2 * len(groups)))
        lines = _bullets(
            f"{markdown(op)}{f' ({note})' if note else ''}: {_names(names, limit)}"
            for (op, note), names in sorted(groups.items())
        )
        yield f"### {title} cases"
        yield f"<details><summary>{count(total, 'case')}</summary>\n\n{lines}\n\n</details>"


def _note(forms: list[Result]) -> str:
    """On one case, from its results in all variants."""
    passing = [result for result in forms if result.status == "pass"]
    failing = [result for result in forms if result.status != "pass"]
    notes = [describe(map(outcome_of, failing))] if failing else []
    if passing and failing:
        if all(result.variant != "base" for result in failing):
            notes.append(f"fails only with {_flags(failing)}")
        elif _flags(passing):
            notes.append(f"passes only with {_flags(passing)}")
    if any(result.eased for result in forms):
        notes.append(MEANINGS["eased"].label)
    if all(result.standing == "self-only" for result in forms):
        notes.append("self-only")
    return "; ".join(notes)


def _flags(results: list[Result]) -> str:
    variants = sorted({result.variant for result in results} - {"base"}, key=variant_order)
    return " or ".join(" ".join(variant_flags(variant)) for variant in variants)
