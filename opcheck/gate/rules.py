"""Finds few rules that fit exactly the chosen results of one backend and variant, and none of the others.

A rule is grown from one case: it takes that case's features until it fits no other result, and then as many
more operators, versions and dtypes as it can. A greedy cover then picks among the rules. A set of cases is
an integer, with one bit for each case of an operator.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import and_, or_
from typing import Any

from opcheck.analysis.features import mask_of, places_of
from opcheck.analysis.scores import grouped, operator_name
from opcheck.gate.conditions import Conditions, attribute_readings
from opcheck.gate.entries import ANY
from opcheck.records import Result
from opcheck.support.case_names import as_pattern, escaped

LEAST_CASES = 3  # fewer are better named

_Key = tuple[str, str]  # the kind of a condition, and for an attribute its name
_Terms = Mapping[_Key, frozenset[Any]]  # each condition holds by any of its values
_Feature = tuple[_Key, Any]

_VERSION, _INPUT, _DTYPE, _GLOB = ((kind, "") for kind in ("version", "input_dtype", "dtype", "case"))
_CONTAINS = ("contains", "")
_LISTS = (_VERSION, _INPUT, _DTYPE, _CONTAINS)
_PLAIN_NAME = re.compile(r"[\w.()]+", re.ASCII)
_PLAIN_WORD = re.compile(r"[a-z][a-z0-9]*")
_LONGEST_VALUE = 24  # characters; a longer attribute is data, and tells a reader nothing
# What a name says is the weakest evidence of a cause.
_WEIGHTS = {
    "version": 1.0,
    "input_dtype": 1.0,
    "dtype": 1.01,
    "attribute": 0.98,
    "contains": 1.02,
    "case": 0.9,
}


@dataclass(frozen=True)
class Rule:
    globs: tuple[str, ...]
    conditions: Conditions
    results: list[Result]


class Table:
    """The results of one operator, with the set of those that have each feature."""

    def __init__(self, results: Iterable[Result]) -> None:
        self.results = sorted(results, key=lambda result: result.case)
        self.everything = (1 << len(self.results)) - 1
        self._names = [result.case.lower() for result in self.results]
        self._attributes = sorted({name for result in self.results for name in result.attributes})
        self._masks: dict[_Feature, int] = defaultdict(int)
        self.values: dict[_Key, list[Any]] = defaultdict(list)
        self._indexed = False

    def index(self) -> None:
        if self._indexed:
            return
        self._indexed = True
        for place, result in enumerate(self.results):
            for feature in self.features(result):
                self._masks[feature] |= 1 << place
        for key, value in sorted(self._masks):
            self.values[key].append(value)

    def features(self, result: Result) -> Iterator[_Feature]:
        if result.version:
            yield _VERSION, result.version
        yield from ((_DTYPE, name) for name in result.dtypes)
        yield from ((_CONTAINS, op) for op in dict.fromkeys(result.graph_ops) if _PLAIN_NAME.fullmatch(op))
        if result.dtype:
            yield _INPUT, result.dtype
        for name in filter(_PLAIN_NAME.fullmatch, self._attributes):
            for value in attribute_readings(result, name):
                if len(value) <= _LONGEST_VALUE and value.isascii() and "null" not in value:
                    yield ("attribute", name), value

    def having(self, key: _Key, value: Any) -> int:
        if key == _GLOB and (key, value) not in self._masks:
            text = value.strip("*")
            fits = str.__contains__ if value.endswith("*") else str.endswith
            fitting = (place for place, name in enumerate(self._names) if fits(name, text))
            self._masks[key, value] = mask_of(fitting, len(self._names))
        return self._masks.get((key, value), 0)

    def fitting(self, terms: _Terms) -> int:
        masks = (reduce(or_, (self.having(key, value) for value in values)) for key, values in terms.items())
        return reduce(and_, masks, self.everything)


def tables_of(results: Iterable[Result]) -> dict[str, Table]:
    return {op: Table(own) for op, own in sorted(grouped(results, operator_name).items())}


def find_rules(tables: Mapping[str, Table], chosen: Sequence[Result], across_operators: bool) -> list[Rule]:
    """`tables` hold every result that matters. Some of `chosen` may be left to name."""
    own = {id(result) for result in chosen}
    ops = [op for op in sorted(set(map(operator_name, chosen))) if _PLAIN_NAME.fullmatch(op)]
    targets = {}
    for op in ops:
        rows = tables[op].results
        targets[op] = _Target(tables[op], mask_of((k for k, r in enumerate(rows) if id(r) in own), len(rows)))
    candidates: dict[frozenset[tuple[_Key, frozenset[Any]]], list[str]] = {}
    for op, target in targets.items():
        for terms in target.candidates():
            candidates.setdefault(frozenset(terms.items()), []).append(op)
    pool: list[_Candidate] = []
    for items, found_in in candidates.items():
        terms = dict(sorted(items, key=lambda item: item[0]))
        travels = across_operators and _GLOB not in terms
        for group in [ops] if travels else [[op] for op in found_in]:
            pool.append((terms, {op: mask for op in group if (mask := targets[op].exactly(terms))}))
    return [_rule(terms, masks, targets) for terms, masks in _cover(pool, targets)]


class _Target:
    """The cases of one operator that rules are to fit."""

    def __init__(self, table: Table, wanted: int) -> None:
        table.index()
        self.table, self.wanted, self.unwanted = table, wanted, table.everything & ~wanted
        uses = Counter(glob for place in places_of(wanted) for glob in _globs(table.results[place].case))
        self._globs = {glob for glob, number in uses.items() if number >= 2}

    def exactly(self, terms: _Terms) -> int:
        """The cases that the terms fit, or none if they fit an unwanted one."""
        mask = self.table.fitting(terms)
        return 0 if mask & self.unwanted else mask

    def candidates(self) -> Iterator[_Terms]:
        """Enough to fit every case that can be told from the unwanted ones, in more ways than one."""
        for by_name in (False, True):
            left = self.wanted
            for place in places_of(self.wanted):
                if not left >> place & 1 or (terms := self._grown(place, left, by_name)) is None:
                    continue
                yield terms
                for order in (_LISTS, _LISTS[::-1]):
                    yield (wider := self._widened(terms, order))
                    left &= ~self.table.fitting(wider)

    def _grown(self, place: int, left: int, by_name: bool) -> _Terms | None:
        table, result = self.table, self.table.results[place]
        features = list(table.features(result))
        features += [(_GLOB, glob) for glob in _globs(result.case) if by_name and glob in self._globs]
        masks = {feature: table.having(*feature) for feature in features}
        if reduce(and_, masks.values(), self.unwanted):
            return None
        terms: dict[_Key, frozenset[Any]] = {}
        fitted = table.everything
        while wrong := (fitted & self.unwanted).bit_count():

            def gain(feature: _Feature, fitted: int = fitted, wrong: int = wrong) -> float:
                narrower = fitted & masks[feature]
                kept, still = (narrower & left).bit_count(), (narrower & self.unwanted).bit_count()
                before = (fitted & left).bit_count()
                sharper = math.log(kept / (kept + still)) - math.log(before / (before + wrong))
                return kept * sharper * _WEIGHTS[feature[0][0]]

            useful = [f for f in features if f[0] not in terms and fitted & self.unwanted & ~masks[f]]
            if not useful:
                return None
            key, value = max(useful, key=gain)
            terms[key], fitted = frozenset([value]), fitted & masks[key, value]
        return self._pruned(terms)

    def _pruned(self, terms: _Terms) -> _Terms:
        for key in list(terms):
            if self.exactly(fewer := {k: values for k, values in terms.items() if k != key}):
                terms = fewer
        return terms

    def _widened(self, terms: _Terms, order: Iterable[_Key]) -> _Terms:
        for key in (key for key in order if key in terms):
            rest = self.table.fitting({k: values for k, values in terms.items() if k != key})
            masks = {value: rest & self.table.having(key, value) for value in self.table.values[key]}
            terms = {
                **terms,
                key: frozenset(v for v, mask in masks.items() if mask and not mask & self.unwanted),
            }
        return self._pruned(terms)


_Candidate = tuple[_Terms, dict[str, int]]  # with the cases that it fits, by operator


def _cover(pool: list[_Candidate], targets: Mapping[str, _Target]) -> list[_Candidate]:
    """Takes the rule that fits the most cases not yet fitted, again and again."""
    left = {op: target.wanted for op, target in targets.items()}

    def rank(number: int) -> tuple[int, bool, int, int]:
        terms, masks = pool[number]
        size = sum((mask & left[op]).bit_count() for op, mask in masks.items())
        return -size, _GLOB in terms, len(terms), number

    heap = sorted(map(rank, range(len(pool))))
    taken: list[_Candidate] = []
    while heap and -heap[0][0] >= LEAST_CASES:
        stale = heapq.heappop(heap)
        if (fresh := rank(stale[-1])) != stale:
            heapq.heappush(heap, fresh)
            continue
        terms, masks = pool[stale[-1]]
        taken.append((terms, {op: mask for op, mask in masks.items() if mask & left[op]}))
        left.update({op: left[op] & ~mask for op, mask in masks.items()})
    for op in targets:  # later rules may have made an earlier one needless
        own = [masks for _, masks in taken if op in masks]
        for masks in own[::-1]:
            if not masks[op] & ~reduce(or_, (other.get(op, 0) for other in own if other is not masks), 0):
                del masks[op]
    return [(terms, masks) for terms, masks in taken if masks]


def _rule(terms: _Terms, masks: Mapping[str, int], targets: Mapping[str, _Target]) -> Rule:
    """It lists only the values that its cases have, so that it claims nothing of others."""
    results = [targets[op].table.results[place] for op, mask in masks.items() for place in places_of(mask)]

    def used(key: _Key) -> tuple[Any, ...]:
        values = sorted(terms.get(key, ()))
        return tuple(
            v for v in values if any(mask & targets[op].table.having(key, v) for op, mask in masks.items())
        )

    attributes = tuple((name, min(values)) for (kind, name), values in terms.items() if kind == "attribute")
    versions = ",".join(map(str, used(_VERSION)))
    conditions = Conditions(tuple(masks), versions, used(_DTYPE), used(_INPUT), attributes, used(_CONTAINS))
    return Rule(used(_GLOB) or (ANY,), conditions, results)


def _globs(name: str) -> list[str]:
    """Those of one, two or three words that fit a name, and that are read as they are written."""
    words = name.lower().split("_")[2:]  # past `test` and the operator
    found = []
    for start, length in product(range(len(words)), (1, 2, 3)):
        if (
            start + length <= len(words)
            and _PLAIN_WORD.fullmatch(words[start])
            and all(map(str.isalnum, words[start : start + length]))
        ):
            glob = "*_" + "_".join(words[start : start + length])
            found += [f"{glob}*", glob] if start + length == len(words) else [f"{glob}*"]
    return [glob for glob in dict.fromkeys(found) if as_pattern(glob) == escaped(glob) == glob]
