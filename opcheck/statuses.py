"""What each status counts as. Scores, gates, reports and the dashboard's scripts all read this one table."""

from collections.abc import Callable
from typing import Literal, NamedTuple

Status = Literal[
    "pass", "fail", "unsupported", "error", "crash", "timeout", "skipped", "disputed", "unclaimed"
]
# Reports tell a case that the backend never saw, and a pass that a profile eased, from the row's status.
ShownStatus = Status | Literal["unloaded", "eased"]


class Meaning(NamedTuple):
    label: str
    counted: bool  # in the denominator of both scores, that of the claim and that of the spec
    fault: Literal["bug", "gap", ""]  # of the backend
    ending: Literal["answer", "exception", "death", ""]  # of the call to the backend
    style: str  # in the terminal
    look: str  # in the dashboard, as the class `s-LOOK` of base.css


# Worst first: a wrong answer is silent, so it outranks a crash.
MEANINGS: dict[ShownStatus, Meaning] = {
    "fail": Meaning("wrong answer", True, "bug", "answer", "bold red", "fail"),
    "crash": Meaning("crash", True, "bug", "death", "bold magenta", "error"),
    "timeout": Meaning("timeout", True, "bug", "death", "magenta", "error"),
    "error": Meaning("error", True, "bug", "exception", "magenta", "error"),
    "unsupported": Meaning("unsupported", True, "gap", "exception", "yellow", "unsupported"),
    "disputed": Meaning("disputed", True, "", "answer", "cyan", "disputed"),
    "eased": Meaning("passed only as claimed", True, "", "answer", "green", "some"),
    "pass": Meaning("pass", True, "", "answer", "green", "pass"),
    "unclaimed": Meaning("not claimed", False, "", "", "dim", "skipped"),
    "skipped": Meaning("skipped", False, "", "answer", "dim", "skipped"),
    "unloaded": Meaning("not loaded", False, "", "", "bold magenta", "skipped"),
}
_PLURALS = {"fail": "wrong answers", "crash": "crashes", "timeout": "timeouts", "error": "errors"}


def plural(status: ShownStatus) -> str:
    return _PLURALS.get(status, MEANINGS[status].label)


def status_count(status: ShownStatus, number: int) -> str:
    """Such as "1 crash" or "7 wrong answers"."""
    return f"{number:,} {MEANINGS[status].label if number == 1 else plural(status)}"


def _those(fits: Callable[[Meaning], object]) -> tuple[ShownStatus, ...]:
    return tuple(status for status, meaning in MEANINGS.items() if fits(meaning))


RANKS = {status: rank for rank, status in enumerate(MEANINGS)}
COUNTED = _those(lambda it: it.counted)
PROBLEMS = tuple(status for status in COUNTED if status not in ("pass", "eased"))
FAULTS = _those(lambda it: it.fault)
CONCEDED: tuple[ShownStatus, ...] = ("unclaimed", "eased")  # what a profile gives up of the spec
BUGS = _those(lambda it: it.fault == "bug")
BROKEN = _those(lambda it: it.fault == "bug" and it.ending != "answer")
ANSWERED = _those(lambda it: it.ending == "answer")
RAISED = _those(lambda it: it.ending == "exception")
FATAL = _those(lambda it: it.ending == "death")

# The kinds of wrong answer, worst first. Ordinary values that are wrong go unnoticed for longest.
Severity = Literal["values", "shape", "special", "precision", "tolerance"]
SEVERITIES: dict[str, str] = {
    "values": "wrong values",
    "shape": "wrong shape or type",
    "special": "wrong only at special values",
    "precision": "right at a narrower precision",
    "tolerance": "within the error model",
}
NEAR = "near_"  # starts the symptom of a precision that is a type's, in values that are not that type's
_SEVERITY_RANKS = {name: rank for rank, name in enumerate(SEVERITIES)}


def severity_label(severity: str) -> str:
    return SEVERITIES.get(severity, severity)


def severity_rank(severity: str) -> int:
    """One that only another release knows, or none at all, may be of the worst kind."""
    return _SEVERITY_RANKS.get(severity, 0)
