"""A plan's launches on the CPU, encoded for the launch loop of c_runtime.c."""

import ctypes
from array import array as packed_array
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from time import perf_counter

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_library import Library, source_of
from opcheck.engine.targets.c_memory import HostMemory
from opcheck.engine.targets.device import Addresses, Argument
from opcheck.support.errors import UnavailableError

_HOT_RUNS = 8  # after which quickly built kernels are worth optimising


@cache
def launch_loop() -> Callable[..., None]:
    try:
        run = c_toolchain.load(source_of("c_runtime.c"), c_toolchain.RUNTIME).opcheck_run
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"the c target cannot build and load code here: {' '.join(str(error).split())}. It needs a"
            " compiler that links shared libraries for this machine (set CC), and a writable TMPDIR."
        ) from error
    run.restype = None
    return run


def flags_for(tuned: bool) -> c_toolchain.Flags:
    return c_toolchain.TUNED if tuned else c_toolchain.QUICK


class CpuExecutable:
    def __init__(
        self,
        library: Library,
        calls: list[Call],
        tuned: bool,
        arguments: list[list[Argument]],
        addresses: Addresses,
        scratch: HostMemory,
        threads: int,
    ) -> None:
        self._library, self._run = library, launch_loop()
        self._runs_to_hot = 0 if tuned else _HOT_RUNS
        self._kernels = [] if tuned else [replace(call, pointers=[], settings={}) for call in calls]
        self._kept = addresses, scratch
        self._modules: set[c_toolchain.Kernels] = set()
        self._header = addresses.buffer_info()[0], scratch.address, scratch.array.size // threads
        self._encoded, self._starts = packed_array("q"), packed_array("q")
        for call, pointers in zip(calls, arguments, strict=True):
            self._starts.append(len(self._encoded))
            tasks = call.settings["tasks"]
            self._encoded.extend(
                [0, tasks, min(threads, tasks) if call.settings["threaded"] else 1, len(pointers)]
            )
            self._encoded.extend([number for pointer in pointers for number in pointer])
        self._load(calls, flags_for(tuned))
        self._all = self._launches(0, len(calls))

    def _load(self, calls: list[Call], flags: c_toolchain.Flags) -> None:
        functions = self._library.functions(calls, flags)
        self._modules |= {function.module for function in functions}
        for start, function in zip(self._starts, functions, strict=True):
            self._encoded[start] = function.address

    def _launches(self, start: int, count: int) -> "ctypes.Array[ctypes.c_int64]":
        first = self._encoded.buffer_info()[0] + start * self._encoded.itemsize
        return (ctypes.c_int64 * 5)(first, count, *self._header)

    def run(self) -> None:
        if self._runs_to_hot:
            self._runs_to_hot -= 1
            if not self._runs_to_hot:
                self._load(self._kernels, c_toolchain.HOT)
        self._run(self._all)

    def time_calls(self) -> list[float]:
        seconds = []
        for start in self._starts:
            launch, began = self._launches(start, 1), perf_counter()
            self._run(launch)
            seconds.append(perf_counter() - began)
        return seconds

    def resident_timer(self) -> None:
        return None
