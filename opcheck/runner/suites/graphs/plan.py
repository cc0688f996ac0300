"""Decides which graphs of a recipe become cases, and makes them.

That is decided on data that is the same for every seed, so the seed changes values and never names.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np
from onnx import defs

from opcheck.engine.registry import KNOWN_OPSETS
from opcheck.runner.cases.case import Case
from opcheck.runner.judge.sharpness import COMFORTABLE
from opcheck.runner.suites.graphs import scoring
from opcheck.runner.suites.graphs.builder import UnfitDataError, Wire, seed_of
from opcheck.runner.suites.graphs.near_misses import Altering, NearMiss
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.graphs.settings import SETTINGS
from opcheck.runner.suites.graphs.standings import standing_of
from opcheck.runner.suites.matrix.choices import Choice, Chooser, InvalidCombinationError, Picks, label_of
from opcheck.runner.suites.suite import DEFAULT_SEED
from opcheck.spec import dtypes

EXPORTED_OPSETS = (17, 13, 21, 11)
_LONGEST_NAME = 200
# How often a choice of each kind is left at its first option, before the others take turns.
_PLAIN_SHARE = {"edge": 0.84, "type": 0.6, "crossed": 0.95}
_REDRAWS = 12
_TRIES = 4  # for a recipe's first graph, and then for every other one that it asks for


@dataclass(frozen=True)
class Sketch:
    """All that decides a graph, but for its data."""

    recipe: Recipe
    picks: Picks = field(default_factory=dict)
    near_miss: NearMiss | None = None


@dataclass(frozen=True)
class _Made:
    case: Case
    g: Altering
    outputs: list[Wire]


class _Turns:
    """Answers each choice with an option that it has given least often."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._given: Counter[tuple[str, str]] = Counter()

    def __call__(self, choice: Choice) -> str:
        labels = choice.labels
        if choice.kind in _PLAIN_SHARE:
            if self._random.random() < _PLAIN_SHARE[choice.kind]:
                return labels[0]
            labels = labels[1:]
        # With some slack, or two choices with as many options would keep in step.
        label = min(labels, key=lambda label: self._given[choice.name, label] + 1.5 * self._random.random())
        self._given[choice.name, label] += 1
        return label


def cases_of(recipe: Recipe, seed: int = DEFAULT_SEED) -> Iterator[Case]:
    names = set()
    for sketch, case in _planned(recipe):
        if case.name not in names:
            names.add(case.name)
            kept = case if seed == DEFAULT_SEED else _redrawn(sketch, case, seed)
            yield replace(kept, standing=standing_of(kept))


def _redrawn(sketch: Sketch, case: Case, seed: int) -> Case:
    """With other data, if a few draws give some that suits the graph. Otherwise its choices say so."""
    for attempt in range(_REDRAWS):
        made = _make(replace(sketch, picks=dict(sketch.picks)), _plainly, seed_of(seed, attempt))
        if made and made.case.name == case.name:
            return made.case
    return replace(case, choices=[*case.choices, "data=default_seed"])


