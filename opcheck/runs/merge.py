"""Joins the shards of a run."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime

from opcheck.records import Result, Run
from opcheck.runs.store import new_run_id
from opcheck.support.errors import UsageError

# Hardware may differ from machine to machine; what was tested may not.
_MUST_AGREE = (
    "suite",
    "suite_digest",
    "seed",
    "selection",
    "backends",
    "variants",
    "commit",
    "dirty",
    "profiles",
)


def merge(shards: list[Run]) -> Run:
    """The whole run. Raises `UsageError` for a missing, repeated, incomplete or mismatched shard."""
    by_number = _numbered(shards)
    first = by_number[1]
    for shard in shards:
        _check_agreement(first, shard)
    results = _in_order(shards)
    time = min(shard.header.time for shard in shards)
    header = replace(
        first.header,
        id=new_run_id(datetime.fromisoformat(time)),
        time=time,
        shard=None,
        versions=_union([shard.header.versions for shard in shards]),
        hardware=_union([shard.header.hardware for shard in shards]),
    )
    return Run(header, results, complete=True)


def _in_order(shards: list[Run]) -> list[Result]:
    """By backend, variant and case."""
    columns: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for shard in shards:
        for result in shard.results:
            column = columns[result.backend, result.variant]
            if result.case in column:
                raise UsageError(
                    f"{result.case} is in more than one shard. Run them again with one opcheck release."
                )
            column[result.case] = result
    return [column[case] for _, column in sorted(columns.items()) for case in sorted(column)]


def _numbered(shards: list[Run]) -> dict[int, Run]:
    by_number: dict[int, Run] = {}
    count = _position(shards[0])[1]
    for shard in shards:
        number, own_count = _position(shard)
        if own_count != count:
            raise UsageError(
                f"{shard.path} is shard {number}/{own_count}, but {shards[0].path} is one of {count}. "
                "Split every shard the same way."
            )
        if number in by_number:
            raise UsageError(
                f"shard {number}/{count} is given twice: {by_number[number].path} and {shard.path}."
            )
        if not shard.complete:
            raise UsageError(f"{shard.path} is incomplete. Run --shard {number}/{count} again.")
        by_number[number] = shard
    if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in by_number]:
        raise UsageError(f"missing shard {', '.join(missing)}. Give the run files of all {count} shards.")
    return by_number


def _position(shard: Run) -> tuple[int, int]:
    number, _, count = (shard.header.shard or "").partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise UsageError(f"{shard.path} is not a shard. `opcheck run --shard I/N` makes one.")
    return int(number), int(count)


def _check_agreement(first: Run, shard: Run) -> None:
    ours, theirs = first.header, shard.header
    facts = [(name, getattr(ours, name), getattr(theirs, name)) for name in _MUST_AGREE]
    # A workflow pins Python loosely, and each machine has its own build.
    packages = {name: version for name, version in ours.versions.items() if name != "python"}
    facts += [(f"{name} version", v, theirs.versions.get(name, v)) for name, v in packages.items()]
    for name, wanted, found in facts:
        if wanted != found:
            raise UsageError(
                f"{shard.path} and {first.path} are shards of different runs: their {name.replace('_', ' ')} "
                f"differs ({found} and {wanted}). Run every shard with the same options, code and packages."
            )


def _union(tables: list[dict[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: "; ".join(sorted({table[name] for table in tables if name in table})) for name in names}
