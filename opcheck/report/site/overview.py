"""The overview, which needs no script: the latest run's changes, the rankings, the history and the runs."""

from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from opcheck.analysis.faults import Fault
from opcheck.analysis.grades import GRADES, Grade, grade_number
from opcheck.analysis.grid import cells, proven_cells
from opcheck.analysis.scores import damage_lines, grouped
from opcheck.analysis.sheets import Sheet
from opcheck.analysis.trend import Point, Step
from opcheck.report.site.chart import chart
from opcheck.report.site.data.catalogue import Catalogue
from opcheck.report.site.pages import render
from opcheck.support.text import plain


@dataclass(frozen=True)
class Progress:
    """A series with at least two whole runs."""

    sheet: Sheet
    points: list[Point]
    step: Step  # of the last
    broke: list[tuple[Fault, Grade, int]]  # each fault that holds a case which broke, and how many
    fixed: dict[str, list[tuple[str, str]]]  # by operator, the most first


def overview(catalogue: Catalogue, badges: list[tuple[str, Sheet]], build: str) -> str:
    series = sorted(_progress(catalogue), key=lambda each: each.sheet.header.time, reverse=True)
    return render(
        "index.html",
        page="index",
        title="Overview",
        build=build,
        suites=grouped(catalogue.comparisons, lambda comparison: comparison.suite),
        series=series,
        latest=[each for each in series if each.sheet.header is series[0].sheet.header],
        newest=max((each.sheet for each in catalogue.sheets), key=lambda sheet: sheet.header.time),
        proven=lambda sheet: next(proven_cells(each) for each in catalogue.sheets if each.sheet is sheet),
        spec_cells=len(cells()),
        damage=[line for backend in catalogue.backends for line in damage_lines(backend.results)],
        badges=badges,
        chart=chart,
        link=_link,
    )


def _progress(catalogue: Catalogue) -> list[Progress]:
    found = []
    for backend in catalogue.backends:
        for sheet in (each.sheet for each in backend.sheets):
            if not (step := catalogue.latest_step(sheet)):
                continue
            names = {case for _, case in step.broke}
            rows = {id(result) for result in sheet.results if plain(result.case) in names} if names else set()
            sizes = Counter(fault for fault in backend.faults if rows for r in fault.results if id(r) in rows)
            broke = [(f, GRADES[grade_number(f.status, f.severity)], size) for f, size in sizes.items()]
            fixed = sorted(grouped(step.fixed, lambda pair: pair[0]).items(), key=lambda item: -len(item[1]))
            points = catalogue.history[sheet.series]
            found.append(Progress(sheet, points, step, broke, dict(fixed)))
    return found


def _link(page: str, sheet: Sheet, **more: str) -> str:
    state = {"backend": plain(sheet.name), "suite": plain(sheet.suite), "variant": plain(sheet.variant)}
    return f"{page}.html?{urlencode({name: value for name, value in (state | more).items() if value})}"
