"""Writes the page of a diff: one self-contained file, to attach to a CI job or a pull request."""

from pathlib import Path

from opcheck.analysis.diff import Change, Diff, Side
from opcheck.analysis.grades import result_grade
from opcheck.analysis.scores import grouped, partial_reason, score
from opcheck.report.change_words import sections
from opcheck.report.commands import reproduce_command
from opcheck.report.site.pages import render
from opcheck.support.files import write_text

MAX_DIFF_ROWS = 2000  # for each kind of change


def write_diff_page(diff: Diff, path: Path) -> None:
    sides = []
    for side in (diff.old, diff.new):
        parts = sorted(grouped(side.results, lambda result: (result.backend, result.variant)).items())
        scores = [(*key, score(own).scored) for key, own in parts]
        sides.append((_name(side, diff), side.run.header, scores, partial_reason(side.run)))
    kinds = [(kind, title, sorted(changes, key=_worst_grade)) for kind, title, changes in sections(diff)]
    found = {"diff": diff, "sides": sides, "sections": kinds}
    write_text(path, render("diff.html", **found, reproduce=reproduce_command, limit=MAX_DIFF_ROWS))


def _name(side: Side, diff: Diff) -> str:
    """Two backends are told apart by name, since they may come from one run."""
    return (
        side.label
        if diff.old.backends == diff.new.backends
        else f"{', '.join(side.backends)} in {side.label}"
    )


def _worst_grade(change: Change) -> int:
    return min(result_grade(result) for result in (change.old, change.new) if result)
