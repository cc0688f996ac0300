"""Which generated cases have expected values that a witness backs.

The operators that opcheck ships are looked up in standings.json, so that a score is the same whatever is
installed. `make standings` writes that table again. A plugin's operators go to the witnesses at hand.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.spec import dtypes
from opcheck.spec.domains import qualified_name
from opcheck.spec.dtypes import DType

TABLE = Path(__file__).with_name("standings.json")

Member = tuple[Draft, Case]

_WIDELY_IMPLEMENTED = (dtypes.FLOAT32, dtypes.INT64, dtypes.FLOAT64, dtypes.INT32)
_ATTEMPTS = 4  # dtypes tried for one group


@cache
def table() -> dict[str, dict[str, str]]:
    """By operator and standing, the groups, separated by spaces."""
    return json.loads(TABLE.read_bytes())


def is_shipped(domain: str, op: str) -> bool:
    return qualified_name(domain, op) in table()


def shipped_operators() -> list[tuple[str, str]]:
    """Known without importing them. The domain is empty for all of ONNX's own."""
    return [(domain, op) for domain, _, op in (name.rpartition(".") for name in table())]


def group_of(draft: Draft) -> str:
    """Equal for cases that share a version, arguments and options, and so the code behind their values."""
    kinds = ("option", "crossed", "form")
    options = [(choice.name, label) for choice, label in draft.made if choice.kind in kinds]
    picks = draft.picks
    chosen = sorted({pick for pick in options if pick[0] in picks})
    arguments = [sorted(names) for names in (draft.attributes, draft.inputs, draft.outputs)]
    facts = draft.version, chosen, arguments, [node.op_type for node in draft.nodes_before]
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def corroborated_groups(domain: str, op: str, members: Iterable[Member]) -> set[str]:
    if is_shipped(domain, op):
        return set(table()[qualified_name(domain, op)]["corroborated"].split())
    with Witnesses() as witnesses:
        return {group for group, agreed in ask(witnesses.agree, members).items() if agreed}


def ask(is_backed: Callable[[Case], bool], members: Iterable[Member]) -> dict[str, bool]:
    """For each group, whether a witness passes one of its ordinary cases."""
    groups = defaultdict(list)
    for draft, case in members:
        if case.data_sets and not case.undecided:
            groups[group_of(draft)].append((draft, case))
    return {group: any(map(is_backed, _representatives(own))) for group, own in groups.items()}


def _representatives(members: list[Member]) -> list[Case]:
    """A few cases in different dtypes. Special ones speak for a group only if it has no other."""
    usual = [member for member in members if member[0].is_ordinary]
    by_dtype: dict[DType, Case] = {}
    for draft, case in sorted(usual or members, key=lambda member: len(member[0].picks)):
        by_dtype.setdefault(draft.dtype, case)
    order = [dtype for dtype in dict.fromkeys([*_WIDELY_IMPLEMENTED, *by_dtype]) if dtype in by_dtype]
    return [by_dtype[dtype] for dtype in order[:_ATTEMPTS]]
