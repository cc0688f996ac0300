import os
import subprocess
import sys

from opcheck.analysis.features import feature_table
from opcheck.analysis.status_lines import blocked_by_dtype, operator_statuses
from tests.report.rows import row

PICKY_BACKEND = """
from onnx.helper import get_attribute_value
from opcheck import backend
from opcheck.support.errors import UnsupportedError

def supports_device(device):
    return device == "CPU"

def prepare(model, device="CPU", **options):
    node = model.graph.node[0]
    given = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    if given.get("ceil_mode") or set(given.get("dilations", [1])) != {1} or len(node.output) > 1:
        raise UnsupportedError("no")
    return backend.prepare(model)
"""


def line(*results):
    (status,) = operator_statuses(results)
    return "".join(status.line)


def test_the_line_names_exactly_what_a_backend_rejects(tmp_path):
    (tmp_path / "picky.py").write_text(PICKY_BACKEND)

    def opcheck(*words):
        environment = os.environ | {"OPCHECK_RESULTS": str(tmp_path / "results")}
        command = [sys.executable, "-m", "opcheck", *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    opcheck("run", "--ops", "MaxPool", "--backend", "py:picky", "--jobs", "1")
    assert (
        "- MaxPool: version 22; float32, uint8; passes except `ceil_mode=1`, `dilations` other than 1, "
        "output `Indices` (unsupported at import)\n"
    ) in opcheck("report", "--markdown")


def test_features_that_fail_only_together_are_named_together():
    results = [
        row(f"{dtype}{version}", "unsupported" if "int" in dtype and version < 22 else "pass", **fields)
        for dtype in ("float32", "int8", "uint8")
        for version in (12, 22)
        for fields in [{"dtype": dtype, "version": version}]
    ]
    assert line(*results).endswith("except int8 or uint8 in version 12 (unsupported at import)")


def test_a_wrong_answer_comes_before_a_refusal():
    results = row("a"), row("b", "unsupported", dtype="int8"), row("c", "fail", attributes={"ceil_mode": 1})
    assert line(*results).endswith("ceil_mode=1 (wrong answer at execution); int8 (unsupported at import)")


def test_cases_that_no_feature_sets_apart_are_listed():
    assert line(row("a"), row("b", "fail")).endswith("no feature sets apart (wrong answer at execution): b")


def test_many_unexplained_failures_say_what_they_share():
    results = [row(f"t_{n}_big", "fail") for n in range(5)] + [row("t_small")]
    assert "5 cases that no feature sets apart, all named *big* (" in line(*results)


def test_a_range_of_versions_holds_no_untested_one():
    assert line(*(row(f"v{v}", version=v) for v in (1, 8, 12, 22))).startswith("versions 1-8, 12-22;")


def test_expanded_and_self_only_cases_prove_nothing():
    others = row("b", expanded=True, dtype="int8"), row("c", standing="self-only", dtype="uint8")
    assert line(row("a"), *others).startswith("version 22; float32; passes its only case")


def test_a_dtype_blocks_the_cases_that_it_is_the_reason_for():
    results = [row("a"), row("b", "unsupported", dtypes=["float32", "int4"]), row("c", "fail", dtype="int8")]
    assert blocked_by_dtype(results, operator_statuses(results)) == {"int4": [results[1]]}


def test_among_thousands_of_attribute_values_few_are_searched_and_the_cause_is_still_found():
    rows = [
        row(f"c{i}", "fail" if i % 7 == 0 else "pass", attributes={"group": i // 2, "mode": f"m{i % 7}"})
        for i in range(6000)
    ]
    failed, passed = ([r for r in rows if r.status == status] for status in ("fail", "pass"))
    assert len(feature_table(failed, passed, str).masks) < 300
    assert line(*rows).endswith("passes except mode=m0 (wrong answer at execution)")
