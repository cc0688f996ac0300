"""`opcheck show`."""

import sys
from pathlib import Path

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import FOLDER, as_command, flag, option
from opcheck.runner.backends import WITH_SOURCES, resolve
from opcheck.statuses import FAULTS
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions


@as_command
@click.argument("name", metavar="CASE")
@options.backends
@options.python
@options.suite
@options.seed
@options.at_opset(configured=False)
@options.variants(configured=False, several=False)
@options.timeout(seconds=60)
@flag("--kernels", help="Print the generated C or CUDA.")
@option("--repro", type=FOLDER, metavar="DIR", help="Write the case and a script that needs no opcheck.")
@flag("--full", help="Shorten neither the model nor the tensors.")
def command(
    name: str,
    backends: list[str],
    python: str | None,
    suite: str,
    seed: int | None,
    at_opset: int | None,  # which is part of the variant
    variants: list[str],
    timeout: float,
    kernels: bool,
    repro: Path | None,
    full: bool,
) -> None:
    """Run one case, and print its model, its inputs, and expected against actual.

    CASE is a case's name, as `opcheck list` prints it.
    """
    from opcheck.records import is_verdict
    from opcheck.report.text.case import print_answer, print_case
    from opcheck.runner.execution.executor import observe
    from opcheck.runner.jobs.explain import answer_sections, case_sections
    from opcheck.runner.jobs.show import case_in_variant, load_case, shrunk

    variant, *other_variants = variants
    if other_variants:
        raise UsageError("show takes one variant at a time.")
    if repro and len(backends) > 1:
        raise UsageError("--repro writes a script for one backend. Name one with --backend.")
    if kernels and not any(resolve(spec)[0].has_sources for spec in backends):
        raise UsageError(f"--kernels needs a backend that generates code: {', '.join(WITH_SOURCES)}.")
    opened, base, description = load_case(name, suite, options.seed_for(suite, seed))
    case, description = case_in_variant(base, description, variant)
    chosen = BackendOptions(python=python)
    observations = [observe(case, description, spec, variant, timeout, chosen) for spec in backends]

    print_case(observations[0].result, case_sections(case, observations, full))
    for seen in observations:
        print_answer(seen.result, answer_sections(case, seen, full, kernels))
    if repro:
        from opcheck.runner.jobs.repro import write_repro
        from opcheck.support.text import shell_command

        [seen] = observations
        if smaller := shrunk(opened, base, seen.result, timeout, chosen):
            case, seen = smaller
            print("\nA smaller case fails the same way:\n")
            print_case(seen.result, case_sections(case, [seen], whole=False))
            print_answer(seen.result, answer_sections(case, seen, whole=False, kernels=False))
        script = write_repro(case, seen, repro, python)
        print(f"\nWrote the case to {repro}. To run it: {shell_command(['python', str(script)])}")
    if not any(is_verdict(seen.result) for seen in observations):
        gate.say_nothing_was_judged()
        sys.exit(1)
    sys.exit(1 if any(seen.result.status in FAULTS for seen in observations) else 0)
