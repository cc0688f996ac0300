import re
from functools import cache

import pytest

from opcheck.runner.suites import DEFAULT_SEED
from opcheck.runner.suites.matrix import generate, plan
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.matrix.families import declarations
from tests.runner.suites.matrix.findings import EXPECTED, FINDINGS, on_the_named_version, outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

COMMAND = r"opcheck show (test_\w+) --suite matrix --backend {}` \|$"
OF_ONNXRUNTIME = re.findall(r'^\| <a id="([\w-]+)">.*' + COMMAND.format("onnxruntime"), FINDINGS, re.M)
OF_REFERENCE = re.findall(COMMAND.format("reference"), FINDINGS, re.M)
RIGHT_BY_CHANCE = {"matmulinteger-empty"}  # uninitialised memory may hold zeros


@cache
def case_named(name):
    """Plans the one cell, since generating a whole operator takes far longer."""
    operators = [key for key in declarations() if name.startswith(f"test_{key[1].lower()}_v")]
    cells = [(key, cell) for key in operators for cell in cells_of(*key)]
    [(operator, cell)] = [(key, cell) for key, cell in cells if f"{name}_".startswith(f"{cell.name}_")]
    drafts = {draft.name: draft for draft in plan.plan(declarations()[operator], cell, DEFAULT_SEED)}
    if name in drafts:
        return generate.case_of(drafts[name], DEFAULT_SEED)
    deployed = {case.name: case for *_, case in generate.deployed_cases(list(drafts.values()), DEFAULT_SEED)}
    assert name in deployed, f"the suite has no case {name}"
    return deployed[name]


def test_each_command_names_a_case():
    names = [name for _, name in OF_ONNXRUNTIME] + OF_REFERENCE
    assert len(names) == FINDINGS.partition("## Other runtimes")[0].count("opcheck show") > 0
    assert all(case_named(name).data_sets for name in names)


def test_the_expectations_allow_a_fault_only_with_a_link_to_its_finding():
    links = {entry.link for entry in EXPECTED.entries if set(entry.statuses) - {"pass", "unsupported"}}
    assert links == {f"docs/findings.md#{anchor}" for anchor in re.findall(r'<a id="([\w-]+)">', FINDINGS)}


@on_the_named_version("onnxruntime")
@pytest.mark.parametrize(("anchor", "name"), OF_ONNXRUNTIME, ids=[anchor for anchor, _ in OF_ONNXRUNTIME])
def test_onnxruntime_has_the_fault_that_its_entry_links_to(anchor, name):
    result = outcome(case_named(name), "onnxruntime")
    entry = EXPECTED.entry_for(result)
    assert entry.link.endswith(f"#{anchor}")
    assert result.status == entry.statuses[0] or anchor in RIGHT_BY_CHANCE, result.message


@on_the_named_version("onnx")
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", OF_REFERENCE)
def test_the_reference_gives_a_wrong_answer(name):
    result = outcome(case_named(name), "reference")
    assert result.status == "fail", result.message
