"""Decides how an expectations file must change to agree with a run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.analysis.messages import signature
from opcheck.analysis.scores import grouped, operator_name, partial_reason
from opcheck.gate.check import Match, matches, sizes
from opcheck.gate.conditions import Conditions, suite_key
from opcheck.gate.domains import claims_of, dropped_claims
from opcheck.gate.editing import NEW_FILE, rewritten
from opcheck.gate.entries import ANY, Entry, parse_entries
from opcheck.gate.expectations import Expectations, allows
from opcheck.gate.outcome import is_telling, outcome, outcomes
from opcheck.gate.rules import LEAST_CASES, find_rules, tables_of
from opcheck.records import Result, Run, as_charged, is_unloaded
from opcheck.runner.suites.suite import MODEL_PREFIX
from opcheck.statuses import CONCEDED, RAISED, RANKS, ShownStatus
from opcheck.support.case_names import escaped, reads_as_itself
from opcheck.support.errors import UsageError
from opcheck.support.files import lock_for, write_text
from opcheck.support.settings_file import read_text

Explain = Callable[[Result], str]  # gives the reason of a new entry
_Revised = dict[Entry, Entry | None]  # None for an entry that goes
_Notes = Mapping[int, tuple[str, str]]  # by a result's `id`, the reason and link that its new entry inherits

_EXAMPLE = "such as "  # starts the reason of a new rule


@dataclass(frozen=True)
class Update:
    added: list[Entry]
    changed: list[Entry]  # as they now read
    removed: list[Entry]


def update_file(path: Path, run: Run, explain: Explain) -> Update:
    if not run.complete:
        raise UsageError(f"the run is incomplete, so {path} was left as it was.")
    with lock_for(path):  # shards on one machine may update one file at once
        original = read_text(path) if path.exists() else NEW_FILE
        entries = parse_entries(original, path)
        revised, added = _changes(entries, run, explain)
        revised |= dict.fromkeys(dropped_claims(entries, run))
        added += [claim for claim in claims_of(run) if claim not in entries]
        if revised or added or not path.exists():
            text = rewritten(original.replace("\r\n", "\n"), entries, revised, added, path)
            text = text.replace("\n", "\r\n") if "\r\n" in original else text
            _check_reads_back(text, _kept(entries, revised) + added, path)
            write_text(path, text)
    changed = [new for new in revised.values() if new]
    return Update(added, changed, [old for old, new in revised.items() if new is None])


def _changes(entries: list[Entry], run: Run, explain: Explain) -> tuple[_Revised, list[Entry]]:
    is_whole = not partial_reason(run)
    expectations = Expectations(entries).in_suite_of(run)
    found = matches(run, expectations)
    dropped = _refuted_rules(expectations, found, run) if is_whole else set()
    notes = {id(r): _notes(own[0], r) for r, own in found if own and _is_updates_own(own[0])}
    revised = _revise(expectations, found, run, dropped)

    added: list[Entry] = []
    if revised:
        found = _matches(_kept(entries, revised), run)
    if is_whole and not run.header.suite.startswith(MODEL_PREFIX):
        columns = grouped(found, lambda match: (match[0].backend, match[0].variant))
        added = [e for own in columns.values() for e in _new_rules(own, expectations, run, notes, explain)]
    if added:
        found = _matches(_kept(entries, revised) + added, run)
    # A name outranks any wider entry.
    names = {id(r): _name(r, run, notes, explain) for r, own in found if _is_surprise(r, own)}
    fitted = sizes([match for match in found if id(match[0]) not in names])
    for entry in (entry for entry in entries if entry.count and entry not in revised and fitted[entry]):
        if fitted[entry] > (entry.count or 0) or (
            is_whole and _is_updates_own(entry) and fitted[entry] != entry.count
        ):
            revised[entry] = replace(entry, count=fitted[entry])
    return revised, [*(replace(entry, count=fitted[entry] or 1) for entry in added), *names.values()]


def _notes(rule: Entry, result: Result) -> tuple[str, str]:
    """What people wrote follows a rule's cases until they pass. An example of another status does not."""
    if outcome(result) in rule.statuses:
        return rule.reason, rule.link
    if outcome(result) == "pass":
        return "", ""
    return "" if rule.reason.startswith(_EXAMPLE) else rule.reason, rule.link


def _kept(entries: list[Entry], revised: _Revised) -> list[Entry]:
    return [new for entry in entries if (new := revised.get(entry, entry))]


def _matches(entries: list[Entry], run: Run) -> list[Match]:
    return matches(run, Expectations(entries).in_suite_of(run))


def _is_surprise(result: Result, entries: Sequence[Entry]) -> bool:
    return not is_unloaded(result) and not allows(entries[0] if entries else None, *outcomes(result))


def _check_reads_back(text: str, entries: list[Entry], path: Path) -> None:
    try:
        if Counter(parse_entries(text.encode().decode(), path)) != Counter(entries):
            raise UsageError("its entries would differ from those meant.")
    except (UsageError, UnicodeError) as error:
        raise UsageError(
            f"{path} was left as it was, since the update would not read back: {error}"
        ) from error


def _is_updates_own(entry: Entry) -> bool:
    """A rule such as `--update` writes, all of whose cases one whole run shows."""
    is_open = ANY in (entry.backend, entry.suite) or entry.variant.startswith(ANY)
    return bool(entry.count) and entry.run and not is_open


