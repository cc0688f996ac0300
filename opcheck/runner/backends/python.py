"""Any onnx.backend as a backend: `py:module[:attribute]`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.runner.backends.adapting import as_value, refusals
from opcheck.runner.cases.case import Value
from opcheck.support.errors import UnavailableError, UnsupportedError, did_you_mean

# By name, because importing the stock runner for its exception would slow the start of every worker.
_REFUSALS = {"BackendIsNotSupposedToImplementIt", "SkipTest", "NotImplementedError"}


@dataclass(frozen=True)
class Location:
    folder: str  # to put first on the import path
    module: str
    attributes: list[str]


def locate(target: str) -> Location:
    """Reads `package.module[:attribute]` or `folder/module.py[:attribute]`."""
    name, _, attribute = target.partition(":")
    path = Path(name)
    folder, module = (str(path.parent), path.stem) if path.suffix == ".py" else (".", name)
    return Location(folder, module, attribute.split(".") if attribute else [])


class PythonBackend:
    def __init__(self, target: str) -> None:
        self._name = f"py:{target}"
        location = locate(target)
        self._module = self._import(location.module, Path(location.folder).resolve())
        self._backend = self._find(location.attributes)
        self._device = self._choose_device()

    def prepare(self, model: ModelProto) -> "PreparedPython":
        output_names = [value.name for value in model.graph.output]
        with refusals(_is_refusal):
            is_compatible = getattr(self._backend, "is_compatible", None)
            if callable(is_compatible) and not is_compatible(model):
                raise UnsupportedError("is_compatible() returned False")
            representation = self._backend.prepare(model, self._device)
        if representation is None:
            raise TypeError("prepare() returned None instead of an object with run()")
        return PreparedPython(representation, output_names)

    def versions(self) -> dict[str, str]:
        package = self._module.__name__.partition(".")[0]
        version = getattr(sys.modules[package], "__version__", None)
        return {package: str(version)} if version else {}

    def _import(self, name: str, folder: Path) -> Any:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            return import_module(name)
        except (Exception, SystemExit) as error:
            raise UnavailableError(
                f"backend {self._name}: cannot import {name} from {folder} or the installed packages "
                f"({type(error).__name__}: {error})."
            ) from error

    def _find(self, attributes: list[str]) -> Any:
        try:
            backend = reduce(getattr, attributes, self._module)
        except AttributeError as error:
            hint = did_you_mean(attributes[0], dir(self._module))
            raise UnavailableError(f"backend {self._name}: {error}.{hint}") from error
        if not callable(getattr(backend, "prepare", None)):
            raise UnavailableError(
                f"backend {self._name} has no prepare(model, device). "
                f"Name the onnx.backend class or object: py:{self._module.__name__}:MyBackend"
            )
        return backend

    def _choose_device(self) -> str:
        supports_device = getattr(self._backend, "supports_device", lambda device: True)
        for device in ("CPU", "CUDA"):
            if supports_device(device):
                return device
        raise UnavailableError(f"backend {self._name}: supports_device() accepts neither CPU nor CUDA.")


class PreparedPython:
    def __init__(self, representation: Any, output_names: list[str]) -> None:
        self._representation = representation
        self._output_names = output_names

    def run(self, inputs: list[Value]) -> list[Value]:
        with refusals(_is_refusal):
            outputs = self._representation.run(inputs)
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in self._output_names if name in outputs]
        if outputs is None:
            return []
        if isinstance(outputs, np.ndarray | np.generic):
            return outputs  # type: ignore[return-value]  # not a list of outputs, as the judge will say
        return [as_value(output) for output in outputs]

    def details(self) -> dict[str, Any]:
        return {}


def _is_refusal(error: Exception) -> bool:
    return any(kind.__name__ in _REFUSALS for kind in type(error).__mro__)
