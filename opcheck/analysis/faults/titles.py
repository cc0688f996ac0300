"""A fault's title: the operators, what goes wrong, and when."""

import re

from opcheck.analysis.faults.missing import OPERATOR
from opcheck.analysis.faults.pieces import Piece
from opcheck.analysis.faults.signs import grade_of
from opcheck.analysis.features import Feature
from opcheck.analysis.messages import gist
from opcheck.records import GRAPH_OP, Result
from opcheck.statuses import severity_label, severity_rank
from opcheck.support.text import first_few, one_line

_LONGEST = 240
_EFFECTS = {
    "values": "wrong values",
    "not_finite": "NaN or infinity in place of numbers",
    "blank": "strings come back empty",
    "wrapped": "64-bit integers wrap at 32 bits",
    "draws": "draws from the wrong distribution",
    "changed_input": "the run overwrites an input",
    "shape": "wrong output shape",
    "dtype_and_values": "wrong dtype and wrong values",
    "count": "wrong number of outputs",
    "lost_nan": "numbers in place of NaN",
    "stray_nan": "NaN spreads too far",
    "lost_infinity": "finite numbers in place of infinity",
    "zero_sign": "zeros of the wrong sign",
    "flushed": "subnormals become zero",
    "special": "wrong at special values",
    "rounding": "rounding errors beyond the stated tolerance",
}
_DIGITS = {"float64": 53, "float32": 24}
_CHOICES = {
    "values=nan": "NaN in the input",
    "values=inf": "infinity in the input",
    "values=inf or nan": "NaN or infinity in the input",
    "values=big": "large integers",
    "values=negative": "negative values",
    "values=ties": "equal values",
    "values=tiny": "tiny values",
    "values=vast": "huge values",
    "values=zeros": "zeros in the input",
    "values=extremes": "the type's extreme values",
    "shape=empty": "an empty tensor",
    "shape=scalar": "a scalar",
    "shape=large": "large tensors",
    "shape=layer": "the sizes of a real layer",
    "shape=high_rank": "a rank above 5",
    "deployed=stored": "stored weights or shapes",
    "deployed=dynamic": "symbolic sizes",
    "deployed=rerun": "a model that is run again",
    "deployed=stated_defaults": "attributes set to their defaults",
    "deployed=blank_inputs": "blank names for omitted inputs",
    "shape=line": "one spatial axis",
    "shape=volume": "three spatial axes",
}
_RAISER = re.compile(r"^\w*(?:Error|Exception|Fail|Graph|Argument): ")
_LATER_RUN = re.compile(r"data set [1-9]")
_SIGNAL = re.compile(r"SIG[A-Z]+")
_SWAP = re.compile(r": (?:dtype |a (?:Python )?)?([^;]+), expected ([^;]+)")
_WHEN = {"prepare": " at import", "run": " at execution"}


def title(pieces: list[Piece], operators: list[str], smallest: Result) -> str:
    first = pieces[0]
    subject = first_few(operators, 3 if len(operators) == 3 else 2)
    if first.op == GRAPH_OP:
        is_one = len({frozenset(r.combination) for r in first.results}) == 1 or first.sign.status == "fail"
        together = first.results[0].combination if is_one else []
        subject = f"{first_few(together, 5).replace(', ', ' + ')} in one graph" if together else "Graphs"
    elif all(result.expanded for piece in pieces for result in piece.results):
        subject += ", as a function body"
    return one_line(f"{subject}: {_statement(pieces, smallest)}", _LONGEST)


def triggers(pieces: list[Piece]) -> list[str]:
    if lacks := pieces[0].lacks:
        return [] if lacks == OPERATOR else [lacks]
    return [f"cases named {f.phrase[0]}" if f.kind == "word" else _spell(f) for f in _shared(pieces)]


def _shared(pieces: list[Piece]) -> list[Feature]:
    return [f for f in pieces[0].features if all(_has(piece, f) for piece in pieces[1:])]


