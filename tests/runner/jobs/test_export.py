import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.runner.jobs.export import export_cases
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.selection import choose, parse_selection
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.usefixtures("workdir")

OUT = Path("out")


def export(variants=("base",), **selection):
    chosen = choose("onnx", parse_selection(**selection))
    export_cases(chosen, variants, OUT)
    return chosen


def manifest():
    return json.loads((OUT / "manifest.json").read_text())


def test_the_official_suite_comes_back_from_an_export_unchanged():
    assert export().cases == open_suite("out").index


def test_an_exported_case_is_another_once_its_expected_values_are_edited():
    before = {case.name: case.digest for case in export(ops=["Neg"]).cases}
    data = OUT / "test_neg" / "test_data_set_0"
    (data / "output_0.pb").write_bytes((data / "input_0.pb").read_bytes())
    assert [case.name for case in open_suite("out").index if case.digest != before[case.name]] == ["test_neg"]


def test_the_manifest_has_the_digests_that_a_run_of_the_export_has():
    export(["base", "half", "constant"], patterns=["test_neg"])
    digests = {case.digest for case in open_suite("out").index}
    assert len(digests) == 3
    assert digests == {case["digest"] for case in manifest()["cases"]}


def test_an_expanded_case_keeps_its_operator_without_the_plain_one():
    assert export(patterns=["test_elu_expanded_ver18"]).cases == open_suite("out").index


def test_the_manifest_has_the_digest_of_every_file():
    export(ops=["Neg"])
    listed = {f"{c['path']}/{name}": sha for c in manifest()["cases"] for name, sha in c["files"].items()}
    files = (path for path in OUT.glob("*/**/*") if path.is_file())
    assert listed == {
        p.relative_to(OUT).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files
    }


def test_variants_go_in_folders_of_their_own_and_skips_have_reasons():
    export(["base", "half"], patterns=["test_neg,test_not_2d"])
    found = {case.name: case.dtype for case in open_suite("out").index}
    assert found == {"base/test_neg": "float32", "half/test_neg": "float16", "test_not_2d": "bool"}
    assert [(case["name"], bool(case["reason"])) for case in manifest()["skipped"]] == [("test_not_2d", True)]


def test_an_export_replaces_an_earlier_one_and_keeps_the_users_files():
    export(ops=["Neg"])
    for name in ("notes.txt", "test_neg/notes.txt"):
        (OUT / name).write_text("mine")
    export(ops=["Abs"])
    assert sorted(path.name for path in OUT.iterdir()) == [
        "manifest.json",
        "notes.txt",
        "test_abs",
        "test_neg",
    ]
    assert [path.name for path in (OUT / "test_neg").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["manifest.json", "test_abs/model.onnx"])
def test_a_users_file_is_never_overwritten(name):
    export(ops=["Abs"])
    (OUT / name).write_text('{"mine": 1}')
    with pytest.raises(UsageError, match=f"{name} exists, and is not a file of an export"):
        export(ops=["Abs", "Neg"])
    assert (OUT / name).read_text() == '{"mine": 1}'
    assert sorted(path.name for path in OUT.iterdir()) == ["manifest.json", "test_abs"]


KILLED = """
import os, pathlib
from opcheck.cli import main
calls, real = iter(range(2)), pathlib.Path.{0}
pathlib.Path.{0} = lambda *words: os._exit(9) if next(calls, None) is None else real(*words)
main()
"""


@pytest.mark.parametrize("during", ["write_bytes", "replace"])
def test_the_next_export_clears_what_a_killed_one_left(during):
    export(ops=["Sign"])
    (OUT / ".export-settings").mkdir()
    (OUT / ".export-settings" / "notes").write_text("mine")
    words = [sys.executable, "-c", KILLED.format(during), "export", OUT, "--ops", "Neg,Not"]
    assert subprocess.call(words) == 9 and len(list(OUT.glob(".export-*"))) == 2
    export(ops=["Abs"])
    assert sorted(path.name for path in OUT.iterdir()) == [".export-settings", "manifest.json", "test_abs"]
