"""A result's message as reports show it."""

from opcheck.records import Result
from opcheck.statuses import severity_label


def with_severity(result: Result, text: str) -> str:
    return f"{text} [{severity_label(result.severity)}]" if result.severity else text
