"""`opcheck list`."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opcheck.cli import options
from opcheck.cli.declare import as_command, flag

if TYPE_CHECKING:
    from opcheck.runner.cases.description import Description

_WIDEST_COLUMN = 64  # a longer cell pushes its own row along, not every row


@as_command
@options.cases
@flag("--by-op", help="One line for each operator.")
@flag("--json", "as_json", help="One JSON object for each case.")
@flag("--backends", help="Instead, say which backends can run here, and why not.")
def command(cases: options.Cases, by_op: bool, as_json: bool, backends: bool) -> None:
    """List the cases that a selection holds, or the backends."""
    if backends:
        from opcheck.runner.backends import BUILT_IN
        from opcheck.runner.jobs.run import probe_backend

        _print_rows([(name, *probe_backend(name)) for name in BUILT_IN])
        return
    chosen = cases.choose().cases
    if as_json:
        import json
        from dataclasses import asdict

        sys.stdout.writelines(json.dumps(asdict(case)) + "\n" for case in chosen)
    else:
        _print_rows(_operator_rows(chosen) if by_op else [_case_row(case) for case in chosen])
    print(f"cases: {len(chosen):,}, operators: {len({case.op for case in chosen})}", file=sys.stderr)


def _case_row(case: "Description") -> tuple[str, ...]:
    attributes = " ".join(f"{name}={value}" for name, value in case.attributes.items())
    return case.name, f"{case.op}-{case.version}" if case.version else case.op, case.dtype or "", attributes


def _operator_rows(cases: Sequence["Description"]) -> list[tuple[str, ...]]:
    by_op = defaultdict(list)
    for case in cases:
        by_op[case.op].append(case)
    return [
        (
            op,
            f"{len(group):>5,}",
            "v" + ",".join(map(str, sorted({case.version for case in group if case.version}))),
            " ".join(sorted({case.dtype for case in group if case.dtype})),
        )
        for op, group in sorted(by_op.items())
    ]


def _print_rows(rows: Sequence[tuple[str, ...]]) -> None:
    from opcheck.support.text import plain

    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    sys.stdout.writelines(plain("  ".join(map(str.ljust, row, widths))).rstrip() + "\n" for row in rows)
