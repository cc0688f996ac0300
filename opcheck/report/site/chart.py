"""Lays the scores of one series out as a small chart."""

import math
from dataclasses import dataclass

from opcheck.analysis.trend import Point


@dataclass(frozen=True)
class Chart:
    dots: list[tuple[float, float, Point]]  # in percent of the plot, from its top left
    top: int  # the scores at the plot's edges, in percent
    bottom: int


def chart(points: list[Point]) -> Chart:
    """On an axis of its own, so that other series cannot flatten it. Runs are spaced evenly."""
    shares = [point.share for point in points]
    bottom = min(99, math.floor(min(shares)))
    top = max(bottom + 1, math.ceil(max(shares)))
    dots = [
        (
            round(100 * place / (len(points) - 1), 2),
            round(100 * (top - point.share) / (top - bottom), 2),
            point,
        )
        for place, point in enumerate(points)
    ]
    return Chart(dots, top, bottom)
