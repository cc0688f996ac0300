"""What an entry may ask of a case besides its name: operator, version, dtype, attributes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any

from opcheck.records import Result, strict_json
from opcheck.spec.domains import qualified_name
from opcheck.spec.spelling import spell_dtype
from opcheck.support.config import numbers_as_text, texts, words
from opcheck.support.errors import UsageError
from opcheck.support.ranges import parse_ranges

KEYS = ("op", "version", "dtype", "input_dtype", "attributes", "contains")
GIVEN, DEFAULT = "*", "default"  # an attribute is set away from its default, or is not

_as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Conditions:
    """All must hold, and each by any one of its values. An empty one always does."""

    ops: tuple[str, ...] = ()
    versions: str = ""  # such as "1-11,22"
    dtypes: tuple[str, ...] = ()  # of any input or output
    input_dtypes: tuple[str, ...] = ()  # of the first input
    attributes: tuple[tuple[str, str], ...] = ()  # each name with a value, as `spelt` gives it
    contains: tuple[str, ...] = ()  # operators among the nodes of a graph

    def __len__(self) -> int:
        return sum(map(bool, (self.ops, self.versions, self.dtypes, self.input_dtypes, self.contains))) + len(
            self.attributes
        )

    def fit_operator(self, result: Result) -> bool:
        return not self.ops or not _folded(self.ops).isdisjoint(_names(result.domain, result.op))

    def fit_types(self, result: Result) -> bool:
        """All but the details, so the answer is the same for many cases."""
        return (
            self.fit_operator(result)
            and (not self.versions or any((result.version or -1) in each for each in _ranges(self.versions)))
            and (not self.dtypes or any(name in self.dtypes for name in result.dtypes))
            and (not self.input_dtypes or result.dtype in self.input_dtypes)
        )

    def fit_details(self, result: Result) -> bool:
        if self.contains and _folded(self.contains).isdisjoint(map(str.lower, result.graph_ops)):
            return False
        return all(value in attribute_readings(result, name) for name, value in self.attributes)

    def as_table(self) -> dict[str, Any]:
        """As `parse_conditions` reads it."""
        table = {
            "op": one_or_list(self.ops),
            "version": int(self.versions) if self.versions.isdecimal() else self.versions,
            "dtype": one_or_list(self.dtypes),
            "input_dtype": one_or_list(self.input_dtypes),
            "attributes": {name: json.loads(value) for name, value in self.attributes},
            "contains": one_or_list(self.contains),
        }
        return {key: value for key, value in table.items() if value}


def parse_conditions(fields: Mapping[str, Any], where: str) -> Conditions:
    """Operators are not looked up, since a file may serve a plugin or a release of onnx that is not here."""
    ops, types, inner = (words(key, fields.get(key, []), where) for key in ("op", "dtype", "contains"))
    first_types = texts("input_dtype", fields.get("input_dtype", []), where)
    versions = numbers_as_text("version", fields.get("version", []), where).replace(" ", "")
    attributes = fields.get("attributes", {})
    if not isinstance(attributes, dict):
        raise UsageError(
            f'{where}: attributes is {attributes!r}, and must be a table such as {{ mode = "cubic" }}.'
        )
    for key, value in zip(KEYS, (ops, versions, types, first_types, attributes, inner), strict=True):
        if key in fields and not value:
            raise UsageError(f"{where}: {key} names nothing. Leave it out to mean any.")
    try:
        if versions:
            _ranges(versions)
        return Conditions(
            tuple(ops),
            versions,
            tuple(map(spell_dtype, types)),
            tuple(name for text in first_types for name in _first_types(text)),
            tuple(sorted((name, _wanted(name, value)) for name, value in attributes.items())),
            tuple(inner),
        )
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error


def attribute_readings(result: Result, name: str) -> tuple[str, ...]:
    """Each value in an entry that fits the case's attribute."""
    if name in result.attributes:
        return spelt(result.attributes[name]), spelt(GIVEN)
    default = _defaults(result.domain, result.op, result.version).get(name)
    return (spelt(DEFAULT),) if default is None else (spelt(default), spelt(DEFAULT))


def spelt(value: Any) -> str:
    """An attribute's value as JSON, in which 1, 1.0 and true are the same."""
    return _as_json(_plain(value))


def suite_key(suite: str) -> str:
    """What an entry calls a suite. A folder goes by its last name, as its path differs between machines."""
    return PurePath(suite.strip()).name.lower() or "."


def one_or_list(items: tuple[str, ...]) -> str | list[str]:
    return items[0] if len(items) == 1 else list(items)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    is_whole = isinstance(value, bool) or (
        isinstance(value, float) and abs(value) < 2**53 and value.is_integer()
    )
    return int(value) if is_whole else value


def _wanted(name: str, value: Any) -> str:
    if not all(
        isinstance(item, int | float | str) for item in (value if isinstance(value, list) else [value])
    ):
        raise UsageError(
            f"the attribute {name} is {value!r}, and must be a number, a text or a list of such."
        )
    return spelt(strict_json(value))


def _first_types(text: str) -> list[str]:
    """A first input that is no tensor has a type such as `seq(float32)`."""
    return [text.strip()] if "(" in text else [spell_dtype(name) for name in re.findall(r"[^,\s]+", text)]


@cache
def _ranges(versions: str) -> tuple[range, ...]:
    return parse_ranges(versions, "version", "a version")


@cache
def _folded(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(str.lower, names))


@cache
def _names(domain: str, op: str) -> frozenset[str]:
    """A vendor's operator goes by its full name, or a rule about ONNX's Gelu would excuse the vendor's."""
    return _folded((qualified_name(domain, op), domain or "ai.onnx"))


@cache
def _defaults(domain: str, op: str, version: int | None) -> Mapping[str, Any]:
    from opcheck.runner.cases.describe import default_attributes  # loads onnx
    from opcheck.spec import schemas

    return default_attributes(schemas.resolve(domain, op, version)) if version else {}
