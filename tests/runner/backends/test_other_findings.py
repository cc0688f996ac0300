"""Each fault that docs/findings.md gives for another team's runtime is there at the pinned version."""

import json
import re
from pathlib import Path

import pytest

from tests.runner.backends.installed import ROOT, RUNTIMES, needs, python_of, variables_of
from tests.runner.small_suites import opcheck

FINDINGS = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
SECTION = FINDINGS.partition("## Other runtimes")[2].partition("\n## ")[0]
COMMANDS = re.findall(r"`opcheck show (\w+)(?: --suite (\w+))? --backend ([\w-]+)`", SECTION)


def test_every_runtime_has_a_finding_and_every_command_is_read():
    assert {name for *_, name in COMMANDS} == set(RUNTIMES)
    assert len(COMMANDS) == SECTION.count("opcheck show")


@pytest.mark.parametrize("name", [needs(name) for name in RUNTIMES])
def test_the_official_cases_go_wrong(name, workdir, monkeypatch):
    for key, value in variables_of(name).items():
        monkeypatch.setenv(key, value)
    cases = {case for case, suite, backend in COMMANDS if backend == name and not suite}
    Path("cases.txt").write_text("\n".join(cases))
    elsewhere = ["--python", python_of(name)] if python_of(name) else []
    opcheck("run", "--backend", name, *elsewhere, "-f", "cases.txt", "-j", "1", "--out", "run.jsonl")
    rows = [json.loads(line) for line in Path("run.jsonl").read_text().splitlines()]
    assert {row["case"] for row in rows if row.get("status") in ("fail", "error", "crash")} == cases
