"""Asks the witnesses about every shipped operator, and writes the table of standings again.

python -m tools.standings [OPERATOR ...]
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise

from onnx import helper

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.witnesses import WITNESSES, Witnesses
from opcheck.runner.suites.matrix import generate, plan, standings
from opcheck.runner.suites.matrix.choices import Cell, cells_of
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec.domains import qualified_name
from tools.restate import restatements

OLDEST_OPSET = next(row[2] for row in helper.VERSION_TABLE if row[0] == "1.22.0")  # of the supported onnx


def cells(domain: str, op: str) -> list[Cell]:
    """With the cells as an older onnx plans them, in which another version is the latest."""
    own = cells_of(domain, op)
    versions = sorted({cell.schema.since_version for cell in own})
    once_latest = {version for version, following in pairwise(versions) if following > OLDEST_OPSET}
    return own + [replace(c, is_latest=True) for c in own if c.schema.since_version in once_latest]


def is_backed(witnesses: Witnesses, case: Case) -> bool:
    """Whether a witness gives its expected values, if need be after it is restated."""
    return witnesses.agree(case) or any(
        witnesses.agree(form, ("onnxruntime",)) for form in restatements(case)
    )


def require_witnesses(witnesses: Witnesses) -> None:
    if missing := WITNESSES.keys() - witnesses.installed:
        sys.exit(f"the witness {missing.pop()} is not installed")


def entry(operator: tuple[str, str]) -> dict[str, str]:
    drafts = [d for cell in cells(*operator) for d in plan.plan(declarations()[operator], cell, 0)]
    with Witnesses() as witnesses:
        require_witnesses(witnesses)
        agreed = standings.ask(partial(is_backed, witnesses), [(d, generate.case_of(d, 0)) for d in drafts])
    groups = sorted(set(map(standings.group_of, drafts)))
    return {
        "corroborated": " ".join(group for group in groups if agreed.get(group)),
        "self-only": " ".join(group for group in groups if not agreed.get(group)),
    }


def main() -> None:
    named = {qualified_name(*operator): operator for operator in declarations()}
    wanted = sys.argv[1:] or list(named)
    table = standings.table() if sys.argv[1:] else {}
    with ProcessPoolExecutor() as pool:
        table |= zip(wanted, pool.map(entry, [named[name] for name in wanted]), strict=True)
    standings.TABLE.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
