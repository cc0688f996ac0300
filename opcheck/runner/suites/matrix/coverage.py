"""Where faults hide in an operator, and which of its matrix cases look there. That picks the quick ones."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from opcheck.runner.suites.matrix.choices import Cell
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.quick import Need, Topic, promised, worth_running
from opcheck.spec import dtypes, schemas

_FORMS = re.compile("rerun|other_operands|dynamic|stored_(?:shapes|weights|operands)|stated|blank")
_SIZES = {"large": 1, "stretched": 1, "layer": 1, "huge": 2}  # a size shows the faults of lesser ones too
_VACANT = ("empty", "scalar", "ones")  # shapes that leave an option little to do
_TELLING = ("close", "big", "extremes", "limits", "past_float16")  # of a detour through a narrower type

# These set how many quick cases there are.
_TOPICS = {
    "dtype": Topic(1.5),
    "dtype, values": Topic(2.5),
    "version, argument": Topic(1.2),
    "version, new option": Topic(1.0),
    "shape": Topic(1.3),
    "size": Topic(1.3),
    "dtype, option": Topic(2.0, is_shared=True),
    "dtype, size": Topic(0.5, is_shared=True),
    "values": Topic(3.0, is_shared=True),
    "values, option": Topic(1.0, is_shared=True),
    "option": Topic(4.0, is_shared=True),
    "option, option": Topic(5.0, is_shared=True),
    "version, option": Topic(2.0, is_shared=True),
    "version, values": Topic(0.5, is_shared=True),
    "shape, option": Topic(1.5, is_shared=True),
}
# How likely a dtype is to have a kernel of its own, or to be computed in another type.
_DTYPES = {
    **dict.fromkeys(dtypes.BY_NAME, 0.1),
    **dict.fromkeys(("float32", "float16", "float64", "int64"), 1.0),
    **dict.fromkeys(("int32", "bfloat16"), 0.7),
    **dict.fromkeys(("uint64", "uint8", "int8", "bool", "string"), 0.5),
    "uint32": 0.35,
}


@dataclass(frozen=True)
class Candidate:
    drafts: Sequence[Draft]  # of its runs
    suffix: str  # names its deployed form
    is_scored: bool

    @property
    def shape(self) -> str:
        resized = re.search(r"rank\d|stretched_\d", self.suffix)
        return resized[0] if resized else self.drafts[0].picks.get("shape", "")


class _Option(NamedTuple):
    name: str
    label: str
    is_set: bool


def quick_places(candidates: Sequence[Candidate]) -> set[int]:
    """Among all the cases of one operator."""
    if not candidates:
        return set()
    drafts = sorted((draft for each in candidates for draft in each.drafts), key=lambda draft: -draft.version)
    since = {option: draft.version for draft in drafts for option in _options(draft)}
    added = {(version, option) for option, version in since.items() if version > drafts[-1].version}
    scored = {need for each in candidates if each.is_scored for need in _promises(each)}
    chances = [
        dict.fromkeys(_promises(each), 1.0) | _chances(each, added)
        if each.is_scored
        else dict.fromkeys(set(_promises(each)) - scored, 1.0)
        for each in candidates
    ]
    return set(worth_running(chances, _TOPICS, _importance(drafts[0].cell)))


def _importance(cell: Cell) -> float:
    """The standard's older operators are those that most models use, and that most runtimes tune."""
    if cell.schema.domain:
        return 0.36
    return 0.9 if schemas.versions("", cell.schema.name)[0].since_version <= 11 else 0.67


def _promises(candidate: Candidate) -> Iterator[Need]:
    """Each version, dtype family, form and option. Options come in the lead dtype, as runtimes have it."""
    forms = _FORMS.findall(candidate.suffix) + ["rerun"] * (len(candidate.drafts) > 1)
    forms += ["rank"] * candidate.shape.startswith("rank")
    for draft in candidate.drafts:
        held: list[Hashable] = [draft.version, _family(draft.dtype.name), *forms]
        if not candidate.shape.startswith(_VACANT):
            options = [option for option in _options(draft) if option.is_set]
            held += options + [("lead", option) for option in options if draft.cell.is_lead]
        yield from map(promised, held)


