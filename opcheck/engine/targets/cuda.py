"""An NVIDIA GPU as a device for generated CUDA."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, Protocol

import numpy as np

from opcheck.engine.compiler import gpu, gpu_matmul, gpu_shortcuts, patches, quantised
from opcheck.engine.compiler.group import Tuning
from opcheck.engine.compiler.kernel import Call, Kernel
from opcheck.engine.compiler.module import KEPT_KERNELS, assemble
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.target import Params, Shape, Sliding
from opcheck.engine.targets.device import Argument, Handles
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType

_DIALECT = """\
#define INLINE static __device__ __forceinline__
#define LIBM(function) function
#define BITCAST(From, To, x) bitcast<From, To>(x)
template <class From, class To> INLINE To bitcast(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T lanes[N]; };"""

_TIMED_TOGETHER = 10  # runs, so that the time to issue the first is lost among them

Launch = Callable[[], None]
Launcher = Callable[[list[int]], None]  # takes the pointers


class Memory(Protocol):
    """Freed when the last reference goes."""

    address: int


class Driver(Protocol):
    """One GPU with one stream, on which everything happens in order."""

    def versions(self) -> dict[str, str]: ...

    def allocate(self, nbytes: int) -> Memory: ...

    def copy_in(self, address: int, array: Array) -> None: ...

    def copy_out(self, array: Array, address: int) -> None: ...

    def load(self, source: str, tuned: bool) -> Any: ...

    def launch(self, module: Any, name: str, blocks: int, threads: int, pointers: list[int]) -> None: ...

    def accepts(self, product: gpu_matmul.Product) -> bool:
        """Whether the library has a kernel for a product that is not plain."""

    def multiply(self, product: gpu_matmul.Product, pointers: list[int]) -> None: ...

    def record(self, launch: Launch) -> Launch:
        """Something that repeats the launches at less cost."""

    def seconds(self, launch: Launch) -> float:
        """By the GPU's own clock."""


class GpuDevice:
    dialect = _DIALECT
    prefers_fixed_addresses = True  # a recorded graph holds them

    def __init__(self, driver: Driver, tuned_from: int = 8192) -> None:
        self.driver = driver
        self.tuning = Tuning(
            tuned_from,
            128,
            tuned_from // 4,
            keeps_layouts=False,
            stages_windows=False,
            longest_scatter=64,
            launches_cost=True,
        )
        self._bytes = gpu_matmul.byte_routine(driver.accepts)
        self._kernels: dict[tuple[str, bool], tuple[Any, str]] = {}  # the module and the name in it

    def versions(self) -> dict[str, str]:
        return self.driver.versions()

    def schedule(self, kernel: Kernel, product: Primitive | None) -> Call:
        return gpu.schedule(kernel)

    def product(self, a: Tensor, b: Tensor, shape: Shape) -> Tensor | None:
        if a.shape[-1] <= quantised.MOST_DEPTH:
            left, right = quantised.quantised(a, [-1]), quantised.quantised(b, [-2])
            if left and right:
                return quantised.multiply(left, right, shape[:-2], a.dtype, routine=self._bytes)
        return tensor_of(gpu_matmul.product(a.data, b.data, shape)) if a.dtype.is_float else None

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        found = None
        if op == "argsort":
            found = gpu_shortcuts.first_places(tensor_of(operands[0]), params[0], shape[-1])
        elif op == "exp_sum":
            found = gpu_shortcuts.exp_sum(tensor_of(operands[0]), *params)
        elif op == "convolve" and prod(shape) * prod(operands[1].shape[1:]) > self.tuning.tuned_from << 5:
            found = self._convolve_bytes(tensor_of(operands[0]), tensor_of(operands[1]), params[0])
        return None if found is None else found.data

    def _convolve_bytes(self, x: Tensor, w: Tensor, sliding: Sliding) -> Tensor | None:
        if sliding.transposed or sliding.group == x.shape[1] > 1:  # a depthwise product would be too thin
            return None
        a, b = patches.bytes_under(x, w)
        return patches.of_bytes(a, b, sliding, x.dtype, self._bytes) if a and b else None

    def absorbed(
        self, op: str, operands: Sequence[Primitive], shape: Shape, dtype: DType
    ) -> Primitive | None:
        if op == "add":
            return gpu_matmul.biased(operands, shape, self.driver.accepts)
        return gpu_matmul.narrowed(operands[0], dtype, self.driver.accepts)

    def allocate(self, nbytes: int) -> Memory:
        return self.driver.allocate(nbytes)

    def handle(self, memory: Memory) -> int:
        return memory.address

    def lease(self, shape: Shape, dtype: DType) -> Memory:
        return self.allocate(prod(shape) * dtype.numpy.itemsize)

    def upload(self, array: Array, memory: Any = None) -> Memory:
        memory = memory or self.allocate(array.nbytes)
        self.driver.copy_in(memory.address, np.ascontiguousarray(array))
        return memory

    def download(self, memory: Memory, shape: Shape, dtype: DType) -> Array:
        array = np.empty(shape, dtype.numpy)
        self.driver.copy_out(array, memory.address)
        return array

    def build(self, calls: list[Call], tuned: bool, last: bool) -> None:
        sources = dict.fromkeys(call.source for call in calls if call.source)
        if missing := [source for source in sources if (source, tuned) not in self._kernels]:
            if len(self._kernels) > KEPT_KERNELS:
                self._kernels = {key: kernel for key, kernel in self._kernels.items() if key[0] in sources}
            module = assemble(self.dialect, missing)
            loaded = self.driver.load(module.source, tuned)
            self._kernels |= {(source, tuned): (loaded, name) for source, name in module.names.items()}

    def link(
        self, calls: list[Call], tuned: bool, arguments: list[list[Argument]], addresses: Handles
    ) -> "GpuExecutable":
        driver = self.driver
        launchers: list[Launcher] = [
            partial(
                driver.launch, *self._kernels[c.source, tuned], c.settings["blocks"], c.settings["threads"]
            )
            if c.source
            else partial(driver.multiply, c.settings["product"])
            for c in calls
        ]
        return GpuExecutable(driver, launchers, arguments, addresses)


class GpuExecutable:
    def __init__(
        self, driver: Driver, launchers: list[Launcher], arguments: list[list[Argument]], addresses: Handles
    ) -> None:
        self._driver, self._launchers = driver, launchers
        self._arguments, self._addresses = arguments, addresses
        self._latest_addresses = addresses[:0]
        self._recorded: Launch | None = None

    def _launches(self) -> list[Launch]:
        return [
            partial(launcher, [self._addresses[slot] + offset for slot, offset in arguments])
            for launcher, arguments in zip(self._launchers, self._arguments, strict=True)
        ]

    def _launch_all(self) -> None:
        for launch in self._launches():
            launch()

    def run(self) -> None:
        """From the second run on, all launches go as one graph."""
        if self._addresses != self._latest_addresses:
            self._latest_addresses, self._recorded = self._addresses[:], None
            self._launch_all()
        else:
            self._recorded = self._recorded or self._driver.record(self._launch_all)
            self._recorded()

    def specialise(self) -> None:
        """Every GPU kernel is built for its sizes."""

    def time_calls(self) -> list[float]:
        return [self._driver.seconds(launch) for launch in self._launches()]

    def resident_timer(self) -> Callable[[], float]:
        def run_back_to_back() -> None:
            for _ in range(_TIMED_TOGETHER):
                self.run()

        return lambda: self._driver.seconds(run_back_to_back) / _TIMED_TOGETHER
