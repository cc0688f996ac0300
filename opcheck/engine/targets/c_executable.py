"""A plan's launches on the CPU, encoded for the launch loop of c_runtime.c."""

import ctypes
from collections.abc import Callable
from functools import cache
from itertools import chain
from time import perf_counter

from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.sizes import Numbers, highest, smaller
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_library import Function, Library, Need
from opcheck.engine.targets.device import Argument, Handles
from opcheck.spec.dtypes import Array
from opcheck.support.errors import UnavailableError

_DATA_FIELD = object.__basicsize__  # where an array holds its address, as NumPy's C interface promises
_HOT_RUNS = 8  # after which quickly built kernels are worth optimising


@cache
def launch_loop() -> Callable[..., None]:
    try:
        run = c_toolchain.load(c_toolchain.source_of("c_runtime.c"), c_toolchain.RUNTIME).opcheck_run
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"the c target cannot build and load code here: {' '.join(str(error).split())}. It needs a"
            " compiler that links shared libraries for this machine (set CC), and a writable TMPDIR."
        ) from error
    run.restype = None
    return run


def share_of(call: Call, threads: int) -> tuple[int, int, int]:
    """The call's tasks, the threads that take them, and the bytes for each: scratch, header and gap."""
    tasks = call.settings["tasks"]
    return (
        tasks,
        smaller(tasks, threads) if call.settings["threaded"] else 1,
        highest(call.settings["scratch"]) + 2 * LINE,
    )


class CpuExecutable:
    def __init__(
        self,
        library: Library,
        calls: list[Call],
        tuned: bool,
        arguments: list[list[Argument]],
        handles: Handles,
        scratch: Array,
        threads: int,
    ) -> None:
        self._library, self._run = library, launch_loop()
        self._kept = handles, scratch
        self._header = handles.buffer_info()[0], _DATA_FIELD, scratch.ctypes.data
        self._needs, self._arguments = list(map(Need.of, calls)), arguments
        self._calls = [(share_of(call, threads), call.sizes) for call in calls]
        self._encode(library.best(self._needs, tuned))
        self._best_flags = c_toolchain.TUNED if tuned else c_toolchain.HOT
        hasty = any(function.flags is c_toolchain.HASTY for function in self._functions)
        self._runs_to_optimise = 2 if hasty else 0 if tuned else _HOT_RUNS

    def _encode(self, functions: list[Function]) -> None:
        numbers, starts = list[int](), list[int]()
        for function, (share, sizes), pointers in zip(functions, self._calls, self._arguments, strict=True):
            starts.append(len(numbers))
            sizes = sizes or function.sizes
            numbers += [function.address, *share, len(pointers), len(sizes), *chain(*pointers), *sizes]
        self._functions, self._encoded, self._starts = functions, Numbers(numbers), starts
        self._all = self._launches(0, len(functions))

    def _launches(self, start: int, count: int) -> "ctypes.Array[ctypes.c_int64]":
        return (ctypes.c_int64 * 5)(self._encoded.array[start:].ctypes.data, count, *self._header)

    def run(self) -> None:
        if self._runs_to_optimise:
            self._count_run()
        if self._encoded.is_open:
            self._encoded.updated()
        self._run(self._all)

    def _count_run(self) -> None:
        if self._runs_to_optimise == 1:
            self._encode(self._library.functions(self._needs, self._best_flags))
        self._runs_to_optimise = max(self._runs_to_optimise - 1, 0)

    def specialise(self) -> None:
        if any(function.sizes for function in self._functions):
            self._encode(self._library.functions(self._needs, self._best_flags, exact=True))

    def time_calls(self) -> list[float]:
        self._count_run()
        seconds = []
        for start in self._starts:
            launch, began = self._launches(start, 1), perf_counter()
            self._run(launch)
            seconds.append(perf_counter() - began)
        return seconds

    def resident_timer(self) -> None:
        return None
