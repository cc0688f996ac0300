"""A gate's verdict in the terminal."""

from collections import Counter

from rich.text import Text

from opcheck.analysis.messages import short_message
from opcheck.analysis.scores import column_name
from opcheck.gate.outcome import Gate, outcome
from opcheck.records import Run
from opcheck.report.text.terminal import status_tag
from opcheck.support.text import count, one_line, plain

MAX_ROWS = 50

_UNLOADED_ADVICE = (
    "The backend never saw a case that was not loaded, so --update does not record it. "
    "Repair or remove a bad case; if opcheck or the machine was at fault, run again."
)


def gate_text(gate: Gate, run: Run) -> Text:
    """The surprises, then one line with the verdict."""
    lines = [Text()]
    for judged in gate.surprises[:MAX_ROWS]:
        result = judged.result
        label = (judged.surprise.upper(), "bold green" if outcome(result) == "pass" else "bold red")
        facts = f"  {plain(column_name(result))}  {judged.transition}"
        lines.append(Text.assemble(label, "  ", (plain(result.case), "bold"), facts))
        if result.message:
            lines.append(Text(f"      {short_message(result)}", "dim"))
    if rest := gate.surprises[MAX_ROWS:]:
        lines.append(Text(f"and {len(rest):,} more", "dim"))
    for result in gate.unloaded[:MAX_ROWS]:
        facts = f"  {plain(column_name(result))}"
        lines.append(Text.assemble(status_tag("unloaded"), "  ", (plain(result.case), "bold"), facts))
        lines.append(Text(f"      {short_message(result)}", "dim"))
    if len(gate.unloaded) > MAX_ROWS:
        lines.append(Text(f"and {len(gate.unloaded) - MAX_ROWS:,} more", "dim"))
    for line in gate.outgrown[:MAX_ROWS]:
        lines.append(Text.assemble(("NEW CASES UNDER A RULE", "bold red"), "  ", one_line(line, 400)))
    if gate.unused:
        names = one_line(", ".join(gate.unused))
        lines.append(Text(f"note: no case of suite {plain(run.header.suite)} matches {names}", "yellow"))
    lines.append(Text(verdict(gate), "bold green" if gate.passed else "bold red"))
    if (gate.surprises or gate.outgrown) and not gate.obstacle:
        lines.append(Text("To accept these results, run again with --update.", "dim"))
    if gate.unloaded:
        lines.append(Text(_UNLOADED_ADVICE, "dim"))
    return Text("\n").join(lines)


def verdict(gate: Gate) -> str:
    if gate.passed:
        return f"Gate passed, with {count(len(gate.known), 'known failure')}."
    kinds = Counter(judged.surprise for judged in gate.surprises)
    reasons = [
        f"{n:,} {kind}" + ("" if n == 1 else "es" if "pass" in kind else "s") for kind, n in kinds.items()
    ]
    if gate.outgrown:
        reasons.append(f"new cases under {count(len(gate.outgrown), 'rule')}")
    if gate.unloaded:
        reasons.append(f"{count(len(gate.unloaded), 'case')} not loaded")
    return f"Gate failed: {', '.join(filter(None, [gate.obstacle, *reasons]))}."
