"""One line for each operator, derived from its results: what passes, and what sets the failures apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from opcheck.analysis.features import Code, Feature, Phrase, feature_table, mask_of, members_of
from opcheck.analysis.grid import sorted_dtypes, version_ranges
from opcheck.analysis.scores import grouped, operator_name, proves_cell, tally
from opcheck.analysis.triggers import Clause, separate
from opcheck.records import Phase, Result, is_verdict, shown_status
from opcheck.statuses import MEANINGS, RAISED, RANKS, ShownStatus
from opcheck.support.text import count

MAX_TERMS = 12
MAX_NAMES = 4

PHASES: dict[Phase | None, str] = {"prepare": "at import", "run": "at execution", "compare": "at execution"}
_KIND_ORDER = ("attribute", "port", "choice", "absence", "dtype", "variant", "version")

Outcome = tuple[ShownStatus, str]


@dataclass(frozen=True)
class Limit:
    """Features that only failing cases have."""

    features: tuple[Feature, ...]
    results: list[Result]
    outcomes: tuple[Outcome, ...]


@dataclass(frozen=True)
class OperatorStatus:
    op: str
    line: Phrase
    limits: list[Limit]


def outcome_of(result: Result) -> Outcome:
    return shown_status(result), PHASES.get(result.phase, "")


def describe(outcomes: Iterable[Outcome]) -> str:
    """Such as "wrong answer at execution", or "error or unsupported at import"."""
    ordered = sorted(set(outcomes), key=lambda outcome: (RANKS[outcome[0]], outcome[1]))
    by_phase = {phase: [MEANINGS[s].label for s, own in ordered if own == phase] for _, phase in ordered}
    return " or ".join(f"{' or '.join(labels)} {phase}".rstrip() for phase, labels in by_phase.items())


def operator_statuses(results: Iterable[Result]) -> list[OperatorStatus]:
    """For one backend's results, of any variants and suites."""
    by_operator = sorted(grouped(results, operator_name).items(), key=lambda item: item[0].lower())
    return [_operator_status(op, group) for op, group in by_operator]


def _operator_status(op: str, results: list[Result]) -> OperatorStatus:
    ran = list(filter(is_verdict, results))
    if not ran:
        is_unclaimed = any(result.status == "unclaimed" for result in results)
        return OperatorStatus(op, ("not claimed" if is_unclaimed else "no case exists in this form",), [])
    # The strongest kind of evidence makes the line, and the others are counted after it.
    kinds = grouped(ran, _evidence)
    main, *others = sorted(kinds)
    sentences, limits = _verdict(op, kinds[main])
    if main[1]:
        sentences.append((f"{main[1]} cases only",))
    for kind in others:
        counts = tally(kinds[kind]).claim
        if kind[1] == "disputed":
            sentences.append((count(counts.total, "disputed case"),))
        elif counts.passed < counts.total or kind[1] == "self-only" or not tally(kinds[main]).claim.passed:
            sentences.append((f"{counts.fraction} {kind[1]} cases pass",))
    whole = tally(result for result in results if result.eased or result.status == "unclaimed")
    for status in ("eased", "unclaimed"):
        if whole.counts[status]:
            sentences.append((f"{count(whole.counts[status], 'case')} {MEANINGS[status].label}",))
    return OperatorStatus(op, _join(sentences, "; "), limits)


def _evidence(result: Result) -> tuple[int, str]:
    if result.status == "disputed":
        return 3, "disputed"
    if result.standing == "self-only":
        return 2, "self-only"
    return (1, "expanded") if result.expanded else (0, "")


def _verdict(op: str, results: list[Result]) -> tuple[list[Phrase], list[Limit]]:
    passed = [result for result in results if result.status == "pass"]
    failed = [result for result in results if result.status != "pass"]
    if not passed:
        cases = "its only case fails" if len(failed) == 1 else f"none of {len(failed):,} cases passes"
        return [(f"{cases} ({describe(map(outcome_of, failed))})",)], []
    proven = list(filter(proves_cell, passed))
    versions = version_ranges(op, {result.version for result in proven if result.version is not None})
    types = ", ".join(sorted_dtypes(result.dtype for result in proven if result.dtype))
    sentences: list[Phrase] = [(words,) for words in (versions, types) if words]
    if not failed:
        whole = "its only case" if len(passed) == 1 else f"all {len(passed):,} cases"
        return [*sentences, (f"passes {whole}",)], []
    limits, loose = _limits(op, failed, passed)
    return [
        *sentences,
        ("passes except ", *_join(_exceptions(limits, loose, _hint(op, loose, passed)), "; ")),
    ], limits


def _limits(op: str, failed: list[Result], passed: list[Result]) -> tuple[list[Limit], list[Result]]:
    """The limits, and the failures that none of them accounts for."""
    table = feature_table(failed, passed, partial(version_ranges, op))
    failing = (1 << len(failed)) - 1
    messages = " ".join({result.message[:400] for result in failed}).lower()
    clauses = separate(table.masks, failing, table.everything & ~failing, messages)
    outcomes = list(map(outcome_of, failed))
    by_outcome = {
        outcome: mask_of((index for index, own in enumerate(outcomes) if own == outcome), len(failed))
        for outcome in dict.fromkeys(outcomes)
    }

    def outside(chosen: Iterable[Clause]) -> int:
        cases = failing
        for clause in chosen:
            cases &= ~clause.cases
        return cases

    def by_chance(clause: Clause) -> bool:
        """Few cases have it, while more fail in the same way with no feature to tell them by."""
        alike = sum(cases for cases in by_outcome.values() if cases & clause.cases) & outside(clauses)
        return clause.cases.bit_count() <= min(3, alike.bit_count()) * max(1, len(clause.features) - 1)

    while chance := next(filter(by_chance, clauses), None):
        clauses.remove(chance)
    # A clause is described by the cases that it alone accounts for, but no outcome may go unsaid.
    own = {c: c.cases & outside(other for other in clauses if other is not c) for c in clauses}
    said = {c: [outcome for outcome, cases in by_outcome.items() if cases & own[c]] for c in clauses}
    for outcome, cases in by_outcome.items():
        unsaid = cases & outside(clause for clause in clauses if outcome in said[clause])
        for clause in clauses:
            if unsaid & clause.cases:
                said[clause].append(outcome)
                unsaid &= ~clause.cases
    limits = [
        Limit(_in_order(c.features), members_of(c.cases, failed), tuple(sorted(said[c]))) for c in clauses
    ]
    return limits, members_of(outside(clauses), failed)


