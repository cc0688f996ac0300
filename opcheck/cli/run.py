"""`opcheck run`."""

from functools import cache, partial
from typing import Annotated

from typer import Option

from opcheck.cli import gate, options


def command(
    backend: options.Backends = None,
    suite: options.Suite = "onnx",
    ops: options.Ops = None,
    ops_file: options.OpsFile = None,
    patterns: options.Patterns = None,
    opset: options.Opset = None,
    dtypes: options.Dtypes = None,
    shard: options.Shard = None,
    seed: options.Seed = None,
    half: options.Half = False,
    bfloat16: options.Bfloat16 = False,
    double: options.Double = False,
    constant: options.Constant = False,
    all_variants: options.AllVariants = False,
    jobs: options.Jobs = None,
    timeout: options.Timeout = 60,
    out: options.Out = None,
    nan_check: Annotated[
        bool, Option("--nan-check", help="Name the first node that turns finite inputs into NaN or infinity.")
    ] = False,
    profile: Annotated[bool, Option("--profile", help="Record the time of each node or kernel.")] = False,
    expect: gate.Expect = None,
    update: gate.Update = False,
    junit: gate.Junit = None,
) -> None:
    """Run cases on backends, judge the outputs, and store the run."""
    backends = options.backends_of(backend)
    choose = cache(
        partial(options.choose_cases, suite, ops, ops_file, patterns, opset, dtypes, shard, seed, jobs)
    )
    gate.check_options(expect, update, junit, out, lambda: [case.name for case in choose().suite.index])
    variants = options.variants_of(half, bfloat16, double, constant, all_variants)
    chosen = choose()

    from rich.console import Console

    from opcheck.cli.progress import show_progress
    from opcheck.report.text.terminal import print_summary
    from opcheck.runner.jobs.run import RunOptions, all_as_expected, run_suite

    run_options = RunOptions(out, jobs, timeout, nan_check, profile)
    with show_progress(len(chosen.cases) * len(variants) * len(backends), Console(stderr=True)) as advance:
        run = run_suite(chosen, backends, variants, run_options, advance)
    print_summary(run)
    gate.conclude(run, expect, update, junit, fine=all_as_expected(run))
