"""Writes the dashboard, a static site that needs no server."""

import zlib
from pathlib import Path

from opcheck.analysis.sheets import Sheet
from opcheck.analysis.trend import History
from opcheck.report.site.badge import badge, badge_label
from opcheck.report.site.data.catalogue import Catalogue
from opcheck.report.site.data.files import data_files
from opcheck.report.site.folder import file_names, write_folder
from opcheck.report.site.overview import overview
from opcheck.report.site.pages import TEMPLATES, render

# Each page that a script of its name draws: its title, and the other scripts that it needs.
_SCRIPTED_PAGES = {
    "matrix": ("Operators", ["grid", "axes", "graphs"]),
    "operator": ("Operator", ["grid", "drawing", "cases"]),
    "failures": ("Faults", ["drawing", "cases"]),
    "fault": ("Fault", ["drawing", "cases"]),
    "case": ("Case", ["drawing", "cases"]),
}


def write_site(sheets: list[Sheet], history: History, folder: Path) -> Path:
    """Returns the page to open."""
    catalogue = Catalogue(sheets, history)
    files = data_files(catalogue)
    for path in sorted((TEMPLATES / "assets").iterdir()):
        files[f"assets/{path.name}"] = path.read_text(encoding="utf-8")
    # In every script's address, so that a browser never mixes the data of two builds.
    checksum = 0
    for text in files.values():
        checksum = zlib.crc32(text.encode(), checksum)
    build = f"{checksum:08x}"
    badges = [f"badges/{name}.svg" for name in file_names(list(map(badge_label, sheets)))]
    files |= {name: badge(sheet) for name, sheet in zip(badges, sheets, strict=True)}
    files["badge.svg"] = badge(next((sheet for sheet in sheets if not sheet.partial), sheets[0]))
    files["index.html"] = overview(catalogue, list(zip(badges, sheets, strict=True)), build)
    for page, (title, scripts) in _SCRIPTED_PAGES.items():
        files[f"{page}.html"] = render("scripted.html", page=page, title=title, build=build, scripts=scripts)
    write_folder(folder, files)
    return folder / "index.html"
