"""Says that a backend damaged its process, in the one line that every output shares."""

from collections.abc import Iterator

from opcheck.analysis.scores import grouped
from opcheck.records import Result
from opcheck.support.text import count, one_line


def damage_lines(results: list[Result]) -> Iterator[str]:
    """One printable line for each backend whose earlier cases spoilt later ones."""
    for backend, own in sorted(grouped((r for r in results if r.damage), lambda r: r.backend).items()):
        example = min(own, key=lambda result: (result.case, result.variant))
        yield (
            f"{one_line(backend)} damaged its process: {count(len(own), 'case')} went wrong there, and ran "
            f"again in a fresh one. For example, {one_line(example.case)}: {one_line(example.damage)}"
        )
