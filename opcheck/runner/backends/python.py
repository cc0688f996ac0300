"""Any onnx.backend as a backend: `py:module[:attribute]`."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import partial, reduce
from importlib import import_module
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opcheck.support import kit

if TYPE_CHECKING:
    from onnx import ModelProto

# By name, because importing the stock runner for its exception would slow the start of every worker.
_REFUSALS = {"BackendIsNotSupposedToImplementIt", "SkipTest", "NotImplementedError"}


class PythonBackend(kit.Backend):
    def __init__(self, target: str, options: kit.BackendOptions) -> None:
        self._name = f"py:{target}"
        self._settings = options.settings
        self._module, self._backend = import_target(self._name, target)
        if not callable(getattr(self._backend, "prepare", None)):
            raise kit.UnavailableError(
                f"backend {self._name} has no prepare(model, device). "
                f"Name the onnx.backend class or object: py:{self._module.__name__}:MyBackend"
            )
        supports_device = getattr(self._backend, "supports_device", lambda device: True)
        self._device = next(filter(supports_device, ("CPU", "CUDA")), None)
        if not self._device:
            raise kit.UnavailableError(
                f"backend {self._name}: supports_device() accepts neither CPU nor CUDA."
            )

    def prepare(self, model: ModelProto) -> kit.Prepared:
        output_names = [value.name for value in model.graph.output]
        with kit.refusals(is_refusal):
            is_compatible = getattr(self._backend, "is_compatible", None)
            if callable(is_compatible) and not is_compatible(model):
                raise kit.UnsupportedError("is_compatible() returned False")
            representation = self._backend.prepare(model, self._device, **self._settings)
        if representation is None:
            raise TypeError("prepare() returned None instead of an object with run()")
        return kit.Prepared(partial(_run, representation, output_names))

    def versions(self) -> dict[str, str]:
        return version_of(self._module)

    @staticmethod
    def local_files(argument: str) -> tuple[Path, list[Path], str] | None:
        folder, module, attribute = _locate(argument)
        places = (folder, *(Path(entry).resolve() for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)))
        folder = next((place for place in places if (place / f"{module}.py").is_file()), folder)
        files: list[Path] = []
        _add_imported(folder, module.split("."), files)
        if not files:
            return None
        if Path.cwd() in folder.parents:  # the adapter may open files by their paths from here
            folder, module = Path.cwd(), f"{folder.relative_to(Path.cwd()).as_posix()}/{module}.py"
        return folder, files, f"{module}:{attribute}".rstrip(":")


def import_target(name: str, target: str) -> tuple[Any, Any]:
    """The module and the object that `module[:attribute]` names, for the backend `name`."""
    folder, module_name, attribute = _locate(target)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise kit.UnavailableError(
            f"backend {name}: cannot import {module_name} from {folder} or the installed packages "
            f"({type(error).__name__}: {error})."
        ) from error
    attributes = attribute.split(".") if attribute else []
    try:
        return module, reduce(getattr, attributes, module)
    except AttributeError as error:
        near = get_close_matches(attributes[0], dir(module), 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise kit.UnavailableError(f"backend {name}: {error}.{hint}") from error


def version_of(module: Any) -> dict[str, str]:
    package = module.__name__.partition(".")[0]
    version = getattr(sys.modules[package], "__version__", None)
    return {package: str(version)} if version else {}


def _run(representation: Any, output_names: list[str], inputs: list[kit.Value]) -> list[kit.Value]:
    with kit.refusals(is_refusal):
        outputs = representation.run(inputs)
    if isinstance(outputs, Mapping):
        outputs = [outputs[name] for name in output_names if name in outputs]
    if outputs is None:
        return []
    if isinstance(outputs, (np.ndarray, np.generic)):
        return outputs  # type: ignore[return-value]  # not a list of outputs, as the judge will say
    return [kit.as_value(output) for output in outputs]


def _locate(target: str) -> tuple[Path, str, str]:
    """The folder, module and attribute of `package.module[:attribute]` or `folder/module.py[:attribute]`."""
    name, _, attribute = target.partition(":")
    path = Path(name)
    if path.suffix == ".py":
        return path.parent.resolve(), path.stem, attribute
    return Path.cwd(), name, attribute


def _add_imported(folder: Path, module: list[str], files: list[Path]) -> None:
    """Adds the files in `folder` that importing the module may load, as its import statements tell."""
    if not module:
        return
    stem = folder.joinpath(*module)
    for file in (stem / "__init__.py", *(Path(f"{stem}{suffix}") for suffix in all_suffixes())):
        if file.is_file() and file not in files:
            files.append(file)
            with suppress(SyntaxError, ValueError):  # compiled, or never really imported
                for node in ast.walk(ast.parse(file.read_bytes())):
                    base: list[str] = []
                    if isinstance(node, ast.ImportFrom):
                        base += file.relative_to(folder).parts[: -node.level]
                        base += node.module.split(".") if node.module else []
                    for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
                        _add_imported(folder, base + alias.name.split("."), files)
    _add_imported(folder, module[:-1], files)


def is_refusal(error: Exception) -> bool:
    return any(kind.__name__ in _REFUSALS for kind in type(error).__mro__)
