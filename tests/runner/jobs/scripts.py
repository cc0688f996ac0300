"""Runs a reproducer as the maintainer of a runtime would."""

import subprocess
import sys
from tempfile import TemporaryDirectory

_WITHOUT_OPCHECK = """
import runpy, sys, os
sys.modules["opcheck"] = None
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def run_script(path, with_opcheck=False):
    """From another directory, and in an interpreter that cannot import opcheck."""
    command = [sys.executable, *([] if with_opcheck else ["-I", "-c", _WITHOUT_OPCHECK]), path.resolve()]
    with TemporaryDirectory() as elsewhere:
        done = subprocess.run(command, capture_output=True, text=True, cwd=elsewhere)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout
