"""Large matrix products through cuBLAS, and those with a bias or of bytes through cuBLASLt.

Both are column-major, so they are asked for the transpose, b' a': their A is `b`, and their rows are columns.
"""

import ctypes
import weakref
from ctypes import (
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    pointer,
    sizeof,
)
from functools import lru_cache
from math import gcd
from typing import Any

from opcheck.engine.compiler.gpu_matmul import Matrices, Product
from opcheck.engine.targets.nvrtc import INSTALL_HINT, CudaError
from opcheck.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, DType
from opcheck.support.errors import UnavailableError

WORKSPACE_BYTES = 32 << 20

# From library_types.h and cublas_api.h
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, INT8: 3, INT32: 10, BFLOAT16: 14}
_COMPUTE_TYPES = {FLOAT32: 68, FLOAT64: 70, INT32: 72}  # none allows TF32
_FULL_PRECISION_REDUCTIONS = 16
_DEFAULT_ALGORITHM = -1
# From cublasLt.h
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_TRANSPOSES_A, _TRANSPOSES_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_MOST_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENT_OF_A, _ALIGNMENT_OF_B = 1, 3, 5, 6
_ADDS_BIAS = 4
_REDUCES_IN_COMPUTE_TYPE = 2

_SCALARS: dict[DType, Any] = {FLOAT32: c_float, FLOAT64: c_double, INT32: c_int32}
_BUFFER_ALIGNMENT = 256
_MOST_BATCH = 65535  # the depth of a grid of blocks


def load(name: str) -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except RuntimeError as error:
        raise UnavailableError(f"large matrix products on cuda need cuBLAS. {INSTALL_HINT}") from error


def _call(library: Any, name: str, *arguments: Any) -> None:
    if status := getattr(library, name)(*arguments):
        raise CudaError(f"{name} failed with status {status}")


def _one_and_zero(product: Product) -> list[Any]:
    return [pointer(_SCALARS[product.sum_type](value)) for value in (1, 0)]


class Cublas:
    def __init__(self, library: Any, stream: int, workspace: int) -> None:
        self._library, self._handle = library, c_void_p()
        _call(library, "cublasCreate_v2", pointer(self._handle))
        _call(library, "cublasSetStream_v2", self._handle, c_void_p(stream))
        _call(library, "cublasSetWorkspace_v2", self._handle, c_void_p(workspace), c_size_t(WORKSPACE_BYTES))
        _call(library, "cublasSetMathMode", self._handle, _FULL_PRECISION_REDUCTIONS)

    def multiply(self, product: Product, pointers: list[int]) -> None:
        out, a, b = map(c_void_p, pointers)
        (one, zero), operands = _one_and_zero(product), _DATA_TYPES[product.operand_type]
        m, n, k = map(c_int64, (product.m, product.n, product.k))
        _call(
            self._library,
            "cublasGemmStridedBatchedEx_64",
            *(self._handle, product.b.transposed, product.a.transposed, n, m, k),
            *(one, b, operands, c_int64(product.b.pitch), c_int64(product.b.stride)),
            *(a, operands, c_int64(product.a.pitch), c_int64(product.a.stride)),
            *(zero, out, _DATA_TYPES[product.result_type], n, c_int64(product.m * product.n)),
            *(c_int64(product.batch), _COMPUTE_TYPES[product.sum_type], _DEFAULT_ALGORITHM),
        )


class _Choice(ctypes.Structure):
    """`cublasLtMatmulHeuristicResult_t`. It begins with the algorithm, so a pointer to it serves as one."""

    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace", c_size_t),
        ("state", c_int32),
        ("rest", c_int32 * 5),
    )


class _Descriptor:
    """One of cuBLASLt's objects, which lives as long as this does."""

    def __init__(self, library: Any, kind: str, *arguments: Any) -> None:
        self._library, self._kind, self.handle = library, kind, c_void_p()
        _call(library, f"cublasLt{kind}Create", pointer(self.handle), *arguments)
        weakref.finalize(self, getattr(library, f"cublasLt{kind}Destroy"), self.handle).atexit = False

    def __setitem__(self, attribute: int, value: Any) -> None:
        name = f"cublasLt{self._kind}SetAttribute"
        _call(self._library, name, self.handle, attribute, pointer(value), c_size_t(sizeof(value)))


