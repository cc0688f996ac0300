"""Chooses the few cases of a generated suite that `--quick` runs, by what they are likely to catch.

Nothing here may depend on the seed or the machine, so sums are exactly rounded and the earlier wins a tie.
"""

import heapq
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

_PROMISED = "promised"


class Need(NamedTuple):
    """A place where a fault may hide, such as one option in one dtype."""

    topic: str
    what: Hashable
    share: float = 1.0  # of its topic's worth


class Topic(NamedTuple):
    worth: float  # of each of its needs
    # Divides that by the root of their number: four times as many pairs hide about twice as many faults.
    is_shared: bool = False


def promised(what: Hashable) -> Need:
    """A need that the quick cases meet whatever it costs."""
    return Need(_PROMISED, what)


def worth_running(
    cases: Sequence[Mapping[Need, float]], topics: Mapping[str, Topic], importance: float
) -> Iterator[int]:
    """Places of cases, first the one that adds most, for as long as one adds at least 1.

    A case gives each need that it meets the chance that it shows a fault there. A need that is worth 1
    thus earns a sure case of its own, lesser ones must share, and a greater one earns a second try.
    """
    numbers: dict[Need, int] = {}  # which are much quicker to look up
    met = [{numbers.setdefault(need, len(numbers)): chance for need, chance in own.items()} for own in cases]
    left = _worths(list(numbers), topics, importance)

    def gain(place: int) -> float:
        return math.fsum([left[number] * chance for number, chance in met[place].items()])

    waiting = [(-gain(place), place) for place in range(len(cases))]
    heapq.heapify(waiting)
    while waiting and -waiting[0][0] >= 1:
        earlier, place = heapq.heappop(waiting)
        if (now := gain(place)) < -earlier:
            heapq.heappush(waiting, (-now, place))
            continue
        yield place
        for number, chance in met[place].items():
            left[number] *= 1 - chance


def _worths(needs: Sequence[Need], topics: Mapping[str, Topic], importance: float) -> list[float]:
    rates = {_PROMISED: 1.0}
    for name, topic in topics.items():
        total = math.fsum(need.share for need in needs if need.topic == name)
        rates[name] = importance * topic.worth / (math.sqrt(total) if topic.is_shared and total else 1)
    return [rates[need.topic] * need.share for need in needs]
