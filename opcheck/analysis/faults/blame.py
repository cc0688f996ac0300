"""Finds the fault behind a case of several nodes: an operator's function body, or a graph."""

import re
from collections.abc import Iterator

from opcheck.analysis.faults.merging import Cause
from opcheck.analysis.faults.missing import OPERATOR
from opcheck.analysis.faults.pieces import Piece
from opcheck.analysis.faults.signs import Sign, sign_of
from opcheck.analysis.features import features_of
from opcheck.analysis.scores import grouped, operator_name
from opcheck.records import GRAPH_OP, Result
from opcheck.statuses import RAISED

_EXPANDED = re.compile(r"_expanded(_ver\d+)?$")
_CAPITALISED = re.compile(r"(?<![\w])[A-Z][A-Za-z\d]+(?!\w)")


class Suspects:
    """The pieces that cases of single nodes have shown."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._by_operator = grouped(pieces, lambda piece: piece.op)
        self._by_case = {(r.case, r.variant): p for p in pieces for r in (*p.results, *p.others)}

    def of_node(self, charged: Result) -> Piece | None:
        """For a graph in which one node also goes wrong alone, with that node's facts."""
        sign, has = sign_of(charged), features_of(charged)
        fitting = [
            piece
            for piece in self._by_operator.get(operator_name(charged), ())
            if not piece.lacks
            and _shows_alike(piece, sign)
            and all(f.phrase in has for f in piece.features if _is_checkable(f.kind, f.phrase[0]))
        ]
        return max(
            fitting, key=lambda piece: (piece.sign == sign, _stated(piece), len(piece.results)), default=None
        )

    def of_body(self, result: Result) -> Piece | None:
        """The fault of the node that it expands if it shows alike, or else that of an operator inside."""
        sign = sign_of(result)
        twin = self._by_case.get((_EXPANDED.sub("", result.case), result.variant))
        if twin and twin.sign == sign and not twin.lacks:
            return twin
        named = _CAPITALISED.findall(result.message) if result.status in RAISED else []
        inside = result.outline.operators or [n.op for n in result.outline.nodes] if result.outline else named
        for op in sorted(set(inside), key=lambda op: (op not in named, op)):
            for piece in self._by_operator.get(op, ()):
                if _would_strike(piece, result, sign, op in named):
                    return piece
        return None


def _is_checkable(kind: str, text: str) -> bool:
    return kind in ("attribute", "port", "dtype") and " or " not in text and "integers" not in text


def _stated(piece: Piece) -> int:
    return sum(1 if _is_checkable(each.kind, each.phrase[0]) else -1 for each in piece.features)


def _shows_alike(piece: Piece, sign: Sign) -> bool:
    """Later nodes change how a wrong value shows, but only so far."""
    if piece.sign.status != sign.status or sign.status != "fail":
        return piece.sign == sign
    return piece.sign == sign or _stated(piece) == len(piece.features)


def _would_strike(piece: Piece, result: Result, sign: Sign, is_named: bool) -> bool:
    """A run file does not hold the attributes of a body's nodes, so a fault that needs any must be named."""
    if piece.sign.status != sign.status:
        return False
    if piece.lacks:
        return piece.lacks == OPERATOR or (is_named and piece.lacks in result.dtypes)
    if sign.status in RAISED:
        return piece.sign == sign
    if piece.sign.severity == "tolerance" or (sign.status != "fail" and piece.sign != sign):
        return False
    has = features_of(result)
    return all(
        f.kind in ("version", "absence") or (f.kind == "dtype" and f.phrase in has) for f in piece.features
    )


def combinations(graphs: list[Result]) -> Iterator[tuple[Cause, Piece]]:
    """For graphs with no culprit. One whose operators include all of a smaller one's is the same fault."""
    for sign, alike in grouped(graphs, _coarse_sign).items():
        smallest: dict[frozenset[str], Piece] = {}
        by_operator: dict[str, list[frozenset[str]]] = {}
        for result in sorted(alike, key=lambda r: (len(set(_operators(r))), len(_operators(r)), r.case)):
            names = frozenset() if sign.status in RAISED else frozenset(_operators(result))
            known = (other for name in sorted(names) for other in by_operator.get(name, ()))
            inner = names if names in smallest else next((other for other in known if other < names), names)
            if inner not in smallest:
                smallest[inner] = Piece(GRAPH_OP, sign, [])
                by_operator.setdefault(min(inner, default=""), []).append(inner)
            smallest[inner].results.append(result)
        for names, piece in smallest.items():
            yield Cause(sign, GRAPH_OP, tuple(sorted(names))), piece


def _coarse_sign(result: Result) -> Sign:
    sign = sign_of(result)
    return Sign("fail") if sign.status == "fail" else sign


def _operators(result: Result) -> list[str]:
    return result.combination or result.graph_ops or (result.outline.operators if result.outline else [])
