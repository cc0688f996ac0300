"""What `opcheck report --json` gives to scripts."""

import json
from typing import Any

import msgspec

from opcheck.analysis.faults import Fault, find_faults
from opcheck.analysis.sheets import Sheet, by_backend, results_of
from opcheck.records import Header, strict_json
from opcheck.report.commands import reproduce_command


def faults_json(sheets: list[Sheet]) -> str:
    faults: list[tuple[Fault, Header]] = []
    for own in by_backend(sheets).values():
        headers = {id(result): sheet.header for sheet in own for result in sheet.results}
        faults += [(fault, headers[id(fault.smallest)]) for fault in find_faults(results_of(own))]
    faults.sort(key=lambda each: each[0].rank)
    document = {
        "faults": [_fault(*each) for each in faults if each[0].is_the_backends],
        "excused": [_fault(*each) for each in faults if not each[0].is_the_backends],
        "runs": list(map(_sheet, sheets)),
    }
    return json.dumps(strict_json(document), indent=2) + "\n"


def _fault(fault: Fault, header: Header) -> dict[str, Any]:
    smallest = fault.smallest
    shown = ("case", "variant", "message", "sample", "outline")
    return {
        "id": fault.id,
        "backend": fault.backend,
        "status": fault.status,
        "severity": fault.severity or None,
        "title": fault.title,
        "count": fault.count,
        "ops": fault.ops,
        "smallest": {name: msgspec.to_builtins(getattr(smallest, name)) for name in shown},
        "command": reproduce_command(smallest, header),
        "cases": fault.cases,
    }


def _sheet(sheet: Sheet) -> dict[str, Any]:
    return {
        "id": sheet.header.id,
        "backend": sheet.backend,
        "python": sheet.series.python or None,
        "variant": sheet.variant,
        "suite": sheet.suite,
        "partial": sheet.partial or None,
        "passed": sheet.score.scored.passed,
        "total": sheet.score.scored.total,
        "claim": {"passed": sheet.score.scored.claim.passed, "total": sheet.score.scored.claim.total},
    }
