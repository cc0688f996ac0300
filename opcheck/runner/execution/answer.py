"""Puts a model and its inputs to an open backend, and turns whatever happens into plain data."""

import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.records import Phase, Status
from opcheck.support.errors import CrashError, MachineError, UnavailableError, UnsupportedError, error_message
from opcheck.support.kit import Backend, Foreign, Value, changed_input, fingerprint

# After one of these, CUDA and HIP refuse all further work in the process.
_GPU_FAULT = re.compile(
    r"(cuda|cudnn|cublas|hip)[ _]?(error|failure|status)|illegal memory access|misaligned address"
    r"|unspecified launch failure|illegal instruction was encountered|device-side assert|uncorrectable ECC"
    r"|launch timed out and was terminated|hardware stack error|invalid program counter",
    re.IGNORECASE,
)
_STATUS_OF: dict[type[BaseException], Status] = {
    UnsupportedError: "unsupported",
    CrashError: "crash",
    MachineError: "skipped",
}


@dataclass(slots=True)
class Answer:
    outputs: list[Any] = field(default_factory=list)  # for each data set that ran to its end
    stopped: Status | None = None  # why the next one did not
    phase: Phase = "prepare"
    message: str = ""
    stderr: str = ""
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)  # more fields for the result
    sources: list[str] = field(default_factory=list)  # generated code, if it was asked for
    changed_inputs: dict[int, int] = field(default_factory=dict)  # by data set, the first that a run altered
    poisoned: bool = False  # the process can no longer be trusted


def ask(
    backend: Backend,
    model: ModelProto,
    feeds: list[list[Value]],
    with_sources: bool = False,
    on_phase: Callable[[Phase], None] = lambda _: None,
) -> Answer:
    """Prepares the model once, and runs it on each list of inputs."""
    answer = Answer()
    started = time.perf_counter()
    try:
        on_phase("prepare")
        prepared = backend.prepare(model)
        answer.phase = "run"
        for number, inputs in enumerate(feeds):
            on_phase("run")
            before = fingerprint(inputs)
            # A runtime may write its next outputs into the same buffers.
            answer.outputs.append(_plain(prepared.run(list(inputs)), copy=len(feeds) > 1))
            if (changed := changed_input(prepared, inputs, before)) is not None:
                answer.changed_inputs[number] = changed
            answer.details = dict(prepared.details())
        if with_sources:
            answer.sources = prepared.sources()
        prepared.release()
    except (SystemExit, KeyboardInterrupt):
        raise
    except UnavailableError as error:  # such as a library that is loaded at its first use
        answer.stopped, answer.phase = "error", "load"
        answer.message = f"opcheck could not run the case: {error}"
    except BaseException as error:  # a Rust panic, for one, is no `Exception`
        answer.stopped = next((s for kind, s in _STATUS_OF.items() if isinstance(error, kind)), "error")
        answer.message = error_message(error)
        answer.details.update(getattr(error, "result_fields", {}))
        answer.poisoned = bool(getattr(error, "poisons_process", False) or _GPU_FAULT.search(str(error)))
        if answer.stopped == "error":
            answer.stderr = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    answer.seconds = round(time.perf_counter() - started, 6)
    return answer


def _plain(value: Any, copy: bool) -> Any:
    """The value in Python's and NumPy's own classes, so that unpickling runs none of the backend's code."""
    if isinstance(value, np.ndarray):
        array = np.array(value, copy=copy or None)
        if array.dtype != object:
            return array
        items = (_plain(item, copy) for item in array.flat)
        return np.fromiter(items, object, array.size).reshape(array.shape)
    if isinstance(value, list | tuple):
        return [_plain(item, copy) for item in value]
    if isinstance(value, dict):
        return {_plain(key, copy): _plain(item, copy) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, bytes) or isinstance(value, np.generic | Foreign):
        return value
    return "".join(value) if isinstance(value, str) else Foreign(type(value).__name__)
