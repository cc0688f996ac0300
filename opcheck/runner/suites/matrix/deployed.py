"""Decides which of an operator's cases are also tried as they are deployed. docs/matrix.md has the table.

The rules know no operator. They propose recipes, and keep those that give a scored case with seed 0, so the
names do not depend on the seed.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.matrix import models, resizing, spellings
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.plan import PACKED_TYPES
from opcheck.runner.suites.matrix.recipes import REFUSALS, Maker, Recipe, Run
from opcheck.runner.suites.matrix.resizing import Axis, Stretch
from opcheck.spec import dtypes
from opcheck.spec.operands import SHAPES, WEIGHTS, Role, roles

Facts = Callable[[Draft], Iterable[Hashable]]

_RUNS = 3
# What multiplies up to three sizes in each run. All grow and shrink; then two trade places.
_GROWTH = ((2, 1, 1), (3, 2, 2), (1, 1, 1), (1, 2, 1), (2, 1, 1))
_SMALL = 1000  # elements; of a larger input only one size grows
_PAST_BLOCKS = 257  # the least size of a stretched axis
_MOST_STRETCHED = 5
_MOST_COMPARED = 32  # drafts, to find those that share a model
_MOST_TRIES = 8  # drafts, until one can change its sizes


def plan_deployed(drafts: Sequence[Draft], maker: Maker) -> list[tuple[Recipe, Case]]:
    """For all the planned drafts of one operator. `maker` has seed 0."""
    planner = _Planner(maker, {draft.name for draft in drafts})
    for _, own in groupby(sorted(drafts, key=lambda d: not d.cell.is_lead), lambda draft: draft.cell.name):
        planner.plan_cell(sorted(own, key=lambda draft: len(draft.picks)))
    return planner.kept


class _Planner:
    def __init__(self, maker: Maker, taken: set[str]) -> None:
        self.maker, self.taken = maker, taken
        self.kept: list[tuple[Recipe, Case]] = []
        self._free: dict[Hashable, list[Axis]] = {}

    def plan_cell(self, drafts: list[Draft]) -> None:
        """The plainest draft comes first."""
        cell = drafts[0].cell
        ordinary = [draft for draft in drafts if draft.is_ordinary] or drafts[:1]
        self._store(drafts, ordinary)
        if cell.is_lead or cell.dtype is dtypes.FLOAT16 or (cell.is_main and cell.is_latest):
            self._grow_and_shrink(ordinary)
        if cell.is_lead:
            self._rerun(ordinary)
            self._spell_out(ordinary[0])
        if cell.is_lead or (cell.is_main and cell.is_latest):
            self._lift(drafts, ordinary)
        if cell.is_lead and cell.is_latest:
            self._stretch(ordinary)

    def _keep(self, recipe: Recipe) -> bool:
        if recipe.name in self.taken:
            return True
        with suppress(*REFUSALS):
            if not (case := self.maker.make(recipe)).undecided:
                self.taken.add(recipe.name)
                self.kept.append((recipe, case))
        return recipe.name in self.taken

    def _store(self, drafts: list[Draft], ordinary: list[Draft]) -> None:
        cell = drafts[0].cell
        has_weights = "weight" in roles(cell.schema).values() or any(draft.is_layer for draft in drafts)
        if not (cell.is_main or (cell.is_latest and has_weights)):
            return
        thorough = cell.is_lead and cell.is_latest
        chosen = _covering(ordinary, lambda draft: _operands(draft, WEIGHTS))
        layers = [draft for draft in drafts if draft.is_layer]
        if thorough:
            chosen += _covering(
                [d for d in drafts if not d.picks.get("shape", "").startswith("huge")], _picks
            )
        if cell.is_lead and (has_weights or not cell.is_latest):
            chosen += _richest(ordinary, 6 if has_weights else 3)
        elif has_weights and cell.is_latest and cell.dtype in PACKED_TYPES:
            chosen += _richest(ordinary, 3)
        for draft in chosen + (layers if cell.is_latest else layers[:1]):
            self._keep_deployed(Recipe((Run(draft),), ""), only_if_stored=True)
        if cell.is_main:
            for draft in _covering(ordinary, lambda draft: _operands(draft)[1:]):
                self._store_other_subsets(draft, each_alone=thorough)

    def _store_other_subsets(self, draft: Draft, each_alone: bool) -> None:
        """Any operand may be a constant in some model, and a runtime may pack one only beside another."""
        names, recipe = _operands(draft), Recipe((Run(draft),), "")
        subsets = {_operands(draft, SHAPES): "stored_shapes"}
        if draft.cell.is_lead or (draft.cell.is_latest and not _deployed(draft)[0]):
            subsets.setdefault(names[1:], "stored_operands")
        for name in names[:_MOST_TRIES] if each_alone and len(names) > 1 else ():
            subsets.setdefault((name,), f"stored_{name}")
        for subset, suffix in subsets.items():
            if subset and subset != _deployed(draft)[0]:
                self._keep(recipe.storing(subset, suffix))

    def _keep_deployed(self, recipe: Recipe, only_if_stored: bool = False) -> bool:
        names, suffix = _deployed(recipe.runs[0].draft)
        return bool(names or not only_if_stored) and self._keep(recipe.storing(names, suffix))

    def _rerun(self, ordinary: list[Draft]) -> None:
        self._keep(recipe := Recipe((Run(ordinary[0]),) * _RUNS, "rerun"))
        self._keep_deployed(recipe, only_if_stored=True)
        if ordinary[0].cell.is_latest:  # optional inputs and outputs bring state and buffers of their own
            for draft in _covering(ordinary, lambda draft: [*draft.inputs, *draft.outputs])[1:]:
                self._keep_deployed(Recipe((Run(draft),) * _RUNS, "rerun"))
        # Options that are inputs, such as axes or a trip count, may change from one run to the next.
        alike = defaultdict(list)
        for draft in ordinary[:_MOST_COMPARED]:
            with suppress(*REFUSALS):
                weights = tuple(x.shape for _, x in _inputs(draft, ("weight",)))
                alike[_interface(self.maker.alone(Run(draft))), weights].append(Run(draft))
        for runs in [runs for runs in alike.values() if len(runs) > 1][:2]:
            self._keep(Recipe((*runs[:4], runs[0]), "other_operands"))

    def _grow_and_shrink(self, ordinary: list[Draft]) -> None:
        cell = ordinary[0].cell
        tries = ordinary[: _MOST_TRIES if cell.is_lead else 2]
        if not any(self._keep_growing(draft, stored=False) for draft in tries):
            self._keep(Recipe((Run(ordinary[0]),) * _RUNS, "dynamic", symbolic=True))
        if cell.is_lead:
            any(self._keep_growing(draft, stored=True) for draft in tries if _deployed(draft)[0])
        if cell.is_lead and cell.is_latest:
            for draft in _richest(ordinary, 4):
                _ = self._keep_growing(draft, stored=True) or self._keep_growing(draft, stored=False)

    def _keep_growing(self, draft: Draft, stored: bool) -> bool:
        names, suffix = _deployed(draft) if stored else ((), "")
        key = draft.version, repr(draft.sizes), repr(draft.picks), names
        if key not in self._free:
            self._free[key] = self._free_axes(draft, names)
        free = self._free[key]
        thorough = draft.cell.is_lead and draft.cell.is_latest and len(free) > 1 and not stored
        for count in range(len(free), 0, -1):
            growth = _GROWTH if thorough and count > 1 else _GROWTH[:_RUNS]
            runs = [Run(draft, Stretch(tuple(zip(free[:count], each, strict=False)))) for each in growth]
            if self._keep(Recipe(tuple(runs), "dynamic").storing(names, suffix)):
                return True
        return False

    def _free_axes(self, draft: Draft, stored: tuple[str, ...]) -> list[Axis]:
        """The sizes that can change while the node, its weights and whatever is stored stay as they are."""
        if not draft.sizes:
            return []
        fixed = {*stored, *_operands(draft, ("weight",))}
        plain, again = (Run(draft, Stretch()).drawn(seed) for seed in (0, 1))
        drawn = {name for name in plain.attributes if _settings(plain)[name] != _settings(again)[name]}

        def outline(each: Draft) -> object:
            values = dict(_inputs(each))
            kept = [
                values[name].tolist() if name in _operands(each, SHAPES) and stored else values[name].shape
                for name in sorted(fixed)
            ]
            settings = {name: value for name, value in _settings(each).items() if name not in drawn}
            return kept, settings, [x.ndim for x in each.tensors]

        def is_free(axis: Axis) -> bool:
            with suppress(*REFUSALS):
                run = Run(draft, Stretch(((axis, 3),)))
                if outline(grown := run.drawn(0)) == outline(plain) and _extent(grown) != _extent(plain):
                    return not self.maker.alone(run).undecided
            return False

        free: list[Axis] = []
        most = len(_GROWTH[0]) if all(x.size <= _SMALL for x in draft.tensors) else 1
        for _, ways in resizing.axes(draft.sizes):
            untouched = (axis for axis in ways if not any(set(axis) & set(other) for other in free))
            if len(free) < most and (axis := next(filter(is_free, untouched), None)):
                free.append(axis)
        return free

    def _stretch(self, ordinary: list[Draft]) -> None:
        """Each size in turn, past the blocks of any kernel and with a remainder."""
        draft = next((draft for draft in ordinary if draft.sizes), ordinary[0])
        keep = self._keep_deployed if _operands(draft, ("weight",)) else self._keep
        done: set[resizing.Path] = set()
        for position, (size, ways) in enumerate(list(resizing.axes(draft.sizes))[:_MOST_STRETCHED]):
            for axis in ways:
                once_in_each_shape = len({path[:-1] for path in axis}) == len(axis)
                run = Run(draft, Stretch(((axis, -(-_PAST_BLOCKS // size) | 1),)))
                recipe = Recipe((run,), f"stretched_{position}")
                if size > 1 and once_in_each_shape and done.isdisjoint(axis) and keep(recipe):
                    done.update(axis)

    def _lift(self, drafts: list[Draft], ordinary: list[Draft]) -> None:
        cell = drafts[0].cell
        for rank in (5, 6) if cell.is_lead and cell.is_latest else (6,):
            if any(_rank(draft) == rank for draft in drafts):
                continue
            tries = [draft for draft in ordinary if draft.sizes][: _MOST_TRIES if cell.is_lead else 1]
            is_lifted = any(self._keep_lifted(draft, rank) for draft in tries)
            if is_lifted and cell.is_lead and cell.is_latest and rank == 6:
                for draft in _richest(ordinary, 2):
                    self._keep_lifted(draft, rank)

    def _keep_lifted(self, draft: Draft, rank: int) -> bool:
        for lift in resizing.lifts(rank - _rank(draft)) if 0 < _rank(draft) < rank else ():
            with suppress(*REFUSALS):
                run = Run(draft, lift)
                if _rank(run.drawn(0)) == rank and self._keep(Recipe((run,), f"rank{rank}")):
                    return True
        return False

    def _spell_out(self, draft: Draft) -> None:
        model, recipe = models.build(draft)[0], Recipe((Run(draft),), "")
        if spellings.unstated_defaults(model):
            self._keep(replace(recipe, suffix="stated_defaults", rewrite=spellings.state_defaults))
        if spellings.omitted_inputs(model):
            self._keep(replace(recipe, suffix="blank_inputs", rewrite=spellings.name_omitted_inputs))


def _covering(drafts: Iterable[Draft], facts: Facts) -> list[Draft]:
    """Those that have a fact which none before them has."""
    seen: set[Hashable] = set()
    kept = []
    for draft in drafts:
        if not (own := set(facts(draft))) <= seen:
            seen |= own
            kept.append(draft)
    return kept


def _richest(drafts: Sequence[Draft], count: int) -> list[Draft]:
    """A few that have the most picks between them."""
    fresh, kept = {draft: set(draft.picks.items()) for draft in drafts}, list[Draft]()
    while len(kept) < count and fresh[best := max(fresh, key=lambda draft: len(fresh[draft]))]:
        kept.append(best)
        fresh = {draft: picks - fresh[best] for draft, picks in fresh.items()}
    return kept


def _picks(draft: Draft) -> Iterable[Hashable]:
    return draft.picks.items()


def _inputs(draft: Draft, wanted: Sequence[Role] | None = None) -> Iterator[tuple[str, dtypes.Array]]:
    """The model's tensor inputs, or those with one of these roles, by name."""
    for formal, role in roles(draft.cell.schema).items():
        given = draft.inputs.get(formal, []) if wanted is None or role in wanted else []
        for name, value in zip(models.value_names(formal, len(given)), given, strict=True):
            if (tensor := models.tensor_in(value)) is not None:
                yield name, tensor
    for name, value in draft.extra_inputs.items() if wanted is None else ():
        if (tensor := models.tensor_in(value)) is not None:
            yield name, tensor


