"""What a profile claims of the spec, and so which cases its backend is spared."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opcheck.runner.backends.profiles import Profile
from opcheck.spec import dtypes, schemas
from opcheck.spec.domains import SHIPPED, is_onnx_domain, qualified_name, selecting_names
from opcheck.spec.dtypes import DType
from opcheck.spec.spelling import spell_dtype, spell_ops
from opcheck.support.config import numbers_as_text, texts, words
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.ranges import parse_ranges

Operator = tuple[str, str]  # its domain and its name

_DEFAULT_DOMAIN = "ai.onnx"


@dataclass(frozen=True)
class Claim:
    """None claims all. Operators are named as `--ops` names them."""

    opsets: tuple[range, ...] | None
    ops: frozenset[str] | None
    exclude_ops: frozenset[str]
    domains: frozenset[str] | None
    dtypes: frozenset[str] | None
    computes: Mapping[DType, DType]
    refusals: tuple[re.Pattern[str], ...]
    constant_shapes: bool

    def beyond(
        self, operators: Collection[Operator], opset: int | None, types: Iterable[str]
    ) -> Iterator[str]:
        """Each of a case's parts that is not claimed. `opset` is that of the default domain."""
        own_domains = set(filter(is_onnx_domain, self.domains or ()))
        for domain, op in sorted(operators):
            names = {*selecting_names(domain, op), domain or _DEFAULT_DOMAIN}
            if own_domains and is_onnx_domain(domain) and (domain or _DEFAULT_DOMAIN) not in own_domains:
                yield f"the domain {domain or _DEFAULT_DOMAIN}"
            elif names & self.exclude_ops or (self.ops is not None and not names & self.ops):
                yield qualified_name(domain, op)
        is_stamped = opset is not None and any(not domain for domain, _ in operators)
        if self.opsets is not None and is_stamped and not any(opset in each for each in self.opsets):
            yield f"opset {opset}"
        if self.dtypes is not None:
            yield from (name for name in types if name not in self.dtypes)

    def shipped_domains(self, by_default: Iterable[str]) -> frozenset[str]:
        """Those that it lists, or else those of the backend that it runs, and any that its `ops` name."""
        named = {domain for domain in SHIPPED for op in self.ops or () if f"{op}.".startswith(f"{domain}.")}
        return frozenset(by_default if self.domains is None else self.domains).union(named)


def read_claim(profile: Profile) -> Claim:
    """Raises `UsageError`."""
    table, where = profile.table, profile.where

    def listed(key: str) -> list[str] | None:
        names = words(key, table[key], where) if key in table else None
        if names == [] and key in ("ops", "dtypes"):
            raise UsageError(f"{where}: {key} names nothing. Leave it out to claim all.")
        return names

    ops, excluded, domains, types = map(listed, ("ops", "exclude_ops", "domains", "dtypes"))
    opsets = numbers_as_text("opsets", table["opsets"], where) if "opsets" in table else None
    refusals = texts("refusals", table.get("refusals", []), where)
    try:
        if not isinstance(constant_shapes := table.get("constant_shapes", False), bool):
            raise UsageError(f"constant_shapes is {constant_shapes!r}, and must be true or false.")
        return Claim(
            opsets=None if opsets is None else parse_ranges(opsets, "opsets"),
            ops=None if ops is None else _operators(ops),
            exclude_ops=_operators(excluded or []),
            domains=None if domains is None else frozenset(map(_domain, domains)),
            dtypes=None if types is None else frozenset(map(spell_dtype, types)),
            computes=_narrowings(table.get("computes", {})),
            refusals=tuple(map(_refusal, refusals)),
            constant_shapes=constant_shapes,
        )
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error


def _onnx_domains() -> set[str]:
    return {domain or _DEFAULT_DOMAIN for domain, _ in schemas.history()}


def _operators(names: list[str]) -> frozenset[str]:
    return frozenset(spell_ops(names, _onnx_domains()))


def _domain(name: str) -> str:
    known = {*SHIPPED, *_onnx_domains()}
    if name.lower() not in known:
        known |= {domain for domain, _ in schemas.custom_history()}
    if found := next((domain for domain in known if domain.lower() == name.lower()), None):
        return found
    raise UsageError(f"no domain named {name!r}.{did_you_mean(name, known)}")


def _narrowings(table: Any) -> dict[DType, DType]:
    if not isinstance(table, dict) or not all(isinstance(name, str) for name in table.values()):
        raise UsageError(f'computes is {table!r}, and must be a table such as {{ int64 = "int32" }}.')
    found: dict[DType, DType] = {}
    for pair in table.items():
        wide, narrow = (dtypes.BY_NAME[spell_dtype(name.strip())] for name in pair)
        is_alike = (wide.is_float and narrow.is_float) or (wide.is_integer and narrow.is_integer)
        if not is_alike or narrow.bits >= wide.bits or narrow.is_narrow:
            raise UsageError(
                f"computes has {wide} in {narrow}. It takes an integer type in a narrower one of 8 bits "
                "or more, or a float type in a narrower one of 16 bits or more."
            )
        if found.setdefault(wide, narrow) is not narrow:
            raise UsageError(f"computes has {wide} twice. Keep one.")
    return found


def _refusal(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UsageError(
            f"the refusal {text!r} is no regular expression: {error}. Put a backslash before a plain ( or [."
        ) from error
    if pattern.search(""):
        raise UsageError(f"the refusal {text!r} fits every message. Give the runtime's own words.")
    return pattern
