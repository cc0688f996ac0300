"""An adapter under another interpreter, which needs no opcheck: `--python PATH`."""

from __future__ import annotations

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from opcheck.runner.backends import programs, serve, serve_adapter
from opcheck.runner.backends import serve_wire as wire
from opcheck.support import kit

# Lends the interpreter our packages' files, without the `__init__` of any, which may need a later Python.
_START = """\
import sys
if sys.version_info < (3, 8):
    sys.exit("opcheck needs Python 3.8 or later there, and this is " + sys.version.split()[0])
sys.path[:] = filter(None, sys.path)
import importlib, json, types
order = json.loads(sys.argv.pop())
for name, folder in order.pop("packages").items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [folder]
try:
    server = importlib.import_module(order.pop("server"))
except ImportError as error:
    sys.exit("{}. Install NumPy for {}.".format(error, sys.executable))
server.main(**order)
"""
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONSAFEPATH", "PYTHONINSPECT", "__PYVENV_LAUNCHER__")


class InterpretedBackend(serve.ServedBackend):
    def __init__(self, adapter: str, argument: str, options: kit.BackendOptions, name: str = "") -> None:
        """`adapter` is `module.Class`, beside this file."""
        python = programs.find_interpreter(options.python or sys.executable)
        packages = {}
        for module in (serve_adapter, kit):
            parts = module.__name__.split(".")[:-1]
            for folder, end in zip(Path(str(module.__file__)).resolve().parents, range(len(parts), 0, -1)):
                packages[".".join(parts[:end])] = str(folder)
        name = name or adapter
        order = {"packages": packages, "server": serve_adapter.__name__}
        order.update(name=name, adapter=adapter, argument=argument)
        environment = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
        self.start(f"{name} under {python}", [python, "-c", _START, json.dumps(order)], options, environment)

    def note(self, found: wire.Field, notes: dict[str, Any]) -> bool:
        if found.word != serve_adapter.NOTES:
            return super().note(found, notes)
        notes.update(json.loads(found.text))
        return True


def under(python: str, adapter: str) -> Any:
    """For a reproducer: the adapter under that interpreter, or under the present one where that is gone."""
    found = python if shutil.which(python) else sys.executable
    return lambda argument, options: InterpretedBackend(adapter, argument, replace(options, python=found))
