"""The options that several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.records import Variant
    from opcheck.runner.suites.selection import Chosen

_CASES = "Cases"
_VARIANTS = "Variants (each flag runs one, in place of the cases as they are)"


def _positive(timeout: float) -> float:
    if not timeout > 0:
        raise UsageError(f"--timeout is {timeout:g}, and must be more than 0 seconds.")
    return timeout


def _suite_name(suite: str) -> str:
    from opcheck.runner.suites import MATRIX, OFFICIAL

    if not suite.strip():
        raise UsageError("--suite names nothing. Leave it out for the official suite.")
    name = suite.strip().lower()
    return name if name in (OFFICIAL, MATRIX) and not Path(suite).exists() else suite


def _backend_names(incomplete: str) -> list[str]:
    from opcheck.runner.backends import BUILT_IN

    return _completions(incomplete, BUILT_IN)


def _operator_names(incomplete: str) -> list[str]:
    from opcheck.spec import schemas

    return _completions(incomplete, sorted({op for _, op in schemas.history()}))


def _completions(incomplete: str, names: Iterable[str]) -> list[str]:
    """Of the last name in a list."""
    earlier, comma, last = incomplete.rpartition(",")
    return [earlier + comma + name for name in names if name.startswith(last)]


Timeout = Annotated[
    float, Option("--timeout", metavar="SECONDS", callback=_positive, help="For one case on one backend.")
]
Backends = Annotated[
    list[str] | None,
    Option(
        "--backend",
        "-b",
        metavar="B,...",
        help="numpy, c, cuda, onnxruntime, reference, openvino, py:MODULE or cmd:TEMPLATE.",
        show_default="numpy",
        autocompletion=_backend_names,
    ),
]
Suite = Annotated[
    str,
    Option(
        "--suite",
        metavar="SUITE",
        callback=_suite_name,
        autocompletion=lambda: ["onnx", "matrix"],
        help="onnx, matrix, a folder of cases, one case, or a wheel or zip file.",
        rich_help_panel=_CASES,
    ),
]
Ops = Annotated[
    list[str] | None,
    Option(
        "--ops",
        "-n",
        metavar="A,B",
        help="Operators under test, in any letter case.",
        autocompletion=_operator_names,
        rich_help_panel=_CASES,
    ),
]
OpsFile = Annotated[
    Path | None,
    Option("--ops-file", "-f", help="A file that lists operators or case names.", rich_help_panel=_CASES),
]
Patterns = Annotated[
    list[str] | None,
    Option("-k", metavar="GLOB", help="A case's name, a glob, or a part of a name.", rich_help_panel=_CASES),
]
Opset = Annotated[
    str | None,
    Option("--opset", metavar="RANGE", help="The model's opset: 13, 11-18 or 11-.", rich_help_panel=_CASES),
]
Dtypes = Annotated[
    list[str] | None,
    Option(
        "--dtype", metavar="T,U", help="Cases with an input or output of these types.", rich_help_panel=_CASES
    ),
]
Shard = Annotated[
    str | None,
    Option("--shard", metavar="I/N", help="Part I of N, counted from 1.", rich_help_panel=_CASES),
]
Seed = Annotated[
    int | None,
    Option(
        "--seed", min=0, metavar="N", help="Draw other data for the matrix suite.", rich_help_panel=_CASES
    ),
]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", min=1, metavar="N", help="Worker processes.", show_default="one a core"),
]
Out = Annotated[
    Path | None, Option("--out", dir_okay=False, help="The run file.", show_default="in results/runs")
]

Half = Annotated[bool, Option("--float_as_half", help="float32 as float16.", rich_help_panel=_VARIANTS)]
Bfloat16 = Annotated[
    bool,
    Option("--float_as_bfloat16", help="float32 as bfloat16.", rich_help_panel=_VARIANTS),
]
Double = Annotated[
    bool,
    Option("--float_as_double", help="float32 as float64.", rich_help_panel=_VARIANTS),
]
Constant = Annotated[
    bool,
    Option(
        "--input_as_constant",
        help="Inputs as initializers.",
        rich_help_panel=_VARIANTS,
    ),
]
AllVariants = Annotated[
    bool,
    Option("--all-variants", help="The cases as they are, and all four variants.", rich_help_panel=_VARIANTS),
]


def backends_of(texts: list[str] | None) -> list[str]:
    from opcheck.runner.backends import parse_backends

    return list(dict.fromkeys(spec for text in texts or ["numpy"] for spec in parse_backends(text)))


def variants_of(
    half: bool, bfloat16: bool, double: bool, constant: bool, every: bool = False
) -> list["Variant"]:
    flags: dict[Variant, bool] = {
        "base": False,
        "half": half,
        "bfloat16": bfloat16,
        "double": double,
        "constant": constant,
    }
    return [variant for variant, given in flags.items() if given or every] or ["base"]


def seed_for(suite: str, seed: int | None) -> int | None:
    """A configured seed is meant for the matrix suite, and does not stand in the way of another."""
    from opcheck.runner.suites import MATRIX
    from opcheck.support.config import defaults_for

    return None if suite != MATRIX and seed == defaults_for("run").get("seed") else seed


def choose_cases(
    suite: str,
    ops: list[str] | None,
    ops_file: Path | None,
    patterns: list[str] | None,
    opset: str | None,
    dtypes: list[str] | None,
    shard: str | None,
    seed: int | None,
    jobs: int | None = None,
) -> "Chosen":
    from opcheck.runner.suites.selection import choose, parse_selection
    from opcheck.support.machine import share_cores, usable_cores

    jobs = jobs or usable_cores()
    share_cores(jobs)
    selection = parse_selection(ops or (), ops_file, patterns or (), opset, dtypes or (), shard)
    chosen = choose(suite, selection, seed_for(suite, seed), jobs)
    if chosen.suite.witnesses:
        print(f"note: the witnesses to these standings are {chosen.suite.witnesses}.", file=sys.stderr)
    if chosen.untested_ops:
        print(f"note: no selected case tests {', '.join(chosen.untested_ops)}.", file=sys.stderr)
    return chosen
