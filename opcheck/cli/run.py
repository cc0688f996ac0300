"""`opcheck run`."""

from functools import cache

from opcheck.cli import gate, options
from opcheck.cli.declare import as_command, flag


@as_command
@options.backends
@options.cases
@options.variants(configured=True)
@options.running(seconds=60)
@flag("--nan-check", help="Name the first node that turns finite inputs into NaN or infinity.")
@flag("--profile", help="Record the time of each node or kernel.")
@gate.options(configured=True)
def command(
    backends: list[str],
    cases: options.Cases,
    variants: list[str],
    running: options.Running,
    nan_check: bool,
    profile: bool,
    ci: gate.CI,
) -> None:
    """Run cases on backends, judge the outputs, and store the run."""
    choose = cache(lambda: cases.choose(running.jobs, backends))
    gate.check_options(ci, running.out, lambda: [case.name for case in choose().suite.index])
    chosen = choose()

    from rich.console import Console

    from opcheck.cli.progress import show_progress
    from opcheck.report.text.terminal import print_summary
    from opcheck.runner.jobs.run import all_as_expected, run_suite

    run_options = running.options(nan_check=nan_check, profile=profile, known=gate.known(ci, chosen.suite))
    with show_progress(len(chosen.cases) * len(variants) * len(backends), Console(stderr=True)) as advance:
        run = run_suite(chosen, backends, variants, run_options, advance)
    print_summary(run)
    gate.conclude(run, ci, fine=all_as_expected(run))
