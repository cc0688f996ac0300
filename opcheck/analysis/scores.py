"""What counts towards a score. Every output takes its numbers from here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from opcheck.records import Result, Run, Status, is_unloaded, is_verdict
from opcheck.spec.domains import is_onnx_domain, qualified_name

Key = TypeVar("Key", bound=Hashable)

# Worst first: a wrong answer is silent, so it outranks a crash.
PROBLEMS: tuple[Status, ...] = ("fail", "crash", "timeout", "error", "unsupported", "disputed")
STATUSES: tuple[Status, ...] = ("pass", *PROBLEMS, "skipped")
LABELS: dict[Status, str] = {status: status for status in STATUSES} | {"fail": "wrong answer"}


@dataclass(frozen=True)
class Tally:
    """How many results have each status."""

    counts: Counter[Status]
    unloaded: int = 0  # cases that the backend never saw, which are in no count

    @property
    def passed(self) -> int:
        return self.counts["pass"]

    @property
    def total(self) -> int:
        """A skipped case does not exist in this form, so it is outside the denominator."""
        return self.counts.total() - self.counts["skipped"]

    @property
    def worst(self) -> Status:
        return next((status for status in (*PROBLEMS, "pass") if self.counts[status]), "skipped")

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
        """All that did not pass, such as "2 wrong answer, 5 unsupported"."""
        present = (status for status in STATUSES[1:] if self.counts[status])
        parts = [f"{self.counts[status]:,} {LABELS[status]}" for status in present]
        return ", ".join([*parts, f"{self.unloaded:,} not loaded"] if self.unloaded else parts)


@dataclass(frozen=True)
class Score:
    scored: Tally  # ONNX operators, with official or corroborated expected values
    self_only: Tally  # nothing independent confirms the expected values
    custom: Tally  # operators of other domains

    def apart(self) -> list[tuple[str, Tally]]:
        """The tallies that are shown beside the score and never in it."""
        named = (("self-only", self.self_only), ("custom-domain", self.custom))
        return [(name, counts) for name, counts in named if counts.total or counts.unloaded]


def is_scored(result: Result) -> bool:
    return _part(result) == "scored" and not is_unloaded(result)


def _part(result: Result) -> str:
    if not is_onnx_domain(result.domain):
        return "custom"
    return "self" if result.standing == "self-only" else "scored"


def proves_cell(result: Result) -> bool:
    """An expanded case belongs to its operator, but the backend never sees that operator's node."""
    return not result.expanded and is_verdict(result)


def tally(results: Iterable[Result]) -> Tally:
    counts = Counter(None if is_unloaded(result) else result.status for result in results)
    return Tally(Counter({status: n for status, n in counts.items() if status}), counts[None])


def score(results: Iterable[Result]) -> Score:
    parts = grouped(results, _part)
    return Score(*(tally(parts.get(name, ())) for name in ("scored", "self", "custom")))


def partial_reason(run: Run) -> str:
    """Why a run's numbers are not a score of the whole suite, or nothing if they are."""
    header = run.header
    reasons = [] if run.complete else ["incomplete run"]
    if header.shard:
        reasons.append(f"shard {header.shard}")
    for name, value in header.selection.items():
        reasons.append(f"{name} {','.join(map(str, value)) if isinstance(value, list) else value}")
    return "; ".join(reasons)


def operator_name(result: Result) -> str:
    return qualified_name(result.domain, result.op)


def column_name(result: Result) -> str:
    return result.backend if result.variant == "base" else f"{result.backend} ({result.variant})"


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)
