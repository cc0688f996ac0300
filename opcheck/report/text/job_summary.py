"""A run's summary for a CI job's page."""

from collections.abc import Iterator

from opcheck.analysis.claims import broken_claims
from opcheck.analysis.faults import find_faults
from opcheck.analysis.messages import short_message
from opcheck.analysis.scores import column_name, damage_lines, grouped, partial_reason, score
from opcheck.gate.outcome import Gate
from opcheck.records import Run
from opcheck.report.text.gate import MAX_ROWS, verdict
from opcheck.support.text import count, markdown, markdown_code, markdown_table, one_line


def job_summary(run: Run, gate: Gate | None) -> str:
    """Markdown: the scores, then the gate's surprises or, with no gate, the faults."""
    partial = partial_reason(run)
    title = f"opcheck: suite {run.header.suite}" + (f" ({partial})" if partial else "")
    parts = [f"### {markdown(title)}", markdown_table(["Backend", "Passed:", "Others"], _score_rows(run))]
    parts += map(markdown, damage_lines(run.results))
    parts += (f"**{markdown(line)}**" for line in broken_claims(run.results, run.header))
    if gate:
        parts.append(f"**{markdown(verdict(gate))}**")
        parts += (markdown(one_line(line, 400)) for line in gate.outgrown[:MAX_ROWS])
        header, rows = ["Surprise", "Case", "Backend", "Status", "Message"], list(_surprise_rows(gate))
    else:
        header, rows = ["Backend", "Kind", "Cases:", "Fault", "Smallest case"], list(_fault_rows(run))
    if rows:
        parts.append(markdown_table(header, rows[:MAX_ROWS]))
    if rest := rows[MAX_ROWS:]:
        parts.append(f"And {count(len(rest), 'more row')}.")
    return "\n\n".join(parts) + "\n\n"


def _score_rows(run: Run) -> Iterator[list[str]]:
    for name, results in sorted(grouped(run.results, column_name).items()):
        for part, scope, counts in score(results).lines():
            kind = part or (scope and f"of the {scope}")
            if counts.counts:
                yield [markdown(f"{name}, {kind}" if kind else name), counts.fraction, counts.remainder]


def _surprise_rows(gate: Gate) -> Iterator[list[str]]:
    rows = [(judged.surprise, judged.result, judged.transition) for judged in gate.surprises]
    for kind, result, status in rows + [("not loaded", result, result.status) for result in gate.unloaded]:
        texts = [column_name(result), status, short_message(result)]
        yield [kind, markdown_code(result.case, in_table=True), *map(markdown, texts)]


def _fault_rows(run: Run) -> Iterator[list[str]]:
    for fault in find_faults(run.results):
        texts = [fault.backend, fault.label, f"{fault.count:,}", fault.title]
        yield [*map(markdown, texts), markdown_code(fault.smallest.case, in_table=True)]
