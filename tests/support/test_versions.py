import re
from pathlib import Path

import numpy as np

import opcheck
from opcheck.support.versions import package_version


def test_a_package_is_found_under_another_distributions_name(tmp_path, monkeypatch):
    info = tmp_path / "some_runtime_gpu-1.5.dev3.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: some-runtime-gpu\nVersion: 1.5.dev3\n")
    (info / "RECORD").write_text("some_runtime/__init__.py,,\n")
    (tmp_path / "some_runtime").mkdir()
    (tmp_path / "some_runtime/__init__.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert package_version("some_runtime") == "1.5.dev3"
    assert package_version("numpy") == np.__version__
    assert package_version("no_such_package") == ""


def test_no_other_module_asks_for_a_distribution_by_name():
    asks = re.compile(r"importlib\.metadata import .*\bversion\b|metadata\.version\(")
    sources = Path(opcheck.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if asks.search(path.read_text())] == ["versions.py"]
