"""The known failures, and which of them speaks for a result."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from opcheck.gate.entries import ANY, Entry, parse_entries
from opcheck.gate.outcome import outcomes
from opcheck.records import Result, Run, is_unloaded
from opcheck.statuses import FAULTS, ShownStatus
from opcheck.support.case_names import Globs, as_pattern, is_glob, without_stock_affixes
from opcheck.support.errors import UsageError
from opcheck.support.settings_file import read_text

_Place = tuple[int, str]  # of an entry in the file, with the one of its names or globs that fits


class Expectations:
    """Entries, indexed so that a look-up costs the same in a long file.

    An entry that spells one of `names` exactly fits that case alone, whatever else it could be read as.
    """

    def __init__(self, entries: Iterable[Entry], names: Collection[str] = ()) -> None:
        self.entries = list(entries)
        self._names = names
        self._by_exact_name: dict[str, list[_Place]] = defaultdict(list)
        self._by_lower_name: dict[str, list[_Place]] = defaultdict(list)
        self._by_glob: dict[str, list[_Place]] = defaultdict(list)
        self._nameless: list[_Place] = []
        self._by_types: dict[
            tuple[object, ...], list[_Place]
        ] = {}  # the nameless ones, filled as they are met
        for number, entry in enumerate(self.entries):
            for case in () if entry.is_claim else entry.cases:
                self._file(entry, (number, case))
        self._globs = Globs(self._by_glob)
        self._withholds = not all(entry.run for entry in self.entries)

    def _file(self, entry: Entry, place: _Place) -> None:
        case = place[1]
        if case == ANY and entry.conditions:
            self._nameless.append(place)
        elif (name := self._only_case(entry, case)) is not None:
            self._by_exact_name[name].append(place)
        else:
            pattern = as_pattern(case)
            for name in {pattern, case.strip().lower()}:
                self._by_lower_name[name].append(place)
            if is_glob(pattern):
                self._by_glob[pattern].append(place)

    def in_suite(self, suite: str, names: Collection[str]) -> "Expectations":
        return Expectations((entry for entry in self.entries if entry.is_for(suite)), names)

    def in_suite_of(self, run: Run) -> "Expectations":
        return self.in_suite(run.header.suite, {*run.header.lookalikes, *(r.case for r in run.results)})

    def is_wide(self, entry: Entry) -> bool:
        """Whether it may speak for more than one case."""
        return bool(entry.other_cases) or (self._only_case(entry, entry.case) is None and is_glob(entry.case))

    def _only_case(self, entry: Entry, case: str) -> str | None:
        if entry.exact:
            return case
        spellings = (case, case.strip(), without_stock_affixes(case.strip()))
        return next((name for name in spellings if name in self._names), None)

    def matching(self, result: Result) -> list[Entry]:
        """The entries that fit a result. The first speaks for it: names come first, then the narrowest."""
        name = result.case.lower()
        named = self._by_exact_name.get(result.case, []) + self._by_lower_name.get(name, [])
        globs = [place for glob in self._globs.fitting(name) for place in self._by_glob[glob]]
        places = [place for place in {*named, *globs} if self._fits_types(place, result)]
        places += self._nameless_for(result)
        places = [place for place in places if self.entries[place[0]].conditions.fit_details(result)]

        def breadth(place: _Place) -> tuple[int, ...]:
            entry, case = self.entries[place[0]], place[1]
            # The row of a case that was not run has this entry's status. Any other row is none of its doing.
            withheld = 0 if entry.run else -1 if result.status in entry.statuses else 1
            spelling = (result.case not in (case, case.strip()), place not in named, bool(entry.other_cases))
            literal_length = len(as_pattern(case).replace("*", ""))
            narrowness = (entry.count is None, -len(entry.conditions) - bool(literal_length), -literal_length)
            openness = (entry.backend == ANY, entry.variant == ANY, entry.suite == ANY)
            return withheld, *spelling, *narrowness, *openness, case != result.case, place[0]

        ordered = sorted(places, key=breadth) if len(places) > 1 else places
        return [self.entries[number] for number in dict.fromkeys(number for number, _ in ordered)]

    def _fits_types(self, place: _Place, result: Result) -> bool:
        entry = self.entries[place[0]]
        return entry.covers(result.backend, result.variant) and entry.conditions.fit_types(result)

    def _nameless_for(self, result: Result) -> list[_Place]:
        operator = result.backend, result.variant, result.domain, result.op
        if operator not in self._by_types:
            own = (p for p in self._nameless if self.entries[p[0]].conditions.fit_operator(result))
            self._by_types[operator] = list(own)
        key = (*operator, result.version, result.dtype, *result.dtypes)
        if key not in self._by_types:
            self._by_types[key] = [p for p in self._by_types[operator] if self._fits_types(p, result)]
        return self._by_types[key]

    def entry_for(self, result: Result) -> Entry | None:
        return next(iter(self.matching(result)), None)

    def is_surprise(self, result: Result) -> bool:
        return not is_unloaded(result) and not allows(self.entry_for(result), *outcomes(result))

    def withheld(self, result: Result) -> Result | None:
        """The row of a case that an entry says not to run. It has that entry's status, so no score gains."""
        for entry in self.matching(result) if self._withholds else ():
            if not entry.run:
                message = f"not run, as the expectations ask: {entry.reason}".removesuffix(": ")
                return replace(result, status=entry.statuses[0], message=message)
        return None


def allows(entry: Entry | None, *statuses: ShownStatus) -> bool:
    """With no entry a case must pass, or be an erratum. To skip a known failure hides no regression."""
    expected = set(entry.statuses if entry else ("pass", "disputed"))
    return set(statuses) <= (expected if expected.isdisjoint(FAULTS) else {*expected, "skipped"})


def read_expectations(path: Path) -> Expectations:
    if not path.exists():
        raise UsageError(
            f"the expectations file {path} does not exist. Add --update to write it from this run."
        )
    return Expectations(parse_entries(read_text(path), path))
