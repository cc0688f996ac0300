"""Draws one random graph, inside a scope and away from what a backend is known to get wrong."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import TypeVar

import numpy as np

from opcheck.runner.cases.case import Case
from opcheck.runner.jobs.fuzz.lessons import Lessons, Traits, links_of, traits_of
from opcheck.runner.jobs.fuzz.scope import Scope
from opcheck.runner.suites.graphs.append import Operator, append, consumers, require_tame
from opcheck.runner.suites.graphs.builder import Wire, at_random
from opcheck.runner.suites.graphs.declared import add_declared
from opcheck.runner.suites.graphs.near_misses import Altering
from opcheck.runner.suites.graphs.plan import require_numbers
from opcheck.runner.suites.graphs.recipes import named_recipes
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.graphs.rules import RULES
from opcheck.runner.suites.graphs.scoring import data_set_of, loose_ends, model_of, scored
from opcheck.runner.suites.graphs.settings import SETTINGS
from opcheck.runner.suites.matrix.choices import InvalidCombinationError
from opcheck.spec import dtypes, graphs
from opcheck.spec.domains import qualified_name
from opcheck.spec.dtypes import DType
from opcheck.support.text import words

T = TypeVar("T")

MOST_NODES = 30

_MOST_REWRITTEN = words(
    "Add Mul Sub Div Transpose Reshape Cast MatMul Gemm Conv Relu Clip Pad Slice Concat BatchNormalization "
    "QuantizeLinear DequantizeLinear Unsqueeze Squeeze Gather Expand"
)
_JOINS = ("Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "Concat", "MatMul", "And", "Or")
_RANKS = {0: 1, 1: 3, 2: 10, 3: 10, 4: 16, 5: 1}
_SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8)
_FROM_RECIPE = 0.3
_SETTINGS = {"plain": 20, "annotated": 2, "unknown_sizes": 2, "overridable": 1}
_AGAIN = 0.05  # how often a combination that is known to go wrong is drawn anyway: it may hide another fault


@dataclass(frozen=True)
class Drawn:
    case: Case
    traits: list[Traits]  # of each of its nodes


def draw(scope: Scope, lessons: Lessons, seed: int, number: int) -> Drawn | None:
    """None if a few tries give no graph whose values can be judged."""
    random = Random(f"{seed}/{number}")
    for _ in range(4):
        with suppress(InvalidCombinationError):
            drawn = _Growth(scope, lessons, random).finished(f"graph_{number}")
            if not drawn.case.undecided:
                return drawn
    return None


class _Growth:
    def __init__(self, scope: Scope, lessons: Lessons, random: Random) -> None:
        self._scope, self._lessons, self._random = scope, lessons, random
        odds = partial(lessons.odds, "general")
        opset = _weighted(random, {n: weight * odds(f"opset {n}") for n, weight in scope.opsets.items()})
        dtype = _weighted(random, {name: weight * odds(name) for name, weight in scope.first_types.items()})
        self._begin = partial(
            _builder,
            opset,
            dtypes.BY_NAME[dtype],
            random.getrandbits(32),
            ("", "Constant") in scope.operators,
        )
        self._g = self._begin()
        self._traits: list[Traits] = []
        self._menus: dict[DType, dict[Operator, float]] = {}
        self._used: list[Operator] = []
        # A graph of few operators holds the same ones side by side, which is what many rewrites look for.
        self._repeats = random.choice((0.0, 0.1, 0.5))
        self._avoided = lessons.combinations if random.random() > _AGAIN else set()

    def finished(self, name: str) -> Drawn:
        random = self._random
        outputs = self._follow_recipe() if random.random() < _FROM_RECIPE else []
        g, first = self._g, len(self._g.wires)
        if all(not wire.dtype.is_float or np.isfinite(wire.data).all() for wire in g.wires):
            self._grow(outputs[0] if outputs else g.input(self._shape()))
        loose = loose_ends(g)
        outputs = [wire for wire in outputs if wire in loose or random.random() < 0.3]
        outputs += [wire for wire in g.wires[first:] if wire in loose]
        inner = [wire for wire in g.wires if wire.origin == "computed" and wire not in outputs]
        if len(outputs) > 1 and random.random() < 0.1:  # which leaves nodes dead
            del outputs[random.randrange(len(outputs) - 1)]
        outputs += random.sample(inner, min(len(inner), random.choice((0, 0, 1, 2))))
        g.require(outputs)
        odds = partial(self._lessons.odds, "general")
        setting = _weighted(random, {each: weight * odds(each) for each, weight in _SETTINGS.items()})
        model = model_of(g, outputs, name)
        case = scored(name, model, SETTINGS[setting](model, data_set_of(g, outputs)))
        # A second run costs little, and shows what the first left changed.
        case = replace(case, data_sets=case.data_sets * 2)
        if setting == "plain":
            return Drawn(case, self._traits)
        # A backend that refuses a node in this setting may well run it in the plain one.
        return Drawn(case, [Traits(f"{each.cell} {setting}", (), (setting,)) for each in self._traits])

    def _follow_recipe(self) -> list[Wire]:
        """Starts with an idiom or a structure of the graphs suite, as it is or with one thing changed."""
        g, random = self._g, self._random
        fitting = [
            r for _, r in sorted(named_recipes().items()) if r.since <= g.opset and g.dtype in r.dtypes
        ]
        g.require(fitting)
        [recipe] = random.choices(fitting, [each.spellings for each in fitting])
        outputs = _built(recipe, g)
        if random.random() < 0.5 and (misses := g.possible(outputs)):
            g = self._g = self._begin()
            g.near_miss = random.choice(misses)
            outputs = _built(recipe, g)
            g.near_miss = None
        require_numbers(g)
        g.require(sum(node.op_type != "Constant" for node in g.nodes) <= MOST_NODES)
        self._vet()
        return outputs

    def _grow(self, latest: Wire) -> None:
        g, size = self._g, round(self._random.triangular(2, MOST_NODES, 2))
        for _ in range(4 * size):
            if sum(node.op_type != "Constant" for node in g.nodes) >= size:
                break
            with suppress(InvalidCombinationError), g.attempt():
                [source] = require_tame(g, [self._source(latest)])
                made = self._step()(source)
                g.require(made)
                self._vet()
                latest = self._random.choice(made)

    def _shape(self) -> tuple[int, ...]:
        random = self._random
        shape = random.choices(_SIZES, k=_weighted(random, _RANKS))
        if len(shape) > 1 and random.random() < 0.4:  # so that mixed-up axes give a value, not an error
            shape[1:] = [min(max(shape[1], 2), 5)] * (len(shape) - 1)
        elif 0 < len(shape) < 5 and random.random() < 0.1:  # wide enough for vectors and blocked layouts
            shape[random.choice((-1, min(1, len(shape) - 1)))] = 16
        return tuple(shape)

    def _source(self, latest: Wire) -> Wire:
        g, chance = self._g, self._random.random()
        if chance < 0.75:
            return latest
        if chance < 0.95:
            return self._random.choice([wire for wire in g.wires if wire.origin in ("computed", "fed")])
        return g.input(self._shape()) if chance < 0.98 else g.weight(latest.shape)

    def _step(self) -> Callable[[Wire], Sequence[Wire]]:
        return _weighted(self._random, {self._consume: 85, self._join: 12, self._twin: 3})

    def _consume(self, x: Wire) -> list[Wire]:
        g, random, menu = self._g, self._random, self._menu(x.dtype)
        g.require(menu)
        again = [operator for operator in self._used if operator in menu]
        operator = (
            random.choice(again) if again and random.random() < self._repeats else _weighted(random, menu)
        )
        try:
            made = append(g, operator, x, glue=random.random() < 0.5)
        except InvalidCombinationError:
            if len(self._traits) > 1 or (not operator[0] and operator[1] in RULES):
                raise
            made = require_tame(g, add_declared(g, *operator, None))  # as a start, on an input that suits it
        self._used.append(operator)
        return made

    def _menu(self, dtype: DType) -> dict[Operator, float]:
        if dtype not in self._menus:
            self._menus[dtype] = {
                (domain, op): (1 if domain or op not in RULES else 15 if op in _MOST_REWRITTEN else 5)
                * self._lessons.odds("operator", qualified_name(domain, op))
                for domain, op in consumers(self._g.opset, dtype)
                if (domain, op) in self._scope.operators
            }
        return self._menus[dtype]

    def _join(self, x: Wire) -> list[Wire]:
        """Closes a diamond, or brings two branches together."""
        g, random, op = self._g, self._random, self._random.choice(_JOINS)
        others = [
            w for w in g.wires if w.dtype is x.dtype and w.rank == x.rank and w.origin in ("computed", "fed")
        ]
        g.require(others and ("", op) in self._menu(x.dtype) and (op != "Div" or x.dtype.is_float))
        pair = random.sample([x, random.choice([w for w in others if w.shape == x.shape] or others)], 2)
        g.require(x.rank or op not in ("Concat", "MatMul"))
        axis = random.randrange(-x.rank, x.rank) if op == "Concat" else None
        return require_tame(g, [g.add(op, *pair, axis=axis)])

    def _twin(self, x: Wire) -> list[Wire]:
        """Repeats the node that made `x`, which a compiler may then compute once."""
        g = self._g
        g.require(x.origin == "computed")
        node = deepcopy(next(node for node in g.nodes if x.name in node.output))
        g.require(not any(graphs.subgraphs(node)))
        node.output[:] = [name and g.fresh_name(node.op_type.lower()) for name in node.output]
        return g.add_node(node)

    def _vet(self) -> None:
        """Takes on the nodes that were added last, unless they are out of scope or known to go wrong."""
        g, scope, lessons = self._g, self._scope, self._lessons
        added, wires = g.nodes[len(self._traits) :], {wire.name: wire for wire in g.wires}
        inside = graphs.nested_nodes([*added, *(node for function in g.functions for node in function.node)])
        local = {(function.domain, function.name) for function in g.functions}
        g.require(set(map(graphs.operator_of, inside)) - local <= scope.operators)
        g.require(scope.types is None or all(wire.dtype.name in scope.types for wire in g.wires))
        traits = [traits_of(node, g.opsets, wires) for node in added]
        for each in traits:
            g.require(self._random.random() < min(lessons.odds(*key) for key in each.keyed()))
        if self._avoided:
            links = links_of(g.nodes)
            g.require(not any(combination <= links for combination in self._avoided))
        self._traits += traits


def _builder(opset: int, dtype: DType, seed: int, has_constant: bool) -> Altering:
    """The same for the same arguments, so that a recipe can be followed a second time."""
    random = Random(seed)
    g = Altering(opset, dtype, at_random(random), seed, random.random() < 0.15)
    g.storage = "constant" if has_constant and random.random() < 0.15 else "stored"
    return g


def _built(recipe: Recipe, g: Altering) -> list[Wire]:
    built = recipe.build(g)
    return g.finish([built] if isinstance(built, Wire) else list(built))


def _weighted(random: Random, weights: Mapping[T, float]) -> T:
    return random.choices(list(weights), list(weights.values()))[0]
