"""Keeps a profile from dropping a vendor domain unseen. Its cases would leave the run, passes and all."""

from opcheck.analysis.claims import domains_run
from opcheck.analysis.scores import partial_reason
from opcheck.gate.conditions import Conditions, suite_key
from opcheck.gate.entries import ANY, Entry
from opcheck.records import Run


def claims_of(run: Run) -> list[Entry]:
    """An entry for each vendor domain that a backend with a profile ran in a generated suite."""
    header = run.header
    return [
        Entry(
            ANY,
            ("claimed",),
            backend,
            ANY,
            conditions=Conditions(ops=(domain,)),
            suite=suite_key(header.suite),
        )
        for backend in (header.profiles if header.seed is not None and not partial_reason(run) else ())
        for domain in sorted(domains_run(run.results, backend))
    ]


def dropped_claims(entries: list[Entry], run: Run) -> list[Entry]:
    return [
        entry
        for entry in entries
        if entry.is_claim and entry.is_for(run.header.suite) and not partial_reason(run)
        if any(
            entry.backend in (ANY, backend)
            and not domains_run(run.results, backend).issuperset(entry.conditions.ops)
            for backend in run.header.backends
        )
    ]
