"""Where a rewrite's faults hide in one recipe, and which graphs look there. That picks the quick ones."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.quick import Need, Topic, worth_running

_TOPICS = {"fact": Topic(1.0, is_shared=True), "pair": Topic(0.6, is_shared=True)}
_IMPORTANCE = 1e6  # so that a recipe's quota ends the choice, and not a graph's price
# Near misses that break a pattern plainly, and those that one check shared by all rewrites refuses.
# After any other the operators still match, and only a check of that very rewrite stops it.
_PLAIN_MISS = re.compile(r"fed|as_\w+")
_READERS = re.compile(r"also_output|read_\w+|shared")


class _Fact(NamedTuple):
    """One answer that a graph gives to a choice."""

    name: str
    label: str
    share: float  # how likely a rewrite is to get it wrong
    lets_fire: float  # the chance that a rewrite still applies, and so can show a fault in something else


def quick_places(recipe: Recipe, cases: Sequence[Case]) -> set[int]:
    """Among all the graphs of one recipe."""
    if (quota := _quota(recipe, len(cases))) in (0, len(cases)):
        return set(range(quota))
    facts = [list(_facts(recipe, case)) for case in cases]
    names = dict.fromkeys(fact.name for own in facts for fact in own)
    for own in facts:  # a fault may need one choice without another
        made = {fact.name for fact in own}
        own += [_Fact(name, "", 0.3, 1) for name in names if name not in made]
    chances = [
        {need: chance * (0.01 if case.standing == "self-only" else 1) for need, chance in _looks(own)}
        for case, own in zip(cases, facts, strict=True)
    ]
    return set(islice(worth_running(chances, _TOPICS, _IMPORTANCE), quota))


def with_every_start(cases: Sequence[Case]) -> list[Case]:
    """Makes one graph quick for each operator that starts some chain, and no quick one."""
    first = {case.choices[1]: case for case in reversed(cases)}
    started = {case.choices[1] for case in cases if case.quick}
    added = {case.name for start, case in first.items() if start not in started}
    return [replace(case, quick=True) if case.name in added else case for case in cases]


def _quota(recipe: Recipe, count: int) -> int:
    """A recipe has many graphs where optimisers have rules. It gets a sixth, and less if it has hundreds."""
    # Nearly every operator is in a chain that ends in Transpose.
    least = recipe.family != "chain" or recipe.facts[1] == "consumer=Transpose"
    return min(count, max(155 * count // (count + 900), least))


def _facts(recipe: Recipe, case: Case) -> Iterator[_Fact]:
    [(dtype, opset)] = re.findall(r"_([a-z0-9]+)_opset_?(\d+|latest)", case.name)
    # Most fusions exist for the usual type and the opsets that exporters write.
    if dtype != recipe.dtypes[0].name:
        yield _Fact("dtype", dtype, *((0.3, 0.3) if dtype == "bfloat16" else (0.7, 0.5)))
    yield _Fact("opset", opset, 0.3, 0.4 if opset == "latest" else 1)
    for choice in case.choices[1 + max(len(recipe.facts), 1) :]:  # after those that name the recipe
        name, _, label = choice.partition("=")
        if name == "near_miss":
            change = re.sub(r"^[^_]+_([a-z]_)?", "", label)  # at whichever node and operand
            share = 0.15 if _PLAIN_MISS.fullmatch(change) else 0.5 if _READERS.fullmatch(change) else 1
            yield _Fact(name, change, share, 0.4)
            yield _Fact(name, label, share / 2, 1)
        elif name == "setting":
            yield _Fact(name, label, 0.2, 0.85)
        else:
            yield _Fact(name, label, *((0.3, 0.4) if label == "fed" else (1, 0.92)))


def _looks(facts: Sequence[_Fact]) -> Iterator[tuple[Need, float]]:
    """The needs that one graph meets, each with its chance."""
    hindrances = [fact for fact in facts if fact.lets_fire < 1]

    def fires(*names: str) -> float:
        return 0.9 * math.prod(fact.lets_fire for fact in hindrances if fact.name not in names)

    for fact in facts:
        yield Need("fact", fact[:2], fact.share), fires(fact.name)
    for a, b in combinations(sorted(facts), 2):
        if a.name != b.name and (a.label or b.label):
            yield Need("pair", (a[:2], b[:2]), a.share * b.share), fires(a.name, b.name)
