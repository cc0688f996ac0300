"""What the pages call things. Each thing has one name, on every page."""

from opcheck.analysis.grades import GRADES, Grade
from opcheck.statuses import BROKEN, BUGS, FATAL, MEANINGS, PROBLEMS, SEVERITIES, ShownStatus, severity_label
from opcheck.support.text import plain
from opcheck.variant_table import BASE, variant_flags

_UNRATED = "wrong answer of no stated severity"
_SLIGHT = ("precision", "tolerance")

SUITES = {
    "onnx": "The node tests that come with the onnx package.",
    "matrix": "Generated cases for every version, dtype and attribute of each operator.",
    "graphs": "Generated graphs of several nodes, of the kinds that compilers fuse and rewrite.",
}
BACKENDS = {
    "numpy": "opcheck's own engine, on NumPy",
    "c": "opcheck's own engine, compiled to C",
    "cuda": "opcheck's own engine, on a GPU",
    "reference": "the evaluator in the onnx package",
}
TERMS = {
    "backend": "A runtime under test. numpy, c and cuda are opcheck's own implementation of ONNX.",
    "case": "A model, its inputs and its expected outputs. A result is a case in one variant on one backend.",
    "official suite": SUITES["onnx"],
    "matrix suite": SUITES["matrix"],
    "graphs suite": SUITES["graphs"],
    "variant": "A case in another form, named by its flag. --float_as_half turns float32 into float16.",
    "shared cases": "Those that every backend in a comparison ran, with the same content.",
    "cell": "One version of an operator in one dtype, that of its first input. "
    "It is proven when it has cases and all of them pass.",
    "fault": "Failures with one cause, told by what triggers them and how they show.",
    "wrong answer": "The backend ran the case without complaint, and an output is wrong.",
    SEVERITIES["special"]: "A wrong answer only where NaN, infinity, a signed zero or the like is involved.",
    SEVERITIES["precision"]: "A wrong answer that would be right for a narrower type, such as float32.",
    SEVERITIES["tolerance"]: "Outside the case's stated tolerance, yet no further off than rounding can be.",
    "unsupported": "The backend refused the case, and said that it lacks something.",
    "disputed": "The case's own expected values are wrong. It does not count as passing, and is no fault.",
    "not claimed": "The backend's profile leaves the case out. It counts against the spec, not the claim.",
    "passed only as claimed": "It passes only on the terms of its profile, such as a narrower type.",
    "self-only": "Only opcheck's own engine vouches for the expected values, so the case is not scored.",
    "expanded": "The model is the operator's function body. It is scored, but proves no cell.",
}


def suite_name(suite: str) -> str:
    return f"{'official' if suite == 'onnx' else plain(suite)} suite"


def variant_name(variant: str) -> str:
    return "as written" if variant == BASE else plain(" ".join(variant_flags(variant)))


def scope_name(suite: str, variant: str) -> str:
    return suite_name(suite) + ("" if variant == BASE else f" with {variant_name(variant)}")


def grade_label(grade: Grade) -> str:
    return severity_label(grade.severity) or MEANINGS[grade.status].label


def after_count(grade: Grade) -> str:
    """A severity in words that can follow any number."""
    return "with " * (grade.severity in ("values", "shape")) + grade_label(grade)


def look(grade: Grade) -> str:
    """The class `s-LOOK` of base.css."""
    if grade.severity in _SLIGHT:
        return "slight"
    return "crash" if grade.status in FATAL else MEANINGS[grade.status].look


def status_filters() -> dict[str, tuple[str, list[int]]]:
    """What `status=` may be in an address, each with its label and the grades that it keeps."""
    groups: dict[str, tuple[str, tuple[ShownStatus, ...]]] = {
        "problem": ("did not pass", (*PROBLEMS, "unloaded")),
        "bug": ("wrong answer, error or crash", BUGS),
        "broken": ("error, crash or timeout", BROKEN),
        "fatal": ("crash or timeout", FATAL),
        **{status: (meaning.label, (status,)) for status, meaning in MEANINGS.items()},
    }
    filters = {
        name: (label, [number for number, grade in enumerate(GRADES) if grade.status in kept])
        for name, (label, kept) in groups.items()
    }
    for number, grade in enumerate(GRADES):
        if grade.status == "fail":
            filters[grade.severity or "unrated"] = (
                grade_label(grade) if grade.severity else _UNRATED,
                [number],
            )
    return filters
