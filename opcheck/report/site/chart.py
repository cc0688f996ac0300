"""Lays the trend of the scores out as charts."""

from dataclasses import dataclass

from opcheck.analysis.scores import column_title
from opcheck.analysis.trend import History, Point


@dataclass(frozen=True)
class Line:
    name: str
    dots: list[tuple[float, float, Point]]  # in percent of the plot, from its top left


@dataclass(frozen=True)
class Chart:
    suite: str
    lines: list[Line]
    levels: list[tuple[float, str]]  # the height and label of each grid line
    span: tuple[str, str]  # the first and last time


def charts(history: History) -> list[Chart]:
    """One for each suite in which some series has two runs. Runs are spaced evenly, in order of time."""
    found = []
    for suite in sorted({series[2] for series in history}, key=lambda name: (name != "onnx", name)):
        own = {series: points for series, points in history.items() if series[2] == suite}
        if max(map(len, own.values())) > 1:
            found.append(_chart(suite, own))
    return found


def _chart(suite: str, history: History) -> Chart:
    everything = [point for points in history.values() for point in points]
    runs = sorted({(point.header.time, point.header.id) for point in everything})
    lowest = min(point.share for point in everything)
    step = next(step for step in (1, 2, 5, 10, 15, 20, 25) if 100 - 4 * step <= lowest)

    def dot(point: Point) -> tuple[float, float, Point]:
        across = runs.index((point.header.time, point.header.id)) / max(1, len(runs) - 1)
        return round(100 * across, 2), round((100 - point.share) * 25 / step, 2), point

    lines = [
        Line(column_title(backend, variant), list(map(dot, points)))
        for (backend, variant, _), points in sorted(history.items())
    ]
    levels = [(25.0 * index, f"{100 - step * index}%") for index in range(5)]
    return Chart(suite, lines, levels, (runs[0][0], runs[-1][0]))
