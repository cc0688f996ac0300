"""Makes a case in a deployed form out of drafts: run several times, with operands stored, or spelt out."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from onnx import ModelProto, checker, shape_inference

from opcheck.runner.cases.case import Case, Value
from opcheck.runner.oracle import UndecidedError
from opcheck.runner.suites.matrix import models, plan
from opcheck.runner.suites.matrix.choices import InvalidCombinationError
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families import declaration_of
from opcheck.runner.suites.matrix.resizing import Resize
from opcheck.runner.variants.editing import check, editable, input_roles
from opcheck.runner.variants.stored import store
from opcheck.runner.variants.symbolic import name_sizes, with_symbolic_sizes
from opcheck.support.errors import InvalidModelError, Skipped, UnsupportedError

Built = tuple[ModelProto, list[Value]]

# How the declaration, the oracle and the checker turn a recipe down. Anything else is a bug.
REFUSALS = (
    *(InvalidCombinationError, Skipped, InvalidModelError, UndecidedError, UnsupportedError),
    *(checker.ValidationError, shape_inference.InferenceError),
)
SWEEP = "then"  # starts the suffix of a sweep, whose runs differ in their kind of values

_NEXT_RUN = 1 << 48  # added to the seed, beyond what redraws add
_MOST_ELEMENTS = 400_000  # in an input of a size that no declaration asked for


class Sharpest(Protocol):
    def __call__(self, draft: Draft, seed: int, build: Callable[[Draft], Built] = ...) -> Case: ...


@dataclass(frozen=True)
class Run:
    """One data set: a planned draft, perhaps in other sizes."""

    draft: Draft
    resize: Resize | None = None

    def drawn(self, seed: int) -> Draft:
        declaration = declaration_of(self.draft.cell.schema.domain, self.draft.op)
        # A declaration may trip in any way over sizes that it never offered, as when it unpacks them.
        with suppress(Exception) if self.resize else nullcontext():
            if drawn := plan.redraw(declaration, self.draft, seed, None, self.resize):
                return drawn
        raise InvalidCombinationError


@dataclass(frozen=True)
class Recipe:
    runs: tuple[Run, ...]  # the model is that of the first
    suffix: str
    stored: tuple[str, ...] = ()
    symbolic: bool = False  # even the sizes that are the same in every run
    rewrite: Callable[[ModelProto], None] | None = None

    @property
    def name(self) -> str:
        return self.runs[0].draft.name_with(self.suffix)

    @property
    def choices(self) -> list[str]:
        """What it adds to its draft's, for the reports to find triggers among."""
        forms = {
            "deployed=stored": self.stored,
            "deployed=rerun": len(self.runs) > 1 and not self.suffix.startswith(SWEEP),
            "deployed=dynamic": self.suffix.startswith("dynamic"),
            f"shape={self.suffix.partition('_')[0]}": len(self.runs) == 1 and self.runs[0].resize,
        }
        return [name for name, holds in forms.items() if holds] + [f"deployed={self.suffix}"] * bool(
            self.rewrite
        )

    def storing(self, names: tuple[str, ...], suffix: str) -> "Recipe":
        return replace(self, stored=names, suffix="_".join(filter(None, (self.suffix, suffix))))


class Maker:
    """Follows recipes with one seed. `known` has the cases of planned drafts, as far as they are made."""

    def __init__(self, sharpest: Sharpest, seed: int, known: dict[Run, Case]) -> None:
        self._sharpest, self._seed, self._known = sharpest, seed, known

    def make(self, recipe: Recipe) -> Case:
        """Raises one of `REFUSALS`."""
        first, *later = recipe.runs
        parts = [case := self.alone(first)]
        for count, run in enumerate(later, 1):
            if run.draft is not first.draft:
                parts.append(self.alone(run))
                continue
            seed = self._seed + count * _NEXT_RUN
            parts.append(self._sharpest(run.drawn(seed), seed, partial(_for_model, case, recipe.stored)))
        first.draft.require(all(part.model.graph.node == case.model.graph.node for part in parts))
        data_sets = [part.data_sets[0] for part in parts]
        undecided = next((part.undecided for part in parts if part.undecided), "")
        case = editable(replace(case, name=recipe.name, data_sets=data_sets, undecided=undecided))
        case.model.graph.name = recipe.name
        if recipe.rewrite:
            recipe.rewrite(case.model)
            check(case.model)
        if recipe.stored:
            case = store(case, recipe.stored)
        if recipe.symbolic:
            return with_symbolic_sizes(case)
        shapes = {tuple(map(_shape, (*data_set.inputs, *data_set.outputs))) for data_set in data_sets}
        return name_sizes(case) if len(shapes) > 1 else case

    def alone(self, run: Run) -> Case:
        if run not in self._known:
            self._known[run] = self._sharpest(run.drawn(self._seed), self._seed, _of_modest_size)
        return self._known[run]


def _shape(value: Value) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _of_modest_size(draft: Draft) -> Built:
    draft.require(not draft.resize or all(x.size <= _MOST_ELEMENTS for x in draft.tensors))
    return models.build(draft)


def _for_model(case: Case, stored: tuple[str, ...], draft: Draft) -> Built:
    """The draft's inputs, for the nodes and stored values of a case that may have drawn other ones."""
    model, inputs = models.build(draft)
    del model.graph.node[:]
    model.graph.node.extend(case.model.graph.node)
    for position, (info, kept) in enumerate(zip(model.graph.input, case.data_sets[0].inputs, strict=True)):
        if info.name in stored:
            draft.require(_shape(kept) == _shape(inputs[position]))
            # Other axes or pads might not suit these sizes.
            draft.require(
                np.array_equal(np.asarray(kept), np.asarray(inputs[position]))
                or input_roles(case)[info.name] != "shape"
            )
            inputs[position] = kept
    return model, inputs
