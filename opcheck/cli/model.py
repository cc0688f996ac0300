"""`opcheck model`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import PATH, as_command, flag, option
from opcheck.runner.suites.model.request import DEFAULT_STAND_IN, Request
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from rich.console import Console

    from opcheck.records import Header
    from opcheck.runner.jobs.model_check import Finding

_INPUTS = "Inputs"


@as_command
@click.argument("model", metavar="MODEL.onnx", type=PATH)
@options.backends
@option(
    "--inputs", type=PATH, help="An .npz file, or a folder of .pb files. By default, random.", heading=_INPUTS
)
@option(
    "--shape",
    multiple=True,
    metavar="NAME=SIZES",
    help="A random input's shape, as in ids=1x128, or a dynamic axis's size, as in batch=2.",
    heading=_INPUTS,
)
@option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Draw other inputs.", heading=_INPUTS)
@flag("--check-support", help="Run nothing: look the operators up in stored results.")
@flag("--every-node", help="Also cut out nodes that differ from another only in their data.")
@option(
    "--stand-in",
    default=DEFAULT_STAND_IN,
    metavar="B",
    help="The backend that computes the operators which the oracle lacks.",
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
        sys.exit(0 if all([_print_support(model, spec, console) for spec in backends]) else 1)  # noqa: C419
    gate.check_options(ci, out)
    if {path.resolve() for path in (model, inputs) if path} & {
        path.resolve() for path in (out, ci.junit) if path
    }:
        raise UsageError("--out and --junit must not name the model or its inputs, which they would replace.")
    request = Request(model, inputs, shape, seed, every_node, options.backends_of([stand_in])[0])
    share_cores(running.jobs or usable_cores())

    from opcheck.cli.progress import show_progress
    from opcheck.report.text.model import model_summary
    from opcheck.runner.jobs.model_check import annotate, locate, unexplained
    from opcheck.runner.jobs.run import all_as_expected, run_suite
    from opcheck.runner.suites.model.suite import open_model
    from opcheck.runner.suites.selection import Selection, select
    from opcheck.support.text import plain

    suite = open_model(request, lambda: _before_walking(backends))
    console.out(
        plain(f"{model}, on {inputs or f'seed {seed}'}: {', '.join(suite.fed) or 'no inputs'}"),
        highlight=False,
    )
    with show_progress(len(suite.index) * len(variants) * len(backends), Console(stderr=True)) as advance:
        run = run_suite(select(suite, Selection()), backends, variants, running.options(), advance)
    findings = []
    if run.complete and unexplained(run):
        print("No node explains a failure alone. Looking for where it begins.", file=sys.stderr)
        findings = list(locate(run, suite, request, running.timeout))
    run = annotate(run, suite, findings, request.stand_in)
    for line in model_summary(run):
        console.print(line)
    for finding in findings:
        _print_finding(finding, run.header, console)
    judged = {result.backend for result in run.results if result.status == "pass"} == set(backends)
    gate.conclude(run, ci, fine=judged and all_as_expected(run))


def _before_walking(backends: list[str]) -> None:
    """The walk can take minutes, so a backend that cannot run here is refused first."""
    from opcheck.runner.jobs.run import probe_backend

    for state, cause in map(probe_backend, backends):
        if state != "ready":
            raise UsageError(cause)
    print("Computing each node on the oracle.", file=sys.stderr)


def _print_finding(finding: "Finding", header: "Header", console: "Console") -> None:
    from dataclasses import replace

    from msgspec import structs
    from rich.text import Text

    from opcheck.analysis.scores import column_name
    from opcheck.report.commands import reproduce_command
    from opcheck.support.text import plain

    result = finding.result
    title = f"\nIn {result.case} on {plain(column_name(result))}, "
    console.print(Text.assemble((title, "bold"), f"{plain(finding.text)}."))
    if folder := finding.folder:
        again = reproduce_command(
            structs.replace(result, case=folder.name), replace(header, suite=str(folder))
        )
        console.print(Text(f"      {again}", "dim"))


def _print_support(model: Path, backend: str, console: "Console") -> bool:
    """Whether stored results confirm every cell of the model."""
    from rich.text import Text

    from opcheck.report.text.model import support_line
    from opcheck.runner.jobs.model_support.cells import needed_cells
    from opcheck.runner.jobs.model_support.evidence import stored_results, weigh
    from opcheck.support.text import count, plain, shell_command

    cells, stored = needed_cells(model), stored_results(backend)
    evidence = {cell: weigh(cell, stored) for cell in cells}
    console.print(Text(plain(f"{model}, by the stored results of {backend}"), "bold underline"))
    console.print(Text(plain(f"{stored.basis}."), "dim"))
    for cell in sorted(cells, key=lambda cell: (cell.domain, cell.op, cell.dtype, sorted(cell.dtypes))):
        name = ".".join(filter(None, (cell.domain, cell.op))) + (f"-{cell.version}" if cell.version else "")
        types = ",".join([cell.dtype, *sorted(cell.dtypes - {cell.dtype})])
        console.print(support_line(name, types, cells[cell], evidence[cell].results, evidence[cell].doubt))
    confirmed = [found for found in evidence.values() if found.confirms]
    unsettled = [cell for cell, found in evidence.items() if not found.confirms and not found.is_troubled]
    untested = sum(not evidence[cell].results for cell in unsettled)
    passes = count(sum(len(found.results) for found in confirmed), "passing case")
    tally = f"{len(confirmed)} of {count(len(cells), 'cell')} confirmed" + f", by {passes}" * bool(confirmed)
    troubled = f"{len(cells) - len(confirmed) - len(unsettled)} with cases that did not pass"
    thin = f"{len(unsettled) - untested} with too little evidence"
    console.print(Text(f"{tally}; {troubled}, {thin}, {untested} untested"))
    if ops := sorted({cell.op for cell in unsettled if cell.version and cell.dtype != "?"}):
        words = ["opcheck", "run", "--suite", "matrix", "--ops", ",".join(ops), "--backend", backend]
        console.print(Text(f"To test more: {shell_command(words)}", "dim"))
    return len(confirmed) == len(cells)
