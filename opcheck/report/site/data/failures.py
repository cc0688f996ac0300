"""One backend's faults, the results in them, and the dtypes that block it."""

from itertools import compress
from typing import Any

from opcheck.analysis.faults import Fault
from opcheck.analysis.grades import GradedSheet, grade_number, selector
from opcheck.analysis.scores import score_part
from opcheck.analysis.status_lines import blocked_by_dtype
from opcheck.records import Result
from opcheck.report.site.data.catalogue import BackendReport, Catalogue, block, numbering
from opcheck.statuses import PROBLEMS
from opcheck.support.text import plain

_IS_FAILURE = selector(lambda grade: grade.status in (*PROBLEMS, "unloaded"))


def failures_data(catalogue: Catalogue, backend: BackendReport) -> dict[str, Any]:
    """A row is [sheet, operator, case, grade, evidence, facts, message, absolute error]."""
    facts, messages = numbering(), numbering()
    rows: list[tuple[Any, ...]] = []
    places: dict[int, int] = {}
    subsets: dict[str, list[int]] = {
        name: [] for name in ("ranked", "broke", "scored", "self-only", "custom-domain")
    }
    for each in backend.sheets:
        sheet, shared, broken = catalogue.sheets[each], _shared(catalogue, each), _broken(catalogue, each)
        columns = zip(each.sheet.results, each.operators, each.grades, each.evidence, strict=True)
        for r, op, grade, evidence in compress(columns, each.grades.translate(_IS_FAILURE)):
            name = r.case if r.case.isprintable() else plain(r.case)
            places[id(r)] = len(rows)
            if r.case in shared:
                subsets["ranked"].append(len(rows))
            subsets[score_part(r)].append(len(rows))
            if name in broken:
                subsets["broke"].append(len(rows))
            told = facts[r.version, r.dtype, tuple(r.dtypes), catalogue.settings(r)], messages[r.message]
            rows.append((sheet, catalogue.operators[op], name, grade, evidence, *told, r.worst_error))

    def numbers(results: list[Result]) -> list[int]:
        return [places[id(result)] for result in results]

    blocked = blocked_by_dtype(backend.results, catalogue.statuses(backend.sheets))
    return {
        "rows": rows,
        "facts": [
            (v, dtype and plain(dtype), list(map(plain, dtypes)), own) for v, dtype, dtypes, own in facts
        ],
        "messages": list(map(block, messages)),
        "faults": [
            _fault(fault) | {"rows": numbers(fault.results), "smallest": places[id(fault.smallest)]}
            for fault in backend.faults
        ],
        "blocked": [(plain(dtype), numbers(results)) for dtype, results in blocked.items()],
        "subsets": subsets,
    }


def _shared(catalogue: Catalogue, sheet: GradedSheet) -> frozenset[str]:
    return next((each.shared for each in catalogue.comparisons if sheet in each.rivals), frozenset())


def _broken(catalogue: Catalogue, sheet: GradedSheet) -> set[str]:
    step = catalogue.latest_step(sheet.sheet)
    return {case for _, case in step.broke} if step else set()


def _fault(fault: Fault) -> dict[str, Any]:
    return {
        "id": fault.id,
        "title": fault.title,
        "grade": grade_number(fault.status, fault.severity),
        "triggers": list(map(plain, fault.triggers)),
        "isOwn": fault.is_the_backends,
    }
