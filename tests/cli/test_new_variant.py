"""A variant that one line registers is known to every command."""

import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.records import read_run
from opcheck.runner.jobs.recipe import Recipe
from opcheck.support.errors import UsageError
from tests.runner.small_suites import opcheck

pytestmark = pytest.mark.usefixtures("workdir")

PROGRAM = """
from dataclasses import replace
from opcheck.variant_table import VARIANTS, Form

def negated(case):  # the outputs stay, so Neg fails
    return replace(case, data_sets=[replace(d, inputs=[-x for x in d.inputs]) for d in case.data_sets])

VARIANTS["negated"] = Form("--inputs_negated", "Each input with its sign changed.", "__main__:negated")

from opcheck.cli import main
main()
"""


def extended(*words):
    done = subprocess.run([sys.executable, "-c", PROGRAM, *words], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def test_a_registered_variant_is_known_to_every_command():
    for command in ("run", "show", "export", "model"):
        assert "Each input with its sign changed." in extended(command, "--help")[1]
    assert extended("show", "test_neg", "--inputs-negated")[0] == 1

    Path("opcheck.toml").write_text("inputs_negated = true\njobs = 1")
    run = ["run", "--ops", "test_abs,test_neg", "--all-variants", "--out", "r.jsonl", "--expect", "k.toml"]
    assert extended(*run, "--update")[0] == 0
    assert read_run(Path("r.jsonl")).header.variants[4:] == ["constant", "negated"]
    assert 'variant = "negated"' in Path("k.toml").read_text()
    assert extended("list", "-f", "r.failed.txt")[1].startswith("test_neg ")
    assert "fails only with --inputs_negated" in extended("report", "r.jsonl", "--markdown")[1].replace(
        "\\", ""
    )


def test_all_variants_leaves_a_new_one_out():
    assert extended("run", "--ops", "test_neg", "--all-variants", "--out", "r.jsonl")[0] == 0
    assert read_run(Path("r.jsonl")).header.variants == ["base", "half", "bfloat16", "double", "constant"]


def test_a_run_in_a_variant_of_another_release_still_opens():
    code, output = extended("run", "--ops", "test_neg", "--inputs_negated", "--out", "r.jsonl")
    assert code == 1 and "opcheck show test_neg --backend numpy --suite onnx --inputs_negated" in output
    assert "numpy (negated): 0 of 1 passed" in opcheck("report", "r.jsonl")[1]
    assert opcheck("report", "r.jsonl", "--html")[0] == opcheck("diff", "r.jsonl", "r.jsonl")[0] == 0
    with pytest.raises(UsageError, match="no variant 'negated'"):
        Recipe.of(read_run(Path("r.jsonl")).header).arguments()
