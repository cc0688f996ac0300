"""Finds the two runs that `opcheck diff` means, and compares them."""

from dataclasses import replace
from pathlib import Path

from opcheck.analysis.diff import Diff, compare
from opcheck.records import read_run
from opcheck.runs import revisions, store
from opcheck.runs.revisions import Maker, RunFilter


def compare_named(old: str | None, new: str | None, wanted: RunFilter, make: Maker) -> Diff:
    """The two runs that the names stand for, or that come nearest where a name is missing."""
    if old and not new and ".." in old and not Path(old).exists() and "../" not in old:
        old, new = revisions.range_ends(old)
    pairs = [(name, name) for name in wanted.backends]
    notes = []
    if len(wanted.backends) == 2 and not new:
        pairs = [(wanted.backends[0], wanted.backends[1])]
        before, after = revisions.runs_of_backends(old, wanted, make)
    elif old:
        source = revisions.resolve(old, wanted)
        target = revisions.resolve(new, wanted) if new else revisions.latest_like(source, wanted)
        before, after = revisions.pair(source, target, make)
        old, new = source.label, target.label
    else:
        before, after = revisions.latest_pair(wanted)
        if (latest := store.stored_runs()[-1]) != after and wanted.accepts(latest.header):
            notes = [
                f"The latest run, {latest.header.id}, is partial or like no earlier one, so it is left out."
            ]
    old_run = read_run(before.path)
    new_run = old_run if after.path == before.path else read_run(after.path)
    labels = (old or before.header.id, new or old or after.header.id)
    diff = compare(old_run, new_run, labels=labels, backends=pairs)
    return replace(diff, notes=diff.notes + notes)
