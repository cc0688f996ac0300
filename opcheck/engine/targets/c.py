"""The CPU as a device for generated C."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import psutil

from opcheck.engine.compiler import cpu, cpu_matmul
from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.fuse import Asker
from opcheck.engine.compiler.group import Tuning
from opcheck.engine.compiler.kernel import Call, Kernel
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Shape
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_executable import CpuExecutable, flags_for, launch_loop
from opcheck.engine.targets.c_library import DIALECT, Library
from opcheck.engine.targets.c_memory import HostMemory, Pool, aligned_block
from opcheck.engine.targets.device import Addresses, Argument
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType


@cache
def _available_threads() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return allowed or 1


class CpuDevice:
    dialect = DIALECT
    prefers_fixed_addresses = False

    def __init__(self, threads: int | None = None, tuned_from: int = 2048) -> None:
        c_toolchain.find_compiler()
        launch_loop()  # so that a machine that cannot load kernels is refused once, and not for each model
        self.threads = threads or _available_threads()
        self.tuning = Tuning(tuned_from, 2 * self.threads, tuned_from // 4, stages_windows=True)
        self._pool = Pool()
        self._library = Library(self.threads)
        self._scratch = aligned_block(0)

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

    def allocate(self, nbytes: int) -> HostMemory:
        return aligned_block(nbytes)

    def lease(self, nbytes: int) -> HostMemory:
        return self._pool.lease(nbytes)

    def upload(self, array: Array, memory: Any = None) -> HostMemory:
        flags = array.flags
        return HostMemory(array if flags.c_contiguous and flags.aligned else array.copy())

    def download(self, memory: HostMemory, shape: Shape, dtype: DType) -> Array:
        return np.ndarray(shape, dtype.numpy, memory.array)

    def build(self, calls: list[Call], tuned: bool) -> None:
        self._library.functions(calls, flags_for(tuned))

    def link(
        self, calls: list[Call], tuned: bool, arguments: list[list[Argument]], addresses: Addresses
    ) -> CpuExecutable:
        needed = max(call.settings["scratch"] for call in calls)
        if needed * self.threads > self._scratch.array.size:
            self._scratch = aligned_block((max(LINE, 1 << needed.bit_length()) + LINE) * self.threads)
            self._scratch.array.fill(0)
        return CpuExecutable(self._library, calls, tuned, arguments, addresses, self._scratch, self.threads)
