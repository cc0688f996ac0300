"""The entries of an expectations file, and how they are read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, get_args

from opcheck.gate.conditions import KEYS, Conditions, parse_conditions, suite_key
from opcheck.gate.outcome import Expected
from opcheck.runner.backends import parse_backends
from opcheck.spec.domains import SHIPPED
from opcheck.statuses import CONCEDED, FAULTS, Status
from opcheck.support.case_names import unescaped
from opcheck.support.config import texts
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.settings_file import parse_toml, with_known_keys
from opcheck.variant_table import stamped, unstamped, variant_names

FORMAT = 2
ANY = "*"

_TEXT_KEYS = ("backend", "variant", "suite", "reason", "link")
_KEYS = ("case", "exact", *KEYS, "status", "run", "count", *_TEXT_KEYS)


@dataclass(frozen=True)
class Entry:
    """One `[[known]]` table."""

    case: str  # a name or a glob
    statuses: tuple[Expected, ...]  # more than one for a flaky case
    backend: str = ANY
    variant: str = "base"
    reason: str = field(default="", compare=False)
    link: str = field(default="", compare=False)
    exact: bool = False  # `case` is one name, character for character
    other_cases: tuple[str, ...] = ()  # where `case` is a list
    conditions: Conditions = field(default_factory=Conditions)
    suite: str = ANY
    run: bool = True
    count: int | None = None  # the most cases that it may fit. `--update` owns such an entry

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.backend, self.variant

    @property
    def cases(self) -> tuple[str, ...]:
        return self.case, *self.other_cases

    @property
    def is_claim(self) -> bool:
        """It excuses no case, and only asks that a whole run holds cases of the vendor domain in its `op`."""
        return "claimed" in self.statuses

    @property
    def format(self) -> int:
        """The first that can hold it."""
        is_new = self.other_cases or self.conditions or self.suite != ANY or not self.run or self.count
        return 2 if is_new or set(self.statuses) & set(CONCEDED) else 1

    @property
    def title(self) -> str:
        """Enough to find it in the file."""
        table = {"case": self.case} if self.case != ANY else {}
        facts = (f"{key} {value}" for key, value in (table | self.conditions.as_table()).items())
        return ", ".join(facts).replace("'", "") if self.conditions else self.case

    def covers(self, backend: str, variant: str) -> bool:
        variants = (ANY, variant, stamped(ANY, unstamped(variant)[1]))
        return self.backend in (ANY, backend) and self.variant in variants

    def is_for(self, suite: str) -> bool:
        return self.suite in (ANY, suite_key(suite))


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
    backends_of = cache(parse_backends)  # which may read the config
    entries = [_parse_entry(table, path, number, backends_of) for number, table in enumerate(tables, start=1)]
    first: dict[tuple[object, ...], Entry] = {}
    for entry, table in zip(entries, tables, strict=True):
        # Two spellings of one path may each have their own history. The first of them speaks.
        path_as_typed = next((v for k, v in table.items() if k.lower() == "backend" and "./" in v), "")
        key = (*entry.key, entry.other_cases, entry.conditions, entry.suite, entry.run, path_as_typed)
        if first.setdefault(key, entry).statuses != entry.statuses:
            raise UsageError(f"{path}: two entries for {entry.title} disagree on its status. Keep one.")
    return entries


def _parse_entry(
    table: dict[str, Any], path: Path, number: int, backends_of: Callable[[str], list[str]]
) -> Entry:
    where = f"{path}, entry {number}" + (f" ({table['case']})" if isinstance(table.get("case"), str) else "")
    fields = with_known_keys(table, _KEYS, where)
    conditions = parse_conditions(fields, where)
    if not fields.get("case", conditions):
        raise UsageError(f"{where}: case is missing. Each entry needs a case, or one of {', '.join(KEYS)}.")
    if not (status := fields.get("status")):
        raise UsageError(f"{where}: status is missing. Each entry needs one.")
    _check_types(fields, where)
    exact, run, backend = fields.get("exact", False), fields.get("run", True), fields.get("backend", ANY)
    cases = texts("case", fields.get("case", ANY), where)
    case, *other_cases = map(unescaped, cases) if exact and "case" in fields else cases
    variant, opset = unstamped(fields.get("variant", "base").strip())
    names = status if isinstance(status, list) else [status]
    statuses = tuple(
        _choice("status", name, (*get_args(Status), "eased", "claimed"), where) for name in names
    )
    if not run and (len(statuses) > 1 or statuses[0] not in FAULTS):
        raise UsageError(
            f"{where}: a case that is not run is scored by its status. Give one of {', '.join(FAULTS)}."
        )
    if "claimed" in statuses and not (conditions.ops and SHIPPED.keys() >= set(conditions.ops)):
        raise UsageError(f"{where}: only a vendor domain is claimed. Give op as {' or '.join(SHIPPED)}.")
    return Entry(
        case=case,
        statuses=statuses,
        backend=_backend(unescaped(backend) if exact else backend, where, backends_of),
        variant=stamped(_choice("variant", variant, (*variant_names(), ANY), where), opset),
        reason=fields.get("reason", ""),
        link=fields.get("link", ""),
        exact=exact and "case" in fields,
        other_cases=tuple(other_cases),
        conditions=conditions,
        suite=suite_key(fields.get("suite", ANY)),
        run=run,
        count=fields.get("count"),
    )


def _check_types(fields: dict[str, Any], where: str) -> None:
    for key, value in fields.items():
        if key in ("exact", "run") and not isinstance(value, bool):
            raise UsageError(f"{where}: {key} must be true or false, without quotes, not {value!r}.")
        if key in (*_TEXT_KEYS, "case") and not isinstance(value, str | list if key == "case" else str):
            raise UsageError(f"{where}: {key} must be one text in quotes, not {value!r}.")
        if key == "count" and (type(value) is not int or value < 1):
            raise UsageError(f"{where}: count must be a whole number above 0, without quotes, not {value!r}.")


def _choice(key: str, value: Any, choices: tuple[Any, ...], where: str) -> Any:
    if (name := str(value).strip().lower()) not in choices:
        hint = did_you_mean(name, choices) or f" Choose from {', '.join(choices)}."
        raise UsageError(f"{where}: no {key} named {value!r}.{hint}")
    return name


def _backend(text: str, where: str, backends_of: Callable[[str], list[str]]) -> str:
    try:
        first, *others = [ANY] if text.strip() == ANY else backends_of(text)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error
    if others:
        raise UsageError(f"{where}: an entry names one backend. Leave the key out to mean all of them.")
    return first
