"""The counts that the grids of operators show."""

from collections import Counter
from typing import Any

from opcheck.analysis.comparison import Comparison
from opcheck.analysis.graph_parts import graph_part
from opcheck.records import GRAPH_OP
from opcheck.report.site.data.catalogue import BackendReport, Catalogue
from opcheck.support.text import plain


def cells_data(catalogue: Catalogue, backend: BackendReport) -> dict[int, list[Any]]:
    """By sheet: [operator, version, dtype, evidence, grade, count]."""
    return {
        catalogue.sheets[each]: [
            (catalogue.operators[op], version, dtype and plain(dtype), *rest, number)
            for (op, version, dtype, *rest), number in each.cells.items()
        ]
        for each in backend.sheets
    }


def shared_data(catalogue: Catalogue, comparison: Comparison) -> dict[str, Any]:
    """A pattern is [operator, evidence, count, the grade in each member]."""
    patterns = comparison.patterns().items()
    return {
        "patterns": [(catalogue.operators[op], kind, n, grades) for ((op, kind), *grades), n in patterns],
        "unlike": {
            catalogue.sheets[each]: list(map(plain, names)) for each, names in comparison.unlike.items()
        },
    }


def graphs_data(catalogue: Catalogue, backend: BackendReport) -> dict[int, list[Any]]:
    """By sheet: [part, evidence, grade, count], where a part is a producer and a consumer, or one choice."""
    data = {}
    for each in (each for each in backend.sheets if GRAPH_OP in each.operators):
        counts = Counter(zip(map(graph_part, each.sheet.results), each.evidence, each.grades, strict=True))
        rows = [
            (plain(part) if isinstance(part, str) else list(map(plain, part)), evidence, grade, number)
            for (part, evidence, grade), number in counts.items()
            if part
        ]
        if rows:
            data[catalogue.sheets[each]] = rows
    return data
