"""Each operator's cases, their results on every backend, and its status lines."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from opcheck.analysis.features import Code
from opcheck.analysis.grades import GradedSheet
from opcheck.analysis.scores import grouped
from opcheck.records import Header, Result
from opcheck.report.commands import reproduce_command
from opcheck.report.site.data.catalogue import MAX_TEXT, Catalogue, block, numbering
from opcheck.support.text import plain

_PLAIN_WORD = re.compile(r"\w[\w.,=+/:-]*", re.ASCII)


def operator_data(catalogue: Catalogue) -> Iterator[tuple[int, dict[str, Any]]]:
    """A failure's message is with its backend's failures."""
    places = {
        each: grouped(range(len(each.operators)), each.operators.__getitem__) for each in catalogue.sheets
    }
    lines = _lines(catalogue)
    for op, number in catalogue.operators.items():
        cases = _Cases(catalogue)
        sheets = {catalogue.sheets[s]: cases.add(s, own[op]) for s, own in places.items() if op in own}
        yield number, {"sheets": sheets, "lines": lines.get(op, []), **cases.tables()}


class _Cases:
    """Stores once what the sheets have in common."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._numbers, self._texts, self._drawn = numbering(), numbering(), numbering()
        self._forms: dict[int, Result] = {}
        self._odd: set[int] = set()

    def add(self, each: GradedSheet, places: list[int]) -> dict[str, Any]:
        rows = list(map(each.sheet.results.__getitem__, places))
        numbers, known = self._numbers, len(self._numbers)
        forms = [numbers[r.case, r.digest, r.variant, r.dtype, r.version, r.standing] for r in rows]
        if len(numbers) > known:
            new = {form: r for form, r in zip(forms, rows, strict=True) if form >= known}
            self._forms |= new
            self._odd.update(form for form, r in new.items() if not _PLAIN_WORD.fullmatch(r.case))
        return {
            "forms": forms,
            "grades": list(map(each.grades.__getitem__, places)),
            "evidence": list(map(each.evidence.__getitem__, places)),
            "errors": [r.worst_error or 0 for r in rows],
            "details": [
                self._details(r, form in self._odd, each.sheet.header)
                if r.phase or r.note or r.message or form in self._odd
                else 0
                for r, form in zip(rows, forms, strict=True)
            ],
        }

    def _details(self, r: Result, is_odd: bool, header: Header) -> tuple[Any, ...]:
        """[phase, note, stderr, and the rest by name]. Texts and drawn parts go by their numbers."""
        # A skipped case is no failure, so the reason that its message gives travels here.
        note = r.note or (r.message if not r.phase else "")
        common = r.phase, self._texts[note], self._texts[r.stderr[-MAX_TEXT:]]
        if not (r.sample or r.outline or r.culprit or r.combination or is_odd):
            return common
        rest = {
            "sample": r.sample and self._drawn[_printable(r.sample)],
            "outline": r.outline and self._drawn[_printable(r.outline)],
            "culprit": r.culprit and plain(r.culprit.op),
            "combination": list(map(plain, r.combination)),
            # The page appends the sheet's options to the name, which is right only for one plain word.
            "command": reproduce_command(r, header) if is_odd else None,
        }
        return *common, rest

    def tables(self) -> dict[str, Any]:
        facts = numbering()
        forms = [
            (
                plain(r.case) if form in self._odd else r.case,
                facts[r.version, r.opset, r.dtype, tuple(r.dtypes), r.standing],
                self._catalogue.settings(r),
                len(r.attributes),  # which come first among those
            )
            for form, r in self._forms.items()
        ]
        return {
            "forms": forms,
            "facts": [(v, opset, t and plain(t), list(map(plain, ts)), s) for v, opset, t, ts, s in facts],
            "texts": list(map(block, self._texts)),
            "drawn": list(map(msgspec.Raw, self._drawn)),
        }


def _printable(part: msgspec.Struct) -> bytes:
    """As JSON, with control characters spelled out."""
    try:
        text = msgspec.json.encode(part)
        if text.isascii() and b"\\" not in text:
            return text
    except UnicodeError:
        pass
    return msgspec.json.encode(_plain_all(msgspec.to_builtins(part)))


def _plain_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain(key): _plain_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain_all, value))
    return plain(value) if isinstance(value, str) else value


def _lines(catalogue: Catalogue) -> dict[str, list[Any]]:
    """By operator: [sheets, line], for each sheet and for all variants of a suite. Code is in a list."""
    lines: dict[str, list[Any]] = {}
    for backend in catalogue.backends:
        for own in grouped(backend.sheets, lambda each: each.sheet.suite).values():
            for sheets in [own] + [[each] for each in own if own[1:]]:
                numbers = [catalogue.sheets[each] for each in sheets]
                for status in catalogue.statuses(sheets):
                    pieces = [[plain(p)] if isinstance(p, Code) else plain(p) for p in status.line]
                    lines.setdefault(status.op, []).append((numbers, pieces))
    return lines
