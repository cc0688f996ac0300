"""Adapters for the runtimes under test, found by the names that `--backend` takes. Imports nothing heavy."""

import re
import shlex
from importlib.util import find_spec
from typing import TYPE_CHECKING

from opcheck.support.errors import UnavailableError, UsageError, did_you_mean

if TYPE_CHECKING:
    from opcheck.runner.backends.protocol import Backend, BackendOptions

ENGINE_TARGETS = ("numpy", "c", "cuda")
BUILT_IN = (*ENGINE_TARGETS, "onnxruntime", "reference", "openvino")

_NEEDS_ARGUMENT = {"py": "py:my_backend", "cmd": "'cmd:./my_runtime {model} {inputs} {outputs}'"}
_TAKES_ARGUMENT = ("onnxruntime", "openvino", *_NEEDS_ARGUMENT)
_STARTS_A_SPEC = re.compile(rf"\s*(({'|'.join(BUILT_IN)})\s*$|({'|'.join(_TAKES_ARGUMENT)}):)", re.IGNORECASE)


def parse_backends(text: str) -> list[str]:
    """The distinct backends in a comma-separated list, each in its canonical spelling.

    A comma stays inside a `cmd:` template unless it is unquoted and a backend's name follows it.
    """
    specs: list[str] = []
    for piece in text.rstrip(", ").split(","):
        in_template = bool(specs) and specs[-1].lstrip().lower().startswith("cmd:")
        if in_template and not (_STARTS_A_SPEC.match(piece) and _quotes_are_closed(specs[-1])):
            specs[-1] += f",{piece}"
        elif piece.strip():
            specs.append(piece)
    if not specs:
        raise UsageError(f"--backend names no backend. Choose from {', '.join(BUILT_IN)}, py: and cmd:.")
    return list(dict.fromkeys(_canonical(spec) for spec in specs))


def open_backend(spec: str, options: "BackendOptions") -> "Backend":
    """Loads a runtime. Raises `UsageError` if the spec is wrong or the runtime cannot run here."""
    kind, _, argument = _canonical(spec).partition(":")
    match kind:
        case "onnxruntime":
            if not find_spec("onnxruntime"):
                raise UnavailableError(
                    "onnxruntime is not installed. Install the build that you mean to test: "
                    "pip install onnxruntime, or onnxruntime-gpu, or your own."
                )
            from opcheck.runner.backends.ort import OnnxRuntimeBackend

            return OnnxRuntimeBackend(argument or "CPU", options)
        case "reference":
            from opcheck.runner.backends.reference import ReferenceBackend

            return ReferenceBackend()
        case "openvino":
            from opcheck.runner.backends.ov import OpenVinoBackend

            return OpenVinoBackend(argument or "CPU", options)
        case "py":
            from opcheck.runner.backends.python import PythonBackend

            return PythonBackend(argument)
        case "cmd":
            from opcheck.runner.backends.command import CommandBackend

            return CommandBackend(argument)
        case _:
            from opcheck.runner.backends.engine import EngineBackend

            return EngineBackend(kind, options)


def _canonical(spec: str) -> str:
    name, _, argument = (part.strip() for part in spec.partition(":"))
    kind = name.lower()
    if kind not in (*BUILT_IN, *_NEEDS_ARGUMENT):
        hint = did_you_mean(name, BUILT_IN) or (
            f" Choose from {', '.join(BUILT_IN)}, or name your own with py:MODULE or cmd:TEMPLATE."
        )
        raise UsageError(f"no backend named {name!r}.{hint}")
    if argument and kind not in _TAKES_ARGUMENT:
        raise UsageError(f"backend {kind} takes nothing after its name, but got {argument!r}.")
    if not argument and kind in _NEEDS_ARGUMENT:
        raise UsageError(f"backend {kind}: does not say what to run. For example: {_NEEDS_ARGUMENT[kind]}")
    return f"{kind}:{argument}" if argument else kind


def _quotes_are_closed(template: str) -> bool:
    try:
        shlex.split(template)
    except ValueError:
        return False
    return True
