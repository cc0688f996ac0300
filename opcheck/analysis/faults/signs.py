"""How a result shows that something is wrong, apart from what triggers it."""

import math
import re
from typing import NamedTuple

from opcheck.analysis.messages import signature
from opcheck.records import Result, shown_status
from opcheck.statuses import NEAR, ShownStatus

_WORST = re.compile(r"worst at \[.*?\]: (\S+), expected (\S+)")
_FORM = re.compile(r": (shape|dtype) |(?:: |^returned )(?:a |no |\d+ output)")
# Symptoms that tell one fault from another. The others vary with the data.
_TELLING = ("dtype", "dtype_and_values", "kind", "count", "changed_input")


class Sign(NamedTuple):
    """Results with different signs are rarely one fault."""

    status: ShownStatus
    severity: str = ""
    detail: str = ""  # a telling symptom, or a message's signature


def sign_of(result: Result) -> Sign:
    status = shown_status(result)
    if status == "fail":
        severity, symptom = grade_of(result)
        if severity == "precision":
            return Sign(status, severity, symptom.removeprefix(NEAR))
        return Sign(status, severity, symptom if symptom in _TELLING else "")
    if status == "disputed":  # what is wrong is the case, which the note explains
        return Sign(status, detail=result.note or signature(result.message))
    return Sign(status, detail="" if status == "timeout" else signature(result.message))


def grade_of(result: Result) -> tuple[str, str]:
    """A wrong answer's severity and symptom. For a run that states none, a guess from its worst element."""
    if result.severity:
        return result.severity, result.symptom
    if worst := _WORST.search(result.message):
        return _guess(result, worst[1], worst[2])
    if form := _FORM.search(result.message):
        return "shape", form[1] or "kind"
    return "values", "values"


def _guess(result: Result, actual_text: str, expected_text: str) -> tuple[str, str]:
    try:
        actual, expected = float(actual_text), float(expected_text)
    except ValueError:
        return "values", "blank" if actual_text == "''" else "values"
    if not math.isfinite(expected):
        return "special", "lost_nan" if math.isnan(expected) else "lost_infinity"
    if not math.isfinite(actual):
        return "values", "not_finite"
    if expected_text.lstrip("-").isdecimal() and abs(expected) > 2**53 and abs(actual / expected - 1) < 1e-14:
        return "precision", "float64"
    is_wide = result.dtype == "float64" or (expected_text.lstrip("-").isdecimal() and abs(expected) > 2**24)
    if is_wide and 0 < abs(actual - expected) < 1e-5 * abs(expected):
        return "precision", "float32"
    return "values", "values"
