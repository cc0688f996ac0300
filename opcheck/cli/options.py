"""The options that several commands share. A group of them is one decorator, and arrives as one value."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opcheck.cli.completion import among
from opcheck.cli.declare import FILE, PATH, Decorator, flag, group, option, setting
from opcheck.runner.backends import BUILT_IN, CHOICES, parse_backends, resolve
from opcheck.runner.backends.programs import find_interpreter
from opcheck.runner.suites import NAMED, source_of
from opcheck.spec.domains import SHIPPED
from opcheck.support.errors import UsageError
from opcheck.variant_table import ALL_VARIANTS, BASE, VARIANTS, stamped

if TYPE_CHECKING:
    from opcheck.runner.jobs.run import RunOptions
    from opcheck.runner.suites.selection import Chosen


def _positive(_context: click.Context, _option: click.Parameter, timeout: float) -> float:
    if not timeout > 0:
        raise UsageError(f"--timeout is {timeout:g}, and must be more than 0 seconds.")
    return timeout


def _suite_name(_context: click.Context, _option: click.Parameter, suite: str) -> str:
    if not suite.strip():
        raise UsageError("--suite names nothing. Leave it out for the official suite.")
    name = suite.strip().lower()
    return name if name in NAMED and not Path(suite).exists() else suite


def _operator_names() -> Iterable[str]:
    from opcheck.spec import schemas

    return sorted({op for _, op in schemas.history()})


def backends_of(texts: Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys(spec for text in texts or ["numpy"] for spec in parse_backends(text)))


def backend(**more: Any) -> Decorator:
    return option(
        "--backend",
        "-b",
        multiple=True,
        metavar="B,...",
        shell_complete=among(lambda: BUILT_IN),
        is_eager=True,
        **more,
    )


backends = group(
    "backends",
    lambda backend: backends_of(backend),
    backend(help=f"{CHOICES}.", default=["numpy"]),
    configured=True,
)


def _interpreter(context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    if path is None:
        return None
    named = backends_of(context.params.get("backend")) if context.params.get("backend") else []
    is_typed = context.get_parameter_source("python") is click.core.ParameterSource.COMMANDLINE
    if is_typed and named and not any(resolve(spec)[0].takes_python for spec in named):
        raise UsageError(
            f"--python does not apply to {', '.join(named)}. It moves a Python runtime that is not opcheck's "
            "own, as in --backend onnxruntime or --backend py:MODULE."
        )
    try:
        return find_interpreter(path)
    except UsageError:
        if not context.params.get("cluster"):  # whose machines may have it
            raise
        return str(Path(path).absolute()) if "/" in path else path


python = option(
    "--python", metavar="PATH", help="Run Python backends under this interpreter.", callback=_interpreter
)


def _address(_context: click.Context, _option: click.Parameter, address: str | None) -> str | None:
    if address is not None and not address.strip():
        raise UsageError("--cluster names no scheduler. Leave it out to run on this machine.")
    return address and address.strip()


cluster = option(
    "--cluster",
    metavar="ADDRESS",
    help="Run on this Dask scheduler's workers. Also takes its scheduler file.",
    callback=_address,
    is_eager=True,
)


def ops(text: str = "Operators under test, in any letter case.", **more: Any) -> Decorator:
    return option(
        "--ops", "-n", multiple=True, metavar="A,B", help=text, shell_complete=among(_operator_names), **more
    )


suite = setting(
    "--suite",
    default="onnx",
    metavar="SUITE",
    help="onnx, matrix, a folder of cases, one case, or a wheel or zip file.",
    callback=_suite_name,
    shell_complete=among(lambda: NAMED),
)
seed = setting("--seed", type=click.IntRange(0), metavar="N", help="Draw other data for the matrix suite.")
at_opset = partial(
    option,
    "--at-opset",
    type=click.IntRange(1),
    metavar="N",
    help="Each operator in the version that opset N gives it, in a model stamped N.",
)


def seed_for(suite: str, seed: int | None) -> int | None:
    """A configured seed is meant for a generated suite, and does not stand in the way of another."""
    configured = click.get_current_context().default_map or {}
    return seed if seed != configured.get("seed") or source_of(suite).seeded else None


@dataclass(frozen=True)
class Cases:
    suite: str
    ops: Sequence[str]
    ops_file: Path | None
    exclude_ops: Sequence[str]
    k: Sequence[str]
    opset: str | None
    dtype: Sequence[str]
    shard: str | None
    seed: int | None
    at_opset: int | None
    quick: bool

    def choose(self, jobs: int | None = None, backends: Sequence[str] = ()) -> "Chosen":
        """With `backends`, a shipped domain's cases are generated only if one of them claims it."""
        from opcheck.runner.suites.selection import choose, parse_selection
        from opcheck.support.machine import share_cores, usable_cores

        jobs = jobs or usable_cores()
        share_cores(jobs)
        selection = parse_selection(
            self.ops, self.ops_file, self.k, self.opset, self.dtype, self.shard, self.exclude_ops
        )
        domains = set(SHIPPED)
        if backends:
            from opcheck.runner.execution.terms import shipped_domains

            domains = {domain for backend in backends for domain in shipped_domains(backend)}
        chosen = choose(
            self.suite,
            replace(selection, at_opset=self.at_opset, quick=self.quick),
            seed_for(self.suite, self.seed),
            jobs,
            domains,
        )
        if chosen.suite.witnesses:
            print(f"note: the witnesses to these standings are {chosen.suite.witnesses}.", file=sys.stderr)
        if chosen.untested_ops:
            print(f"note: no selected case tests {', '.join(chosen.untested_ops)}.", file=sys.stderr)
        return chosen


