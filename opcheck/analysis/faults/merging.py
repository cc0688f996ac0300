"""Joins the pieces of several operators where they have one cause, and names that cause.

Two operators rarely share a bug unless they share code. So wrong answers and crashes join only among kindred
operators with the same trigger, or where the sign itself tells of a shared path, as a lost precision does,
or where very many operators have the same trigger.
"""

import re
from typing import NamedTuple

from opcheck.analysis.faults.missing import OPERATOR
from opcheck.analysis.faults.pieces import Piece
from opcheck.analysis.faults.search import is_of_data, specific
from opcheck.analysis.faults.signs import Sign
from opcheck.analysis.features import Feature
from opcheck.analysis.scores import grouped
from opcheck.statuses import NEAR, RAISED

# Operators that runtimes tend to build on one kernel. A fault's id holds the name of its family.
_FAMILIES = re.compile(
    r"""(?P<reductions>Reduce\w+) | (?P<pools>(Global)?(Average|Max|Lp)Pool) | (?P<arg>ArgM..)
      | (?P<predictors>TreeEnsemble\w*|(Linear|SVM)(Regressor|Classifier)) | (?P<recurrent>RNN|GRU|LSTM)
      | (?P<convolutions>Conv|ConvInteger|QLinearConv) | (?P<casts>Cast|CastLike)
      | (?P<products>MatMul|MatMulInteger|QLinearMatMul) | (?P<softmax>(Log)?Softmax|Hardmax)
      | (?P<arithmetic>Add|Sub|Mul|Div) | (?P<comparisons>Equal|(Less|Greater)(OrEqual)?)
      | (?P<logic>And|Or|Xor) | (?P<bits>Bitwise\w+) | (?P<extremes>Max|Min) | (?P<scatters>Scatter\w*)
      | (?P<fourier>DFT|STFT) | (?P<windows>\w+Window) | (?P<random>Random\w+) | (?P<resizing>Resize|Upsample)
      | (?P<losses>NegativeLogLikelihoodLoss|SoftmaxCrossEntropyLoss)
    """,
    re.VERBOSE,
)
_EVERY_OPERATOR = ""
# So many operators that go wrong with the same form, or the same dtype or data, have it from one place.
_MANY_WITH_A_FORM, _MANY = 4, 10
_VAGUE = ("", "values", "special", "shape")


class Cause(NamedTuple):
    """Holds no count and no case's name, since a fault's id is made of it."""

    sign: Sign
    scope: str  # an operator, a family, or every operator
    marks: tuple[str, ...]


def merge(pieces: list[Piece]) -> dict[Cause, list[Piece]]:
    """A piece joins a cause whose marks are all among its own. Each list starts with the plainest piece."""
    causes: dict[Cause, list[Piece]] = {}
    anchors: dict[tuple[Sign, str], list[Cause]] = {}
    named = [(_cause(piece), piece) for piece in pieces]
    for cause, alike in grouped(range(len(pieces)), lambda place: _widespread_cause(pieces[place])).items():
        is_form = any(map(_is_form, pieces[alike[0]].features))
        if cause and len({pieces[place].op for place in alike}) >= (_MANY_WITH_A_FORM if is_form else _MANY):
            for place in alike:
                named[place] = cause, pieces[place]
    for own, piece in sorted(named, key=lambda each: (len(each[0].marks), each[0], -len(each[1].results))):
        known = anchors.setdefault((own.sign, own.scope), [])
        if own not in causes:
            wider = (c for c in known if c.marks and set(c.marks) < set(own.marks))
            if cause := next((c for c in wider if all(p.op != piece.op for p in causes[c])), None):
                own = cause
            else:
                known.append(own)
        causes.setdefault(own, []).append(piece)
    return causes


def _cause(piece: Piece) -> Cause:
    sign = piece.sign
    if piece.lacks:
        return Cause(
            Sign(sign.status), piece.op if piece.lacks == OPERATOR else _EVERY_OPERATOR, (piece.lacks,)
        )
    paths = specific(piece.features)
    types = _marks([each for each in piece.features if each.kind == "dtype"])
    name = piece.op.rpartition(".")[2]  # a vendor's operator of the same name is often the same kernel
    match = _FAMILIES.fullmatch(name)
    family = f"({match.lastgroup})" if match else name
    if sign.detail == "changed_input" or sign.status in ("disputed", "unloaded"):
        return Cause(sign, _EVERY_OPERATOR, ())
    if sign.severity == "tolerance":
        return Cause(sign, family, ())
    if sign.status in RAISED and sign.detail:
        # The names of cases differ between operators, so they cannot be compared.
        marks = _marks([each for each in paths if each.kind != "word"])
        return Cause(sign, _EVERY_OPERATOR, marks + _unusual_type(piece))
    by_type_alone = all(map(is_of_data, paths))
    if by_type_alone and (general := _general_mark(piece)):
        return Cause(sign, _EVERY_OPERATOR, (general,))
    if not paths:
        return Cause(sign, piece.op, types)
    marks = _marks(paths)
    if by_type_alone and sign.status == "fail":
        marks = (" ".join([*marks, *(types if piece.symptom in _VAGUE else [piece.symptom])]),)
    return Cause(sign, family, marks)


def _widespread_cause(piece: Piece) -> Cause | None:
    """The cause that it would have if it lay outside the kernels."""
    if (
        piece.sign.status in RAISED
        or piece.sign.severity in ("precision", "tolerance")
        or _general_mark(piece)
    ):
        return None
    told = specific(piece.features) or [each for each in piece.features if each.kind == "dtype"]
    is_sure = len(piece.results) >= 3 * piece.passes
    if not told or not is_sure or not all(_is_form(f) or is_of_data(f) or f.kind == "dtype" for f in told):
        return None
    return Cause(piece.sign, _EVERY_OPERATOR, _marks(told))


def _is_form(feature: Feature) -> bool:
    """The way in which a model is stored or fed."""
    return feature.kind == "variant" or (feature.kind == "choice" and feature.name == "deployed")


def _marks(features: list[Feature]) -> tuple[str, ...]:
    """Several values of an attribute count as the attribute, since the next run may have more of them."""
    texts = (("".join(each.phrase).removeprefix("explicit "), each) for each in features)
    plain = {each.name if " or " in text or each.kind == "dtype" else text for text, each in texts}
    return tuple(sorted(plain))


def _unusual_type(piece: Piece) -> tuple[str, ...]:
    """One that all its cases have. Most cases have the usual ones, so those say nothing."""
    shared = set.intersection(*({*result.dtypes, result.dtype or ""} for result in piece.results))
    return tuple(sorted(shared - {"", "float32", "int64"})[:1])


def _general_mark(piece: Piece) -> str:
    """For the signs of a type that the runtime as a whole treats as another."""
    if piece.sign.severity == "precision":
        if piece.symptom.startswith(NEAR):  # an approximation, of which each operator has its own
            return ""
        return " ".join(sorted({(result.dtype or "").removeprefix("u") for result in piece.results}))
    if piece.sign.detail == "dtype":
        swaps = {result.message.partition(": dtype ")[2].partition(";")[0] for result in piece.results}
        return swaps.pop() if len(swaps) == 1 else ""
    return "wrapped" if piece.symptom == "wrapped" else ""
