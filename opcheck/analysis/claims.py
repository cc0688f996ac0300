"""What reports say of a backend's claim: the cases that break it, and how it differs between two runs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from opcheck.analysis.scores import grouped, operator_name
from opcheck.records import Header, Result
from opcheck.spec.domains import SHIPPED
from opcheck.support.text import count, first_few, one_line

_CLAIMING = ("opsets", "ops", "exclude_ops", "dtypes")  # a profile with none of these only names a backend
_SHOWN = (*_CLAIMING, "domains", "computes", "refusals", "constant_shapes")  # an option may be a secret


def broken_claims(results: list[Result], header: Header) -> Iterator[str]:
    """One printable line for each backend that refuses cases which it claims."""
    claiming = {name for name, table in header.profiles.items() if not table.keys().isdisjoint(_CLAIMING)}
    refused = (r for r in results if r.status == "unsupported" and r.backend in claiming)
    for backend, own in sorted(grouped(refused, lambda result: result.backend).items()):
        operators = [name for name, _ in Counter(map(operator_name, own)).most_common()]
        yield one_line(
            f"{backend} refused {count(len(own), 'case')} inside its claim: {first_few(operators, 6)}"
        )


def vendor_domains(result: Result) -> set[str]:
    """Those of the shipped domains that a backend must claim to get this case from a generated suite."""
    return SHIPPED.keys() & {result.domain, *(op.rpartition(".")[0] for op in result.graph_ops)}


def domains_run(results: list[Result], backend: str) -> set[str]:
    return {domain for result in results if result.backend == backend for domain in vendor_domains(result)}


def profile_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """A few words for each key that differs."""
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        if key not in _SHOWN:
            yield f"{key} changed"
        elif isinstance(before, list) and isinstance(after, list):
            for verb, one, other in (("lost", before, after), ("gained", after, before)):
                if items := [str(item) for item in one if item not in other]:
                    yield f"{key} {verb} {first_few(items, 6)}"
        else:
            yield f"{key} went from {_spelt(before)} to {_spelt(after)}"


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{wide} as {narrow}" for wide, narrow in value.items()]
    if isinstance(value, list):
        return first_few(list(map(str, value)), 6) or "none"
    return "unset" if value is None else str(value)
