"""`opcheck diff`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import FILE, as_command, flag, option
from opcheck.cli.defaults import defaults_for
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.analysis.diff import Diff
    from opcheck.records import Header
    from opcheck.runs.revisions import Maker, Source, Wanted
    from opcheck.runs.store import StoredRun

_OUTPUT = "Output"
_WHICH = "Which stored runs count, and what --run runs"


@as_command
@click.argument("old", required=False)
@click.argument("new", required=False)
@options.backend(
    help="Only these. Without both OLD and NEW, two backends are compared with each other.", heading=_WHICH
)
@option("--suite", metavar="SUITE", heading=_WHICH)
@option("--ops", multiple=True, metavar="A,B", heading=_WHICH)
@option("-k", multiple=True, metavar="GLOB", heading=_WHICH)
@flag("--run", help="Make a revision's missing run in a temporary worktree.")
@option("--build", metavar="CMD", help="A shell command for --run to start with.", configured=True)
@flag("--markdown", help="For a pull request.", heading=_OUTPUT)
@flag("--json", help="For a program.", heading=_OUTPUT)
@flag("--html", help="A page.", heading=_OUTPUT)
@option("--out", type=FILE, help="Write the report to this file.", heading=_OUTPUT)
@flag("--all", "every", help="Shorten no list.", heading=_OUTPUT)
def command(
    old: str | None,
    new: str | None,
    backend: tuple[str, ...],
    suite: str | None,
    ops: tuple[str, ...],
    k: tuple[str, ...],
    run: bool,
    build: str | None,
    out: Path | None,
    every: bool,
    **formats: bool,
) -> None:
    """Compare two runs, commits or backends. Exits 1 on a regression.

    OLD and NEW are each a run file, a run id or a git revision. By default NEW is the latest run, and OLD
    the one before it.
    """
    from opcheck.runner.suites.selection import parse_selection
    from opcheck.runs import store
    from opcheck.runs.revisions import Wanted, range_ends
    from opcheck.support import own_files

    forms = [name for name, given in formats.items() if given]
    if len(forms) > 1:
        raise UsageError("choose one of --markdown, --json and --html.")
    if formats["html"]:
        out = out or store.results_dir() / "site" / "diff.html"
    if out:
        own_files.refuse_to_replace(out, own_files.is_diff, "a diff")
    if run:
        from opcheck.runs.scratch_tree import clear_abandoned_trees

        clear_abandoned_trees()
    if old and not new and ".." in old and not Path(old).exists() and "../" not in old:
        old, new = range_ends(old)
    selection = parse_selection(ops, patterns=k).filters()
    wanted = Wanted(options.backends_of(backend) if backend else [], suite, selection)
    diff = _compare(old, new, wanted, partial(_make, wanted=wanted, allowed=run, build=build))
    _report(diff, forms[0] if forms else "text", out, every)
    if diff.of_kind("regression"):
        sys.exit(1)
    if diff.of_kind("not_loaded"):
        raise UsageError(
            f"{diff.new.label} could not load some cases, so a regression could be missing here."
        )
    for side in (diff.old, diff.new):
        if not side.run.complete:
            raise UsageError(
                f"{side.label} is incomplete, so a regression could be missing here. Run it again."
            )


def _compare(old: str | None, new: str | None, wanted: "Wanted", make: "Maker") -> "Diff":
    from opcheck.analysis.diff import compare
    from opcheck.records import read_run
    from opcheck.runs import revisions
    from opcheck.runs.store import stored_runs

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
        if (latest := stored_runs()[-1]) != after and wanted.accepts(latest.header):
            notes = [
                f"The latest run, {latest.header.id}, is partial or like no earlier one, so it is left out."
            ]
    old_run = read_run(before.path)
    new_run = old_run if after.path == before.path else read_run(after.path)
    labels = (old or before.header.id, new or old or after.header.id)
    diff = compare(old_run, new_run, labels=labels, backends=pairs)
    return replace(diff, notes=diff.notes + notes)


def _make(
    source: "Source", like: "Header | None", wanted: "Wanted", allowed: bool, build: str | None
) -> "StoredRun":
    from opcheck.runner.jobs.at_commit import Recipe, run_at
    from opcheck.support.text import shell_command

    assert source.commit
    if like:
        recipe = replace(Recipe.of(like), backends=wanted.backends or like.backends)
    else:
        backends = wanted.backends or options.backends_of(defaults_for("run").get("backend"))
        recipe = Recipe(backends, wanted.suite, wanted.selection)
    making = shell_command(["opcheck", "run", *recipe.arguments()])
    if not allowed:
        raise UsageError(
            f"no complete run{' with those options' if source.runs else ''} was stored at {source.label} "
            f"(commit {source.commit[:10]}) with a clean tree. Make one in a temporary worktree:\n"
            f"  {shell_command(['opcheck', *sys.argv[1:], '--run'])}\n"
            f"or check out that commit and use:\n  {making}"
        )
    print(f"At {source.label} (commit {source.commit[:10]}): {making}", file=sys.stderr)
    return run_at(source.commit, recipe, build)


def _report(diff: "Diff", form: str, out: Path | None, every: bool) -> None:
    from rich.console import Console

    from opcheck.report.text.diff import diff_json, diff_markdown, diff_text
    from opcheck.support.files import write_text

    gate.add_to_job_summary(diff_markdown(diff) + "\n")
    if form == "html" and out:
        from opcheck.report.site.html import write_diff_page

        write_diff_page(diff, out)
    elif form != "text" or out:
        writers = {"json": lambda: diff_json(diff), "markdown": lambda: diff_markdown(diff, every)}
        text = writers[form]() if form in writers else diff_text(diff, every).plain + "\n"
        if not out:
            print(text, end="")
            return
        write_text(out, text)
    Console().print(diff_text(diff, every), soft_wrap=True)
    if out:
        print(f"Wrote {out}")