def _statement(pieces: list[Piece], smallest: Result) -> str:
    first, status = pieces[0], pieces[0].sign.status
    if first.lacks:
        return _not_implemented(first) if first.lacks == OPERATOR else f"no support for {first.lacks}"
    shared = _shared(pieces)
    message = _RAISER.sub("", gist(smallest.message)) or "no message"
    if status in ("disputed", "unloaded"):
        return smallest.note if status == "disputed" and smallest.note else message
    if status == "fail":
        is_worse = severity_rank(grade_of(smallest)[0]) < severity_rank(first.sign.severity)
        return _wrong_answer(pieces, shared) + "; some are plainly wrong" * (
            is_worse and first.sign.severity != "shape"
        )
    when = _when(shared)
    if status == "crash":
        signal = _SIGNAL.search(smallest.message)
        return f"crashes ({signal[0]}){when}" if signal else f"crashes{when}: {message}"
    if status == "timeout":
        return f"does not finish{when}"
    verb = "refused" if status == "unsupported" else f"error{_WHEN.get(smallest.phase or '', '')}"
    return f"{verb}{when}: {message}"


def _not_implemented(piece: Piece) -> str:
    """The official suite may hold only the latest version."""
    versions = {result.version for result in piece.results}
    return "not implemented" + (
        f" in version {versions.pop()}" if len(versions) == 1 and all(versions) else ""
    )


def _has(piece: Piece, feature: Feature) -> bool:
    if feature.kind == "dtype" and all(feature.name in result.dtypes for result in piece.results):
        return True
    return any(own.phrase == feature.phrase for own in piece.features)


def _wrong_answer(pieces: list[Piece], shared: list[Feature]) -> str:
    first = pieces[0]
    results = [result for piece in pieces for result in piece.results]
    severity, symptom = grade_of(first.results[0])
    if first.sign.severity == "precision":
        rest = [f for f in shared if f.kind != "dtype" and f.name not in ("values", "big")]
        return _precision(sorted({result.dtype or "" for result in results}), first.sign.detail) + _when(rest)
    if symptom in ("dtype", "kind") and (swap := _SWAP.search(first.results[0].message)):
        is_uniform = all(f"{swap[0]};" in f"{result.message};" for result in results)
        effect = f"returns {swap[1]} in place of {swap[2]}" if is_uniform else f"wrong output {symptom}"
    else:
        symptoms = {piece.symptom for piece in pieces}
        symptom = symptoms.pop() if len(symptoms) == 1 else ""
        effect = _EFFECTS.get(symptom) or _EFFECTS.get(severity, severity_label(severity))
    has_special_values = any(each.startswith("values=") for result in results for each in result.choices)
    if not has_special_values and all(_LATER_RUN.match(result.message) for result in results):
        effect += " after the first run"
        shared = [each for each in shared if each.phrase != ("deployed=rerun",)]
    if symptom in ("blank", "wrapped"):  # which name the type
        shared = [f for f in shared if not "".join(f.phrase).endswith(("string", "int64"))]
    if severity == "tolerance" or symptom == "changed_input":
        return effect
    return effect + (_when(shared) or " in some cases" * bool(first.passes and not first.features))


def _precision(types: list[str], narrower: str) -> str:
    names = first_few(types, 3)
    if narrower in _DIGITS and all("int" in name for name in types):
        names = names if all(name.endswith(("32", "64")) for name in types) else "integer"
        return f"{names} values past 2^{_DIGITS[narrower]} lose their low bits"
    return f"{names} results are only as accurate as {narrower}"


def _when(features: list[Feature]) -> str:
    """Such as " with ceil_mode=1 and NaN in the input, in float16"."""
    conditions = [_spell(f) for f in features if f.kind not in ("dtype", "version", "word")]
    places = ["".join(f.phrase).removesuffix(" input") for f in features if f.kind in ("dtype", "version")]
    places += [f"cases named {f.phrase[0]}" for f in features if f.kind == "word"][:1]
    clauses = (" with ", " and ".join(conditions)), (" in ", ", ".join(places))
    return ",".join(link + words for link, words in clauses if words)


def _spell(feature: Feature) -> str:
    text = "".join(feature.phrase)
    if feature.kind != "choice":
        return text
    name, _, label = text.partition("=")
    if name == "without":
        return f"no {label}"
    if text in _CHOICES or label.startswith("int") or name not in ("values", "shape", "form"):
        return _CHOICES.get(text, text)
    return f'the {name} "{label.replace("_", " ")}"'
