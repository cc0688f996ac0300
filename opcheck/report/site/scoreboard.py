"""report.json, trend.json and nodes.csv, as the ONNX Backend Scoreboard reads them."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from opcheck.analysis.grid import operators
from opcheck.analysis.scores import grouped, is_scored
from opcheck.analysis.sheets import Sheet
from opcheck.analysis.trend import History, Point
from opcheck.records import Header, shown_status
from opcheck.report.site.folder import file_names
from opcheck.support.errors import UsageError
from opcheck.support.files import write_text
from opcheck.support.own_files import Recogniser, refuse_to_replace

_DATE = "%m/%d/%Y %H:%M:%S"
_TABLE_HEAD = "Op,None"  # the scoreboard reads the column that onnx writes for a backend with no name
_RECOGNISERS: dict[str, Recogniser] = {
    "report.json": lambda path: bool(_entries(path)),
    "trend.json": lambda path: bool(_entries(path)) or path.read_bytes().strip() == b"[]",
    "nodes.csv": lambda path: path.read_bytes().startswith(_TABLE_HEAD.encode()),
}


def _whole_sheets(sheets: list[Sheet]) -> list[Sheet]:
    """The scoreboard has no place to say "partial" or to name a variant, so it gets neither."""
    whole = [sheet for sheet in sheets if sheet.variant == "base" and not sheet.partial]
    if not whole:
        cause = next((sheet.partial for sheet in sheets if sheet.variant == "base"), "variants only")
        raise UsageError(
            f"the scoreboard shows whole suites, and no run here covers one ({cause}). "
            "Let `opcheck run` finish with no selection, or join shards with `opcheck merge`."
        )
    return [sheet for sheet in whole if sheet.suite == "onnx"] or whole


def write_scoreboard(sheets: list[Sheet], history: History, folder: Path) -> list[Path]:
    """Several backends get a subfolder each. An existing trend.json keeps its entries."""
    chosen = _whole_sheets(sheets)
    places = [folder / name for name in file_names([s.name for s in chosen])] if chosen[1:] else [folder]
    files: dict[Path, str] = {}
    for sheet, place in zip(chosen, places, strict=True):
        for name, is_ours in _RECOGNISERS.items():
            refuse_to_replace(place / name, is_ours, "a scoreboard file")
        earlier = _entries(place / "trend.json")
        added = list(map(_trend_entry, history.get(sheet.series, [])))
        kept = [entry for entry in earlier if not any(entry.items() <= new.items() for new in added)]
        files[place / "report.json"] = json.dumps(_report(sheet), indent=2) + "\n"
        files[place / "trend.json"] = json.dumps(sorted(kept + added, key=_time), indent=2) + "\n"
        files[place / "nodes.csv"] = _operator_table(sheet)
    for path, content in files.items():
        write_text(path, content)
    return list(files)


def _time(entry: dict[str, Any]) -> datetime:
    return datetime.strptime(entry["date"], _DATE)


def _entries(path: Path) -> list[dict[str, Any]]:
    """The dated entries of report.json or trend.json. Any other file has none."""
    try:
        content = json.loads(path.read_bytes())
        return sorted(content if path.name == "trend.json" else [content], key=_time)
    except (OSError, ValueError, TypeError, KeyError):
        return []


def _date(header: Header) -> str:
    return datetime.fromisoformat(header.time).strftime(_DATE)


def _report(sheet: Sheet) -> dict[str, Any]:
    device = "cuda" if sheet.backend == "cuda" or ":CUDA" in sheet.backend else "cpu"
    lists: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    for result in filter(is_scored, sheet.results):
        verdict = {"pass": "passed", "skipped": "skipped"}.get(shown_status(result), "failed")
        lists[verdict].append(f"OnnxBackendNodeModelTest::{result.case}_{device}")
    return {"date": _date(sheet.header)} | {verdict: sorted(names) for verdict, names in lists.items()}


def _operator_table(sheet: Sheet) -> str:
    """Every operator of the default domain, since the scoreboard lines its backends up by position."""
    judged = (
        r
        for r in sheet.results
        if is_scored(r) and not r.expanded and r.status not in ("disputed", "skipped")
    )
    cases = grouped(judged, lambda result: (result.domain, result.op))
    verdicts = {}
    for name in sorted(name for name, operator in operators().items() if not operator.domain):
        statuses = {shown_status(result) for result in cases.get(("", name), [])}
        verdicts[name] = "Skipped!" if not statuses else "Passed!" if statuses == {"pass"} else "Failed!"
    summary = f"Summary,{list(verdicts.values()).count('Passed!')}/{len(verdicts)} node tests passed"
    return "\n".join([_TABLE_HEAD, *map(",".join, verdicts.items()), summary, ""])


def _trend_entry(point: Point) -> dict[str, Any]:
    return {
        "date": _date(point.header),
        "passed": point.tally.passed,
        "failed": point.tally.total - point.tally.passed,
        "skipped": point.tally.counts["skipped"],
        "total_ops": point.operators,
        "versions": [{"name": name, "version": version} for name, version in point.header.versions.items()],
    }
