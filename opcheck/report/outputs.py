"""Carries out `opcheck report`: which outputs to make, and where each goes."""

import gc
import sys
from dataclasses import dataclass
from pathlib import Path

from opcheck.analysis.sheets import Sheet, load_sheets
from opcheck.runs.store import find_runs, results_dir
from opcheck.support.errors import UsageError
from opcheck.support.files import write_text
from opcheck.support.own_files import is_status_document, refuse_to_replace
from opcheck.support.text import count, plain, shell_command

GITHUB_COMMENT_LIMIT = 65536  # characters


@dataclass(frozen=True)
class ReportOptions:
    runs: list[str]
    html: bool = False
    markdown: bool = False
    scoreboard: bool = False
    brief: bool = False
    out: Path | None = None

    @property
    def needs_folder(self) -> bool:
        return self.html or self.scoreboard

    @property
    def status_path(self) -> Path | None:
        return self.out / "STATUS.md" if self.out and (self.needs_folder or self.out.is_dir()) else self.out


def report(options: ReportOptions) -> None:
    _check(options)
    runs = find_runs(options.runs, _leave_out)
    sheets, runs = load_sheets(runs, _leave_out, every_partial=bool(options.runs))
    gc.freeze()  # the results live to the end, and scanning them again and again would double the time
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
    if not (options.needs_folder or options.markdown):
        from opcheck.report.text.terminal import print_summary

        print_summary(*sheets)


def _check(options: ReportOptions) -> None:
    if options.out and not (options.needs_folder or options.markdown):
        raise UsageError("--out needs something to write. Add --html, --markdown or --scoreboard.")
    if options.brief and not options.markdown:
        raise UsageError("--brief shortens the status document. Add --markdown.")
    if options.out and options.needs_folder and options.out.is_file():
        raise UsageError(f"{options.out} is a file, and this report needs a folder. Name one with --out.")
    if options.markdown and options.status_path:
        refuse_to_replace(options.status_path, is_status_document, "a status document")


def _markdown(options: ReportOptions, sheets: list[Sheet]) -> None:
    from opcheck.report.text.status_document import status_document

    # Without run files and absolute paths, which mean nothing to whoever reads the document.
    words = ["opcheck", "report", "--markdown", *["--brief"] * options.brief]
    if options.out and not options.out.is_absolute() and not options.needs_folder:
        words += ["--out", str(options.out)]
    document = status_document(sheets, command=shell_command(words), brief=options.brief)
    path = options.status_path
    if path is None:
        sys.stdout.buffer.write(document.encode())
        sys.stdout.flush()
    else:
        write_text(path, document)
        _tell(f"Wrote {path}")
    if len(document) > GITHUB_COMMENT_LIMIT:
        way_out = "Report fewer runs at once" if options.brief else "--brief leaves out the names of cases"
        _tell(f"At {len(document):,} characters, this is too long for one GitHub comment. {way_out}.")


def _leave_out(damage: UsageError) -> None:
    _tell(f"note: a run is left out. {damage}")


def _tell(news: str) -> None:
    print(plain(news), file=sys.stderr)
