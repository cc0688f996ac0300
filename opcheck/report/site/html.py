"""Writes the dashboard, a static site that needs no server, and the page of a diff."""

import zlib
from pathlib import Path
from urllib.parse import urlencode

from opcheck.analysis.diff import Diff
from opcheck.analysis.scores import damage_lines, grouped, partial_reason, score
from opcheck.analysis.sheets import Sheet, by_backend, results_of
from opcheck.analysis.trend import History
from opcheck.report.change_words import sections
from opcheck.report.commands import reproduce_command
from opcheck.report.site.badge import badge, badge_label
from opcheck.report.site.chart import charts
from opcheck.report.site.folder import file_names, write_folder
from opcheck.report.site.pages import TEMPLATES, render
from opcheck.support.files import write_text
from opcheck.support.text import plain

MAX_DIFF_ROWS = 2000  # for each kind of change

_SCRIPTED_PAGES = {"matrix": "Matrix", "operator": "Operator", "failures": "Failures"}


def write_site(sheets: list[Sheet], history: History, folder: Path) -> Path:
    """Returns the page to open."""
    # These load onnx, which a diff can do without.
    from opcheck.analysis.grid import cell_coverage, cells
    from opcheck.report.site.site_data import data_files

    files = data_files(sheets)
    for path in (TEMPLATES / "assets").iterdir():
        files[f"assets/{path.name}"] = path.read_text(encoding="utf-8")
    # In every script's address, so that a browser never mixes the data of two builds.
    build = f"{zlib.crc32(''.join(text for _, text in sorted(files.items())).encode()):08x}"
    badges = [f"badges/{name}.svg" for name in file_names(list(map(badge_label, sheets)))]
    files |= {name: badge(sheet) for name, sheet in zip(badges, sheets, strict=True)}
    files["badge.svg"] = badge(next((sheet for sheet in sheets if not sheet.partial), sheets[0]))
    files["index.html"] = render(
        "index.html",
        page="index",
        title="Overview",
        build=build,
        backends=by_backend(sheets),
        coverage={name: cell_coverage(results_of(own)) for name, own in by_backend(sheets).items()},
        damage={name: list(damage_lines(results_of(own))) for name, own in by_backend(sheets).items()},
        spec_cells=len(cells()),
        charts=charts(history),
        badges=list(zip(badges, sheets, strict=True)),
        link=_link,
    )
    for page, title in _SCRIPTED_PAGES.items():
        files[f"{page}.html"] = render("scripted.html", page=page, title=title, build=build)
    write_folder(folder, files)
    return folder / "index.html"


def _link(page: str, sheet: Sheet, **more: str) -> str:
    state = {"backend": plain(sheet.name), "suite": plain(sheet.suite), "variant": sheet.variant}
    return f"{page}.html?{urlencode({name: value for name, value in (state | more).items() if value})}"


def write_diff_page(diff: Diff, path: Path) -> None:
    """One self-contained file, to attach to a CI job or a pull request."""
    sides = []
    for side in (diff.old, diff.new):
        parts = sorted(grouped(side.results, lambda result: (result.backend, result.variant)).items())
        sides.append((side, [(*key, score(own).scored) for key, own in parts], partial_reason(side.run)))
    found = {"diff": diff, "sides": sides, "sections": sections(diff)}
    write_text(path, render("diff.html", **found, reproduce=reproduce_command, limit=MAX_DIFF_ROWS))