def _refuted_rules(expectations: Expectations, found: list[Match], run: Run) -> set[Entry]:
    """Those of its own that no longer fit exactly. Their cases get new ones, and not exceptions."""
    used, refuted = set[Entry](), set[Entry]()
    for result, entries in found:
        used.update(entries)
        # An entry for a flaky case or a hang stays an exception.
        if (
            entries
            and is_telling(result)
            and not result.flaky
            and entries[0].run
            and len(entries[0].statuses) == 1
        ):
            refuted.update(entry for entry in entries if not allows(entry, outcome(result)))
    return {
        entry
        for entry in filter(_is_updates_own, expectations.entries)
        if entry.backend in run.header.backends and entry.variant in run.header.variants
        if entry in refuted or entry not in used
    }


def _revise(expectations: Expectations, found: list[Match], run: Run, dropped: set[Entry]) -> _Revised:
    """The new form of each entry that the run refutes as a whole; None for one that is no longer needed."""
    seen: dict[Entry, set[tuple[ShownStatus, ...]]] = defaultdict(set)
    fallbacks: dict[Entry, set[Entry]] = defaultdict(set)
    untried: set[Entry] = set()  # these speak for a case that the backend never saw
    for result, entries in found:
        if is_unloaded(result):
            untried.update(entries[:1])
        elif is_telling(result) and entries:
            seen[entries[0]].add(outcomes(result))
            fallbacks[entries[0]].update(entry for entry in entries if entry != entries[0])

    is_partial = bool(partial_reason(run))
    ran_every_backend = {entry.backend for entry in expectations.entries} <= {ANY, *run.header.backends}
    revised: _Revised = dict.fromkeys(dropped)
    for entry, (statuses, *others) in seen.items():
        is_flaky = len(statuses) > 1
        speaks_for_more = (
            (expectations.is_wide(entry) and (is_partial or is_flaky))
            or (entry.backend == ANY and not ran_every_backend)
            or entry.variant.startswith(ANY)
            or entry in untried
        )
        if others or speaks_for_more or entry in dropped or not entry.run or allows(entry, *statuses):
            continue
        if is_flaky and not set(statuses).isdisjoint(entry.statuses):  # it has shown one more outcome
            statuses = tuple(status for status in RANKS if status in (*statuses, *entry.statuses))
        needless = allows(None, *statuses) and fallbacks[entry] <= dropped
        revised[entry] = None if needless else replace(entry, statuses=statuses)
    removed = {entry for entry, new in revised.items() if new is None}
    for entry, wider in fallbacks.items():
        is_exception = seen[entry] == {("pass",)} and set(entry.statuses) == {"pass"}
        if wider and wider <= removed and entry not in untried and is_exception:
            revised[entry] = None  # to entries that are gone
    return revised


def _new_rules(
    column: list[Match], expectations: Expectations, run: Run, notes: _Notes, explain: Explain
) -> Iterator[Entry]:
    """For the surprises of one backend and variant. Each has a count of 1, until all are in place."""
    backend, variant, suite = column[0][0].backend, column[0][0].variant, suite_key(run.header.suite)
    surprises = [
        result
        for result, entries in column
        if _is_surprise(result, entries) and not result.flaky
        if not entries
        or (expectations.is_wide(entries[0]) and not entries[0].count)  # or no rule outranks it
    ]
    if escaped(backend + suite) != backend + suite:
        return
    # A case with no verdict may fit any rule: if it ever gets one, the rule's count or status will tell.
    tables = tables_of(result for result, _ in column if is_telling(result) or is_unloaded(result))

    def entry(cases: Sequence[str], results: list[Result], conditions: Conditions) -> Entry:
        reason, link = notes.get(id(results[0]), ("", ""))
        return Entry(
            cases[0],
            outcomes(results[0]),
            backend,
            variant,
            reason or _reason(results, explain),
            link,
            other_cases=tuple(cases[1:]),
            suite=suite,
            count=1,
            conditions=conditions,
        )

    def kind(result: Result) -> tuple[str, ...]:
        return outcome(result), *notes.get(id(result), ("", ""))

    for (status, *_), alike in sorted(grouped(surprises, kind).items()):
        rules = find_rules(tables, alike, across_operators=status in (*RAISED, *CONCEDED))
        yield from (entry(rule.globs, rule.results, rule.conditions) for rule in rules)
        fitted = {id(result) for rule in rules for result in rule.results}
        rest = (result for result in alike if id(result) not in fitted and _is_plain(result, run))
        for _, results in sorted(grouped(rest, lambda r: operator_name(as_charged(r))).items()):
            if len(results) >= LEAST_CASES:
                yield entry(sorted(result.case for result in results), results, Conditions())


def _reason(results: list[Result], explain: Explain) -> str:
    """What the first of those says that most resemble each other."""
    if results[0].status == "pass":
        return ""
    alike = grouped(sorted(results, key=lambda result: result.case), lambda result: signature(result.message))
    return _EXAMPLE + explain(max(alike.values(), key=len)[0])


def _is_plain(result: Result, run: Run) -> bool:
    """Whether its name, as it is, fits this case alone."""
    is_printable = all(escaped(text) == text for text in (result.case, result.backend))
    return is_printable and reads_as_itself(result.case) and result.case not in run.header.lookalikes


def _name(result: Result, run: Run, notes: _Notes, explain: Explain) -> Entry:
    reason, link = notes.get(id(result), ("", ""))
    reason = reason or ("" if result.status == "pass" else explain(result))
    exact = not _is_plain(result, run)
    return Entry(result.case, outcomes(result), result.backend, result.variant, reason, link, exact)
