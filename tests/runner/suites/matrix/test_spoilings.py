from dataclasses import replace

import numpy as np
import pytest

from benchmarks.spoilings import passed_spoilings
from opcheck.runner.cases.case import Case
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.suites.matrix import generate, models, plan
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.matrix.families import declarations

# Sums that may cancel, long sums, coarse coordinates, integers on a brink, undecided elements, and draws.
OPERATORS = (
    "ReduceSum ReduceMean Einsum MatMul GlobalAveragePool FlexAttention LayerNormalization RoiAlign "
    "HannWindow Max RandomNormal RandomUniform Bernoulli Multinomial"
)


@pytest.mark.parametrize("op", OPERATORS.split())
def test_cases_in_the_coarsest_types_are_scored_and_fail_plainly_wrong_answers(op):
    domain = min(domain for domain, name in declarations() if name == op)
    cells = [cell for cell in cells_of(domain, op) if cell.is_latest]
    cells = [cell for cell in cells if cell.dtype.is_float and cell.dtype.bits == 16] or cells
    drafts = [draft for cell in cells for draft in plan.plan(declarations()[domain, op], cell, 0)]
    cases = [generate.case_of(draft, 0) for draft in drafts]
    assert cases
    faults = {case.name: case.undecided or list(passed_spoilings(case)) for case in cases}
    assert {name: fault for name, fault in faults.items() if fault} == {}


def half_sum(declaration):
    cell = next(cell for cell in cells_of("", "ReduceSum")[::-1] if cell.dtype.name == "float16")
    return plan.draft(declaration, replace(cell, is_lead=True), {}, 0)


def test_data_that_cancels_is_drawn_again(monkeypatch):
    def centred(c):
        c.tensor(0, (500,))

    monkeypatch.setitem(declarations(), ("", "ReduceSum"), centred)
    draft = half_sum(centred)
    model, inputs = models.build(draft)
    assert undecided(Case("first", model, [generate.expected_values(model, inputs)]))
    case = generate.case_of(draft, 0)
    assert not case.undecided and not list(passed_spoilings(case))


def test_a_case_that_no_draw_sharpens_is_not_scored(monkeypatch):
    def fixed(c):
        c.set(0, np.array([3.3, 2.1, -2.2, -3.19]))

    monkeypatch.setitem(declarations(), ("", "ReduceSum"), fixed)
    assert "too loosely" in generate.case_of(half_sum(fixed), 0).undecided


def test_a_case_that_is_drawn_again_keeps_its_name(monkeypatch):
    def twice(c):
        c.choose("size", [1, 2], crossed=True)
        c.tensor(0, (c.choose("size", [500, 600], crossed=True),))

    monkeypatch.setitem(declarations(), ("", "ReduceSum"), twice)
    labels = iter(["2", "600"])
    draft = plan.draft(twice, half_sum(twice).cell, {}, 0, lambda choice: next(labels))
    assert generate.case_of(draft, 0).name == draft.name
