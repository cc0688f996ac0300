"""The CPU as a device for generated C."""

import ctypes
import weakref
from array import array as packed_array
from collections import deque
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from time import perf_counter
from typing import Any

import numpy as np
import psutil

from opcheck.engine.compiler import cpu, cpu_matmul
from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.fuse import Asker
from opcheck.engine.compiler.group import Tuning
from opcheck.engine.compiler.kernel import Call, Kernel
from opcheck.engine.compiler.module import Module
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Shape
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.device import Argument
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType
from opcheck.support.errors import UnavailableError

_DIALECT = """\
#define INLINE static inline __attribute__((always_inline))
#define LIBM(function) __builtin_##function
#define BITCAST(From, To, x) (((union { From from; To to; }){x}).to)"""
_POOLED_FROM = 1 << 16  # bytes; the system hands out larger blocks as fresh pages, which are slow to touch
_HOT_RUNS = 8  # after which quickly built kernels are worth optimising
_MULTIPLY_TYPES = {"f32": "float", "f64": "double", "u32": "unsigned", "u64": "unsigned long long"}


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


@cache
def _runner() -> Callable[..., None]:
    try:
        run = c_toolchain.load(_source("c_runtime.c"), c_toolchain.RUNTIME).opcheck_run
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"the c target cannot build and load code here: {' '.join(str(error).split())}. It needs a"
            " compiler that links shared libraries for this machine (set CC), and a writable TMPDIR."
        ) from error
    run.restype = None
    run.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    return run


@cache
def _load_multiply(routine: str, c_type: str) -> None:
    source = f"#define T {c_type}\n#define MULTIPLY {routine}\n{_source('c_multiply.c')}"
    c_toolchain.load(source, (*c_toolchain.TUNED, "-ffp-contract=fast"), ctypes.RTLD_GLOBAL)


@cache
def _available_threads() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return allowed or 1


class HostMemory:
    __slots__ = ("address", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.address: int = array.ctypes.data


class CpuDevice:
    dialect = _DIALECT

    def __init__(self, threads: int | None = None, tuned_from: int = 2048) -> None:
        c_toolchain.find_compiler()
        _runner()  # so that a machine that cannot load kernels is refused once, and not for each model
        self.threads = threads or _available_threads()
        self.tuning = Tuning(tuned_from, 2 * self.threads, tuned_from // 4, stages_windows=True)
        self._free: deque[Array] = deque(maxlen=8)

    def versions(self) -> dict[str, str]:
        return {"cc": c_toolchain.find_compiler().version}

    def schedule(self, kernel: Kernel) -> Call:
        return cpu.schedule(kernel, self.threads)

    def product(self, a: Tensor, b: Tensor, shape: Shape) -> Primitive | None:
        right: Primitive = b.data
        right.products += 1
        packs = b.ndim == 2 and (not right.varies or right.products > 1)
        if a.dtype.bits < 32 or shape[-1] < 4 or (shape[-2] < 3 and not packs):
            return None
        if packs and right.packed is None:
            right.packed = cpu_matmul.pack(b).data
        return Primitive("matmul", (a.data, right.packed or right), (packs,), shape, a.dtype)

    def narrowed(self, node: Primitive, dtype: DType) -> None:
        return None

    def matmul(self, node: Primitive, ask: Callable[[Primitive, Asker], None]) -> Callable[[], Call]:
        return cpu_matmul.TiledProduct(node, ask, self.tuning, self.threads).call

    def allocate(self, nbytes: int, previous: Any = None) -> HostMemory:
        if nbytes < _POOLED_FROM:
            return HostMemory(np.empty(nbytes, np.uint8))
        for _ in range(len(self._free)):
            if (block := self._free.popleft()).size == nbytes + LINE:
                break
            self._free.append(block)
        else:
            block = np.empty(nbytes + LINE, np.uint8)
        # Every view of the lease refers to it, so the block returns only once the caller holds none.
        lease = np.frombuffer(block.data, np.uint8, nbytes, -block.ctypes.data % LINE)
        weakref.finalize(lease, _release, weakref.ref(self._free), block).atexit = False
        return HostMemory(lease)

    def upload(self, array: Array, previous: Any = None) -> HostMemory:
        return HostMemory(array if array.flags.c_contiguous and array.flags.aligned else array.copy())

    def download(self, memory: HostMemory, shape: Shape, dtype: DType) -> Array:
        return np.ndarray(shape, dtype.numpy, memory.array)

    def link(self, module: Module, calls: list[Call], arguments: list[list[Argument]]) -> "_Executable":
        return _Executable(module, calls, arguments, self.threads)


def _release(pool: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (free := pool()) is not None:
        free.append(block)


class _Executable:
    def __init__(
        self, module: Module, calls: list[Call], arguments: list[list[Argument]], threads: int
    ) -> None:
        self._run = _runner()
        for name, c_type in _MULTIPLY_TYPES.items():
            if (routine := cpu_matmul.ROUTINE + name) in module.source:
                _load_multiply(routine, c_type)
        self._module, self._runs = module, 0
        self._names = [module.names[call.source] for call in calls]
        self._encoded, self._starts = packed_array("q"), []
        for call, pointers in zip(calls, arguments, strict=True):
            self._starts.append(len(self._encoded))
            tasks = call.settings["tasks"]
            self._encoded.extend(
                [0, tasks, min(threads, tasks) if call.settings["threaded"] else 1, len(pointers)]
            )
            self._encoded.extend([number for pointer in pointers for number in pointer])
        self._load(c_toolchain.TUNED if module.tuned else c_toolchain.QUICK)
        self._calls = self._encoded.buffer_info()[0]
        size = max(call.settings["scratch"] for call in calls)
        self._scratch = np.zeros(size * threads + LINE, np.uint8)
        self._scratch_arguments = (self._scratch.ctypes.data + LINE - 1) // LINE * LINE, size

    def _load(self, flags: tuple[str, ...]) -> None:
        self._kernels = c_toolchain.load_kernels(self._module.source, flags)
        for start, name in zip(self._starts, self._names, strict=True):
            self._encoded[start] = self._kernels.address(name)

    def run(self, addresses: list[int]) -> None:
        self._runs += 1
        if self._runs == _HOT_RUNS and not self._module.tuned:
            self._load(c_toolchain.HOT)
        table = packed_array("q", addresses)
        self._run(self._calls, len(self._starts), table.buffer_info()[0], *self._scratch_arguments)

    def time_calls(self, addresses: list[int]) -> list[float]:
        table, seconds = packed_array("q", addresses), []
        for start in self._starts:
            began = perf_counter()
            self._run(
                self._calls + start * table.itemsize, 1, table.buffer_info()[0], *self._scratch_arguments
            )
            seconds.append(perf_counter() - began)
        return seconds

    def resident_timer(self, addresses: list[int]) -> None:
        return None
