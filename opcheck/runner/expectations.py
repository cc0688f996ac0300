"""The expectations file: known failures, and which of them speaks for a result."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args

from opcheck.errors import UsageError, did_you_mean
from opcheck.records import Result, Status, Variant
from opcheck.runner.backends import parse_backends
from opcheck.runner.selection import without_stock_affixes
from opcheck.settings_file import parse_toml, read_text, with_known_keys

FORMAT = 1
ANY = "*"

_KEYS = ("case", "backend", "variant", "status", "reason", "link")


@dataclass(frozen=True)
class Entry:
    """One `[[known]]` table."""

    case: str  # a name or a glob
    statuses: tuple[Status, ...]  # more than one for a flaky case
    backend: str = ANY
    variant: str = "base"
    reason: str = field(default="", compare=False)
    link: str = field(default="", compare=False)

    @property
    def is_glob(self) -> bool:
        return any(character in self.case for character in "*?[")

    @property
    def pattern(self) -> str:
        """The name in lower case, less the class and device that the stock runner adds."""
        return without_stock_affixes(self.case).lower()

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.backend, self.variant

    def covers(self, backend: str, variant: str) -> bool:
        return self.backend in (ANY, backend) and self.variant in (ANY, variant)


class Expectations:
    """Entries, indexed so that a look-up costs the same in a long file."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self._globs = [(entry, entry.pattern) for entry in self.entries if entry.is_glob]
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            for name in {entry.pattern, entry.case.lower()}:
                self._by_name[name].append(entry)

    def matching(self, result: Result) -> list[Entry]:
        """The entries that fit a result. The first speaks for it: names come first, then the narrowest."""
        name = result.case.lower()
        named = self._by_name.get(name, [])
        globs = [entry for entry, pattern in self._globs if fnmatchcase(name, pattern) and entry not in named]

        def breadth(entry: Entry) -> tuple[int, ...]:
            literal_length = len(entry.pattern.replace("*", ""))
            spelling = (entry.case != result.case, entry not in named)
            return *spelling, -literal_length, entry.backend == ANY, entry.variant == ANY

        return sorted((e for e in named + globs if e.covers(result.backend, result.variant)), key=breadth)

    def entry_for(self, result: Result) -> Entry | None:
        return next(iter(self.matching(result)), None)


def allows(entry: Entry | None, status: Status) -> bool:
    """With no entry a case must pass, or be an erratum. A skipped case proves nothing either way."""
    return status == "skipped" or status in (entry.statuses if entry else ("pass", "disputed"))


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
        if first.setdefault(entry.key, entry) != entry:
            raise UsageError(f"{path}: two entries for {entry.case} disagree on its status. Keep one.")
    return entries


def _parse_entry(table: dict[str, Any], path: Path, number: int) -> Entry:
    where = f"{path}, entry {number}" + (f" ({table['case']})" if "case" in table else "")
    fields = with_known_keys(table, _KEYS, where)
    for key in ("case", "status"):
        if not fields.get(key):
            raise UsageError(f"{where}: {key} is missing. Each entry needs a case and a status.")
    status = fields.pop("status")
    for key, value in fields.items():
        if not isinstance(value, str):
            raise UsageError(f"{where}: {key} must be one text in quotes, not {value!r}.")
    statuses = status if isinstance(status, list) else [status]
    return Entry(
        case=fields["case"].strip(),
        statuses=tuple(_choice("status", name, get_args(Status), where) for name in statuses),
        backend=_backend(fields.get("backend", ANY), where),
        variant=_choice("variant", fields.get("variant", "base"), (*get_args(Variant), ANY), where),
        reason=fields.get("reason", ""),
        link=fields.get("link", ""),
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
