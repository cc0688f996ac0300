"""`opcheck report`: stored runs as a summary, a dashboard, a status document, JSON or scoreboard files."""

from typing import Any

import click

from opcheck.cli.declare import PATH, as_command, flag, option


@as_command
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@flag("--html", help="Write the dashboard, a static site.")
@flag("--markdown", help="Print the status document.")
@flag("--json", help="Print the faults as JSON, worst first.")
@flag("--scoreboard", help="Write the ONNX Backend Scoreboard's files.")
@flag("--brief", help="Leave the names of cases out of the status document.")
@option(
    "--out",
    type=PATH,
    help="A file for --markdown or --json alone, and otherwise a folder. "
    "By default results/site for --html and results/scoreboard for --scoreboard.",
)
def command(runs: tuple[str, ...], **outputs: Any) -> None:
    """Summarise stored runs, or write the dashboard or the status document.

    Each RUN is a run file, a folder of them, or a run id. By default, the latest complete runs of each
    backend, variant and suite.
    """
    from opcheck.report.outputs import ReportOptions, report

    report(ReportOptions(list(runs), **outputs))
