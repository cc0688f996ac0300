"""`opcheck export`."""

import sys
from pathlib import Path

import click

from opcheck.cli import options
from opcheck.cli.declare import FOLDER, as_command


@as_command
@click.argument("folder", metavar="DIR", type=FOLDER)
@options.cases
@options.variants(configured=True)
def command(folder: Path, cases: options.Cases, variants: list[str]) -> None:
    """Write cases to DIR as model.onnx and .pb files, with a manifest, for a runner in any language."""
    chosen = cases.choose()

    from opcheck.runner.jobs.export import MANIFEST, export_cases
    from opcheck.support.text import plain

    exported = export_cases(chosen, variants, folder)
    for case in exported.bad:
        print(f"bad case: {plain(case['reason'])}", file=sys.stderr)
    print(f"{len(exported.cases):,} exported to {folder}")
    if exported.skipped:
        print(f"{len(exported.skipped):,} skipped; {folder / MANIFEST} gives the reasons")
    sys.exit(1 if exported.bad else 0)
