from pathlib import Path

import pytest
from onnx import defs

from opcheck.records import read_run
from opcheck.runner.suites import open_suite
from opcheck.runner.variants import make_variant
from opcheck.support.errors import Skipped
from opcheck.variant_table import ALL_VARIANTS, variant_flags
from tests.runner.small_suites import opcheck

pytestmark = pytest.mark.usefixtures("workdir")

PICKY = """
from opcheck import backend

def prepare(model, device="CPU"):
    if model.opset_import[0].version == 17:
        raise NotImplementedError("not at 17")
    return backend.prepare(model)
"""


def test_each_operator_runs_in_the_version_that_the_opset_gives_it():
    words = ["--suite", "matrix", "--ops", "Not,Softsign,Mish,Binarizer,If", "--out", "run.jsonl"]
    assert opcheck("run", *words, "--at-opset", "17")[0] == 0
    results = read_run(Path("run.jsonl")).results
    assert {(r.op, r.version) for r in results} == {
        (op, defs.get_schema(op, 17).since_version) for op in ("Not", "Softsign", "If")
    }
    assert {(r.variant, r.opset, r.status) for r in results} == {("base@17", 17, "pass")}


def test_the_opset_is_part_of_a_results_identity_and_of_its_command():
    Path("picky.py").write_text(PICKY)
    words = ["run", "--ops", "Abs", "--backend", "py:picky", "--expect", "known.toml"]
    code, output = opcheck(*words, "--at-opset", "17", "--update", "--out", "17.jsonl")
    assert (code, 'variant = "base@17"' in Path("known.toml").read_text()) == (0, True), output
    assert opcheck(*words, "--at-opset", "17")[0] == 0
    assert opcheck(*words, "--at-opset", "16", "--out", "16.jsonl")[0] == 0  # where a pass is no surprise
    assert "regression" not in opcheck("diff", "16.jsonl", "17.jsonl")[1].replace("no regressions", "")
    shown = opcheck("show", "test_abs", "--backend", "py:picky", *variant_flags("base@17"))[1]
    assert "not at 17" in shown


def test_a_case_of_another_version_does_not_exist_there():
    with pytest.raises(Skipped, match="Relu has another version in opset 13"):
        make_variant(open_suite().load("test_relu"), "base@13")


def test_flags_name_several_stamped_variants_at_once():
    assert variant_flags(*(f"{name}@17" for name in ALL_VARIANTS)) == ["--all-variants", "--at-opset", "17"]


def test_an_opset_that_does_not_exist_is_refused():
    code, output = opcheck("list", "--at-opset", "99")
    assert (code, "the newest opset" in output) == (2, True)
