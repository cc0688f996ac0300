"""Finds the smallest set of features that failing cases have and no passing case has.

Sets of cases are integers used as bit sets. A clause is one feature, or a few that must occur together.
"""

from dataclasses import dataclass
from itertools import combinations

from opcheck.analysis.features import Feature

_SEARCH_STEPS = 400  # of the exact search; past them the best cover so far stands
_TRIPLE_FEATURES = 24  # triples are tried only among this many features
_MOST_CLAUSES = 300  # the widest; choosing among them takes the square of their number


@dataclass(frozen=True)
class Clause:
    features: tuple[Feature, ...]
    cases: int
    cost: float


def separate(masks: dict[Feature, int], failing: int, passing: int, messages: str) -> list[Clause]:
    """The cheapest clauses that together match every failing case that any clause can match."""

    def single(feature: Feature) -> Clause:
        # Where two features fit equally well, the backend's own words decide.
        named = len(feature.name) > 2 and feature.name.lower() in messages
        return Clause((feature,), masks[feature], feature.cost - 0.05 * named)

    singles = _cheapest_of_each([single(feature) for feature, mask in masks.items() if mask & failing])
    mixed = [clause for clause in singles if clause.cases & passing]
    candidates = [clause for clause in singles if not clause.cases & passing]
    if not any(clause.cases == failing for clause in candidates):
        candidates += _joint(mixed, 2, passing)
        if left := failing & ~_union(candidates):
            likeliest = sorted(mixed, key=lambda clause: -(clause.cases & left).bit_count())
            candidates += [c for c in _joint(likeliest[:_TRIPLE_FEATURES], 3, passing) if c.cases & left]
    if len(candidates) > _MOST_CLAUSES:
        candidates = sorted(_cheapest_of_each(candidates), key=lambda c: -c.cases.bit_count())[:_MOST_CLAUSES]
    return _cover(_undominated(candidates))


def _union(clauses: list[Clause]) -> int:
    cases = 0
    for clause in clauses:
        cases |= clause.cases
    return cases


def _cheapest_of_each(clauses: list[Clause]) -> list[Clause]:
    ordered = sorted(clauses, key=lambda clause: (clause.cost, clause.features))
    return list({clause.cases: clause for clause in reversed(ordered)}.values())[::-1]


def _joint(mixed: list[Clause], size: int, passing: int) -> list[Clause]:
    found = []
    for parts in combinations(mixed, size):
        cases = parts[0].cases & parts[1].cases & parts[-1].cases
        if not cases or cases & passing:
            continue
        features = tuple(part.features[0] for part in parts)
        # With enough conditions any case can be singled out, so a long or negative clause needs more support.
        if cases.bit_count() >= size - 1 + sum(feature.kind == "absence" for feature in features):
            found.append(Clause(features, cases, sum(part.cost for part in parts)))
    return found


def _undominated(clauses: list[Clause]) -> list[Clause]:
    kept: list[Clause] = []
    for clause in sorted(_cheapest_of_each(clauses), key=lambda c: (c.cost, -c.cases.bit_count())):
        if all(clause.cases & ~other.cases for other in kept):
            kept.append(clause)
    return kept


def _greedy(candidates: list[Clause]) -> list[Clause]:
    chosen: list[Clause] = []
    left = _union(candidates)
    while left:
        chosen.append(max(candidates, key=lambda clause: (clause.cases & left).bit_count() / clause.cost))
        left &= ~chosen[-1].cases
    for clause in sorted(chosen, key=lambda clause: clause.cases.bit_count()):
        if not clause.cases & ~_union([other for other in chosen if other is not clause]):
            chosen.remove(clause)
    return chosen


def _cover(candidates: list[Clause]) -> list[Clause]:
    """Branch and bound, starting from the greedy cover."""
    best = _greedy(candidates)
    bound = sum(clause.cost for clause in best)
    widest_first = sorted(candidates, key=lambda clause: -clause.cases.bit_count())
    stack: list[tuple[list[Clause], float, int]] = [([], 0.0, _union(candidates))]
    for _ in range(_SEARCH_STEPS):
        if not stack:
            break
        chosen, cost, left = stack.pop()
        if cost >= bound - 1e-9:
            continue
        if not left:
            best, bound = chosen, cost
            continue
        first = left & -left
        options = [clause for clause in widest_first if clause.cases & first and cost + clause.cost < bound]
        stack += [([*chosen, clause], cost + clause.cost, left & ~clause.cases) for clause in options[::-1]]
    return best
