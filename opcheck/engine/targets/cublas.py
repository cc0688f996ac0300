"""The one cuBLAS routine that large matrix products use."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from typing import Any

from opcheck.engine.compiler.gpu_matmul import Product
from opcheck.engine.targets.cuda import Memory
from opcheck.engine.targets.nvrtc import INSTALL_HINT, CudaError
from opcheck.spec import dtypes
from opcheck.spec.dtypes import DType
from opcheck.support.errors import UnavailableError

_DATA_TYPES = {dtypes.FLOAT32: 0, dtypes.FLOAT64: 1, dtypes.FLOAT16: 2, dtypes.BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70  # neither allows TF32
_FULL_PRECISION_REDUCTIONS = 16
_DEFAULT_ALGORITHM = -1
_WORKSPACE_BYTES = 32 << 20


class Cublas:
    def __init__(self, stream: int, allocate: Callable[[int], Memory]) -> None:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        try:
            self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except RuntimeError as error:
            raise UnavailableError(f"large matrix products on cuda need cuBLAS. {INSTALL_HINT}") from error
        self._handle = c_void_p()
        self._workspace = allocate(_WORKSPACE_BYTES)  # its own, so that calls can be recorded in a graph
        self._call("cublasCreate_v2", byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, c_void_p(stream))
        workspace = c_void_p(self._workspace.address), c_size_t(_WORKSPACE_BYTES)
        self._call("cublasSetWorkspace_v2", self._handle, *workspace)
        self._call("cublasSetMathMode", self._handle, _FULL_PRECISION_REDUCTIONS)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CudaError(f"{name} failed with status {status}")

    def multiply(self, product: Product, result_type: DType, pointers: list[int]) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: b' a'."""
        out, a, b = map(c_void_p, pointers)
        double = product.operand_type is dtypes.FLOAT64
        scalar, operands = c_double if double else c_float, _DATA_TYPES[product.operand_type]
        m, n, k = map(c_int64, (product.m, product.n, product.k))
        self._call(
            "cublasGemmStridedBatchedEx_64",
            *(self._handle, product.b.transposed, product.a.transposed, n, m, k),
            byref(scalar(1)),
            *(b, operands, c_int64(product.b.pitch), c_int64(product.b.stride)),
            *(a, operands, c_int64(product.a.pitch), c_int64(product.a.stride)),
            byref(scalar(0)),
            *(out, _DATA_TYPES[result_type], n, c_int64(product.m * product.n)),
            *(c_int64(product.batch), _COMPUTE_64F if double else _COMPUTE_32F, _DEFAULT_ALGORITHM),
        )
