"""The faults behind a diff's regressions and fixes."""

from dataclasses import dataclass
from typing import Literal

from opcheck.analysis.diff import Diff
from opcheck.analysis.faults import Fault, find_faults
from opcheck.records import Result


@dataclass(frozen=True)
class FaultChange:
    kind: Literal["new", "wider", "fixed", "partly fixed"]
    fault: Fault  # of the newer run if it is new or wider, and otherwise of the older
    results: list[Result]  # those of its own that regressed, or were fixed


def fault_changes(diff: Diff) -> list[FaultChange]:
    """What broke and then what was mended, each worst first."""
    regressed = {id(change.new) for change in diff.of_kind("regression")}
    fixed = {id(change.old) for change in diff.of_kind("fix")}
    if not regressed and not fixed:
        return []
    before, after = find_faults(diff.old.results), find_faults(diff.new.results)
    older = dict(zip(diff.new.backends, diff.old.backends, strict=True))
    known = {(fault.backend, fault.id) for fault in before}
    changes = [
        FaultChange("wider" if (older[fault.backend], fault.id) in known else "new", fault, own)
        for fault in after
        if (own := [result for result in fault.results if id(result) in regressed])
    ]
    return changes + [
        FaultChange("fixed" if len(own) == fault.count else "partly fixed", fault, own)
        for fault in before
        if fault.is_the_backends and (own := [result for result in fault.results if id(result) in fixed])
    ]