def _operands(draft: Draft, wanted: Sequence[Role] | None = None) -> tuple[str, ...]:
    return tuple(name for name, _ in _inputs(draft, wanted))


def _deployed(draft: Draft) -> tuple[tuple[str, ...], str]:
    """What a deployed model stores, and a name for that."""
    names = _operands(draft, WEIGHTS)
    return names, "" if not names else "stored_shapes" if names == _operands(
        draft, SHAPES
    ) else "stored_weights"


def _rank(draft: Draft) -> int:
    return max((x.ndim for x in draft.tensors), default=0)


def _extent(draft: Draft) -> object:
    """Differs between drafts whose inputs or outputs differ in size."""
    return [x.shape for x in draft.tensors], [x.tolist() for _, x in _inputs(draft, SHAPES)]


def _settings(draft: Draft) -> dict[str, str]:
    return {name: repr(value) for name, value in draft.attributes.items()}


def _interface(case: Case) -> Hashable:
    """Equal for cases that one model can run, if its sizes are symbolic."""
    graph = case.model.graph
    kinds = [
        (info.name, info.type.tensor_type.elem_type, len(info.type.tensor_type.shape.dim))
        if info.type.HasField("tensor_type")
        else info.SerializeToString()
        for info in (*graph.input, *graph.output)
    ]
    return *kinds, *(node.SerializeToString() for node in graph.node)
