import re

import pytest

from opcheck.gate.expectations import read_expectations
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.executor import Executor
from opcheck.runner.suites.graphs.plan import cases_of
from opcheck.runner.suites.graphs.recipes import parts
from tests.runner.suites.matrix.findings import DOCS, OF_GRAPHS, PAGE, on_the_named_version

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

EXPECTED = read_expectations(DOCS.parent / "results/expected/onnxruntime-graphs.toml")
ROW = r'^\| <a id="([\w-]+)">.*opcheck show (test_\w+) --suite graphs --backend onnxruntime` \|$'
ROWS = re.findall(ROW, OF_GRAPHS, re.M)


def case_named(name):
    """Plans the one recipe, since the whole suite takes far longer."""
    recipes = [r for part in parts().values() for r in part if name.startswith(f"test_{r.family}_{r.name}_")]
    found = (case for case in cases_of(max(recipes, key=lambda r: len(r.name))) if case.name == name)
    return next(found, None) or pytest.fail(f"the suite has no case {name}")


@pytest.fixture(scope="module")
def executor():
    with Executor() as running:
        yield running


def test_the_expectations_allow_a_fault_only_with_a_link_to_its_finding():
    links = {entry.link for entry in EXPECTED.entries if set(entry.statuses) - {"pass", "unsupported"}}
    anchors = {link.removeprefix("docs/findings.md#") for link in links}
    assert {anchor for anchor, _ in ROWS} <= anchors <= set(re.findall(r'<a id="([\w-]+)">', PAGE))


@on_the_named_version("onnxruntime")
@pytest.mark.parametrize(("anchor", "name"), ROWS, ids=[anchor for anchor, _ in ROWS])
def test_onnxruntime_has_the_fault_that_its_entry_links_to(executor, anchor, name):
    case = case_named(name)
    result = executor.observe(case, "onnxruntime", describe(case)).result
    entry = EXPECTED.entry_for(result)
    assert entry.link.endswith(f"#{anchor}")
    assert result.status in ("fail", "error", "crash"), result.message
