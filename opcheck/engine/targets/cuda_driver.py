"""The real GPU, through the CUDA driver."""

import weakref
from array import array as packed_array
from collections import deque
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from threading import RLock
from typing import Any

from opcheck.engine.compiler.gpu_matmul import Product
from opcheck.engine.targets import cublas, nvrtc
from opcheck.engine.targets.cuda import Launch
from opcheck.engine.targets.cuda_choice import open_context, usable_gpus
from opcheck.engine.targets.nvrtc import INSTALL_HINT, checked
from opcheck.spec.dtypes import Array
from opcheck.support.errors import UnavailableError

_POOL_BYTES = 1 << 28  # freed memory that the driver keeps for the next allocation
_TRIAL_KERNEL = 'extern "C" __global__ void trial() {}'


class _Resource:
    """Something that the driver holds for as long as this object lives."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.address = int(handle)


class CudaDriver:
    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise UnavailableError(f"the cuda target needs cuda-bindings. {INSTALL_HINT}") from error
        self._cu = cu = driver
        gpus = usable_gpus(cu)
        gpu, self._context = open_context(cu, gpus)
        self._architecture = f"sm_{gpu.capability}"
        self._versions = {
            "gpu": ", ".join(dict.fromkeys(each.name for each in gpus)),  # the same in every worker
            "cuda driver": str(checked(cu.cuDriverGetVersion())),
            "nvrtc": nvrtc.version(),
        }
        # A finalizer may run while a graph is being recorded, when nothing else may touch the stream.
        self._unused: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._lock = RLock()
        self.load = lru_cache(maxsize=256)(self._load)
        self._pooled = gpu.has_memory_pools
        try:
            self._stream = self._call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
            if self._pooled:
                threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
                pool = self._call(cu.cuDeviceGetDefaultMemPool, gpu.handle)
                self._call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(_POOL_BYTES))
            self.load(_TRIAL_KERNEL, False)
        except RuntimeError as error:
            raise UnavailableError(f"the cuda target cannot load a kernel on {gpu}: {error}") from error

    def versions(self) -> dict[str, str]:
        return self._versions

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            self._cu.cuCtxSetCurrent(self._context)
            return checked(function(*arguments))

    def _own(self, handle: Any, release: Callable[..., Any], *arguments: Any) -> _Resource:
        resource = _Resource(handle)
        weakref.finalize(resource, self._unused.append, (release, (handle, *arguments))).atexit = False
        return resource

    def allocate(self, nbytes: int) -> _Resource:
        with self._lock:
            while self._unused:
                release, arguments = self._unused.popleft()
                self._call(release, *arguments)
        if not self._pooled:
            return self._own(self._call(self._cu.cuMemAlloc, max(nbytes, 1)), self._free_when_idle)
        pointer = self._call(self._cu.cuMemAllocAsync, max(nbytes, 1), self._stream)
        return self._own(pointer, self._cu.cuMemFreeAsync, self._stream)

    def _free_when_idle(self, pointer: Any) -> tuple[Any, ...]:
        """Without a pool, freeing is not ordered after the kernels that still use the memory."""
        self._call(self._cu.cuStreamSynchronize, self._stream)
        return self._cu.cuMemFree(pointer)

    def copy_in(self, address: int, array: Array) -> None:
        self._call(self._cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)

    def copy_out(self, array: Array, address: int) -> None:
        self._call(self._cu.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)
        self._call(self._cu.cuStreamSynchronize, self._stream)

    def _load(self, source: str, tuned: bool) -> _Resource:
        cubin = nvrtc.compile_cubin(source, self._architecture, tuned)
        return self._own(self._call(self._cu.cuModuleLoadData, cubin), self._cu.cuModuleUnload)

    def launch(self, module: _Resource, name: str, blocks: int, threads: int, pointers: list[int]) -> None:
        function = self._call(self._cu.cuModuleGetFunction, module.handle, name.encode())
        values = packed_array("Q", pointers)
        first = values.buffer_info()[0]
        table = packed_array("Q", range(first, first + values.itemsize * len(values), values.itemsize))
        shape = (blocks, 1, 1, threads, 1, 1)
        self._call(self._cu.cuLaunchKernel, function, *shape, 0, self._stream, table.buffer_info()[0], 0)

    @cached_property
    def _workspace(self) -> _Resource:
        """With one that is given to them, the libraries' calls can be recorded in a graph."""
        return self.allocate(cublas.WORKSPACE_BYTES)

    @cached_property
    def _cublas(self) -> cublas.Cublas:
        return cublas.Cublas(cublas.load("cublas"), int(self._stream), self._workspace.address)

    @cached_property
    def _cublas_lt(self) -> cublas.CublasLt:
        return cublas.CublasLt(cublas.load("cublasLt"), int(self._stream), self._workspace.address)

    def accepts(self, product: Product) -> bool:
        with self._lock:
            self._cu.cuCtxSetCurrent(self._context)
            return self._cublas_lt.accepts(product)

    def multiply(self, product: Product, pointers: list[int]) -> None:
        with self._lock:
            self._cu.cuCtxSetCurrent(self._context)
            (self._cublas if product.is_plain else self._cublas_lt).multiply(product, pointers)

    def record(self, launch: Launch) -> Launch:
        cu = self._cu
        with self._lock:
            mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            self._call(cu.cuStreamBeginCapture, self._stream, mode)
            try:
                launch()
            finally:
                graph = self._call(cu.cuStreamEndCapture, self._stream)
        executable = self._own(self._call(cu.cuGraphInstantiate, graph, 0), cu.cuGraphExecDestroy)
        self._call(cu.cuGraphDestroy, graph)
        return lambda: self._call(cu.cuGraphLaunch, executable.handle, self._stream)

    def seconds(self, launch: Launch) -> float:
        cu = self._cu
        start, end = (self._own(self._call(cu.cuEventCreate, 0), cu.cuEventDestroy) for _ in range(2))
        self._call(cu.cuEventRecord, start.handle, self._stream)
        launch()
        self._call(cu.cuEventRecord, end.handle, self._stream)
        self._call(cu.cuEventSynchronize, end.handle)
        return self._call(cu.cuEventElapsedTime, start.handle, end.handle) / 1000


open_driver = cache(CudaDriver)
