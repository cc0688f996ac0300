"""Sweeps: one model, run on each kind of special value in turn.

A compiler's time goes into preparing a model, so a sweep asks for the price of one case what several do.
What is planned here is decided with seed 0, so the names do not depend on the seed.
"""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.matrix import models, plan
from opcheck.runner.suites.matrix.choices import Cell
from opcheck.runner.suites.matrix.draft import FORM, Draft
from opcheck.runner.suites.matrix.families import declaration_of
from opcheck.runner.suites.matrix.recipes import REFUSALS, SWEEP, Maker, Recipe, Run
from opcheck.runner.suites.matrix.standings import group_of


def plan_sweeps(drafts: Sequence[Draft], maker: Maker) -> list[tuple[Recipe, Case]]:
    """For all the planned drafts of one operator. `maker` has seed 0."""
    groups = set(map(group_of, drafts))  # only these have a standing
    names, kept = set(), []
    for cell, own in groupby(drafts, lambda draft: draft.cell):
        planned = {draft.name: draft for draft in own}
        for base in _bases(cell, list(planned.values())):
            alike = defaultdict(list)
            for draft in _with_each_edge(base):
                if group_of(draft) in groups:
                    with suppress(*REFUSALS):
                        alike[_model_of(draft)].append(Run(planned.get(draft.name, draft)))
            for runs in alike.values():
                if len(runs) > 1 and (recipe := _sweep(runs, maker)) and recipe.name not in names:
                    names.add(recipe.name)
                    with suppress(*REFUSALS):
                        kept.append((recipe, maker.make(recipe)))
    return kept


def is_sweep(case: Case) -> bool:
    return f"_{SWEEP}_" in case.name and len(case.data_sets) > 1


def _with_each_edge(base: Draft) -> Iterator[Draft]:
    """The draft's options with ordinary values, and then with each kind of special value."""
    declaration = declaration_of(base.cell.schema.domain, base.op)
    answers = {choice.name: label for choice, label in base.made}
    for edge in next((choice.labels for choice, _ in base.made if choice.kind == "edge"), ()):
        with suppress(Exception):  # the declaration need not expect this combination
            if draft := plan.draft(declaration, base.cell, answers | {"values": edge}, 0):
                yield draft


def _bases(cell: Cell, drafts: list[Draft]) -> Iterator[Draft]:
    """For each combination of crossed choices: a draft with few options, and one with many."""
    is_swept = (cell.is_latest and not cell.dtype.is_narrow) or (cell.is_exported and cell.is_main)
    if cell.has_extras or not (cell.is_lead or is_swept):
        return
    by_crossed = defaultdict(list)
    for draft in drafts:
        if not {"shape", FORM} & draft.picks.keys():
            crossed = (pick for choice, pick in draft.made if choice.kind == "crossed")
            by_crossed[tuple(crossed)].append(draft)
    for own in by_crossed.values():
        if special := [draft for draft in own if not draft.is_ordinary]:
            yield min(special, key=lambda draft: len(draft.picks))  # its defaults show those values best
        if is_swept and (ordinary := [draft for draft in own if draft.is_ordinary and draft.picks]):
            most = max(len(draft.picks) for draft in ordinary)
            rich = [draft for draft in ordinary if len(draft.picks) >= most * 2 / 3]
            yield rich[zlib.crc32(cell.name.encode()) % len(rich)]  # other options in each dtype


def _model_of(draft: Draft) -> Hashable:
    """With two seeds, since attributes that are drawn may be equal by chance in one."""
    graphs = [models.build(each)[0].graph for each in (draft, Run(draft).drawn(1))]
    return tuple(part.SerializeToString() for g in graphs for part in (*g.input, *g.node, *g.output))


def _sweep(runs: list[Run], maker: Maker) -> Recipe | None:
    """Of the runs that can be scored, if they are several."""
    sharp = []
    for run in runs:
        with suppress(*REFUSALS):
            if (case := maker.alone(run)).data_sets and not case.undecided:
                sharp.append(run)
    edges = [run.draft.picks.get("values", "") for run in sharp[1:]]
    return Recipe(tuple(sharp), "_".join([SWEEP, *edges])) if edges else None
