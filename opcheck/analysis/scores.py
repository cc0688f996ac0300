"""What counts towards a score. Every output takes its numbers from here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from opcheck.records import Result, Run, is_unloaded, is_verdict, shown_status
from opcheck.spec.domains import is_onnx_domain, qualified_name
from opcheck.statuses import COUNTED, MEANINGS, ShownStatus, status_count
from opcheck.support.text import count, one_line

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Tally:
    """How many results have each status. Its figures are those of the spec."""

    counts: Counter[ShownStatus]

    def of(self, statuses: Iterable[ShownStatus]) -> int:
        return sum(self.counts[status] for status in statuses)

    @property
    def passed(self) -> int:
        return self.counts["pass"]

    @property
    def total(self) -> int:
        """What a backend does not claim counts as not passed."""
        return self.of(COUNTED) + self.counts["unclaimed"]

    @property
    def claim(self) -> "Tally":
        """The score of the claim, where this is that of the spec."""
        counts = Counter[ShownStatus]()
        for status, number in self.counts.items():
            if status != "unclaimed":
                counts["pass" if status == "eased" else status] += number
        return Tally(counts)

    @property
    def claims_less(self) -> bool:
        """Whether the two scores differ."""
        return bool(self.of(("unclaimed", "eased")))

    @property
    def worst(self) -> ShownStatus:
        return next((status for status in (*COUNTED, "unclaimed") if self.counts[status]), "skipped")

    @property
    def percent(self) -> str:
        """Rounded down, so that only a clean run reads 100%."""
        if not self.total:
            return "n/a"
        return "100%" if self.passed == self.total else f"{1000 * self.passed // self.total / 10:.1f}%"

    @property
    def fraction(self) -> str:
        return f"{self.passed:,} of {self.total:,}"

    @property
    def remainder(self) -> str:
        """All that did not pass, such as "2 wrong answers, 5 unsupported"."""
        present = (status for status in MEANINGS if status != "pass" and self.counts[status])
        return ", ".join(status_count(status, self.counts[status]) for status in present)


@dataclass(frozen=True)
class Score:
    scored: Tally  # ONNX operators, with official or corroborated expected values
    self_only: Tally  # nothing independent confirms the expected values
    custom: Tally  # operators of other domains

    def apart(self) -> list[tuple[str, Tally]]:
        """The tallies that are shown beside the score and never in it."""
        named = (("self-only", self.self_only), ("custom-domain", self.custom))
        return [(name, counts) for name, counts in named if counts.total or counts.counts["unloaded"]]

    def parts(self) -> list[tuple[str, Tally]]:
        """The score, which has no name, and those apart. An empty score gives way to them."""
        apart = self.apart()
        return apart if apart and self.scored.counts.keys() <= {"unloaded"} else [("", self.scored), *apart]

    def lines(self) -> Iterator[tuple[str, str, Tally]]:
        """The parts, each with its scope: "claim" and then "spec" where the score is two, or else none."""
        for name, counts in self.parts():
            if counts.claims_less and not name:
                yield from ((name, "claim", counts.claim), (name, "spec", counts))
            else:
                yield name, "", counts


def is_scored(result: Result) -> bool:
    return score_part(result) == "scored" and not is_unloaded(result)


def score_part(result: Result) -> str:
    if result.domain and not is_onnx_domain(result.domain):
        return "custom-domain"
    return "self-only" if result.standing == "self-only" else "scored"


def proves_cell(result: Result) -> bool:
    """An expanded case belongs to its operator, but the backend never sees that operator's node."""
    return not result.expanded and is_verdict(result)


def tally(results: Iterable[Result]) -> Tally:
    return Tally(Counter(map(shown_status, results)))


def score(results: Iterable[Result]) -> Score:
    parts = grouped(results, score_part)
    return Score(*(tally(parts.get(name, ())) for name in ("scored", "self-only", "custom-domain")))


def partial_reason(run: Run) -> str:
    """Why a run's numbers are not a score of the whole suite, or nothing if they are."""
    header = run.header
    reasons = [] if run.complete else ["incomplete run"]
    if header.shard:
        reasons.append(f"shard {header.shard}")
    for name, value in header.selection.items():
        shown = ",".join(map(str, value)) if isinstance(value, list) else value
        reasons.append(name if value is True else f"{name} {shown}")
    return "; ".join(reasons)


def operator_name(result: Result) -> str:
    return qualified_name(result.domain, result.op)


def column_name(result: Result) -> str:
    return column_title(result.backend, result.variant)


def column_title(backend: str, variant: str) -> str:
    return backend if variant == "base" else f"{backend} ({variant})"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def damage_lines(results: list[Result]) -> Iterator[str]:
    """One printable line for each backend whose earlier cases spoilt later ones, or that is flaky."""
    for backend, own in sorted(grouped((r for r in results if r.damage), lambda r: r.backend).items()):
        example = min(own, key=lambda result: (result.case, result.variant))
        yield (
            f"{one_line(backend)} damaged its process: {count(len(own), 'case')} went wrong there, and ran "
            f"again in a fresh one. For example, {one_line(example.case)}: {one_line(example.damage)}"
        )
    for backend, own in sorted(grouped((r for r in results if r.flaky), lambda r: r.backend).items()):
        example = min(own, key=lambda result: (result.case, result.variant))
        yield (
            f"{one_line(backend)} is flaky in {count(len(own), 'case')}, where a fresh process gave another "
            f"result. For example, {one_line(example.case)}: {example.status} or {example.flaky}"
        )
