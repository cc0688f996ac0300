"""All that a backend's adapter needs of opcheck: the protocol, its errors, and the form of values.

It is copied beside an adapter to machines without opcheck. So it keeps to Python 3.8 and imports nothing of
ours. NumPy and onnx load on first use, because every command starts with these errors.
"""

from __future__ import annotations

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from zlib import crc32

if TYPE_CHECKING:
    from pathlib import Path
    from typing import TypeAlias

    import numpy as np
    from numpy.typing import NDArray
    from onnx import GraphProto, ModelProto, ValueInfoProto

Array: TypeAlias = "NDArray[Any]"
# Tensors are arrays: ml_dtypes for the narrow types, and objects of `str` for strings.
# A sequence is a list, a map is a dict, and an optional is its element or None.
Value: TypeAlias = "Array | list[Value] | dict[Any, Any] | None"

MAX_MESSAGE = 2000  # characters


class UsageError(Exception):
    """The call or one of its inputs is wrong. The command line prints the message and exits 2."""


class UnavailableError(UsageError):
    """A backend or target cannot run on this machine. The message says what is missing."""


class UnsupportedError(Exception):
    """A backend explicitly refuses a model that uses something it does not implement."""


class CrashError(Exception):
    """A program that a backend started was killed by a signal. The case's status is `crash`."""


class ReportedError(Exception):
    """An error in a program that a backend started, in that program's own words."""


class MachineError(Exception):
    """The machine lacks something that one case needs, such as a locale. The case is `skipped`."""


@dataclass(frozen=True)
class Foreign:
    """Stands for an object that a backend returned, and that is no ONNX value."""

    type_name: str


@dataclass(frozen=True)
class BackendOptions:
    threads: int | None = None  # None leaves the choice to the runtime
    nan_check: bool = False
    profile: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # a profile's `options`, for the adapter
    python: str | None = None  # the interpreter to run the adapter under; None is opcheck's own


@dataclass(frozen=True)
class Prepared:
    """A model that is ready to run, and what else its runtime can tell after a run."""

    run: Callable[[list[Value]], list[Value]]  # from a value for each of `fed_inputs` to the graph's outputs
    details: Callable[[], dict[str, Any]] = dict  # fields to add to the result, such as `kernels`
    sources: Callable[[], list[str]] = list  # the code that was generated
    # Gives a function that repeats the last run with the data already on a GPU, and returns its seconds.
    resident_timer: Callable[[], Callable[[], float] | None] = lambda: None
    overwritten: Callable[[], int | None] = lambda: None  # the input of which the last run changed a copy
    release: Callable[[], None] = lambda: None  # after the last run, so that a fault in it is this model's


class Backend(ABC):
    """A runtime. Both `prepare` and `run` raise `UnsupportedError` for an explicit refusal, and only then."""

    def __init__(self, argument: str, options: BackendOptions) -> None:
        """Takes what follows the colon in its name. Raises `UnavailableError` if it cannot run here."""
        settings_of(options)

    @abstractmethod
    def prepare(self, model: ModelProto) -> Prepared: ...

    def versions(self) -> dict[str, str]:
        """The packages, compilers and devices that the results depend on."""
        return {}

    @staticmethod
    def local_files(argument: str) -> tuple[Path, list[Path], str] | None:
        """For a reproducer: a folder, the user's files in it to copy, and the argument to use there."""
        return None


def settings_of(options: BackendOptions, **defaults: Any) -> dict[str, Any]:
    """The settings of an adapter that takes only these, each of its default's type. Raises `UsageError`."""
    for key, value in options.settings.items():
        if key not in defaults:
            raise UsageError(f"the backend has no option {key!r}. It takes {', '.join(defaults) or 'none'}.")
        if defaults[key] is not None and type(value) is not type(defaults[key]):
            raise UsageError(f"the option {key} is {value!r}, and must be a value such as {defaults[key]!r}.")
    return {**defaults, **options.settings}


@contextmanager
def refusals(is_refusal: Callable[[Exception], bool]) -> Iterator[None]:
    """Turns a runtime's own way of saying "not implemented" into `UnsupportedError`."""
    try:
        yield
    except Exception as error:
        if is_refusal(error):
            raise UnsupportedError(str(error).strip() or type(error).__name__) from error
        raise


def error_message(error: BaseException) -> str:
    text = str(error).strip()
    if not isinstance(error, (UnsupportedError, CrashError, MachineError, ReportedError)):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text[:MAX_MESSAGE]


def describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"killed by signal {-code}"


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The graph inputs that have no initializer."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [info for info in graph.input if info.name not in stored]


def as_value(output: Any) -> Value:
    """An output as the judge takes it. Only the container changes, never a dtype, shape or element."""
    if output is None:
        return None
    if isinstance(output, (list, tuple)):
        return [as_value(element) for element in output]
    if isinstance(output, Mapping):
        return dict(output)
    if type(output).__name__ == "TensorProto":  # by name, since onnx may be absent
        from onnx.numpy_helper import to_array

        output = to_array(output)
    array = as_array(output)
    is_no_tensor = array.dtype == object and not array.shape and not isinstance(array.item(), str)
    return output if is_no_tensor else array


def as_array(value: Any) -> Array:
    """An array or scalar as an array. Strings, however NumPy holds them, become objects of `str`."""
    import numpy as np

    array = np.asarray(value)
    if array.dtype.kind not in "OUST":
        return array
    items = [
        s.decode(errors="surrogateescape") if isinstance(s, bytes) else s for s in array.ravel().tolist()
    ]
    return np.fromiter(items, object, len(items)).reshape(array.shape)


def fingerprint(value: Any) -> Any:
    """Differs once a runtime has changed an input, which belongs to its caller."""
    if isinstance(value, list):
        return [fingerprint(item) for item in value]
    if isinstance(value, dict):
        return {key: fingerprint(item) for key, item in value.items()}
    if not hasattr(value, "dtype"):
        return value
    return value.shape, value.tolist() if value.dtype == object else crc32(value.ravel().view("u1"))


def changed_input(prepared: Prepared, inputs: list[Value], before: list[Any]) -> int | None:
    """The first input that the last run changed. `before` is their fingerprint from before it."""
    changed = (k for k, (now, then) in enumerate(zip(fingerprint(inputs), before)) if now != then)
    return next(changed, prepared.overwritten())


@lru_cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """As opcheck spells it: `float32`, `float8e4m3fn`, `string`."""
    return "string" if dtype.kind in "OUST" else str(dtype).replace("_", "").replace("e8m0fnu", "e8m0")
