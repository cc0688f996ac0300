"""Profiles through the command line: their names, their two scores, and the domains that they claim."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.records import read_run
from tests.runner.small_suites import opcheck

pytestmark = pytest.mark.usefixtures("workdir")

ADAPTER = """
import numpy as np

class Prepared:
    def __init__(self, op, scale):
        self.op, self.scale = op, scale

    def run(self, inputs):
        if self.op != "Neg":
            raise RuntimeError(f"Unimplemented({self.op})")
        return [-inputs[0] * np.float32(self.scale)]

def prepare(model, device="CPU", scale=1):
    return Prepared(model.graph.node[0].op_type, scale)
"""


def configure(lines):
    Path("adapter.py").write_text(ADAPTER)
    Path("opcheck.toml").write_text(f'[backends.npu]\nrun = "py:./adapter.py"\n{lines}')


def test_reports_give_both_scores_without_the_config_and_diff_shows_a_claim_that_shrank():
    configure("ops = ['Neg', 'Abs']\nrefusals = ['Unimplemented']")
    code, output = opcheck("run", "-b", "NPU", "--ops", "Neg,Abs,Sin", "--out", "old.jsonl")
    lines = ["npu, of the claim: 2 of 3 passed", "npu, of the spec: 2 of 5 passed"]
    assert code == 1 and all(line in output for line in [*lines, "refused 1 case inside its claim: Abs"])

    configure("ops = ['Sin']")
    opcheck("run", "-b", "npu", "--ops", "Neg,Abs,Sin", "--out", "new.jsonl")
    Path("opcheck.toml").unlink()
    document = opcheck("report", "old.jsonl", "--markdown")[1]
    assert (
        "npu, of the claim" in document and "inside its claim" in document and "Sin: not claimed" in document
    )
    code, output = opcheck("diff", "old.jsonl", "new.jsonl")
    assert (
        code == 1 and "shrank by 3 cases, of which 2 had passed" in output and "ops lost Neg, Abs" in output
    )
    counts = json.loads(opcheck("diff", "old.jsonl", "new.jsonl", "--json")[1])["counts"]
    assert (counts["regression"], counts["unclaimed"], counts["claimed"]) == (2, 1, 2)


def test_a_reproducer_brings_the_profiles_options():
    configure("options = { scale = 2 }")
    assert opcheck("show", "test_neg", "-b", "npu", "--repro", "bug")[0] == 1
    Path("opcheck.toml").unlink()
    done = subprocess.run([sys.executable, "bug/repro.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "y is wrong" in done.stdout


def test_a_path_names_one_backend_however_it_is_spelt():
    configure("")
    Path("known.toml").write_text(
        '[[known]]\ncase = "test_abs"\nbackend = "py:./adapter.py"\nstatus = "error"'
    )
    arguments = "run", "--ops", "Abs", "--expect", "known.toml", "--out", "new.jsonl"
    assert opcheck(*arguments, "-b", "py:adapter.py,py:./adapter.py")[0] == 0
    Path("old.jsonl").write_text(Path("new.jsonl").read_text().replace("py:adapter", "py:./adapter"))
    old, new = read_run(Path("old.jsonl")), read_run(Path("new.jsonl"))
    assert (old.header.backends, old.results) == (new.header.backends, new.results) and len(new.results) == 1


def test_a_shipped_domain_runs_only_for_a_backend_that_claims_it_or_when_it_is_named():
    configure("")

    def domains(ops, backends):
        opcheck(
            "run", "--suite", "matrix", "--ops", ops, "-k", "*float32", "-b", backends, "--out", "r.jsonl"
        )
        return {(result.backend, result.domain) for result in read_run(Path("r.jsonl")).results}

    assert domains("Gelu", "npu") == {("npu", "")}
    assert domains("Gelu", "npu,numpy") == {("npu", ""), ("numpy", ""), ("numpy", "com.microsoft")}
    assert domains("com.microsoft.Gelu", "npu") == {("npu", "com.microsoft")}
    assert domains("Atan2", "npu") == {("npu", "opcheck.ngraph")}
    configure('domains = ["com.microsoft"]')
    assert domains("Gelu", "npu") == {("npu", ""), ("npu", "com.microsoft")}


def test_excluded_operators_are_left_out_and_make_a_run_partial():
    code, output = opcheck("run", "--ops", "Neg,Abs", "--exclude-ops", "abs")
    assert code == 0 and "2 of 2 passed" in output and "exclude_ops Abs" in output
    assert "Did you mean Loop" in opcheck("list", "--exclude-ops", "Lop")[1]