def _planned(recipe: Recipe) -> Iterator[tuple[Sketch, Case]]:
    random = Random(seed_of(recipe.family, recipe.name))
    turns, tried, count = _Turns(random), Counter[NearMiss](), 0
    for attempt in range(_TRIES * recipe.spellings):
        if count == recipe.spellings or attempt >= _TRIES * (count + 1) + recipe.spellings // 2:
            return
        sketch = Sketch(recipe)
        if (made := _make(sketch, turns, DEFAULT_SEED)) is None:
            continue
        count += 1
        yield sketch, made.case
        wanted = int(recipe.near_misses + random.random())
        possible = made.g.possible(made.outputs) if wanted else []
        # Most fusions exist for the usual type, so a change counts as tried only there.
        usual = made.g.dtype is recipe.dtypes[0]
        possible.sort(key=lambda near_miss: tried[near_miss] + random.random())
        for near_miss in possible[: wanted if usual else (wanted + 2) // 3]:
            tried[near_miss] += usual
            changed = Sketch(recipe, dict(sketch.picks), near_miss)
            if other := _make(changed, _plainly, DEFAULT_SEED):
                yield changed, other.case


def _plainly(choice: Choice) -> str:
    return choice.labels[0]


def _make(sketch: Sketch, chooser: Chooser, seed: int) -> _Made | None:
    """Completes the sketch's picks with `chooser`. None if they give no valid and sharp case."""

    def choose(choice: Choice) -> str:
        if sketch.picks.get(choice.name) not in choice.labels:
            sketch.picks[choice.name] = chooser(choice)
        return sketch.picks[choice.name]

    with suppress(InvalidCombinationError):
        with suppress(UnfitDataError):
            return _build(sketch, choose, seed, positive=False)
        return _build(sketch, choose, seed, positive=True)
    return None


def _build(sketch: Sketch, choose: Chooser, seed: int, positive: bool) -> _Made:
    recipe = sketch.recipe
    dtype = dtypes.BY_NAME[
        _one_of(choose, Choice("dtype", "type", tuple(each.name for each in recipe.dtypes)))
    ]
    opsets = tuple(str(opset) for opset in EXPORTED_OPSETS if opset >= recipe.since)
    latest = not opsets or choose(Choice("latest", "crossed", ("no", "yes"))) == "yes"
    opset = "latest" if latest else _one_of(choose, Choice("opset", "option", opsets))
    number = min(KNOWN_OPSETS[""], defs.onnx_opset_version()) if latest else int(opset)
    g = Altering(number, dtype, choose, seed_of(seed, recipe.name, *sketch.picks.values()), positive)
    g.near_miss = sketch.near_miss
    setting = g.seldom("setting", list(SETTINGS))
    g.storage = "constant" if setting == "constant_nodes" else "stored"
    built = recipe.build(g)
    outputs = g.finish([built] if isinstance(built, Wire) else list(built))
    require_numbers(g)

    picks = {choice.name: label for choice, label in g.made if label != choice.labels[0]}
    if sketch.near_miss:
        picks["near_miss"] = f"{sketch.near_miss.place}_{sketch.near_miss.change}"
    name = _name(f"test_{recipe.family}_{recipe.name}_{dtype}_opset{'_' * latest}{opset}", picks)
    model = scoring.model_of(g, outputs, name)
    data_sets = SETTINGS[setting](model, scoring.data_set_of(g, outputs))
    case = scoring.scored(name, model, data_sets, COMFORTABLE)
    if case.undecided:
        raise UnfitDataError
    facts = [f"family={recipe.family}", *(recipe.facts or [f"recipe={recipe.name}"])]
    return _Made(
        replace(case, choices=facts + [f"{key}={label or 'yes'}" for key, label in picks.items()]), g, outputs
    )


def _one_of(choose: Chooser, choice: Choice) -> str:
    if not choice.labels:
        raise InvalidCombinationError
    return choose(choice) if len(choice.labels) > 1 else choice.labels[0]


def require_numbers(g: Altering) -> None:
    """No node may leave its domain. Only a graph that is given NaN or infinity computes with them."""
    if {wire.origin for wire in g.wires if not _is_decided(wire)} == {"computed"}:
        raise UnfitDataError


def _is_decided(wire: Wire) -> bool:
    error = wire.tensor.data.error
    finite = not wire.dtype.is_float or np.isfinite(wire.data).all()
    return bool(
        finite and not wire.tensor.data.overflows and (error is None or error.max(initial=0) < np.inf)
    )


def _name(stem: str, picks: Picks) -> str:
    parts, topic = [stem], ""
    for key, label in picks.items():
        own, _, key = key.rpartition(".")
        parts += [own] * (own != topic) + [key] * (key not in ("setting", "near_miss")) + [label]
        topic = own
    name = label_of("_".join(parts))
    return (
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}_{zlib.crc32(name.encode()):08x}"
    )
