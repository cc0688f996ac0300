"""`opcheck report`: stored runs as a summary, a dashboard, a status document or scoreboard files."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="Run files, folders of them, or run ids. "
            "By default, the latest complete runs of each backend, variant and suite.",
        ),
    ] = None,
    html: Annotated[bool, typer.Option("--html", help="Write the dashboard, a static site.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the status document.")] = False,
    scoreboard: Annotated[
        bool, typer.Option("--scoreboard", help="Write the ONNX Backend Scoreboard's files.")
    ] = False,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave the names of cases out of the status document.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A file for --markdown alone, and otherwise a folder. "
            "By default results/site for --html and results/scoreboard for --scoreboard."
        ),
    ] = None,
) -> None:
    """Summarise stored runs, or write the dashboard or the status document."""
    from opcheck.report.outputs import Request, report

    report(Request(runs or [], html, markdown, scoreboard, brief, out))