def _in_order(features: Iterable[Feature]) -> tuple[Feature, ...]:
    return tuple(sorted(features, key=lambda feature: (_KIND_ORDER.index(feature.kind), feature.phrase)))


def _hint(op: str, loose: list[Result], passed: list[Result]) -> Phrase:
    """What unexplained failures share and few passing cases have: a feature, or a word in their names."""
    if len({result.case for result in loose}) <= MAX_NAMES:
        return ()
    theirs = (1 << len(loose)) - 1
    shared = [
        ((mask >> len(loose)).bit_count(), feature.cost, (", all with ", *feature.phrase))
        for feature, mask in feature_table(loose, passed, partial(version_ranges, op)).masks.items()
        if mask & theirs == theirs and feature.kind != "absence"
    ]
    for word in set.intersection(*(set(result.case.split("_")) for result in loose)):
        others = sum(word in result.case.split("_") for result in passed)
        shared.append((others, 2.0, (", all named ", Code(f"*{word}*"))))
    others, _, phrase = min(shared, default=(0, 0.0, ()))
    return phrase if 4 * others <= len(passed) else ()


def _exceptions(limits: list[Limit], loose: list[Result], hint: Phrase) -> list[Phrase]:
    by_outcomes = grouped(limits, lambda limit: limit.outcomes)
    parts: list[Phrase] = []
    for outcomes in sorted(by_outcomes, key=lambda group: sorted(RANKS[s] for s, _ in group)):
        terms = _terms(by_outcomes[outcomes])
        if len(terms) > MAX_TERMS:
            terms[MAX_TERMS - 1 :] = [(f"{len(terms) - MAX_TERMS + 1} narrower combinations",)]
        parts.append((*_join(terms, ", "), f" ({describe(outcomes)})"))
    if loose:
        names: list[Phrase] = [(Code(name),) for name in sorted({result.case for result in loose})]
        size = count(len(names), "case")
        if len(names) > MAX_NAMES:
            names[MAX_NAMES - 1 :] = [(f"{len(names) - MAX_NAMES + 1:,} more",)]
        how = f" ({describe(map(outcome_of, loose))}): "
        parts.append((f"{size} that no feature sets apart", *hint, how, *_join(names, ", ")))
    return parts


def _terms(limits: list[Limit]) -> list[Phrase]:
    """Combinations that differ only in a dtype share one term. They come first, since "a, b in c" would
    read as if both were in c.
    """
    singles = [limit.features[0] for limit in limits if len(limit.features) == 1]
    types = sorted_dtypes(feature.name for feature in singles if feature.kind == "dtype")
    singles.sort(
        key=lambda f: (_KIND_ORDER.index(f.kind), types.index(f.name) if f.kind == "dtype" else 0, f)
    )
    shared: dict[tuple[Feature, ...], list[Feature]] = {}
    for limit in sorted(limits, key=lambda limit: -len(limit.results)):
        if len(limit.features) > 1:
            varying = next((f for f in limit.features if f.kind == "dtype"), limit.features[0])
            shared.setdefault(tuple(f for f in limit.features if f != varying), []).append(varying)
    return [_combination(*item) for item in shared.items()] + [feature.phrase for feature in singles]


def _combination(conditions: tuple[Feature, ...], choices: list[Feature]) -> Phrase:
    order = sorted_dtypes(feature.name for feature in choices)
    words = _join([f.phrase for f in sorted(choices, key=lambda f: order.index(f.name))], " or ")
    for position, condition in enumerate(conditions):
        link = " in " if condition.kind == "version" else " and " if position else " with "
        words = (*words, link, *condition.phrase)
    return words


def _join(phrases: Sequence[Phrase], separator: str) -> Phrase:
    return tuple(piece for phrase in phrases for piece in (separator, *phrase))[1:]


def blocked_by_dtype(results: list[Result], statuses: list[OperatorStatus]) -> dict[str, list[Result]]:
    """The cases that each dtype blocks, the most first.

    A dtype blocks a refused case if no case at all passes with it, or if it limits the case's operator.
    """
    refused = [result for result in results if shown_status(result) in RAISED]
    working = {name for result in results if result.status == "pass" for name in _dtypes(result)}
    blocked: dict[str, dict[int, Result]] = {}
    for result in refused if working else []:
        for name in _dtypes(result) - working:
            blocked.setdefault(name, {})[id(result)] = result
    for limit in (limit for status in statuses for limit in status.limits):
        if [feature.kind for feature in limit.features] in (["dtype"], ["dtype", "version"]):
            cases = {id(r): r for r in limit.results if r.status in RAISED}
            blocked.setdefault(limit.features[0].name, {}).update(cases)
    ordered = sorted(sorted_dtypes(blocked), key=lambda name: -len(blocked[name]))
    return {name: list(blocked[name].values()) for name in ordered if blocked[name]}


def _dtypes(result: Result) -> set[str]:
    return {*result.dtypes, result.dtype} if result.dtype else set(result.dtypes)
