"""Makes one operator's cases: planned, given expected values by the oracle, checked, and corroborated."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from opcheck.runner.cases.case import SAME_SIGN, Allowance, Case, DataSet, Value
from opcheck.runner.cases.describe import node_under_test
from opcheck.runner.judge.sharpness import COMFORTABLE, undecided
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites.matrix import models, plan, standings
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.matrix.coverage import Candidate, quick_places
from opcheck.runner.suites.matrix.deployed import plan_deployed
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families import declaration_of, declarations
from opcheck.runner.suites.matrix.recipes import Built, Maker, Recipe, Run
from opcheck.runner.suites.matrix.sweeps import is_sweep, plan_sweeps
from opcheck.spec.checker import check_model
from opcheck.spec.graphs import operator_of
from opcheck.support.errors import error_message

Planner = Callable[[list[Draft], Maker], Iterable[tuple[Recipe, Case]]]

_REDRAWS = (None, None, None, -0.5, -0.25, 0.0, 0.25, 0.25, 0.5, 0.5, 0.75)  # each one's `Draft.floor`


def generate(domain: str, op: str, seed: int) -> list[Case]:
    """Every case of an operator, with its standing."""
    members = [(draft, case_of(draft, seed)) for draft in drafts(domain, op, seed)]
    backed = standings.corroborated_groups(domain, op, members)
    planned = [draft for draft, _ in members]
    made = [([draft], "", case) for draft, case in members] + list(deployed_cases(planned, seed, members))
    always = len(made)
    made += deployed_cases(planned, seed, members, plan_sweeps)
    candidates = [
        Candidate(sources, suffix, backed.issuperset(map(standings.group_of, sources)))
        for sources, suffix, _ in made
    ]
    quick, cases = quick_places(candidates), {}
    for place, (*_, case) in enumerate(made):
        if case.data_sets and candidates[place].is_scored:
            case = replace(case, standing="corroborated")
        if place < always or place in quick:  # a sweep only saves time, which a full run has
            cases[case.name] = replace(case, quick=place in quick)
    return list(cases.values())


def deployed_cases(
    drafts: list[Draft], seed: int, made: Iterable[standings.Member] = (), planner: Planner = plan_deployed
) -> Iterator[tuple[list[Draft], str, Case]]:
    """The drafts' cases in deployed forms, each after its drafts and its form. `made` saves work."""
    maker = Maker(_sharpest, seed, {Run(draft): case for draft, case in made})
    planned = planner(drafts, Maker(_sharpest, 0, {}) if seed else maker)
    for recipe, case in planned:
        try:
            case = maker.make(recipe) if seed else case
        except Exception as error:
            case = replace(case, data_sets=[], unmade=error_message(error))
        sources = list(dict.fromkeys(run.draft for run in recipe.runs))
        choices = [each for source in sources for each in _hidden_choices(source)] + recipe.choices
        yield sources, recipe.suffix, replace(case, choices=list(dict.fromkeys(choices)))


def drafts(domain: str, op: str, seed: int) -> Iterator[Draft]:
    for cell in cells_of(domain, op):
        yield from plan.plan(declaration_of(domain, op), cell, seed)


def plainer(case: Case, seed: int, known: dict[str, Draft]) -> Iterator[Case]:
    """The case with each of its picks in turn set back to the default, or each run of a sweep alone.

    `known` gathers drafts by name, since a plainer form need not be in the suite.
    """
    domain, op = operator_of(node_under_test(case))
    if is_sweep(case):
        sweeps = plan_sweeps(list(drafts(domain, op, seed)), Maker(_sharpest, 0, {}))
        for run in next((recipe.runs for recipe, _ in sweeps if recipe.name == case.name), ()):
            known[run.draft.name] = alone = run.drawn(seed)
            yield replace(case_of(alone, seed), standing=case.standing)
        return
    if case.name not in known and (domain, op) in declarations([domain]):
        known |= {draft.name: draft for draft in drafts(domain, op, seed)}
    if (draft := known.get(case.name)) is None:  # a deployed form, whose name extends its draft's
        if stem := max((name for name in known if case.name.startswith(f"{name}_")), key=len, default=""):
            yield replace(case_of(known[stem], seed), standing=case.standing)
        return
    declaration = declaration_of(draft.cell.schema.domain, draft.op)
    for name in draft.picks:
        picks = {other: label for other, label in draft.picks.items() if other != name}
        if fewer := plan.draft(declaration, draft.cell, picks, seed):
            known[fewer.name] = fewer
            if (form := case_of(fewer, seed)).data_sets:
                yield replace(form, standing=case.standing)


def case_of(draft: Draft, seed: int) -> Case:
    """The case that a draft describes.

    One that cannot be made is a fault of opcheck or of a plugin. It stays in the suite with its cause,
    so that a run reports a bad case and does not just hold one fewer.
    """
    try:
        return replace(_sharpest(draft, seed), choices=_hidden_choices(draft))
    except Exception as error:
        return Case(draft.name, models.build(draft)[0], [], standing="self-only", unmade=error_message(error))


def _hidden_choices(draft: Draft) -> list[str]:
    """The picks that the node's attributes and optional arguments do not show."""
    arguments = {*draft.signature.inputs, *draft.signature.outputs}
    return [
        f"{choice.name}={label}" if label else choice.name
        for choice, label in draft.made
        if label != choice.labels[0]
        and choice.name not in draft.signature.attributes
        and not (choice.name.startswith("with_") and choice.name[5:] in arguments)
    ]


def _sharpest(draft: Draft, seed: int, build: Callable[[Draft], Built] = models.build) -> Case:
    """The first draw that is comfortably sharp, or else the first that can be scored, or else the first."""
    cases, errors = [], []
    for drawn in _draws(draft, seed):
        try:
            model, inputs = build(drawn)
            data_set = expected_values(model, inputs, drawn.scores_sign_of_zero)
            cases.append(Case(drawn.name, model, [data_set], standing="self-only"))
        except UndecidedError as error:  # this draw lies too close to a decision, such as a rounding
            errors.append(error)
            continue
        if not undecided(cases[-1], COMFORTABLE):
            return cases[-1]
    if not cases:
        raise errors[-1]
    return min(map(_marked_if_blunt, cases), key=lambda case: bool(case.undecided))


def _draws(draft: Draft, seed: int) -> Iterator[Draft]:
    yield draft
    declaration = declaration_of(draft.cell.schema.domain, draft.op)
    for attempt, floor in enumerate(_REDRAWS, 1):
        if redrawn := plan.redraw(declaration, draft, seed + (attempt << 32), floor):
            yield redrawn


def _marked_if_blunt(case: Case) -> Case:
    return replace(case, undecided=undecided(case))


def expected_values(model: ModelProto, inputs: list[Value], scores_sign_of_zero: bool = False) -> DataSet:
    """Completes the model's output types from the oracle's values, which onnx's own inference then checks."""
    data_set = expect(model, inputs)
    models.state_shapes(model, data_set.outputs)
    check_model(model)
    return with_signed_zeros(data_set) if scores_sign_of_zero else data_set


def with_signed_zeros(data_set: DataSet) -> DataSet:
    def mark(value: Value, allowance: Allowance) -> Allowance:
        if not isinstance(value, np.ndarray) or isinstance(allowance, list) or value.dtype.kind in "iubOc":
            return allowance
        kept = np.zeros(value.shape) if allowance is None else allowance
        return np.where((value == 0) & np.isfinite(kept), SAME_SIGN, kept)

    allowances = data_set.allowances or [None] * len(data_set.outputs)
    return replace(data_set, allowances=list(map(mark, data_set.outputs, allowances)))