class CublasLt:
    def __init__(self, library: Any, stream: int, workspace: int) -> None:
        self._library, self._handle = library, c_void_p()
        self._runs_on = c_void_p(workspace), c_size_t(WORKSPACE_BYTES), c_void_p(stream)
        _call(library, "cublasLtCreate", pointer(self._handle))
        self._plan = lru_cache(maxsize=1024)(self._planned)

    def accepts(self, product: Product) -> bool:
        sizes = product.m, product.n, product.k, product.a.pitch, product.b.pitch
        return max(sizes) < 1 << 31 and product.batch <= _MOST_BATCH and self._plan(product) is not None

    def multiply(self, product: Product, pointers: list[int]) -> None:
        plan, (one, zero) = self._plan(product), _one_and_zero(product)
        assert plan
        (out, a, b, *bias), (descriptors, choice) = map(c_void_p, pointers), plan
        operation, of_b, of_a, of_out = (each.handle for each in descriptors)
        if bias:
            descriptors[0][_BIAS_POINTER] = bias[0]
        _call(
            self._library,
            "cublasLtMatmul",
            *(self._handle, operation, one, b, of_b, a, of_a, zero, out, of_out, out, of_out),
            *(pointer(choice), *self._runs_on),
        )

    def _planned(self, product: Product) -> tuple[list[_Descriptor], _Choice] | None:
        """The descriptors of the operation, `b`, `a` and the result, and the library's choice of kernel."""
        m, n, k, sums = product.m, product.n, product.k, product.sum_type
        operation = _Descriptor(self._library, "MatmulDesc", _COMPUTE_TYPES[sums], _DATA_TYPES[sums])
        operation[_TRANSPOSES_A] = c_int32(product.b.transposed)
        operation[_TRANSPOSES_B] = c_int32(product.a.transposed)
        if product.biased:
            operation[_EPILOGUE] = c_uint32(_ADDS_BIAS)
            operation[_BIAS_POINTER] = c_void_p(_BUFFER_ALIGNMENT)  # only its alignment counts here
        descriptors = [
            operation,
            self._layout(product.b, product.batch, k, n, product.operand_type),
            self._layout(product.a, product.batch, m, k, product.operand_type),
            self._layout(Matrices(0, False, n, m * n), product.batch, m, n, product.result_type),
        ]
        preference = _Descriptor(self._library, "MatmulPreference")
        preference[_MOST_WORKSPACE] = c_uint64(WORKSPACE_BYTES)
        preference[_REDUCTION_SCHEMES] = c_uint32(_REDUCES_IN_COMPUTE_TYPE)
        for attribute, operand in (_ALIGNMENT_OF_A, product.b), (_ALIGNMENT_OF_B, product.a):
            offset = operand.offset * product.operand_type.numpy.itemsize
            preference[attribute] = c_uint32(gcd(offset, _BUFFER_ALIGNMENT))
        handles = [each.handle for each in (*descriptors, descriptors[-1], preference)]
        choice, count = _Choice(), c_int32()
        heuristic = self._library.cublasLtMatmulAlgoGetHeuristic
        declined = heuristic(self._handle, *handles, 1, pointer(choice), pointer(count))
        return None if declined or not count.value or choice.state else (descriptors, choice)

    def _layout(self, lying: Matrices, batch: int, rows: int, columns: int, dtype: DType) -> _Descriptor:
        sizes = map(c_uint64, (rows, columns) if lying.transposed else (columns, rows))
        layout = _Descriptor(self._library, "MatrixLayout", _DATA_TYPES[dtype], *sizes, c_int64(lying.pitch))
        if batch > 1:
            layout[_BATCH_COUNT], layout[_BATCH_STRIDE] = c_int32(batch), c_int64(lying.stride)
        return layout
