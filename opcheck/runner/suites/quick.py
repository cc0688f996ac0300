"""Chooses the few cases of a generated suite that `--quick` runs, by what they cover."""

import heapq
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from opcheck.runner.cases.case import Case

# What a case covers, each with how ill the case suits it. Only the cases that suit it best count.
Covers = Mapping[Any, int]


def with_quick(cases: Sequence[Case], covers: Sequence[Covers], most: int | None = None) -> list[Case]:
    """The cases, of which those that cover the most are marked. `covers` must not depend on the seed."""
    chosen = set(islice(covering(covers), most))
    return [replace(case, quick=True) if place in chosen else case for place, case in enumerate(cases)]


def covering(cases: Sequence[Covers]) -> Iterator[int]:
    """Places of cases that cover it all between them: first the one that adds most, or the earlier."""
    best: dict[Hashable, int] = {}
    for covers in cases:
        for need, misfit in covers.items():
            best[need] = min(misfit, best.get(need, misfit))
    offers = [{need for need, misfit in covers.items() if misfit == best[need]} for covers in cases]
    left, waiting = set(best), [(-len(offer), place) for place, offer in enumerate(offers)]
    heapq.heapify(waiting)
    while left:
        promised, place = heapq.heappop(waiting)
        offers[place] &= left
        if len(offers[place]) < -promised:
            heapq.heappush(waiting, (-len(offers[place]), place))
        else:
            left -= offers[place]
            yield place
