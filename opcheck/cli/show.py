"""`opcheck show`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import FOLDER, as_command, flag, option
from opcheck.runner.backends import WITH_SOURCES, resolve
from opcheck.statuses import ANSWERED, FAULTS, MEANINGS
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.records import Result, Variant
    from opcheck.runner.cases.case import Case
    from opcheck.runner.cases.description import Description
    from opcheck.runner.execution.observation import Observation
    from opcheck.runner.suites.suite import Suite


@as_command
@click.argument("name", metavar="CASE")
@options.backends
@options.suite
@options.seed
@options.variants(configured=False, several=False)
@options.timeout(seconds=60)
@flag("--kernels", help="Print the generated C or CUDA.")
@option("--repro", type=FOLDER, metavar="DIR", help="Write the case and a script that needs no opcheck.")
@flag("--full", help="Shorten neither the model nor the tensors.")
def command(
    name: str,
    backends: list[str],
    suite: str,
    seed: int | None,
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
    from opcheck.runner.execution.executor import observe

    variant, *other_variants = variants
    if other_variants:
        raise UsageError("show takes one variant at a time.")
    if repro and len(backends) > 1:
        raise UsageError("--repro writes a script for one backend. Name one with --backend.")
    if kernels and not any(resolve(spec)[0].has_sources for spec in backends):
        raise UsageError(f"--kernels needs a backend that generates code: {', '.join(WITH_SOURCES)}.")
    opened, base, description = _load(name, suite, seed)
    case, description = _in_variant(base, description, variant)
    observations = [observe(case, description, spec, variant, timeout) for spec in backends]

    _print_case(case, observations, full)
    for observation in observations:
        _print_observation(case, observation, full, kernels)
    if repro:
        from opcheck.runner.jobs.repro import write_repro
        from opcheck.support.text import shell_command

        shown = _shrunk(opened, base, observations[0].result, timeout) or (case, observations[0])
        script = write_repro(*shown, repro)
        print(f"\nWrote the case to {repro}. To run it: {shell_command(['python', str(script)])}")
    if not any(is_verdict(seen.result) for seen in observations):
        gate.say_nothing_was_judged()
        sys.exit(1)
    sys.exit(1 if any(seen.result.status in FAULTS for seen in observations) else 0)


def _load(name: str, suite: str, seed: int | None) -> tuple["Suite", "Case", "Description"]:
    from opcheck.runner.cases.description import BadCaseError
    from opcheck.runner.suites.selection import Selection, choose
    from opcheck.support.machine import usable_cores

    chosen = choose(suite, Selection(cases=(name,)), options.seed_for(suite, seed), usable_cores())
    [description] = chosen.cases
    try:
        return chosen.suite, chosen.suite.load(description.name), description
    except BadCaseError as error:
        raise UsageError(f"bad case: {error}") from error


def _in_variant(case: "Case", description: "Description", variant: "Variant") -> tuple["Case", "Description"]:
    if variant == "base":
        return case, description
    from opcheck.runner.execution.observation import in_variant
    from opcheck.runner.variants import Skipped
    from opcheck.support.errors import error_message

    try:
        return in_variant(case, description, variant)
    except Skipped as reason:
        raise UsageError(f"{description.name} has no {variant} variant: {reason}") from reason
    except Exception as error:
        raise UsageError(
            f"cannot make the {variant} variant of {case.name}: {error_message(error)}"
        ) from error


def _shrunk(
    suite: "Suite", base: "Case", failure: "Result", timeout: float
) -> tuple["Case", "Observation"] | None:
    from opcheck.runner.cases.describe import describe
    from opcheck.runner.execution.executor import Executor
    from opcheck.runner.execution.witnesses import Witnesses
    from opcheck.runner.reduce.passes import REDUCIBLE, shrinking
    from opcheck.runner.reduce.reducer import reduce

    if not suite.plainer or failure.status not in REDUCIBLE:
        return None
    with Executor(timeout) as executor, Witnesses() as witnesses:
        small, _ = reduce(base, failure, executor, shrinking(suite.plainer, witnesses))
        if small is base:
            return None
        small, description = _in_variant(small, describe(small), failure.variant)
        seen = executor.observe(small, failure.backend, description, failure.variant, fresh=True)
    print("\nA smaller case fails the same way:\n")
    _print_case(small, [seen], full=False)
    _print_observation(small, seen, full=False, kernels=False)
    return small, seen


def _print_case(case: "Case", observations: list["Observation"], full: bool) -> None:
    from opcheck.report.text.terminal import facts
    from opcheck.runner.jobs.explain import input_lines, model_lines

    result = observations[0].result
    variant = "" if result.variant == "base" else f" ({result.variant})"
    _section(f"{result.case}{variant}  {facts(result)}", [f"expected values: {result.standing}"], first=True)
    _section("Model", model_lines(case.model, full))
    for number in sorted({_last_data_set(observation) for observation in observations}):
        title = f"Inputs of data set {number}" if len(case.data_sets) > 1 else "Inputs"
        _section(title, list(input_lines(case, case.data_sets[number], full)) or ["none"])


def _print_observation(case: "Case", observation: "Observation", full: bool, kernels: bool) -> None:
    from opcheck.runner.jobs.explain import output_lines
    from opcheck.runner.judge.randomness import RANDOM_NOTE
    from opcheck.support.text import plain_lines

    result = observation.result
    answered = observation.outputs and result.status in ANSWERED
    actual = observation.outputs[-1] if answered and isinstance(observation.outputs[-1], list) else []
    data_set = case.data_sets[_last_data_set(observation)]
    _section(
        f"Outputs on {result.backend}", output_lines(case, data_set, actual, full, result.note == RANDOM_NOTE)
    )
    if kernels and resolve(result.backend)[0].has_sources:
        lines = [line for source in observation.sources for line in plain_lines(source)]
        _section(f"Kernels on {result.backend}", lines or ["none: no kernel was launched"])
    if result.stderr:
        _section(f"What {result.backend} printed", plain_lines(result.stderr))
    where = f", in {result.phase}" if result.phase in ("prepare", "run") else ""
    lines = [line for text in (result.message, result.note) if text for line in plain_lines(text)]
    _section(f"{result.status.upper()} on {result.backend}{where}", lines, MEANINGS[result.status].style)


def _last_data_set(observation: "Observation") -> int:
    """A run stops at the first data set that does not pass."""
    answered = len(observation.outputs)
    stopped_early = observation.result.phase in ("prepare", "run")
    return answered if stopped_early else max(answered - 1, 0)


def _section(title: str, lines: Iterable[str], style: str = "bold", first: bool = False) -> None:
    from rich.console import Console
    from rich.text import Text

    from opcheck.support.text import plain

    Console().print(Text(("" if first else "\n") + plain(title), style), soft_wrap=True)
    print("".join(f"  {plain(line)}\n" for line in lines), end="")
