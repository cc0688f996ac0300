"""Backends of a few lines that compute Neg, and misbehave on the way."""

import textwrap
from pathlib import Path

from opcheck.runner.jobs.run import RunOptions, run_suite
from opcheck.runner.suites.selection import Selection, choose

BACKEND = """
import ctypes, os, resource, shutil, signal, sys, tempfile, time
from pathlib import Path
import numpy as np

state = []

def once(name):
    \"""True the first time that any process asks.\"""
    return not Path(name).exists() and not Path(name).touch()

class Prepared:
    def __init__(self, name):
        self.name = name

    def run(self, inputs):
        x, name = inputs[0], self.name
{body}
        return [-x]

def prepare(model, device="CPU"):
    return Prepared(model.graph.name.rpartition("_")[2])
"""


def backend(body, module="mine"):
    """`body` runs before each answer. It sees the input `x`, the case's last word as `name`, and `state`."""
    Path(f"{module}.py").write_text(BACKEND.format(body=textwrap.indent(textwrap.dedent(body), " " * 8)))
    return f"py:{module}"


def run(*backends, **options):
    return run_suite(choose("suite", Selection()), backends, options=RunOptions(**{"jobs": 1} | options))


def statuses(finished):
    assert finished.complete
    return [result.status for result in finished.results]
