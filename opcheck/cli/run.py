"""`opcheck run`."""

import sys
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NoReturn

import click

from opcheck.cli import earlier as earlier_runs
from opcheck.cli import gate, options
from opcheck.cli.declare import flag
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.records import Run


@click.command(cls=earlier_runs.RunCommand)
@options.backends
@options.cases
@options.variants(configured=True)
@options.running(seconds=60)
@options.cluster
@flag("--nan-check", help="Name the first node that turns finite inputs into NaN or infinity.")
@flag("--profile", help="Record the time of each node or kernel.")
@earlier_runs.options
@gate.options(configured=True)
def command(
    backends: list[str],
    cases: options.Cases,
    variants: list[str],
    running: options.Running,
    cluster: str | None,
    nan_check: bool,
    profile: bool,
    earlier: earlier_runs.Earlier,
    ci: gate.CI,
) -> None:
    """Run cases on backends, judge the outputs, and store the run."""
    resumed, rerun = earlier.resumed(running.out), earlier.to_rerun(backends, variants)
    running = replace(running, out=resumed.path) if resumed else running
    choose = cache(lambda: cases.choose(running.jobs, backends))
    gate.check_options(ci, running.out, lambda: [case.name for case in choose().suite.index])
    if resumed and resumed.complete:
        print(f"note: {resumed.path} is complete already.", file=sys.stderr)
        _conclude(resumed, ci)
    chosen = choose()

    from rich.console import Console

    from opcheck.cli.progress import show_progress
    from opcheck.runner.jobs.resume import Rerun, how_to_resume
    from opcheck.runner.jobs.run import Plan, carry_out

    run_options = running.options(
        nan_check=nan_check,
        profile=profile,
        known=gate.known(ci, chosen.suite),
        expect=ci.expect and str(ci.expect),
        cluster=cluster,
        resumed=resumed,
        rerun=Rerun.recorded_in(resumed.header) if resumed else rerun,
    )
    plan = Plan.of(chosen, backends, variants, run_options)
    if rerun and not plan.units:
        raise UsageError(
            f"none of the cases to run again is selected, or still in suite {chosen.suite.name}."
        )
    if rerun and (lacking := len(rerun.keys()) - len(plan.units)):
        print(
            f"note: {lacking:,} of the results to run again are not selected, or are gone.", file=sys.stderr
        )
    with show_progress(plan.total, Console(stderr=True), plan.earlier) as advance:
        run = carry_out(plan, advance)
    _conclude(run, ci, "" if run.complete or not run.path else how_to_resume(run.header, run.path, cluster))


def _conclude(run: "Run", ci: gate.CI, advice: str = "") -> NoReturn:
    from opcheck.report.text.terminal import print_summary
    from opcheck.runner.jobs.run import all_as_expected

    print_summary(run)
    if advice:
        print(advice, file=sys.stderr)
    gate.conclude(run, ci, fine=all_as_expected(run))
