import re

import numpy as np
import pytest
from onnx import checker

from opcheck.gate.expectations import allows
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites.matrix import generate, plan, standings
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec import schemas
from opcheck.support.kit import BackendOptions
from tests.runner.suites.matrix.findings import DOCS, EXPECTED, on_the_named_version, outcome


def onnx_operators():
    return [key for key in schemas.history() if key[0] == "" or key[0].startswith("ai.onnx")]


def first_case(declaration, cell):
    drafts = [plan.draft(declaration, cell, {}, 0)]
    drafts = drafts if drafts[0] else plan.plan(declaration, cell, 0)
    return generate.case_of(drafts[0], 0) if drafts else None


def test_every_cell_has_a_valid_case_or_is_listed_in_the_docs():
    wanted, covered = set(), set()
    for domain, op in onnx_operators():
        for schema in schemas.history()[domain, op]:
            wanted |= {(op, schema.since_version, dtype.name) for dtype in schemas.cell_types(schema)}
        for cell in cells_of(domain, op):
            if case := first_case(declarations()[domain, op], cell):
                assert case.data_sets, f"{case.name}: {case.unmade}"
                checker.check_model(case.model, full_check=True)
                described = describe(case)
                assert described.opset == described.version == cell.schema.since_version
                covered.add((described.op, described.version, described.dtype))
    rows = re.findall(r"^\| (\w+)-(\d+) \| ([\w, ]+) \|", (DOCS / "matrix.md").read_text(), re.MULTILINE)
    excused = {(op, int(version), dtype) for op, version, names in rows for dtype in names.split(", ")}
    assert wanted - covered == excused


@pytest.fixture(scope="module")
def all_drafts():
    """Every name, a seeded sample of the drafts, and every group."""
    rng, names, sample, groups = np.random.default_rng(0), [], [], set()
    for operator in onnx_operators():
        for draft in generate.drafts(*operator, 1):
            names.append(draft.name)
            groups.add((draft.op, standings.group_of(draft)))
            if rng.random() < 0.03:
                sample.append(draft)
    return names, sample, groups


def test_the_table_of_standings_knows_every_group(all_drafts):
    known = {(op, g) for op, entry in standings.table().items() for g in " ".join(entry.values()).split()}
    assert {op for op, _ in all_drafts[2] - known} == set(), "run `make standings OPS=...`"


def test_names_are_distinct_and_fit_any_file_system(all_drafts):
    names = all_drafts[0]
    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch(r"test_[a-z0-9_]{1,245}", name)] == []


@pytest.mark.parametrize(("target", "step"), [("numpy", 1), ("c", 12)])
def test_the_engine_passes_a_sample_of_all_cases_drawn_with_another_seed(all_drafts, target, step):
    backend = open_backend(target, BackendOptions(threads=1))
    results = [
        run_case(generate.case_of(draft, 1), backend, target).result for draft in all_drafts[1][::step]
    ]
    assert {result.case: result.message for result in results if result.status != "pass"} == {}


@on_the_named_version("onnxruntime")
def test_onnxruntime_has_no_fault_outside_the_findings_in_that_sample(all_drafts):
    results = [outcome(generate.case_of(draft, 1), "onnxruntime") for draft in all_drafts[1]]
    assert {r.case: r.message for r in results if not allows(EXPECTED.entry_for(r), r.status)} == {}
