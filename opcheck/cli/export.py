"""`opcheck export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from opcheck.cli import options


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to write the cases.")],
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
) -> None:
    """Write cases as model.onnx and .pb files, with a manifest, for a runner in any language."""
    chosen = options.choose_cases(suite, ops, ops_file, patterns, opset, dtypes, shard, seed)

    from opcheck.runner.jobs.export import MANIFEST, export_cases
    from opcheck.support.text import plain

    exported = export_cases(
        chosen, options.variants_of(half, bfloat16, double, constant, all_variants), folder
    )
    for case in exported.bad:
        print(f"bad case: {plain(case['reason'])}", file=sys.stderr)
    print(f"{len(exported.cases):,} exported to {folder}")
    if exported.skipped:
        print(f"{len(exported.skipped):,} skipped; {folder / MANIFEST} gives the reasons")
    raise typer.Exit(1 if exported.bad else 0)
