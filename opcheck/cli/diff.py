"""`opcheck diff`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import FILE, as_command, flag, option, setting
from opcheck.cli.defaults import defaults_for
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.records import Header
    from opcheck.runs.revisions import NamedRuns, RunFilter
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
@setting("--build", metavar="CMD", help="A shell command for --run to start with.")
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
    from opcheck.analysis.pairing import compare_named
    from opcheck.report.diff_output import write_diff
    from opcheck.report.text.diff import diff_markdown
    from opcheck.runner.suites.selection import parse_selection
    from opcheck.runs import store
    from opcheck.runs.revisions import RunFilter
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
    selection = parse_selection(ops, patterns=k).filters()
    wanted = RunFilter(options.backends_of(backend) if backend else [], suite, selection)
    diff = compare_named(old, new, wanted, partial(_make, wanted=wanted, allowed=run, build=build))
    gate.add_to_job_summary(diff_markdown(diff) + "\n")
    write_diff(diff, forms[0] if forms else "text", out, every)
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


def _make(
    source: "NamedRuns", like: "Header | None", wanted: "RunFilter", allowed: bool, build: str | None
) -> "StoredRun":
    from opcheck.runner.jobs.at_commit import run_at
    from opcheck.runner.jobs.recipe import Recipe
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
