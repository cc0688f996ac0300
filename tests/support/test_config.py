import inspect
from importlib import import_module
from pathlib import Path

import pytest

from opcheck.support import config
from opcheck.support.config import defaults_for
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.usefixtures("workdir")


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


def test_each_setting_is_a_parameter_of_its_commands():
    for setting in config._SETTINGS.values():
        for name in setting.commands:
            command = import_module(f"opcheck.cli.{name}").command
            assert setting.parameter in inspect.signature(command).parameters, name
