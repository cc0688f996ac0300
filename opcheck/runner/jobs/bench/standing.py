"""Sums up how one backend's times stand against another's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from opcheck.runner.jobs.bench.measure import Row

SLOW = 0.8  # a speed-up below this is a gap, and not noise


@dataclass(frozen=True)
class Standing:
    ranked: list[tuple[float, Row]]  # each speed-up, the worst first
    mean: float  # geometric. An operator counts once, however many workloads it has.
    operators: int

    @property
    def slow(self) -> int:
        return sum(speedup < SLOW for speedup, _ in self.ranked)


def standing(rows: Sequence[Row], backend: str, baseline: str) -> Standing | None:
    """Over the rows that both ran."""
    pairs = [(row.timings[baseline].seconds, row.timings[backend].seconds, row) for row in rows]
    ranked = sorted(((base / own, row) for base, own, row in pairs if base and own), key=lambda pair: pair[0])
    by_operator = defaultdict(list)
    for speedup, row in ranked:
        by_operator[row.name if row.size == "model" else row.name.split()[0]].append(speedup)
    means = list(map(geometric_mean, by_operator.values()))
    return Standing(ranked, geometric_mean(means), len(means)) if ranked else None
