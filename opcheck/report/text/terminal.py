"""The summary that ends a run: operators, faults, scores. Imports nothing heavy."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from opcheck.analysis.claims import broken_claims
from opcheck.analysis.faults import Fault, find_faults
from opcheck.analysis.graph_counts import graph_lines
from opcheck.analysis.messages import gist
from opcheck.analysis.scores import (
    column_title,
    damage_lines,
    grouped,
    operator_name,
    partial_reason,
    score,
    tally,
)
from opcheck.analysis.sheets import Sheet
from opcheck.records import Header, Result, Run
from opcheck.report.commands import reproduce_command
from opcheck.statuses import BUGS, MEANINGS, PROBLEMS, ShownStatus
from opcheck.support.text import count, one_line, plain

MAX_OPERATORS = 25
MAX_LISTED = 20
MAX_BUGS = 10
MAX_OTHERS = 5  # faults of each other status


def print_summary(*runs: Run) -> None:
    """Prints each backend and variant in turn, then the faults, and the scores last, where the eye lands."""
    details: list[Text] = []
    scores: list[Text] = []
    ran: dict[tuple[str, str], list[tuple[Header, list[Result]]]] = {}
    for run in runs:
        columns = grouped(run.results, lambda r: (r.backend, r.variant != "base", r.variant))
        for _, results in sorted(columns.items()):
            name = run.title if isinstance(run, Sheet) else results[0].backend
            title = plain(column_title(name, results[0].variant))
            if run.header.suite != "onnx":
                title += f" on {plain(run.header.suite)}"
            details += [Text(title, "bold underline"), *_operators(results), Text()]
            details += [Text(f"{line}\n") for line in graph_lines(results)]
            details += [*_non_finite(results), *_profile(results)]
            ran.setdefault((name, run.header.id), []).append((run.header, results))
            scores += _score(title, results, partial_reason(run))
        scores += [Text(line, "bold red") for line in broken_claims(run.results, run.header)]
        scores += [Text(line, "yellow") for line in damage_lines(run.results)]
        if not run.results:
            scores.append(Text(f"No results ({one_line(partial_reason(run)) or 'the run is empty'})."))
    for (backend, _), own in ran.items():  # a fault is told once, in however many variants it shows
        details += _faults(backend, [result for _, results in own for result in results], own[0][0])
    # Soft wrapping leaves long lines to the terminal, so that commands can be copied whole.
    Console().print(Text("\n").join([*details, *scores]), soft_wrap=True)


def _operators(results: list[Result]) -> Iterator[Text]:
    tallies = {name: tally(group) for name, group in sorted(grouped(results, operator_name).items())}
    shown = list(tallies)
    if len(shown) > MAX_OPERATORS:
        troubled = [name for name in shown if tallies[name].worst in PROBLEMS]
        troubled.sort(key=lambda name: [-tallies[name].counts[status] for status in PROBLEMS])
        shown = troubled[:MAX_OPERATORS]
    width = max((len(plain(name)) for name in shown), default=0)
    digits = max((len(str(tallies[name].total)) for name in shown), default=0)
    for name in shown:
        counts = tallies[name]
        cells = f"  {plain(name):<{width}}  {counts.passed:>{digits}}/{counts.total:<{digits}}  "
        verdict = counts.remainder if counts.worst != "pass" else f"pass, {counts.remainder}".rstrip(", ")
        yield Text.assemble(cells, (verdict, MEANINGS[counts.worst].style))
    hidden = [counts.worst for name, counts in tallies.items() if name not in shown]
    if troubled_count := sum(status in PROBLEMS for status in hidden):
        yield Text(f"  {count(troubled_count, 'more operator')} with cases that did not pass", "dim")
    if passing := [
        name for name, counts in tallies.items() if name not in shown and counts.claim.worst == "pass"
    ]:
        which = "claimed " * any(tallies[name].claims_less for name in passing)
        yield Text(
            f"  {count(len(passing), 'operator')} with every {which}case passing", MEANINGS["pass"].style
        )
    if "unclaimed" in hidden:
        yield Text(f"  {count(hidden.count('unclaimed'), 'operator')} not claimed", "dim")
    if "skipped" in hidden:
        yield Text(f"  {count(hidden.count('skipped'), 'operator')} with every case skipped", "dim")


def _faults(backend: str, results: list[Result], header: Header) -> Iterator[Text]:
    if not (faults := find_faults(results)):
        return
    suite = f" on {header.suite}" * (header.suite != "onnx")
    yield Text(plain(f"What {backend} did not pass{suite}, worst first"), "bold underline")
    for status, own in grouped(faults, lambda fault: "" if fault.status in BUGS else fault.status).items():
        limit = MAX_OTHERS if status else MAX_BUGS
        for fault in own[:limit]:
            yield from _fault(fault, header)
        for _, rest in grouped(own[limit:], lambda fault: fault.status).items():
            cases = count(sum(fault.count for fault in rest), "more case")
            groups = count(len(rest), "fault" if rest[0].is_the_backends else "group")
            more = f"  {cases} in {groups}; `opcheck report --html` or `--json` shows them all"
            yield Text.assemble(status_tag(rest[0].status), (more, "dim"))
    yield Text()


def _fault(fault: Fault, header: Header) -> Iterator[Text]:
    about = [fault.label] * bool(fault.severity) + [count(fault.count, "case"), f"id {fault.id}"]
    yield Text.assemble(
        status_tag(fault.status), "  ", (fault.title, "bold"), f"  ({plain('; '.join(about))})"
    )
    if (message := gist(fault.smallest.message)) and not fault.title.endswith(message.rpartition(": ")[2]):
        yield Text(f"      {one_line(message, 300)}")
    yield Text(f"      {reproduce_command(fault.smallest, header)}", "dim")


def _non_finite(results: list[Result]) -> Iterator[Text]:
    lines = [f"{result.case}: {result.first_non_finite}" for result in results if result.first_non_finite]
    yield from _listing("First node to turn finite inputs into NaN or infinity", lines)


def _profile(results: list[Result]) -> Iterator[Text]:
    timed = [(seconds, result.case, name) for result in results for name, seconds in result.profile or ()]
    lines = [
        f"{seconds * 1e3:9.3f} ms  {case}: {name}" for seconds, case, name in sorted(timed, reverse=True)
    ]
    yield from _listing("Time by node or kernel", lines)


def _listing(title: str, lines: list[str]) -> Iterator[Text]:
    if lines:
        yield Text(title, "bold")
        yield from (Text(f"  {plain(line[:200])}") for line in lines[:MAX_LISTED])
        if len(lines) > MAX_LISTED:
            yield Text(f"  {len(lines) - MAX_LISTED:,} more are in the run file", "dim")
        yield Text()


def status_tag(status: ShownStatus) -> tuple[str, str]:
    return "NOT LOADED" if status == "unloaded" else status.upper(), MEANINGS[status].style


def facts(result: Result) -> str:
    operator = result.op if result.version is None else f"{result.op}-{result.version}"
    attributes = " ".join(f"{name}={value}" for name, value in result.attributes.items())
    return "  ".join(one_line(fact, 100) for fact in (operator, result.dtype, attributes) if fact)


def _score(title: str, results: list[Result], partial: str) -> Iterator[Text]:
    for name, scope, counts in score(results).lines():
        lead = f", {name} cases, outside the score" if name else scope and f", of the {scope}"
        line = Text.assemble((title, "bold"), f"{lead}: ")
        line.append(f"{counts.fraction} passed", MEANINGS[counts.worst].style)
        if not partial and not name and counts.total:
            line.append(f" ({counts.percent})")
        if counts.remainder:
            line.append(f", {counts.remainder}")
        if partial:
            line.append(f" [partial: {one_line(partial, 80)}]", "dim")
        yield line
