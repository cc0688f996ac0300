"""Joins the shards of a run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from opcheck.records import Header, Result, Run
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
# Each machine has its own build of these, in a place of its own.
PROGRAM = "the program of "  # starts the name of a digest
_PYTHONS = ("python", "backend's python")
_PATHS = {"expect", "python"}


def merge(shards: list[Run]) -> Run:
    """The whole run. Raises `UsageError` for a missing, repeated, incomplete or mismatched shard."""
    by_number = _numbered(shards)
    first = by_number[1]
    _check_agreement(shards)
    results = _in_order(shards)
    time = min(shard.header.time for shard in shards)
    header = replace(
        first.header,
        id=new_run_id(datetime.fromisoformat(time)),
        time=time,
        shard=None,
        versions=_union([shard.header.versions for shard in shards]),
        digests=_union([shard.header.digests for shard in shards]),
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


def _check_agreement(shards: list[Run]) -> None:
    """Each fact is held against the first shard that states it."""
    options = sorted({name for shard in shards for name in shard.header.options} - _PATHS)
    stated: dict[str, tuple[Run, object]] = {}
    for shard in shards:
        for name, found in _facts(shard.header, options):
            first, wanted = stated.setdefault(name, (shard, found))
            if wanted != found:
                raise UsageError(
                    f"{shard.path} and {first.path} are shards of different runs: their {name} differs "
                    f"({found} and {wanted}). Run every shard with the same options, code and packages."
                )


def _facts(header: Header, options: list[str]) -> Iterator[tuple[str, object]]:
    yield from ((name.replace("_", " "), getattr(header, name)) for name in _MUST_AGREE)
    yield from ((f"{n} version", it) for n, it in header.versions.items() if n.split(" (")[0] not in _PYTHONS)
    yield from ((f"digest of {n}", it) for n, it in header.digests.items() if not n.startswith(PROGRAM))
    yield "use of --python", sorted(header.interpreters)
    if header.digests:  # a run of the first release records neither these nor its options
        yield from ((f"--{n.replace('_', '-')}", header.options.get(n, "the default")) for n in options)


def _union(tables: list[dict[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: "; ".join(sorted({table[name] for table in tables if name in table})) for name in names}
