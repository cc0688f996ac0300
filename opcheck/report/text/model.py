"""What `opcheck model` prints: the verdict on a model, and what stored results say of its operators."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs
from rich.text import Text

from opcheck.analysis.messages import with_severity
from opcheck.analysis.scores import column_name, damage_lines, grouped, operator_name, tally
from opcheck.records import STAND_IN_NOTE, Header, Result, Run
from opcheck.report.commands import reproduce_command
from opcheck.report.text.terminal import facts, status_tag
from opcheck.runner.cases.description import AS_SAVED, kind_of
from opcheck.statuses import MEANINGS, PROBLEMS, ShownStatus
from opcheck.support.text import count, one_line, plain

MAX_SHOWN = 8  # for each status


def inputs_line(title: str, fed: list[str]) -> str:
    more = f" and {len(fed) - MAX_SHOWN} more" * (len(fed) > MAX_SHOWN)
    return plain(f"{title}: {', '.join(fed[:MAX_SHOWN]) or 'no inputs'}{more}")


def model_summary(run: Run, not_run: str) -> Iterator[Text]:
    """For each backend and variant: the nodes that went wrong, and then the verdicts.

    `not_run` says why the user's own file is in no case.
    """
    for title, results in grouped(run.results, column_name).items():
        kinds = grouped(results, kind_of)
        nodes, stages = kinds.get("node", []), kinds.get("graph", [])
        yield Text(f"\n{plain(title)}", "bold underline")
        for status in PROBLEMS:
            yield from _problems(status, [node for node in nodes if node.status == status], run.header)
        if not any(node.status in PROBLEMS for node in nodes):
            for status in PROBLEMS:
                yield from _problems(status, [s for s in stages if s.status == status], run.header)
        if results[0].variant == "base":
            yield from _without_oracle(nodes)
        yield _tally_line("distinct nodes", nodes)
        if stages:
            yield _tally_line("stages", stages)
        yield from _whole(kinds.get("model", []), not_run)
        if results[0].variant == "base":
            yield from _unchecked(nodes, results)
    yield from (Text(line, "yellow") for line in damage_lines(run.results))


def _without_oracle(nodes: list[Result]) -> Iterator[Text]:
    for node in [node for node in nodes if node.status == "skipped"][:MAX_SHOWN]:
        about = node.note.partition(f"; {STAND_IN_NOTE}")[0]
        yield Text(f"NOT JUDGED  {one_line(about)}\n      {one_line(node.message, 300)}", "dim")
    for node in [node for node in nodes if node.status == "unclaimed"][:MAX_SHOWN]:
        yield Text(f"NOT CLAIMED  {one_line(node.case)}: {one_line(node.message, 300)}", "yellow")
    agreeing = [node for node in nodes if node.status == "pass" and STAND_IN_NOTE in node.note]
    yield from (Text(f"AGREES  {one_line(node.note, 300)}", "dim") for node in agreeing[:MAX_SHOWN])


def _unchecked(nodes: list[Result], results: list[Result]) -> Iterator[Text]:
    """Keeps a summary with no failure in it from reading as a verdict on the whole model."""
    if all(result.status == "skipped" for result in results):
        yield Text("Nothing was judged, so this shows only that the model runs.", "yellow")
    elif unjudged := [node for node in nodes if node.status == "skipped"]:
        operators = one_line(", ".join(sorted(set(map(operator_name, unjudged)))))
        size = count(len(unjudged), "distinct node")
        yield Text(f"The model's outputs are not confirmed: {size} ran unjudged ({operators}).", "yellow")


def _problems(status: ShownStatus, results: list[Result], header: Header) -> Iterator[Text]:
    label = status_tag(status)
    for result in results[:MAX_SHOWN]:
        about = result.note if kind_of(result) == "node" else result.note.partition(";")[0]
        yield Text.assemble(label, "  ", (one_line(about), "bold"), "  ", facts(result))
        yield Text(f"      {one_line(with_severity(result, result.message), 300)}")
        yield Text(f"      {reproduce_command(result, header)}", "dim")
    if rest := results[MAX_SHOWN:]:
        operators = ", ".join(sorted({plain(result.op) for result in rest}))
        yield Text.assemble(
            label, (f"  {len(rest)} more, of {operators}; `opcheck report --html` shows all", "dim")
        )


def _tally_line(title: str, results: list[Result]) -> Text:
    counts = tally(results)
    rest = f", {counts.remainder}" if counts.remainder else ""
    return Text.assemble(f"{title:<16}", (f"{counts.fraction} passed", MEANINGS[counts.worst].style), rest)


def _whole(results: list[Result], not_run: str) -> Iterator[Text]:
    for result in sorted(results, key=lambda result: result.case.startswith(AS_SAVED)):
        title = f"{'as saved' if result.case.startswith(AS_SAVED) else 'whole model':<16}"
        detail = with_severity(result, result.message or result.note)
        if result.status == "pass" and result.worst_error:
            detail = "; ".join(filter(None, (f"off by at most {result.worst_error:.2g}", detail)))
        verdict = (MEANINGS[result.status].label, MEANINGS[result.status].style)
        yield Text.assemble(title, verdict, f": {one_line(detail, 400)}" if detail else "")
    if not_run:
        yield Text(f"{'as saved' if results else 'whole model':<16}not run, because {one_line(not_run, 400)}")


def support_line(operator: str, dtypes: str, nodes: int, results: Sequence[Result], doubt: str) -> Text:
    """One operator version and dtype of a model, with the stored results that bear on it."""
    cells = f"  {plain(operator):<28} {plain(dtypes):<18} {count(nodes, 'node'):>10}  "
    if not results:
        cause = "the model does not tell its dtype" if dtypes.startswith("?") else doubt
        return Text.assemble(cells, (f"untested: {cause}" if cause else "untested", "yellow"))
    if doubt:
        return Text.assemble(cells, (f"{tally(results).fraction} passed, but {plain(doubt)}", "yellow"))
    counts = tally(results)
    rest = f", {counts.remainder}" if counts.remainder else ""
    line = Text.assemble(cells, (f"{counts.fraction} passed{rest}", MEANINGS[counts.worst].style))
    example = next((result for result in results if result.status == counts.worst != "pass"), None)
    return line.append(f", such as {plain(example.case)}", "dim") if example else line


def finding_lines(result: Result, text: str, folder: Path | None, header: Header) -> Iterator[Text]:
    """Where a graph begins to go wrong, and the command for the part of it that `folder` holds."""
    title = f"\nIn {result.case} on {plain(column_name(result))}, "
    yield Text.assemble((title, "bold"), f"{plain(text)}.")
    if folder:
        part = structs.replace(result, case=folder.name)
        yield Text(f"      {reproduce_command(part, replace(header, suite=str(folder)))}", "dim")
