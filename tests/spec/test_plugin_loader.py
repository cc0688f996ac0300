import sys
from importlib import import_module
from pathlib import Path

import pytest

from opcheck.spec import plugin_loader
from opcheck.spec.plugin_loader import load_plugins, plugins_digest
from opcheck.support.errors import PluginError


@pytest.fixture(autouse=True)
def own_import_path(workdir, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def configure(plugins, files):
    for name, text in (files | {"opcheck.toml": f"plugins = {plugins!r}"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("plugin", "text", "cause"),
    [
        ("absent.py", "", "there is no file .*absent.py"),
        ("an_absent_module", "", "No module named 'an_absent_module'"),
        ("bad.py", "def (", r"SyntaxError: .*bad.py, line 1"),
        ("bad.py", "raise SystemExit(3)", "SystemExit: 3, at .*bad.py:1"),
        ("bad.py", "from opcheck.plugin import Domain\nDomain('')", "ONNX's own domains.*, at .*bad.py:2"),
    ],
)
def test_a_broken_plugin_gets_the_same_clear_error_each_time(plugin, text, cause):
    configure([plugin], {"bad.py": text})
    for _ in range(2):
        with pytest.raises(PluginError, match=rf"plugin {plugin} \(listed in .*opcheck.toml\): .*{cause}"):
            load_plugins()


def test_a_plugin_runs_once_however_it_is_named():
    counting = "open('runs', 'a').write('x')"
    configure(["counted/", "counted", "./counted/__init__.py"], {"counted/__init__.py": counting})
    load_plugins()
    import_module("counted")
    assert Path("runs").read_text() == "x"


def test_the_digest_follows_every_file_of_a_package_and_nothing_beside_it():
    configure(["tabled"], {"tabled/__init__.py": "", "tabled/table.csv": "1"})
    digests = []
    for name in ("notes.py", "other.py", "tabled/table.csv"):
        Path(name).write_text("2")
        plugin_loader._digest.cache_clear()
        digests.append(plugins_digest())
    assert digests[0] == digests[1] != digests[2]