def _options(draft: Draft) -> list[_Option]:
    """With those left at their default, since a fault may need one option without another."""
    return [
        _Option(choice.name, label if choice.kind == "crossed" else _family(label), label != choice.labels[0])
        for choice, label in draft.made
        if choice.kind not in ("shape", "edge")
    ]


def _family(label: str) -> str:
    """That of a dtype's name. Any other label stays as it is."""
    if not (dtype := dtypes.BY_NAME.get(label)):
        return label
    return "narrow" if dtype.is_narrow else "integer" if dtype.is_integer else dtype.kind


def _chances(candidate: Candidate, added: set[tuple[int, _Option]]) -> dict[Need, float]:
    """A runtime that lacks the version or the dtype shows nothing, so the usual ones count for more."""
    cell, found = candidate.drafts[0].cell, dict[Need, float]()
    has_version = 1 if cell.is_exported or cell.is_latest else 0.85 if cell.schema.since_version > 6 else 0.6
    has_dtype = 1 if cell.is_lead else 0.8
    for draft in candidate.drafts:
        for need, chance in _looks(draft, candidate.shape, added):
            chance *= 1 if need.topic.startswith("version") else has_version
            chance *= 1 if need.topic.startswith("dtype") else has_dtype
            found[need] = max(chance, found.get(need, 0))
    return found


def _looks(draft: Draft, shape: str, added: set[tuple[int, _Option]]) -> Iterator[tuple[Need, float]]:
    """The needs that one run meets, each with its chance."""
    edge, version, dtype, options = (
        draft.picks.get("values"),
        draft.version,
        draft.dtype.name,
        _options(draft),
    )
    kernel, weight = _kernel(draft)
    # One thing may hide another: options the arithmetic, special values an option, a vacant shape both.
    filled = 0.1 if shape.startswith(_VACANT) else 1.0
    of_arithmetic = filled * math.prod(_leaves(option) for option in options if option.is_set)
    of_option = filled * (0.6 if edge else 0.9)

    yield Need("dtype", kernel, weight), of_arithmetic * (0.8 if edge else 0.95)
    if edge:
        is_telling = edge in _TELLING or (edge, dtype) == ("long", "float16") or draft.cell.is_lead
        yield Need("dtype, values", (kernel, edge), weight * (1 if is_telling else 0.25)), of_arithmetic
        yield Need("values", edge), of_arithmetic
        yield Need("version, values", (version, edge)), of_arithmetic
    if size := next((size for name, size in _SIZES.items() if shape.startswith(name)), 0):
        yield from ((Need("size", least), of_arithmetic) for least in range(size))
        yield Need("dtype, size", kernel, weight), of_arithmetic
    if shape:
        is_implied = shape.startswith(("rank5", "stretched", "large", "huge"))  # by a higher rank, or a size
        yield Need("shape", shape, 0.2 if is_implied else 1), 0.6 if edge else 1
    for option in options:
        share = 1.0 if option.is_set else 0.5
        yield Need("option", option, share), of_option * (1 + of_arithmetic) / 2
        yield Need("dtype, option", (dtype, option), share * _DTYPES[dtype]), of_option
        yield Need("version, option", (version, option), share), of_option
        if option.is_set:
            yield Need("version, argument", (version, option.name)), of_option
            if (version, option) in added:
                yield Need("version, new option", option), of_option
        if edge:
            yield Need("values, option", (edge, option), share), filled * 0.9
        if shape:
            yield Need("shape, option", (shape, option), share * filled), 0.9
    for a, b in combinations(options, 2):
        if a.is_set or b.is_set:
            yield Need("option, option", (a, b), 1.0 if a.is_set and b.is_set else 0.5), of_option


def _leaves(option: _Option) -> float:
    """How much of the arithmetic is still to be seen. Empty or scalar indices leave little."""
    return 0.4 if any(word in option.name + option.label for word in _VACANT) else 0.92


def _kernel(draft: Draft) -> tuple[Hashable, float]:
    """The dtype and the choices that change the arithmetic, such as a cast's target, with their weight."""
    crossed = [(label, choice.labels[0]) for choice, label in draft.made if choice.kind == "crossed"]
    kernel = [draft.dtype.name, *(label for label, usual in crossed if label != usual)]
    only_moves = draft.signature.inputs and dtypes.COMPLEX64 in draft.allowed(0)
    return tuple(kernel), math.prod(_DTYPES.get(name, 0.3) for name in kernel) * (0.3 if only_moves else 1)
