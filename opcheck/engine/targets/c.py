"""The CPU as a device for generated C."""

from collections.abc import Sequence
from functools import cache
from math import prod

import psutil

from opcheck.engine.compiler import compressed, cpu, cpu_convolution, cpu_matmul, cpu_tiles, quantised
from opcheck.engine.compiler.cpu_writer import LANES
from opcheck.engine.compiler.group import Tuning
from opcheck.engine.compiler.kernel import Call, Kernel
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.sizes import highest, typical
from opcheck.engine.target import Params, Shape
from opcheck.engine.targets import c_toolchain, routines
from opcheck.engine.targets.c_executable import CpuExecutable, launch_loop, share_of
from opcheck.engine.targets.c_library import DIALECT, Library, Need
from opcheck.engine.targets.c_memory import Pool, aligned_block
from opcheck.engine.targets.c_products import start_routines
from opcheck.engine.targets.device import Argument, Handles, Memory
from opcheck.engine.targets.routines import attending, block_products, convolutions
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
    handle = staticmethod(id)  # the launch loop finds the address, which takes a microsecond in Python

    def __init__(self, threads: int | None = None, tuned_from: int = 2048) -> None:
        macros = c_toolchain.find_compiler().identity
        self.multiplies_bytes = ("__AVX512VNNI__" if "__AVX512F__" in macros else "__AVXVNNI__") in macros
        launch_loop()  # so that a machine that cannot load kernels is refused once, and not for each model
        self.threads = threads or _available_threads()
        self.tuning = Tuning(
            tuned_from,
            2 * self.threads,
            tuned_from // 4,
            keeps_layouts=True,
            stages_windows=True,
            summed_reuse=128,
            split_from=1 << 17,
            lanes=LANES,
        )
        self._pool = Pool()
        self._library = Library(self.threads)
        self._scratch = aligned_block(0)

    def versions(self) -> dict[str, str]:
        return {"cc": c_toolchain.find_compiler().version}

    def schedule(self, kernel: Kernel, product: Primitive | None) -> Call:
        if not product:
            return cpu.schedule(kernel, self.threads)
        call = cpu_tiles.schedule(kernel, product, self.threads)
        start_routines(call.source)
        return call

    def product(self, a: Tensor, b: Tensor, shape: Shape) -> Tensor | None:
        if self.multiplies_bytes and a.shape[-1] <= quantised.MOST_DEPTH:
            left, right = quantised.quantised(a, [-1]), quantised.quantised(b, [-2])
            if left and right and (typical(a.shape[-2]) > 1 or cpu_matmul.is_reused(a, right.codes)):
                return quantised.multiply(left, right, shape[:-2], a.dtype)
        if (sums := attending.attend(a, b, shape)) is not None:
            return sums
        if (sums := compressed.multiply(a, b)) is not None:
            return sums
        return cpu_matmul.multiply(a, b, shape[:-2])

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        if op == "rounded_product":
            a, b = map(tensor_of, operands)
            pays = self.multiplies_bytes and b.data.bulk >= self.tuning.tuned_from << 5
            return block_products.multiply(a, b, *params) if pays else None
        if op != "convolve":
            return routines.shortcut(op, operands, params, shape, dtype, self.tuning.tuned_from)
        x, w = map(tensor_of, operands)
        if typical(prod(shape) * prod(w.shape[1:])) <= self.tuning.tuned_from << 5:
            return None
        if (direct := convolutions.convolve(x, w, params[0])) is not None:
            return direct.data
        y = cpu_convolution.convolve(x, w, params[0], self.multiplies_bytes)
        return None if y is None else y.data

    def absorbed(self, op: str, operands: Sequence[Primitive], shape: Shape, dtype: DType) -> None:
        return None

    def allocate(self, nbytes: int) -> Array:
        return aligned_block(nbytes)

    def lease(self, shape: Shape, dtype: DType) -> Array:
        return self._pool.lease(shape, dtype)

    def upload(self, array: Array, memory: Memory = None) -> Array:
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()

    def download(self, memory: Array, shape: Shape, dtype: DType) -> Array:
        return memory if memory.shape == shape else memory.reshape(shape)

    def build(self, calls: list[Call], tuned: bool, last: bool) -> None:
        self._library.trim()
        self._library.prepare(list(map(Need.of, calls)), tuned, last)

    def link(
        self, calls: list[Call], tuned: bool, arguments: list[list[Argument]], handles: Handles
    ) -> CpuExecutable:
        needed = max(
            highest(threads) * scratch for _, threads, scratch in (share_of(c, self.threads) for c in calls)
        )
        if needed > self._scratch.size:
            self._scratch = aligned_block(max(needed, 2 * self._scratch.size))
            self._scratch.fill(0)
        return CpuExecutable(self._library, calls, tuned, arguments, handles, self._scratch, self.threads)
