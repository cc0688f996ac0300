"""Writes a case with a short script that shows its failure without opcheck, ready for a bug report."""

import json
import os
import re
from pathlib import Path

from opcheck.runner import backends
from opcheck.runner.backends.programs import find_interpreter
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.layout import DATA_SET, case_files
from opcheck.runner.execution.observation import Observation
from opcheck.runner.judge.randomness import draws_in
from opcheck.support.errors import UsageError
from opcheck.support.files import write_bytes
from opcheck.support.kit import BackendOptions

SCRIPT = "repro.py"
LIBRARY = "repro_lib"  # the folder for copies of our modules
LOCAL = "local"  # and of the user's files

# The engine is a runtime like any other: it is not copied, and has to be installed.
_OUR_IMPORT = re.compile(r"^from (opcheck(?!\.engine\b)[\w.]*) import ([\w, ]*)", re.MULTILINE)


def write_repro(case: Case, observation: Observation, folder: Path, python: str | None = None) -> Path:
    """Returns the script's path. Replaces no file that is already in the folder."""
    entry, argument = backends.resolve(observation.result.backend)
    options = backends.options_for(observation.result.backend, BackendOptions()).settings
    case = observation.case or case
    files = case_files(case)
    try:
        settings = {"ARGUMENT": repr(argument), "TOLERANCE": f"Tolerance(rtol={case.rtol}, atol={case.atol})"}
        settings["SETTINGS"] = repr(json.dumps(options, default=str))
        drawn = {name for data_set in case.data_sets for name in draws_in(case, data_set).reached}
        settings["RANDOM"] = repr([info.name for info in case.model.graph.output if info.name in drawn])
        originals: dict[str, Path] = {}
        if local := not entry.install and entry.load().local_files(argument):
            home, paths, argument = local
            originals = {f"{LOCAL}/{p.relative_to(home).as_posix()}": p for p in paths if ".." not in p.parts}
            original, workdir = (repr(os.path.relpath(path, folder.resolve())) for path in (paths[0], home))
            settings |= {"ARGUMENT": repr(argument), "ORIGINAL": original, "WORKDIR": workdir}
        files |= {name: path.read_bytes() for name, path in originals.items()}
        script = _script(observation, entry, settings)
        if python := backends.options_for(observation.result.backend, BackendOptions(python=python)).python:
            script = _under(find_interpreter(python), script, entry, files)
        if entry.is_optimiser:
            script = _before_main(
                script, f"from {backends.__name__}.rewrite import around\nRuntime = around(Runtime)"
            )
        files[SCRIPT] = _with_copies(script, LIBRARY, files).encode()
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            if (
                path.is_file()
                and (name in files or DATA_SET.match(name))
                and path.read_bytes() != files.get(name)
            ):
                raise UsageError(f"{folder} already holds another {name}. Choose a new folder for --repro.")
        for name, data in files.items():
            write_bytes(folder / name, data)
        for name, path in originals.items():
            (folder / name).chmod(path.stat().st_mode)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}.") from error
    return folder / SCRIPT


def _script(observation: Observation, entry: backends.Registration, settings: dict[str, str]) -> str:
    """`repro_script.py`, with this backend's adapter and these values for its constants."""
    script = Path(__file__).with_name("repro_script.py").read_text(encoding="utf-8")
    script = script.replace("reference import ReferenceBackend", entry.adapter.replace(".", " import "))
    script = re.sub(r"(?m)^(\w+) = (.*?)(?=  #)", lambda m: f"{m[1]} = {settings.get(m[1], m[2])}", script)
    result = observation.result
    versions = ", ".join(f"{name} {version}" for name, version in observation.versions.items())
    title = f"{result.case} on {result.backend}" + (versions and f" ({versions})")
    status = f"Status: {result.status}" + (f". {result.message}" if result.message else "")
    return f"# {_comment(title)}\n# {_comment(status)}\n{script}"


def _under(python: str, script: str, entry: backends.Registration, files: dict[str, bytes]) -> str:
    """The script, with its adapter copied for that interpreter to import."""
    line = f"from {backends.__name__}.{entry.adapter.replace('.', ' import ')} as Runtime"
    _with_copies(line, LIBRARY, files)
    script = script.replace(line, f"from {backends.__name__}.serve_python import under")
    return _before_main(script, f"Runtime = under({python!r}, {entry.adapter!r})")


def _before_main(script: str, lines: str) -> str:
    return script.replace("\nHERE = ", f"\n{lines}\nHERE = ", 1)


def _with_copies(source: str, package: str, files: dict[str, bytes]) -> str:
    """Adds to `files` each module of ours that the source imports, and has it import those from `package`."""

    def copy(found: re.Match[str]) -> str:
        path = Path(__file__).parents[3].joinpath(*found[1].split("."))
        names = re.findall(r"(?:^|, )(\w+)", found[2])
        for module in [path / name for name in names] if path.is_dir() else [path]:
            text = module.with_suffix(".py").read_text(encoding="utf-8")
            files[f"{LIBRARY}/{module.name}.py"] = _with_copies(text, "", files).encode()
            if (script := module.with_suffix(".js")).exists():  # a server that the module starts
                files[f"{LIBRARY}/{script.name}"] = script.read_bytes()
        return f"from {(package or '.') if path.is_dir() else f'{package}.{path.name}'} import {found[2]}"

    files[f"{LIBRARY}/__init__.py"] = b""
    return _OUR_IMPORT.sub(copy, source)


def _comment(text: str) -> str:
    """Text that stays inside a one-line comment."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:400]
