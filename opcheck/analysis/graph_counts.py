"""Counts the graphs that an optimiser changed, and what those that went wrong are charged to."""

from collections import Counter
from collections.abc import Iterator

from opcheck.analysis.scores import operator_name
from opcheck.records import Result, as_charged
from opcheck.support.text import count, first_few, one_line


def graph_lines(results: list[Result]) -> Iterator[str]:
    """Printable lines for one backend and variant."""
    if optimised := [result.rewritten for result in results if result.rewritten is not None]:
        yield f"The optimiser rewrote {sum(optimised):,} of {count(len(optimised), 'case')}."
    culprits = Counter(operator_name(as_charged(result)) for result in results if result.culprit)
    if culprits:
        names = [f"{name} ({n:,})" for name, n in sorted(culprits.items(), key=lambda it: (-it[1], it[0]))]
        graphs, listed = count(culprits.total(), "graph"), one_line(first_few(names, 6), 300)
        yield f"{graphs} charged to one node, which does not pass alone either: {listed}"
    if together := sum(bool(result.combination) for result in results):
        yield f"{count(together, 'graph')} charged to the combination: each node is right alone."
