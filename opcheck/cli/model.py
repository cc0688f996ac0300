"""`opcheck model`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import PATH, as_command, flag, option
from opcheck.runner.suites.model.request import DEFAULT_STAND_IN, ModelRequest
from opcheck.support.errors import UsageError


def model_inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --inputs, --shape and --seed."""
    add = partial(option, heading="Inputs")
    command = add("--seed", type=click.IntRange(0), default=0, metavar="N", help="Draw other inputs.")(
        command
    )
    command = add(
        "--shape",
        multiple=True,
        metavar="NAME=SIZES",
        help="A random input's shape, as in ids=1x128, or a dynamic axis's size, as in batch=2.",
    )(command)
    return add("--inputs", type=PATH, help="An .npz file, or a folder of .pb files. By default, random.")(
        command
    )


@as_command
@click.argument("model", metavar="MODEL.onnx", type=PATH)
@options.backends
@model_inputs
@option(
    "--steps",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Run a decoder N times, with its cache fed back.",
    heading="Inputs",
)
@option(
    "--feed-back",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="A part of the cache whose names are not the usual ones, as in h_n=h_0 or 'kv_*=old_kv_*'.",
    heading="Inputs",
)
@flag("--check-support", help="Run nothing: look the operators up in stored results.")
@flag("--every-node", help="Also cut out nodes that differ from another only in their data.")
@option(
    "--stand-in", default=DEFAULT_STAND_IN, metavar="B", help="Computes the operators that the oracle lacks."
)
@options.variants(configured=False)
@options.running(seconds=300)
@gate.options(configured=False)
def command(
    model: Path,
    backends: list[str],
    inputs: Path | None,
    shape: tuple[str, ...],
    seed: int,
    steps: int,
    feed_back: tuple[str, ...],
    check_support: bool,
    every_node: bool,
    stand_in: str,
    variants: list[str],
    running: options.Running,
    ci: gate.CI,
) -> None:
    """Run a real model, whole and node by node, and name the nodes that go wrong.

    The model's external data lies beside it.
    """
    from rich.console import Console

    from opcheck.support.machine import share_cores, usable_cores

    out, console = running.out, Console(soft_wrap=True)
    if check_support:
        if ci.expect or ci.junit or out:
            raise UsageError("--check-support runs nothing, so it has no use for --out, --expect or --junit.")
        sys.exit(0 if all([_print_support(model, spec) for spec in backends]) else 1)  # noqa: C419
    gate.check_options(ci, out)
    given = {path.resolve() for path in (model, inputs) if path}
    if any(path and path.resolve() in given for path in (out, ci.junit)):
        raise UsageError("--out and --junit must not name the model or its inputs, which they would replace.")
    stand_in = options.backends_of([stand_in])[0]
    request = ModelRequest(model, inputs, shape, seed, every_node, stand_in, steps, feed_back)
    share_cores(running.jobs or usable_cores())

    from opcheck.cli.progress import show_progress
    from opcheck.report.text.model import finding_lines, inputs_line, model_summary
    from opcheck.runner.jobs.model_check import annotate, is_own_stand_in, locate, unexplained
    from opcheck.runner.jobs.run import all_as_expected, run_suite
    from opcheck.runner.suites.model.suite import open_model
    from opcheck.runner.suites.selection import Selection, select

    suite = open_model(request, lambda: _before_walking(backends, running.python))
    console.out(inputs_line(f"{model}, on {inputs or f'seed {seed}'}", suite.fed), highlight=False)
    if suite.cached_inputs and steps == 1:
        console.out("It seems to keep a cache. --steps 3 checks it with that fed back.", style="dim")
    with show_progress(len(suite.index) * len(variants) * len(backends), Console(stderr=True)) as advance:
        run = run_suite(
            select(suite, Selection()),
            backends,
            variants,
            running.options(
                known=gate.known(ci, suite),
            ),
            advance,
        )
    findings = []
    if run.complete and unexplained(run):
        print("No node explains a failure alone. Looking for where it begins.", file=sys.stderr)
        findings = list(locate(run, suite, request, running.timeout, running.python))
    run = annotate(run, suite, findings, request.stand_in)
    for line in model_summary(run, suite.not_run):
        console.print(line)
    for finding in findings:
        console.print(*finding_lines(finding.result, finding.text, finding.folder, run.header), sep="\n")
    judged = {result.backend for result in run.results if result.status == "pass"} == set(backends)
    claimed = not any(result.status == "unclaimed" for result in run.results)
    judged &= not any(map(is_own_stand_in, run.results))
    gate.conclude(run, ci, fine=judged and claimed and all_as_expected(run))


def _before_walking(backends: list[str], python: str | None) -> None:
    """The walk can take minutes, so a backend that cannot run here is refused first."""
    from opcheck.runner.jobs.run import probe_backend

    for state, cause in (probe_backend(spec, python) for spec in backends):
        if state != "ready":
            raise UsageError(cause)
    print("Computing each node on the oracle.", file=sys.stderr)


def _print_support(model: Path, backend: str) -> bool:
    from rich.console import Console

    from opcheck.report.text.model import support_line
    from opcheck.runner.jobs.model_support.summary import model_support
    from opcheck.support.text import plain

    support, console = model_support(model, backend), Console(soft_wrap=True, highlight=False)
    console.out(plain(f"{model}, by the stored results of {backend}"), style="bold underline")
    console.out(plain(f"{support.basis}."), style="dim")
    console.print(*(support_line(*row) for row in support.rows), support.tally, sep="\n")
    if support.to_test_more:
        console.out(f"To test more: {support.to_test_more}", style="dim")
    return support.confirmed
