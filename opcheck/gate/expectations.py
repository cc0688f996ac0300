"""The expectations file: known failures, and which of them speaks for a result."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from opcheck.records import Result, Run, Status
from opcheck.runner.backends import parse_backends
from opcheck.statuses import COUNTED, FAULTS
from opcheck.support.case_names import Globs, as_pattern, is_glob, unescaped, without_stock_affixes
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.settings_file import parse_toml, read_text, with_known_keys
from opcheck.variant_table import stamped, unstamped, variant_names

FORMAT = 1
ANY = "*"

_KEYS = ("case", "exact", "backend", "variant", "status", "reason", "link")


@dataclass(frozen=True)
class Entry:
    """One `[[known]]` table."""

    case: str  # a name or a glob
    statuses: tuple[Status, ...]  # more than one for a flaky case
    backend: str = ANY
    variant: str = "base"
    reason: str = field(default="", compare=False)
    link: str = field(default="", compare=False)
    exact: bool = False  # `case` is one name, character for character

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.backend, self.variant

    def covers(self, backend: str, variant: str) -> bool:
        return self.backend in (ANY, backend) and self.variant in (
            ANY,
            variant,
            stamped(ANY, unstamped(variant)[1]),
        )


class Expectations:
    """Entries, indexed so that a look-up costs the same in a long file.

    An entry that spells one of `names` exactly fits that case alone, whatever else it could be read as.
    """

    def __init__(self, entries: Iterable[Entry], names: Collection[str] = ()) -> None:
        self.entries = list(entries)
        self._names = names
        self._by_exact_name: dict[str, list[Entry]] = defaultdict(list)
        self._by_lower_name: dict[str, list[Entry]] = defaultdict(list)
        self._by_glob: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            if (name := self._only_case(entry)) is not None:
                self._by_exact_name[name].append(entry)
                continue
            pattern = as_pattern(entry.case)
            for name in {pattern, entry.case.strip().lower()}:
                self._by_lower_name[name].append(entry)
            if is_glob(pattern):
                self._by_glob[pattern].append(entry)
        self._globs = Globs(self._by_glob)
        self._places = {id(entry): place for place, entry in enumerate(self.entries)}

    def in_suite_of(self, run: Run) -> "Expectations":
        return Expectations(self.entries, {*run.header.lookalikes, *(result.case for result in run.results)})

    def is_glob(self, entry: Entry) -> bool:
        return self._only_case(entry) is None and is_glob(entry.case)

    def _only_case(self, entry: Entry) -> str | None:
        if entry.exact:
            return entry.case
        spellings = (entry.case, entry.case.strip(), without_stock_affixes(entry.case.strip()))
        return next((name for name in spellings if name in self._names), None)

    def matching(self, result: Result) -> list[Entry]:
        """The entries that fit a result. The first speaks for it: names come first, then the narrowest."""
        name = result.case.lower()
        named = self._by_exact_name.get(result.case, []) + self._by_lower_name.get(name, [])
        globs = [e for glob in self._globs.fitting(name) for e in self._by_glob[glob] if e not in named]

        def breadth(entry: Entry) -> tuple[int, ...]:
            literal_length = len(as_pattern(entry.case).replace("*", ""))
            spelling = (result.case not in (entry.case, entry.case.strip()), entry not in named)
            openness = (entry.backend == ANY, entry.variant == ANY)
            return *spelling, -literal_length, *openness, entry.case != result.case, self._places[id(entry)]

        return sorted((e for e in named + globs if e.covers(result.backend, result.variant)), key=breadth)

    def entry_for(self, result: Result) -> Entry | None:
        return next(iter(self.matching(result)), None)


def allows(entry: Entry | None, status: Status) -> bool:
    """With no entry a case must pass, or be an erratum. A skipped case proves nothing either way."""
    return status not in COUNTED or (status in entry.statuses if entry else status not in FAULTS)


def read_expectations(path: Path) -> Expectations:
    if not path.exists():
        raise UsageError(
            f"the expectations file {path} does not exist. Add --update to write it from this run."
        )
    return Expectations(parse_entries(read_text(path), path))


def parse_entries(text: str, path: Path) -> list[Entry]:
    document = parse_toml(text, path)
    version = next((value for key, value in document.items() if key.lower() == "format"), FORMAT)
    if type(version) is not int or version < 1:
        raise UsageError(f"{path}: format is {version!r}. Write format = {FORMAT}.")
    if version > FORMAT:
        raise UsageError(
            f"{path} is in expectations format {version}, and this opcheck reads up to {FORMAT}. "
            "Upgrade opcheck to read it."
        )
    tables = with_known_keys(document, ("format", "known"), str(path)).get("known", [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise UsageError(f"{path}: start each entry with [[known]], in double brackets.")
    entries = [_parse_entry(table, path, number) for number, table in enumerate(tables, start=1)]
    first: dict[tuple[str, str, str], Entry] = {}
    for entry in entries:
        if first.setdefault(entry.key, entry).statuses != entry.statuses:
            raise UsageError(f"{path}: two entries for {entry.case} disagree on its status. Keep one.")
    return entries


def _parse_entry(table: dict[str, Any], path: Path, number: int) -> Entry:
    where = f"{path}, entry {number}" + (f" ({table['case']})" if "case" in table else "")
    fields = with_known_keys(table, _KEYS, where)
    for key in ("case", "status"):
        if not fields.get(key):
            raise UsageError(f"{where}: {key} is missing. Each entry needs a case and a status.")
    status, exact = fields.pop("status"), fields.pop("exact", False)
    if not isinstance(exact, bool):
        raise UsageError(f"{where}: exact must be true or false, without quotes, not {exact!r}.")
    for key, value in fields.items():
        if not isinstance(value, str):
            raise UsageError(f"{where}: {key} must be one text in quotes, not {value!r}.")
    statuses = status if isinstance(status, list) else [status]
    case, backend = fields["case"], fields.get("backend", ANY)
    variant, opset = unstamped(fields.get("variant", "base").strip())
    return Entry(
        case=unescaped(case) if exact else case,
        statuses=tuple(_choice("status", name, get_args(Status), where) for name in statuses),
        backend=_backend(unescaped(backend) if exact else backend, where),
        variant=stamped(_choice("variant", variant, (*variant_names(), ANY), where), opset),
        reason=fields.get("reason", ""),
        link=fields.get("link", ""),
        exact=exact,
    )


def _choice(key: str, value: Any, choices: tuple[Any, ...], where: str) -> Any:
    if (name := str(value).strip().lower()) not in choices:
        hint = did_you_mean(name, choices) or f" Choose from {', '.join(choices)}."
        raise UsageError(f"{where}: no {key} named {value!r}.{hint}")
    return name


def _backend(text: str, where: str) -> str:
    try:
        first, *others = [ANY] if text.strip() == ANY else parse_backends(text)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error
    if others:
        raise UsageError(f"{where}: an entry names one backend. Leave the key out to mean all of them.")
    return first
