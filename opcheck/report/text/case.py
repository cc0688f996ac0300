"""What `opcheck show` prints: a case, and each backend's answer to it, in titled sections."""

from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.text import Text

from opcheck.records import Result
from opcheck.report.text.terminal import facts
from opcheck.statuses import MEANINGS, severity_label
from opcheck.support.text import plain, plain_lines


def print_case(result: Result, sections: Mapping[str, Iterable[str]]) -> None:
    variant = "" if result.variant == "base" else f" ({result.variant})"
    _section(f"{result.case}{variant}  {facts(result)}", [f"expected values: {result.standing}"], first=True)
    for title, lines in sections.items():
        _section(title, lines)


def print_answer(result: Result, sections: Mapping[str, Iterable[str]]) -> None:
    for title, lines in sections.items():
        _section(title, lines)
    if result.stderr:
        _section(f"What {result.backend} printed", plain_lines(result.stderr))
    where = f", in {result.phase}" if result.phase in ("prepare", "run") else ""
    where += f": {severity_label(result.severity)}" if result.severity else ""
    lines = [line for text in (result.message, result.note) if text for line in plain_lines(text)]
    _section(f"{result.status.upper()} on {result.backend}{where}", lines, MEANINGS[result.status].style)


def _section(title: str, lines: Iterable[str], style: str = "bold", first: bool = False) -> None:
    Console().print(Text(("" if first else "\n") + plain(title), style), soft_wrap=True)
    print("".join(f"  {plain(line)}\n" for line in lines), end="")
