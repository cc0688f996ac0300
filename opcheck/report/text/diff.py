"""A diff for the terminal, as Markdown for a pull request, and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from opcheck.analysis.diff import Change, Diff, Kind, Side
from opcheck.analysis.fault_changes import FaultChange, fault_changes
from opcheck.analysis.messages import short_message
from opcheck.analysis.scores import score
from opcheck.records import Result, strict_json
from opcheck.report.change_words import WORDS, sections
from opcheck.report.commands import reproduce_command
from opcheck.support.text import count, markdown, markdown_code, markdown_table, plain

MAX_ROWS = 40  # for each kind of change; a pull request's comment holds 65,536 characters

_FAULTS = "Faults that came or went"
_STYLES: dict[Kind, str] = {"regression": "bold red", "fix": "bold green", "changed_failure": "bold yellow"}


def diff_text(diff: Diff, every: bool = False) -> Text:
    """Names every regression, and the first of each other kind unless `every` is set."""
    lines = [Text(f"{side}: {plain(_describe(run))}") for side, run in (("old", diff.old), ("new", diff.new))]
    for kind, title, changes in sections(diff):
        shown = changes if every or kind == "regression" else changes[:MAX_ROWS]
        lines += [Text(), Text(f"{title} ({len(changes):,})", _STYLES.get(kind, "bold"))]
        names = [plain(change.result.case + _where(change, diff)) for change in shown]
        width = min(max(map(len, names)), 60)
        for name, change in zip(names, shown, strict=True):
            lines.append(
                Text.assemble(f"  {name:<{width}}  {_transition(change)}  ", (_message(change), "dim"))
            )
            lines[-1].rstrip()
        if len(shown) < len(changes):
            lines.append(Text(f"  and {len(changes) - len(shown):,} more; --all lists them", "dim"))
        if kind == "regression":
            lines.append(Text(f"  {reproduce_command(changes[0].result, diff.new.run.header)}", "dim"))
    if faults := fault_changes(diff):
        lines += [Text(), Text(f"{_FAULTS} ({len(faults):,})", "bold")]
        for each in faults if every else faults[:MAX_ROWS]:
            kind_word, title, label, size = _fault_cells(each, diff)
            lines.append(Text.assemble(f"  {kind_word:<12}  {title}  ", (f"({label}; {size})", "dim")))
    lines += [Text(), *(Text(f"note: {plain(note)}", "yellow") for note in diff.notes)]
    lines.append(Text(_totals(diff), "bold red" if diff.of_kind("regression") else "bold"))
    return Text("\n").join(lines)


def diff_markdown(diff: Diff, every: bool = False) -> str:
    parts = [
        f"### opcheck: {_totals(diff)}",
        f"- old: {markdown(_describe(diff.old))}\n- new: {markdown(_describe(diff.new))}",
        *(f"> {markdown(note)}" for note in diff.notes),
    ]
    if faults := fault_changes(diff):
        rows = [
            list(map(markdown, _fault_cells(each, diff))) for each in (faults if every else faults[:MAX_ROWS])
        ]
        parts.append(f"#### {_FAULTS} ({len(faults):,})")
        parts.append(markdown_table(["Change", "Fault", "Kind", "Cases"], rows))
    for kind, title, changes in sections(diff):
        shown = changes if every else changes[:MAX_ROWS]
        body = markdown_table(["Case", "Operator", "Status", "Message"], _rows(shown, diff))
        if len(shown) < len(changes):
            body += f"\n\nAnd {len(changes) - len(shown):,} more."
        heading = f"{title} ({len(changes):,})"
        if kind in _STYLES:
            parts.append(f"#### {heading}\n\n{body}")
        else:
            parts.append(f"<details><summary>{heading}</summary>\n\n{body}\n\n</details>")
    return "\n\n".join(parts) + "\n"


def diff_json(diff: Diff) -> str:
    document = {
        "old": _side_json(diff.old),
        "new": _side_json(diff.new),
        "counts": {kind: len(diff.of_kind(kind)) for kind in WORDS} | {"unchanged": diff.unchanged},
        "notes": diff.notes,
        "faults": list(map(_fault_json, fault_changes(diff))),
        "changes": [_change_json(change) for _, _, changes in sections(diff) for change in changes],
    }
    return json.dumps(strict_json(document), indent=2) + "\n"


def _describe(side: Side) -> str:
    header = side.run.header
    facts = [", ".join(side.backends)]
    if header.commit:
        facts.append(f"commit {header.commit[:10]}" + " with uncommitted changes" * header.dirty)
    if side.label != header.id:
        facts.append(f"run {header.id}")
    points = score(side.results)
    tallies = [f"{points.scored.fraction} passed", *(f"{t.fraction} {name}" for name, t in points.apart())]
    if points.scored.claims_less:
        tallies[0] = (
            f"{points.scored.claim.fraction} passed of the claim, {points.scored.fraction} of the spec"
        )
    return f"{side.label} ({'; '.join(facts)}): {', '.join(tallies)}"


def _totals(diff: Diff) -> str:
    counts = {kind: len(changes) for kind, _, changes in sections(diff)}
    parts = [f"{number:,} {WORDS[kind][1 if number == 1 else 2]}" for kind, number in counts.items()]
    if "regression" not in counts:
        parts.insert(0, "no regressions")
    return ", ".join([*parts, f"{diff.unchanged:,} unchanged"])


def _where(change: Change, diff: Diff) -> str:
    """The backend and variant, where the diff holds more than one."""
    result = change.result
    facts = [result.backend] * (len(diff.new.backends) > 1) + [result.variant] * (result.variant != "base")
    return f" ({', '.join(facts)})" if facts else ""


def _transition(change: Change) -> str:
    return f"{change.transition} ({change.mark})" if change.mark else change.transition


def _message(change: Change) -> str:
    return short_message(change.new) if change.new and change.new.message else ""


def _rows(changes: list[Change], diff: Diff) -> Iterator[list[str]]:
    for change in changes:
        case = markdown_code(change.result.case, in_table=True) + markdown(_where(change, diff))
        yield [
            case,
            markdown(change.result.op),
            _transition(change).replace("->", "→"),
            markdown(_message(change)),
        ]


def _fault_cells(change: FaultChange, diff: Diff) -> list[str]:
    fault = change.fault
    where = f" ({plain(fault.backend)})" * (len(diff.new.backends) > 1)
    some = f"{len(change.results):,} of " * (len(change.results) < fault.count)
    return [change.kind, fault.title + where, plain(fault.label), some + count(fault.count, "case")]


def _fault_json(change: FaultChange) -> dict[str, Any]:
    facts = {
        name: getattr(change.fault, name) or None for name in ("id", "backend", "status", "severity", "title")
    }
    return {"kind": change.kind, **facts, "cases": sorted({result.case for result in change.results})}


def _side_json(side: Side) -> dict[str, Any]:
    header, scored = side.run.header, score(side.results).scored
    return {
        "label": side.label,
        "id": header.id,
        "commit": header.commit,
        "dirty": header.dirty,
        "complete": side.run.complete,
        "backends": side.backends,
        "passed": scored.passed,
        "total": scored.total,
        "claim": {"passed": scored.claim.passed, "total": scored.claim.total},
    }


def _change_json(change: Change) -> dict[str, Any]:
    def outcome(result: Result | None) -> dict[str, Any] | None:
        names = ("backend", "status", "severity", "phase", "message")
        return {name: getattr(result, name) for name in names} if result else None

    result = change.result
    identity = {"kind": change.kind, "case": result.case, "op": result.op, "variant": result.variant}
    return identity | {
        "old": outcome(change.old),
        "new": outcome(change.new),
        "content_changed": change.content_changed,
    }
