"""What changed between two runs, or between two backends. Imports nothing heavy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from opcheck.analysis.claims import domains_run, profile_changes, vendor_domains
from opcheck.records import Result, Run, is_unloaded, shown_status
from opcheck.runs.digests import content_changed, of_first_release
from opcheck.statuses import CONCEDED, COUNTED, PROBLEMS, severity_label
from opcheck.support.errors import UsageError
from opcheck.support.text import count

Kind = Literal[
    "regression",
    "fix",
    "changed_failure",
    "unclaimed",
    "eased",
    "claimed",
    "not_loaded",
    "added",
    "removed",
    "changed_case",
]


@dataclass(frozen=True)
class Change:
    """One case in one variant. An added case has no `old`, and a removed one no `new`."""

    kind: Kind
    old: Result | None
    new: Result | None
    content_changed: bool = False  # the case itself is not the one that it was

    @property
    def result(self) -> Result:
        """The newer row of the two."""
        result = self.new or self.old
        assert result is not None
        return result

    @property
    def transition(self) -> str:
        """Such as "pass -> fail", or "fail (within the error model) -> fail (wrong values)"."""
        if self.old and self.new and _severity_changed(self.old, self.new):
            return " -> ".join(f"fail ({severity_label(r.severity)})" for r in (self.old, self.new))
        return " -> ".join(
            "eased" if result.eased else result.status for result in (self.old, self.new) if result
        )

    @property
    def is_given_up(self) -> bool:
        """Whether the profile now spares the backend this case, or some of what the spec asks in it."""
        is_spared = self.new is None or shown_status(self.new) in CONCEDED
        return is_spared and self.kind in ("regression", "unclaimed")

    @property
    def mark(self) -> str:
        """Warns that a regression may come from the case, and not from the backend."""
        if self.kind == "regression" and self.is_given_up:
            return "claim shrank"
        return "case changed" if self.content_changed and self.kind == "regression" else ""


@dataclass(frozen=True)
class Side:
    """One of the two runs, with only the results of the backends under comparison."""

    label: str  # as the user named it: a revision, a run id or a file
    run: Run
    backends: list[str]
    results: list[Result]


@dataclass(frozen=True)
class Diff:
    old: Side
    new: Side
    changes: list[Change]  # by backend, case and variant
    unchanged: int
    notes: list[str]  # sentences on what limits the comparison

    def of_kind(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]


def compare(
    old: Run,
    new: Run,
    *,
    labels: tuple[str, str] | None = None,
    backends: list[tuple[str, str]] | None = None,
) -> Diff:
    """Matches results by case and variant. `backends` pairs each old backend with a new one."""
    old_label, new_label = labels or (old.header.id, new.header.id)
    pairs = backends or _pair_backends(old, new)
    before = _side(old_label, old, [pair[0] for pair in pairs])
    after = _side(new_label, new, [pair[1] for pair in pairs])

    same_suite = old.header.suite == new.header.suite
    changes: list[Change] = []
    unchanged = uncompared = shared = 0
    for old_backend, new_backend in pairs:
        old_rows, new_rows = _rows(before, old_backend), _rows(after, new_backend)
        dropped = _dropped_domains(before, after, new_backend) if old_backend == new_backend else set()
        shared += len(old_rows.keys() & new_rows.keys())
        for key in sorted(old_rows.keys() | new_rows.keys()):
            was, now = old_rows.get(key), new_rows.get(key)
            if not (was and now) and not _absence_is_the_suites(
                new if was else old, old if was else new, key[1]
            ):
                uncompared += 1
            elif was and not now and was.status in COUNTED and dropped & vendor_domains(was):
                changes.append(Change("regression" if was.status == "pass" else "unclaimed", was, None))
            elif change := _change(was, now, same_suite):
                changes.append(change)
            else:
                unchanged += 1
        del old_rows, new_rows  # before the next backend's are made
    if not shared:
        raise UsageError(
            f"{old_label} and {new_label} have no case and variant in common, so nothing can be compared. "
            "Run both with the same suite, selection and variants."
        )
    return Diff(
        before,
        after,
        changes,
        unchanged,
        [*_claim_notes(before, after, changes), *_notes(before, after, uncompared)],
    )


def _pair_backends(old: Run, new: Run) -> list[tuple[str, str]]:
    before, after = old.header.backends, new.header.backends
    if common := [(backend, backend) for backend in after if backend in before]:
        return common
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    raise UsageError(
        f"the runs share no backend: one has {', '.join(before)}, the other {', '.join(after)}. "
        "Name the two to compare with --backend OLD,NEW."
    )


def _side(label: str, run: Run, backends: list[str]) -> Side:
    for backend in backends:
        if backend not in run.header.backends:
            raise UsageError(
                f"{label} has no results of {backend}, only of {', '.join(run.header.backends)}."
            )
    return Side(label, run, backends, [result for result in run.results if result.backend in backends])


def _rows(side: Side, backend: str) -> dict[tuple[str, str], Result]:
    return {(result.case, result.variant): result for result in side.results if result.backend == backend}


def _dropped_domains(old: Side, new: Side, backend: str) -> set[str]:
    """The vendor domains whose cases may have left the run with a change of profile."""
    if old.run.header.profiles.get(backend) == new.run.header.profiles.get(backend):
        return set()
    return domains_run(old.results, backend) - domains_run(new.results, backend)


def _absence_is_the_suites(lacking: Run, having: Run, variant: str) -> bool:
    """Whether `lacking` would have run the case if its suite held it."""
    header = lacking.header
    asked_for_it = not header.selection or header.selection == having.header.selection
    return lacking.complete and asked_for_it and not header.shard and variant in header.variants


def _change(old: Result | None, new: Result | None, same_suite: bool) -> Change | None:
    if old and new and (kind := _change_of_claim(old, new)):
        return Change(kind, old, new)
    if old and new and old.status == "pass" and new.status == "skipped" and new.phase:
        return Change("regression", old, new)  # the backend skipped it
    # Any other skipped case does not exist in that form.
    was = old if old and old.status in COUNTED else None
    now = new if new and new.status in COUNTED else None
    if was is None or now is None:
        return Change("added" if now else "removed", old, new) if was or now else None
    if is_unloaded(was) != is_unloaded(now):  # which says nothing about the backend
        return Change("not_loaded" if is_unloaded(now) else "added", was, now)
    changed = content_changed(was.digest, now.digest, same_suite=same_suite)
    if was.status != now.status and _is_regression(was, now):
        return Change("regression", was, now, changed)
    if changed:
        return Change("changed_case", was, now, changed)
    if was.status == now.status and not _severity_changed(was, now):
        return None
    return Change("fix" if now.status == "pass" else "changed_failure", was, now)


def _severity_changed(was: Result, now: Result) -> bool:
    """A run of the first release states none, which is no change."""
    return bool(was.severity and now.severity) and was.severity != now.severity


def _change_of_claim(old: Result, new: Result) -> Kind | None:
    """To give up a case that passed is a regression, or a smaller claim could hide any."""
    before, after = shown_status(old), shown_status(new)
    if (before == "pass" and after in CONCEDED) or (before, after) == ("eased", "unclaimed"):
        return "regression"
    if after == "unclaimed" and before in COUNTED:
        return "unclaimed"
    if after == "eased" and before in PROBLEMS:  # no fix: by the spec it still does not pass
        return "eased"
    if before == "unclaimed" and after in COUNTED:
        return "claimed"
    return "fix" if (before, after) == ("eased", "pass") else None


def _claim_notes(old: Side, new: Side, changes: list[Change]) -> Iterator[str]:
    for backend in (name for before, name in zip(old.backends, new.backends, strict=True) if before == name):
        if lost := [change for change in changes if change.result.backend == backend and change.is_given_up]:
            passed = sum(change.kind == "regression" for change in lost)
            size = count(len(lost), "case")
            yield f"The claim of {backend} shrank by {size}, of which {passed:,} had passed."
        before, after = (side.run.header.profiles.get(backend, {}) for side in (old, new))
        if differences := "; ".join(profile_changes(before, after)):
            yield f"In the profile of {backend}, {differences}."


def _is_regression(was: Result, now: Result) -> bool:
    """Of two rows whose statuses differ. The first release disputed wrong answers too."""
    if was.status == "disputed" and not of_first_release(was.digest):
        return now.status != "pass"
    return was.status == "pass"


def _notes(old: Side, new: Side, uncompared: int) -> list[str]:
    notes = [f"{side.label} is incomplete." for side in (old, new) if not side.run.complete]
    if uncompared:
        notes.append(f"Not compared, since only one of the runs covers them: {uncompared:,} results.")
    if old.run is new.run:
        return notes
    for side, other in ((old, new), (new, old)):
        if left_out := [
            b for b in side.run.header.backends if b not in side.backends + other.run.header.backends
        ]:
            notes.append(f"Not compared, since only {side.label} ran it: {', '.join(left_out)}.")
    before, after = old.run.header, new.run.header
    if before.seed != after.seed and None not in (before.seed, after.seed):
        notes.append(f"The seed went from {before.seed} to {after.seed}, so the cases hold other data.")
    for name, version in after.versions.items():
        if before.versions.get(name, version) != version:
            notes.append(f"{name} went from {before.versions[name]} to {version}.")
    return notes
