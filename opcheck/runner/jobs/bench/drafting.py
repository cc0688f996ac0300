"""Drafts an operator at a real size: the one that its declaration gives, or else by growing its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from typing import Any, TypeVar

import numpy as np

from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.runner.suites.matrix import models, plan, resizing
from opcheck.runner.suites.matrix.choices import Cell, Kind, Picks, label_of
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families import declaration_of
from opcheck.runner.suites.matrix.real_uses import Timed
from opcheck.runner.suites.matrix.resizing import Axis, Stretch
from opcheck.spec.checker import check_model

T = TypeVar("T")

_GROWN_TO = 1 << 20  # elements, in all inputs and outputs
_ODD_FROM = 24  # smaller numbers are kernels, axes and the like
_BIGGEST_FIRST = ("layer", "huge", "large")


class _TimedDraft(Draft):
    """Answers a declaration's choices as a `Timed` says."""

    is_timed = True

    def __init__(self, cell: Cell, use: Timed, seed: int, resize: Stretch | None) -> None:
        super().__init__(cell, lambda choice: choice.labels[0], seed, resize=resize)
        self._use = use

    def _pick(
        self,
        name: str,
        kind: Kind,
        options: Sequence[T] | Mapping[str, T],
        companions: Mapping[str, Picks] | None = None,
    ) -> T:
        labelled = options if isinstance(options, Mapping) else {label_of(value): value for value in options}
        if kind == "shape" and (sizes := self._use.sizes):
            return sizes[min(len(self.sizes), len(sizes) - 1)]
        if kind == "shape" and self.resize:
            return next((labelled[label] for label in _BIGGEST_FIRST if label in labelled), labelled["usual"])
        if name in self._use.picks:
            wanted = self._use.picks[name]
            label = "" if wanted is True else label_of(wanted)
            if label in labelled or kind != "type":  # an input's type is chosen under the input's name
                return labelled.get(label, wanted)
        return super()._pick(name, kind, options, companions)


def drafted(cell: Cell, use: Timed | None, size: str, seed: int = 0) -> Draft:
    """Raises whatever the declaration has against it."""
    if size == "small":
        labels = {name: pick for name, pick in use.picks.items() if isinstance(pick, str)} if use else {}
        return _declared(cell, Timed(picks=labels), seed)
    if use is None:
        return _grown(cell, 3 if size == "odd" else 2, seed)
    if size == "odd":
        use = (
            replace(use, sizes=use.odd)
            if use.odd
            else replace(use, sizes=_odd(use.sizes), picks=_odd(use.picks))
        )
    return _declared(cell, use, seed)


def _declared(cell: Cell, use: Timed, seed: int, resize: Stretch | None = None) -> Draft:
    draft = _TimedDraft(replace(cell, is_lead=True, is_latest=True, has_extras=True), use, seed, resize)
    draft.require(plan.declared(declaration_of(cell.schema.domain, cell.schema.name), draft))
    return draft


def _odd(sizes: Any) -> Any:
    """Each size a little smaller, and odd. Sizes that were equal stay so."""
    if type(sizes) is int:
        return (sizes - sizes // _ODD_FROM - 1) | 1 if sizes >= _ODD_FROM else sizes
    if isinstance(sizes, dict):
        return {key: _odd(part) for key, part in sizes.items()}
    return type(sizes)(map(_odd, sizes)) if type(sizes) in (tuple, list) else sizes


def _grown(cell: Cell, factor: int, seed: int) -> Draft:
    """Multiplies each size in turn, for as long as the operator takes that and gets more data by it."""
    draft = _declared(cell, Timed(), seed, Stretch())
    elements = _elements(draft)
    factors: dict[Axis, int] = {ways[0]: 1 for _, ways in resizing.axes(draft.sizes)}
    stuck: set[Axis] = set()
    for axis in cycle(list(factors)):
        if elements >= _GROWN_TO or len(stuck) == len(factors):
            break
        if axis in stuck:
            continue
        stuck.add(axis)
        tried = factors | {axis: factors[axis] * factor}
        with suppress(Exception):  # a guess that the declaration, the definition or the checker refuses
            larger = _declared(cell, Timed(), seed, Stretch(tuple(tried.items())))
            if (more := _elements(larger)) > elements:
                draft, elements, factors = larger, more, tried
                stuck.remove(axis)
    return draft


def _elements(draft: Draft) -> int:
    model, inputs = models.build(draft)
    outputs = Session(model, open_target("numpy")).run(inputs)
    models.state_shapes(model, outputs)
    check_model(model)
    return sum(x.size for x in (*draft.tensors, *outputs) if isinstance(x, np.ndarray))
