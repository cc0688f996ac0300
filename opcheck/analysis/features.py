"""The features of an operator's cases that can set failing ones apart, each with the cases that have it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from opcheck.records import Result
from opcheck.spec import dtype_attributes
from opcheck.variant_table import variant_flags

Kind = Literal["attribute", "port", "choice", "word", "dtype", "version", "variant", "absence"]

# Per-axis attributes, and the value that leaves an axis alone.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_LONGEST_VALUE = 40
_MOST_ATTRIBUTE_FEATURES = 200  # or the search among their pairs would grow with the square of the cases


class Code(str):
    """A piece of a sentence that is set as code."""


Phrase = tuple[str, ...]


class Feature(NamedTuple):
    kind: Kind
    phrase: Phrase
    name: str  # the word by which an error message would refer to it
    cost: float = 1.0  # above 1 for what a reader would less readily take as the reason


@dataclass(frozen=True)
class FeatureTable:
    masks: dict[Feature, int]  # bit N is set if result N has the feature
    everything: int


def spell(value: Any) -> str:
    return f"[{','.join(map(spell, value))}]" if isinstance(value, list) else str(value)


def _attribute_features(name: str, value: Any) -> Iterator[Feature]:
    if name in dtype_attributes.OF_OUTPUT:  # dtypes have features of their own, with readable names
        return
    numbers = [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, int | float)]
    if name in _NEUTRAL:
        if any(number != _NEUTRAL[name] for number in numbers):
            yield Feature("attribute", (Code(name), f" other than {_NEUTRAL[name]}"), name)
        return
    yield Feature("attribute", ("explicit ", Code(name)), name, 1.04)
    if any(number < 0 for number in numbers):
        yield Feature("attribute", ("negative ", Code(name)), name, 1.06)
    if name == "kernel_shape":
        yield Feature("attribute", (f"{len(numbers)}-D ", Code(name)), name, 1.08)
    # One float or one list of numbers is a sample of its attribute, and singles a case out only by chance.
    is_choice = isinstance(value, int | str) or (isinstance(value, list) and not numbers)
    if is_choice and len(spell(value)) <= _LONGEST_VALUE:
        cost = 1.07 if "axis" in name else 1.0
        yield Feature("attribute", (Code(f"{name}={spell(value)}"),), name, cost)


def _facts(result: Result) -> Iterator[tuple[str, str, Any]]:
    for name, value in result.attributes.items():
        yield "attribute", name, repr(value)
    for name in result.optional_inputs:
        yield "input", name, None
    for name in result.optional_outputs:
        yield "output", name, None
    for name in result.choices:
        yield "choice", name, None
    for name in result.dtypes or [result.dtype or ""]:
        yield "dtype", name, None
    yield "cell", result.dtype or "", None
    yield "variant", result.variant, None
    yield "version", "", result.version
    yield "opset", "", result.opset


def _features(kind: str, name: str, sample: Result) -> Iterator[Feature]:
    if kind == "attribute":
        yield from _attribute_features(name, sample.attributes[name])
    elif kind in ("input", "output"):
        yield Feature("port", (f"{kind} ", Code(name)), name)
    elif kind == "choice":
        yield Feature("choice", (Code(name),), name.partition("=")[0], 1.1)
    elif kind == "dtype" and name:
        # The int32 of `sequence_lens` is better told by the input's name.
        yield Feature("dtype", (name,), name, 0.98 if name == sample.dtype else 1.005)
    elif kind == "cell" and name:
        yield Feature("dtype", (f"{name} input",), name, 1.02)
    elif kind == "variant" and (flag := " ".join(variant_flags(name))):
        yield Feature("variant", (Code(flag),), flag, 1.01)


def features_of(result: Result) -> set[Phrase]:
    """The phrases of all that it has, versions and absences aside."""
    return {each.phrase for kind, name, _ in _facts(result) for each in _features(kind, name, result)}


def _ranges(
    spell_versions: Callable[[list[int]], str], versions: dict[int, int], opsets: dict[int, int]
) -> Iterator[tuple[Feature, int]]:
    """Every run of consecutive versions, and the opsets up to or from each one."""
    ordered = sorted(versions)
    for start in range(len(ordered)):
        for stop in range(start + 1, len(ordered) + 1):
            run = ordered[start:stop]
            cost = 0.97 if start == 0 or stop == len(ordered) else 1.03
            yield Feature("version", (spell_versions(run),), "", cost), sum(versions[v] for v in run)
    for opset in opsets:
        later = [mask for other, mask in opsets.items() if other >= opset]
        words = f"opset {opset}" if len(later) == 1 else f"opset {opset} and later"
        yield Feature("version", (words,), "opset", 1.0), sum(later)


def mask_of(indices: Iterable[int], size: int) -> int:
    """Sets the bits at once, where setting them one by one would copy the integer each time."""
    digits, one = bytearray(b"0") * (size + 1), ord("1")
    for index in indices:
        digits[index] = one
    return int(digits[::-1], 2)


def places_of(mask: int) -> list[int]:
    return [place for place, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


def members_of(cases: int, results: list[Result]) -> list[Result]:
    return [results[place] for place in places_of(cases) if place < len(results)]


def feature_table(
    failed: list[Result], passed: list[Result], spell_versions: Callable[[list[int]], str]
) -> FeatureTable:
    """The failed results take the low bits."""
    results = failed + passed
    having: dict[tuple[str, str, Any], list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        for fact in _facts(result):
            having[fact].append(index)
    members: dict[Feature, list[int]] = defaultdict(list)
    for (kind, name, _), indices in having.items():
        for feature in _features(kind, name, results[indices[-1]]):
            members[feature] += indices

    def promise(feature: Feature) -> float:
        """Highest for what many failures have, and few passes."""
        return sum(map(len(failed).__gt__, members[feature])) ** 2 / len(members[feature])

    varied = sorted((f for f in members if f.kind in ("attribute", "port")), key=promise, reverse=True)
    # That an attribute is given at all says most when the failures lack it, so those keep their own share.
    given = sorted(
        (f for f in varied if f.phrase[0] == "explicit " or f.kind == "port"), key=lambda f: -len(members[f])
    )
    dropped = set(varied[_MOST_ATTRIBUTE_FEATURES:]).difference(given[: _MOST_ATTRIBUTE_FEATURES // 4])
    everything = (1 << len(results)) - 1
    masks = {f: mask_of(indices, len(results)) for f, indices in members.items() if f not in dropped}
    for feature, mask in list(masks.items()):
        if feature.kind == "port":
            masks[Feature("absence", ("no ", *feature.phrase), feature.name, 1.3)] = everything & ~mask
        elif feature.phrase[0] == "explicit ":
            unset = Feature("absence", ("default ", feature.phrase[1]), feature.name, 1.4)
            masks[unset] = everything & ~mask
    versions, opsets = (
        {
            n: mask_of(rows, len(results))
            for (kind, _, n), rows in having.items()
            if kind == wanted and n is not None
        }
        for wanted in ("version", "opset")
    )
    masks.update(_ranges(spell_versions, versions, opsets))
    return FeatureTable(masks, everything)
