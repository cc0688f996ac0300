"""Holds a run against its expectations."""

from collections import Counter
from collections.abc import Iterable

from opcheck.analysis.scores import partial_reason
from opcheck.gate.domains import dropped_claims
from opcheck.gate.entries import Entry
from opcheck.gate.expectations import Expectations, allows
from opcheck.gate.outcome import Gate, Judged, is_telling, outcome, outcomes
from opcheck.records import NOTHING_JUDGED, Result, Run, is_unloaded, judged_nothing
from opcheck.statuses import PROBLEMS

Match = tuple[Result, list[Entry]]  # the entries that fit it, of which the first speaks for it

_OWN_FAULT = "opcheck could not"  # how the message starts where the case itself is not to blame


def check(run: Run, expectations: Expectations) -> Gate:
    expectations = expectations.in_suite_of(run)
    surprises, known, unloaded = list[Judged](), list[Judged](), list[Result]()
    found = matches(run, expectations)
    for result, entries in found:
        entry = next(iter(entries), None)
        allowed = allows(entry, *outcomes(result))
        if is_unloaded(result) and (not allowed or result.message.startswith(_OWN_FAULT)):
            unloaded.append(result)
        elif not allowed or result.status in PROBLEMS:
            judged = Judged(result, entry.statuses, entry.reason) if entry else Judged(result, ("pass",))
            (known if allowed else surprises).append(judged)
    surprises.sort(key=lambda judged: (outcome(judged.result) == "pass", "pass" not in judged.expected))
    used = {id(entry) for _, entries in found for entry in entries}
    columns = set() if partial_reason(run) else {(result.backend, result.variant) for result in run.results}
    unused = [
        entry.title
        for entry in expectations.entries
        if id(entry) not in used and not entry.is_claim and any(entry.covers(*column) for column in columns)
    ]
    outgrown = [
        f"{entry.title}: {size:,} cases, and its count is {entry.count:,}"
        for entry, size in sizes(found).items()
        if entry.count and size > entry.count
    ]
    return Gate(surprises, known, unused, _obstacle(run, expectations), unloaded, outgrown)


def matches(run: Run, expectations: Expectations) -> list[Match]:
    results = sorted(run.results, key=lambda r: (r.case, r.backend, r.variant))
    return [(result, expectations.matching(result)) for result in results]


def sizes(found: Iterable[Match]) -> Counter[Entry]:
    """For each entry with a count, the most cases that it excuses in one backend and variant."""
    by_column = Counter(
        (entry, result.backend, result.variant)
        for result, entries in found
        if entries and entries[0].count and is_telling(result)
        for entry in entries
        if entry.count and outcome(result) in entry.statuses
    )
    most = Counter[Entry]()
    for (entry, *_), size in by_column.items():
        most[entry] = max(most[entry], size)
    return most


def _obstacle(run: Run, expectations: Expectations) -> str:
    if not run.complete:
        return "the run is incomplete"
    for entry in dropped_claims(expectations.entries, run):
        domains = ", ".join(entry.conditions.ops)
        return f"the run has no case of {domains}. Claim it in the profile again, or run with --update"
    return NOTHING_JUDGED if judged_nothing(run) else ""
