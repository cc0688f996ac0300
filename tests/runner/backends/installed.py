"""The runtimes that `make` installs in .runtimes/, for tests that skip without them."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
WEB = "onnxruntime-web"
RUNTIMES = ["tract", "opencv", "tinygrad", WEB, "tvm", "iree"]
CLANG = os.environ.get("CLANG", "clang")

_HOME = ROOT / ".runtimes"


def needs(name, *more):
    """Parameters for a test that begin with the runtime's name."""
    is_here = (_HOME / name / ".installed").exists() and (name != "tinygrad" or shutil.which(CLANG))
    reason = f"needs `make .runtimes/{name}/.installed`" + (name == "tinygrad") * ", and clang"
    return pytest.param(name, *more, marks=pytest.mark.skipif(not is_here, reason=reason))


def python_of(name):
    return None if name == WEB else str(_HOME / name / "bin/python")


def variables_of(name):
    return {WEB: {"NODE_PATH": str(_HOME / WEB / "node_modules")}, "tinygrad": {"CC": CLANG}}.get(name, {})