cases = group(
    "cases",
    Cases,
    suite,
    ops(configured=True),
    setting("--ops-file", "-f", type=PATH, help="A file that lists operators or case names."),
    setting(
        "--exclude-ops",
        multiple=True,
        metavar="A,B",
        help="Leave out the cases of these operators.",
        shell_complete=among(_operator_names),
    ),
    setting("-k", multiple=True, metavar="GLOB", help="A case's name, a glob, or a part of a name."),
    setting("--opset", metavar="RANGE", help="The model's opset: 13, 11-18 or 11-."),
    setting("--dtype", multiple=True, metavar="T,U", help="Cases with an input or output of these types."),
    flag("--quick", help="A small, fixed part of a generated suite that finds most of its faults."),
    option("--shard", metavar="I/N", help="Part I of N, counted from 1."),
    seed,
    at_opset(configured=True),
    heading="Cases",
)


def variants(*, configured: bool, several: bool = True) -> Decorator:
    def chosen(all_variants: bool = False, **given: bool) -> list[str]:
        asked = [name for name, form in VARIANTS.items() if given[form.flag[2:].replace("-", "_")]]
        names = list(dict.fromkeys([*ALL_VARIANTS, *asked])) if all_variants else asked or [BASE]
        return [stamped(name, click.get_current_context().params.get("at_opset")) for name in names]

    flags = [flag(form.flag, help=form.help) for form in VARIANTS.values()]
    if several:
        flags.append(
            flag("--all-variants", help=f"The cases as they are, and {', '.join(ALL_VARIANTS[1:])}.")
        )
    heading = "Variants (each flag runs one, in place of the cases as they are)"
    return group("variants", chosen, *flags, heading=heading, configured=configured)


def timeout(seconds: float) -> Decorator:
    text = "For one case on one backend."
    return setting("--timeout", type=float, default=seconds, metavar="SECONDS", help=text, callback=_positive)


jobs = setting(
    "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Worker processes, by default one a core."
)
out = option("--out", type=FILE, help="The run file, by default in results/runs.")


@dataclass(frozen=True)
class Running:
    jobs: int | None
    timeout: float
    out: Path | None
    python: str | None

    def options(self, **more: Any) -> "RunOptions":
        from opcheck.runner.jobs.run import RunOptions

        return RunOptions(**vars(self), **more)


def running(seconds: float) -> Decorator:
    return group("running", Running, jobs, timeout(seconds), out, python)
