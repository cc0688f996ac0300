"""Holds a run against its expectations."""

from opcheck.analysis.scores import partial_reason
from opcheck.gate.expectations import Entry, Expectations, allows
from opcheck.gate.outcome import Gate, Judged
from opcheck.records import NOTHING_JUDGED, Run, is_unloaded, judged_nothing
from opcheck.statuses import PROBLEMS

_OWN_FAULT = "opcheck could not"  # how the message starts where the case itself is not to blame


def check(run: Run, expectations: Expectations) -> Gate:
    expectations = expectations.in_suite_of(run)
    surprises, known, unloaded = [], [], []
    used: set[Entry] = set()
    for result in sorted(run.results, key=lambda r: (r.case, r.backend, r.variant)):
        entries = expectations.matching(result)
        used.update(entries)
        entry = next(iter(entries), None)
        judged = Judged(result, entry.statuses, entry.reason) if entry else Judged(result, ("pass",))
        allowed = allows(entry, result.status)
        if is_unloaded(result) and (not allowed or result.message.startswith(_OWN_FAULT)):
            unloaded.append(result)
        elif not allowed:
            surprises.append(judged)
        elif result.status in PROBLEMS:
            known.append(judged)
    surprises.sort(key=lambda judged: (judged.result.status == "pass", "pass" not in judged.expected))
    columns = set() if partial_reason(run) else {(result.backend, result.variant) for result in run.results}
    unused = [e.case for e in expectations.entries if e not in used and any(e.covers(*c) for c in columns)]
    return Gate(surprises, known, unused, _obstacle(run), unloaded)


def _obstacle(run: Run) -> str:
    if not run.complete:
        return "the run is incomplete"
    return NOTHING_JUDGED if judged_nothing(run) else ""
