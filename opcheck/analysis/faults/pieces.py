"""A piece of a fault: failures of one operator with one sign and one trigger."""

from collections import Counter
from dataclasses import dataclass

from opcheck.analysis.faults.search import Search, Trigger
from opcheck.analysis.faults.signs import Sign, grade_of, sign_of
from opcheck.analysis.features import Feature, mask_of, members_of
from opcheck.analysis.scores import grouped
from opcheck.records import Result
from opcheck.statuses import RAISED, severity_rank

_NEARLY_ALL = 0.9
_MOST_SIGNS = 30
_INEXACT = ("precision", "tolerance")


@dataclass(eq=False)
class Piece:
    op: str
    sign: Sign
    results: list[Result]  # from which the trigger was found
    features: tuple[Feature, ...] = ()
    passes: int = 0  # cases that have the trigger, and pass
    lacks: str = ""  # of a refusal, what is missing: "bfloat16"
    others: tuple[Result, ...] = ()  # those that show in another way, but have the same cause

    @property
    def symptom(self) -> str:
        """That of most of its wrong answers."""
        symptoms = Counter(grade_of(result)[1] for result in self.results if result.status == "fail")
        return next((name for name, n in symptoms.items() if 3 * n >= 2 * len(self.results)), "")


def find_pieces(op: str, failed: list[Result], passed: list[Result]) -> list[Piece]:
    failed = sorted(failed, key=lambda result: (result.case, result.variant))
    search = Search(failed, passed)
    signs = _signs(failed)
    # An answer that is only inexact shows that its case does not trigger anything worse.
    lenient = search.forgiving(
        mask_of((n for n, s in enumerate(signs) if s.severity in _INEXACT), len(failed))
    )
    found: list[tuple[Sign, Trigger]] = []
    for sign, rows in grouped(range(len(failed)), signs.__getitem__).items():
        own = search if sign.severity in _INEXACT else lenient
        found += [(sign, each) for each in _triggers(own, sign, mask_of(rows, len(failed)))]
    kept: list[tuple[Piece, Trigger]] = []
    for sign, trigger in sorted(found, key=lambda each: (-each[1].cases.bit_count(), each[0])):
        results = members_of(trigger.cases, failed)
        if host := next((piece for piece, its in kept if _explains(piece.sign, its, sign, trigger)), None):
            host.others += tuple(results)
        else:
            kept.append((Piece(op, sign, results, trigger.features, trigger.passes), trigger))
    return [piece for piece, _ in kept]


def _signs(failed: list[Result]) -> list[Sign]:
    """Where nearly every message is worded anew, the rare wordings say nothing, and the triggers decide."""
    signs = list(map(sign_of, failed))
    counts = Counter(signs)
    if len(counts) <= _MOST_SIGNS:
        return signs
    usual = {sign for sign, times in counts.most_common(_MOST_SIGNS) if times > 2}
    return [sign if sign in usual or sign.status == "fail" else Sign(sign.status) for sign in signs]


def _triggers(search: Search, sign: Sign, cases: int) -> list[Trigger]:
    """A sign that says much by itself is divided only on more than dtypes and data."""
    if sign.severity != "tolerance" and sign.detail != "changed_input":
        parts = search.divide(cases)
        if sign.severity == "precision":
            holds = any(part.paths for part in parts)
        else:
            holds = sign.status not in RAISED or all(part.specific for part in parts)
        if holds or len(parts) == 1:
            return parts
    return [search.trigger(cases)]


def _explains(sign: Sign, trigger: Trigger, other_sign: Sign, other: Trigger) -> bool:
    """One fault may give a wrong shape here and wrong values there, or word its error in two ways."""
    if sign.status != other_sign.status or sign == other_sign:
        return False
    if "tolerance" in (sign.severity, other_sign.severity) or other_sign.detail == "changed_input":
        return False
    if trigger.features and set(trigger.features) == set(other.features):
        return True
    if sign.status != "fail":
        return False
    if set(trigger.specific) & set(other.specific):
        return True
    if other.paths and severity_rank(other_sign.severity) < severity_rank(sign.severity):
        return False  # a mild fault must not hide a bad one that has a trigger of its own
    # An inaccuracy is gross where terms cancel.
    if {sign.severity, other_sign.severity} == {"precision", "values"} and not trigger.paths + other.paths:
        types = [{f.name for f in each.features if f.kind == "dtype"} for each in (trigger, other)]
        if types[0] & types[1]:
            return True
    is_inside = (other.cases & trigger.reach).bit_count() >= _NEARLY_ALL * other.cases.bit_count()
    return is_inside and trigger.certainty >= (0.5 if trigger.features else 0.75)
