"""Carries out `opcheck report`: which outputs to make, and where each goes."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from opcheck.analysis.sheets import Sheet, load_sheets
from opcheck.runs.store import find_runs, results_dir
from opcheck.support.errors import UsageError
from opcheck.support.files import write_text
from opcheck.support.own_files import is_faults_json, is_status_document, refuse_to_replace
from opcheck.support.text import count, plain, shell_command


@dataclass(frozen=True)
class ReportOptions:
    runs: list[str]
    html: bool = False
    markdown: bool = False
    json: bool = False
    scoreboard: bool = False
    brief: bool = False
    out: Path | None = None

    @property
    def needs_folder(self) -> bool:
        return self.html or self.scoreboard

    @property
    def makes_a_document(self) -> bool:
        return self.needs_folder or self.markdown or self.json

    @property
    def status_path(self) -> Path | None:
        return self._path("STATUS.md")

    @property
    def json_path(self) -> Path | None:
        return self._path("faults.json")

    def _path(self, name: str) -> Path | None:
        return self.out / name if self.out and (self.needs_folder or self.out.is_dir()) else self.out


@contextmanager
def _without_collector() -> Iterator[None]:
    """The results live to the end, and scanning them again and again would double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_collector()
def report(options: ReportOptions) -> None:
    _check(options)
    runs = find_runs(options.runs, _leave_out)
    sheets, runs = load_sheets(runs, _leave_out, every_partial=bool(options.runs))
    if options.runs and (older := len(runs) - len({id(sheet.header) for sheet in sheets})):
        _tell(f"Shown only in trends, since a newer run covers the same ground: {count(older, 'run')}.")
    if options.needs_folder:
        from opcheck.analysis.trend import load_history

        history = load_history(runs, sheets, _leave_out)
        if options.scoreboard:
            from opcheck.report.site.scoreboard import write_scoreboard

            for path in write_scoreboard(sheets, history, options.out or results_dir() / "scoreboard"):
                _tell(f"Wrote {path}")
        if options.html:
            from opcheck.report.site.html import write_site

            _tell(f"Wrote {write_site(sheets, history, options.out or results_dir() / 'site')}")
    if options.markdown:
        _markdown(options, sheets)
    if options.json:
        from opcheck.report.text.faults_json import faults_json

        _deliver(faults_json(sheets), options.json_path)
    if not options.makes_a_document:
        from opcheck.report.text.terminal import print_summary

        print_summary(*sheets)


def _check(options: ReportOptions) -> None:
    if options.out and not options.makes_a_document:
        raise UsageError("--out needs something to write. Add --html, --markdown, --json or --scoreboard.")
    if options.brief and not options.markdown:
        raise UsageError("--brief shortens the status document. Add --markdown.")
    if options.out and options.needs_folder and options.out.is_file():
        raise UsageError(f"{options.out} is a file, and this report needs a folder. Name one with --out.")
    if options.json and options.markdown and options.json_path == options.status_path:
        raise UsageError(
            "--json and --markdown would write to one place. Name an existing folder with --out."
        )
    if options.json and options.json_path:
        refuse_to_replace(options.json_path, is_faults_json, "a list of faults")
    if options.markdown and options.status_path:
        refuse_to_replace(options.status_path, is_status_document, "a status document")


def _markdown(options: ReportOptions, sheets: list[Sheet]) -> None:
    from opcheck.report.text.status_document import GITHUB_COMMENT_LIMIT, status_document

    # Without run files and absolute paths, which mean nothing to whoever reads the document.
    words = ["opcheck", "report", "--markdown", *["--brief"] * options.brief]
    if options.out and not options.out.is_absolute() and not options.needs_folder:
        words += ["--out", str(options.out)]
    document = status_document(sheets, command=shell_command(words), brief=options.brief)
    _deliver(document, options.status_path)
    if len(document) > GITHUB_COMMENT_LIMIT:
        way_out = "Report fewer runs at once" if options.brief else "--brief leaves out the names of cases"
        _tell(f"At {len(document):,} characters, this is too long for one GitHub comment. {way_out}.")


def _deliver(document: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.buffer.write(document.encode())
        sys.stdout.flush()
    else:
        write_text(path, document)
        _tell(f"Wrote {path}")


def _leave_out(damage: UsageError) -> None:
    _tell(f"note: a run is left out. {damage}")


def _tell(news: str) -> None:
    print(plain(news), file=sys.stderr)
