"""What `opcheck list` prints: cases, operators or backends, in columns."""

import sys
from collections import defaultdict
from collections.abc import Sequence

from opcheck.runner.cases.description import Description
from opcheck.support.text import plain

_WIDEST_COLUMN = 64  # a longer cell pushes its own row along, not every row


def case_row(case: Description) -> tuple[str, ...]:
    attributes = " ".join(f"{name}={value}" for name, value in case.attributes.items())
    return case.name, f"{case.op}-{case.version}" if case.version else case.op, case.dtype or "", attributes


def operator_rows(cases: Sequence[Description]) -> list[tuple[str, ...]]:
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


def print_rows(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    sys.stdout.writelines(plain("  ".join(map(str.ljust, row, widths))).rstrip() + "\n" for row in rows)
