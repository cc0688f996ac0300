"""Prints a diff, or writes it to a file, in the form asked for."""

from pathlib import Path

from rich.console import Console

from opcheck.analysis.diff import Diff
from opcheck.report.text.diff import diff_json, diff_markdown, diff_text
from opcheck.support.files import write_text


def write_diff(diff: Diff, form: str, out: Path | None, every: bool) -> None:
    if form == "html" and out:
        from opcheck.report.site.diff_page import write_diff_page

        write_diff_page(diff, out)
    elif form != "text" or out:
        writers = {"json": lambda: diff_json(diff), "markdown": lambda: diff_markdown(diff, every)}
        text = writers[form]() if form in writers else diff_text(diff, every).plain + "\n"
        if not out:
            print(text, end="")
            return
        write_text(out, text)
    Console().print(diff_text(diff, every), soft_wrap=True)
    if out:
        print(f"Wrote {out}")
