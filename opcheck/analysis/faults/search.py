"""Divides the failures of one operator that show alike by what triggers them.

A status line lists features that no passing case has. A fault need not show in every case that could show
it, so this search starts from the other side, with what all its cases have, and divides them only on good
evidence. Sets of cases are bit sets, as in `triggers`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from heapq import nlargest
from operator import or_

from opcheck.analysis.features import Code, Feature, Kind, feature_table, mask_of
from opcheck.records import Result

# How readily a reader takes each kind as the reason, where several fit.
_WEIGHTS: dict[Kind, float] = {
    "variant": 1.1,
    "attribute": 1.0,
    "choice": 0.97,
    "port": 0.95,
    "dtype": 0.95,
    "version": 0.8,
    "word": 0.7,
    "absence": 0.55,
}
_MOST_CONDITIONS = 3
_MOST_VALUES = 3  # in "a or b"
_MOST_PARTS = 8
_CANDIDATES = 6  # features that are tried as the start of a part
_CLASS_COST = 1.05
_SURE = 0.75  # the share of the cases with a trigger that must fail
_GENERATED = re.compile(r"test_[a-z\d]+_v\d+_")
_SUMMARY = re.compile(
    r"=(?:sparse )?(?:\w+\[[\d,]*\]|\d+ values|graph)$"
)  # of an attribute, and not its value
_NO_WORD = re.compile(r"test|expanded|(?:v|ver|opset)?\d+|b?float\d.*|u?int\d+|complex\d+|bool|string")
_SHAPE_CLASSES = {
    "large": re.compile("large|huge|layer"),
    "layer": re.compile("layer"),
    "high_rank": re.compile(r"rank([6-9]|\d\d)"),
}
_TYPE_CLASSES = {"signed integers": ("int",), "unsigned integers": ("uint",), "integers": ("int", "uint")}


Masks = dict[Feature, int]


def specific(features: tuple[Feature, ...]) -> list[Feature]:
    """Those that pick a path through the operator, unlike a dtype, a version or a default."""
    return [each for each in features if each.kind not in ("dtype", "version", "absence")]


def is_of_data(feature: Feature) -> bool:
    return feature.kind == "word" or (feature.kind == "choice" and feature.name in ("values", "shape"))


@dataclass(frozen=True)
class Trigger:
    """What all of some failures have, and few passes."""

    features: tuple[Feature, ...]  # the most telling first
    cases: int  # the failures
    reach: int  # all cases with these features
    passes: int  # how many of those pass

    @property
    def certainty(self) -> float:
        return self.cases.bit_count() / (self.cases.bit_count() + self.passes)

    @property
    def specific(self) -> list[Feature]:
        return specific(self.features)

    @property
    def paths(self) -> list[Feature]:
        """The specific features that are not about the data."""
        return [each for each in self.specific if not is_of_data(each)]


class Search:
    """Among the cases of one operator. The failures take the low bits."""

    def __init__(self, failed: list[Result], passed: list[Result]) -> None:
        table = feature_table(failed, passed, _spell_versions)
        self._failed = failed
        failing = (1 << len(failed)) - 1
        self._everything, self._passing = table.everything, table.everything & ~failing
        masks = table.masks | dict(_classes(table.masks)) | dict(_words(failed, passed))
        self._masks = {
            feature: mask
            for feature, mask in masks.items()
            if mask & failing and not _SUMMARY.search(feature.phrase[0])
        }
        # The words of names that people chose vary too freely to divide by.
        self._words_divide = bool(_GENERATED.match(failed[0].case))

    def forgiving(self, cases: int) -> "Search":
        """The same search, in which these failures count as passes."""
        search = copy(self)
        search._passing |= cases
        return search

    def divide(self, cases: int) -> list[Trigger]:
        whole = self.trigger(cases)
        if cases.bit_count() < 2 or whole.certainty >= _SURE or self._has_rare_feature(whole):
            return [whole]
        parts = self._parts(whole)
        left = cases & ~sum(part.cases for part in parts)
        shares = _by_subject(parts)
        if left.bit_count() * (4 if len(shares) > 1 else 10) > cases.bit_count():
            return [whole]
        # A stray failure goes to a part whose main feature it has, or else to the first.
        found = list(map(self.trigger, shares))
        for position, part in enumerate(found):
            stray = left & self._masks.get(part.features[0], 0) if part.features else 0
            found[position], left = replace(part, cases=part.cases | stray), left & ~stray
        return [replace(found[0], cases=found[0].cases | left), *found[1:]]

    def trigger(self, cases: int) -> Trigger:
        common = {feature: mask for feature, mask in self._masks.items() if mask & cases == cases}
        common |= self._alternatives(cases)
        first = self._failed[(cases & -cases).bit_length() - 1]
        # Where several fit equally well, the words of a case's name or of the backend decide.
        said = f"{first.case} {first.message if first.status != 'fail' else ''}".lower()
        costs = {f: f.cost**0.5 / _WEIGHTS[f.kind] - 0.1 * _is_named(f, said) for f in common}
        chosen = self._narrow(common, costs, {})
        if len(chosen) > 1:  # the widest start need not lead to the plainest end
            starts = nlargest(
                _CANDIDATES, common, key=lambda f: ((self._passing & ~common[f]).bit_count() / costs[f], f)
            )
            passes = (self._passing & self._all_of(chosen)).bit_count()
            tried = (self._narrow(common, costs, {start: common[start]}) for start in starts[1:])
            as_good = [each for each in tried if (self._passing & self._all_of(each)).bit_count() <= passes]
            chosen = min([chosen, *as_good], key=lambda each: round(sum(map(costs.__getitem__, each)), 6))
        reach = self._all_of(chosen)
        return Trigger(tuple(chosen), cases, reach, (reach & self._passing).bit_count())

    def _narrow(self, common: Masks, costs: dict[Feature, float], chosen: Masks) -> Masks:
        """Adds the feature that rules out the most passes, for as long as that is a third of them."""
        while common and len(chosen) < _MOST_CONDITIONS and (passes := self._passing & self._all_of(chosen)):
            best = max(common, key=lambda f: ((passes & ~common[f]).bit_count() / costs[f], f))
            if 3 * (passes & ~common[best]).bit_count() < passes.bit_count():
                break
            chosen = chosen | {best: common[best]}
        for feature in list(chosen):  # a later one may have made it needless
            others = {other: mask for other, mask in chosen.items() if other != feature}
            if not self._passing & self._all_of(others) & ~chosen[feature]:
                chosen = others
        return chosen

    def _all_of(self, masks: Masks) -> int:
        cases = self._everything
        for mask in masks.values():
            cases &= mask
        return cases

    def _has_rare_feature(self, trigger: Trigger) -> bool:
        masks = self._masks | self._alternatives(trigger.cases)
        shared = (masks[feature] & self._passing for feature in trigger.specific)
        return any(2 * passes.bit_count() <= self._passing.bit_count() for passes in shared)

    def _parts(self, whole: Trigger) -> list[Trigger]:
        """Sure triggers, the widest first, each with the failures that no earlier one has."""
        parts: list[Trigger] = []
        left = whole.cases
        starts = [
            (mask, (mask & self._passing).bit_count())
            for feature, mask in self._masks.items()
            if feature.kind != "absence" and (feature.kind != "word" or self._words_divide)
        ]
        while left and len(parts) < _MOST_PARTS:
            scores = {
                own: own.bit_count() ** 2 / (own.bit_count() + passes)
                for mask, passes in sorted(starts, key=lambda start: -start[1])
                if (own := mask & left)
            }
            tried = map(self.trigger, [left, *nlargest(_CANDIDATES, scores, key=scores.__getitem__)])
            sure = [t for t in tried if self._is_sure(t, whole)]
            if not sure:
                break
            parts.append(max(sure, key=lambda t: (t.cases.bit_count() * t.certainty, -len(t.features))))
            left &= ~parts[-1].cases
        return parts

    def _is_sure(self, trigger: Trigger, whole: Trigger) -> bool:
        """With enough conditions any case can be singled out, so each needs its support."""
        size, total = trigger.cases.bit_count(), whole.cases.bit_count()
        conditions = len(set(trigger.features) - set(whole.features))
        supported = size >= conditions * (1 + bool(trigger.passes)) and 25 * size >= total
        by_chance = whole.certainty
        told = trigger.certainty >= max(_SURE, (1 + by_chance) / 2) or (
            trigger.certainty >= max(1 / 3, 3 * by_chance) and self._has_rare_feature(trigger)
        )
        return bool(trigger.features) and supported and told

    def _alternatives(self, cases: int) -> dict[Feature, int]:
        """Such as "mode=linear or cubic", where a few values of one name hold all the cases between them."""
        by_name: dict[tuple[Kind, str], dict[str, int]] = defaultdict(dict)
        for feature, mask in self._masks.items():
            if mask & cases and len(feature.phrase) == 1:
                name, equals, value = feature.phrase[0].partition("=")
                if equals and (name != "shape" or feature.cost != _CLASS_COST):
                    by_name[feature.kind, name][value] = mask
                elif feature.kind == "dtype" and name.endswith(" input"):
                    by_name["dtype", ""][feature.name] = mask
        found = {}
        for (kind, name), values in by_name.items():
            either = reduce(or_, values.values())
            few = 1 < len(values) <= min(_MOST_VALUES, cases.bit_count() // 2)
            if few and either & cases == cases:
                words = " or ".join(sorted(values))
                found[Feature(kind, (Code(f"{name}={words}") if name else words,), name, 1.15)] = either
        return found


def _is_named(feature: Feature, said: str) -> bool:
    return feature.kind in ("attribute", "port") and len(feature.name) > 2 and feature.name.lower() in said


def _by_subject(parts: list[Trigger]) -> list[int]:
    """Joins parts that name the same attribute or input, and all that name none.

    One fault shows in several dtypes and with several kinds of data far more often than two faults do.
    """
    groups: list[tuple[set[str], int]] = []
    for part in parts:
        defaults = {each.name for each in part.features if each.kind == "absence"}
        names, cases = {each.name for each in part.paths} or {"", *defaults}, part.cases
        for group in [group for group in groups if group[0] & names]:
            groups.remove(group)
            names, cases = names | group[0], cases | group[1]
        groups.append((names, cases))
    return sorted((cases for _, cases in groups), key=int.bit_count, reverse=True)


def _spell_versions(run: list[int]) -> str:
    return f"versions {run[0]} to {run[-1]}" if len(run) > 1 else f"version {run[0]}"


def _classes(masks: dict[Feature, int]) -> Iterator[tuple[Feature, int]]:
    """Features that stand for several dtypes or shapes."""
    shapes = {f.phrase[0][6:]: mask for f, mask in masks.items() if f.kind == "choice" and f.name == "shape"}
    for label, pattern in _SHAPE_CLASSES.items():
        if own := [mask for name, mask in shapes.items() if pattern.match(name)]:
            yield Feature("choice", (Code(f"shape={label}"),), "shape", _CLASS_COST), reduce(or_, own)
    cells = {f.name: mask for f, mask in masks.items() if f.kind == "dtype" and f.phrase[0] != f.name}
    for words, prefixes in _TYPE_CLASSES.items():
        if len(own := [mask for name, mask in cells.items() if name.startswith(prefixes)]) > 1:
            yield Feature("dtype", (words,), words, _CLASS_COST), sum(own)


def _words(failed: list[Result], passed: list[Result]) -> Iterator[tuple[Feature, int]]:
    """Where cases state no choices, their names are all that tells of their data."""
    results = failed + passed
    if any(result.choices for result in results):
        return
    wanted = {word for result in failed for word in result.case.split("_") if not _NO_WORD.fullmatch(word)}
    having = defaultdict(list)
    for index, result in enumerate(results):
        for word in wanted.intersection(result.case.split("_")):
            having[word].append(index)
    for word in sorted(having):
        yield Feature("word", (Code(f"*{word}*"),), word), mask_of(having[word], len(results))
