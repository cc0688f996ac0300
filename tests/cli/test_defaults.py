from pathlib import Path

import click
import pytest
import tomlkit

from opcheck.cli import app, defaults
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.usefixtures("workdir")


def defaults_for(command):
    with click.Context(app):
        return defaults.defaults_for(command)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("opcheck.toml", 'backend = "c"\nops_file = "ops.txt"\nopset = 13'),
        ("opcheck.toml", '\ufeff# ours\r\nBackend = ["c"]\r\n\r\nops-file = "ops.txt"\r\nOPSET = "13"\r\n'),
        ("opcheck.toml", '[tool.opcheck]\nbackend = "c"\nops-file = "ops.txt"\nopset = 13'),
        ("pyproject.toml", '[project]\n[tool.opcheck]\nbackend = "c"\nops-file = "ops.txt"\nopset = 13'),
    ],
)
def test_a_config_reads_the_same_however_it_is_typed(name, text):
    Path(name).write_bytes(text.encode())
    assert defaults_for("run") == {"backend": ["c"], "ops_file": "ops.txt", "opset": "13"}
    assert defaults_for("show") == {"backend": ["c"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bakend = "c"', "unknown key 'bakend'. Did you mean backend"),
        ("jobs = true", "jobs is True, and must be a whole number"),
        ("ops = [1]", "must be text in quotes, or a list"),
        ("backend = c", "not valid TOML"),
        ('jobs = 1\n[tool.opcheck]\nbackend = "c"', "both inside and outside"),
    ],
)
def test_a_mistake_is_named(text, message):
    Path("opcheck.toml").write_text(text)
    with pytest.raises(UsageError, match=f"opcheck.toml.*{message}"):
        defaults_for("run")


def test_a_pyproject_that_does_not_mention_opcheck_is_none_of_its_business():
    Path("pyproject.toml").write_text("[broken")
    assert defaults_for("run") == {}


def test_each_command_takes_the_keys_that_the_manual_gives_it():
    selecting = {"suite": "matrix", "seed": 1, "ops": ["Abs"], "ops_file": "f", "k": ["a"], "opset": "9"}
    selecting["dtype"] = ["int8"]
    variants = {"float_as_half": True, "input_as_constant": True, "all_variants": False}
    one_case, gate = {"backend": ["c"], "timeout": 2.5}, {"expect": "e", "junit": "j"}
    run = selecting | variants | one_case | gate | {"jobs": 2}
    Path("opcheck.toml").write_text(tomlkit.dumps(run | {"build": "make", "plugins": []}))
    assert {name: defaults_for(name) for name in app.commands} == {
        "run": run,
        "list": selecting,
        "export": selecting | variants,
        "show": one_case | {"suite": "matrix", "seed": 1},
        "model": one_case | {"jobs": 2},
        "fuzz": one_case | {"jobs": 2},
        "merge": gate,
        "diff": {"build": "make"},
        "report": {},
        "bench": {},
        "cache": {},
    }
