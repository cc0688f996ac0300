"""Test equipment: the calls of cuBLAS and cuBLASLt that opcheck makes, computed with NumPy.

The numbers are those of NVIDIA's headers, and the assertions are its manual's rules for `cublasLtMatmul`.
"""

import ctypes
from itertools import count
from types import SimpleNamespace

import ml_dtypes
import numpy as np

ALIGNMENT = 256
F32, F64, F16, I8, I32, BF16 = 0, 1, 2, 3, 10, 14
TYPES = {
    F32: np.float32,
    F64: np.float64,
    F16: np.float16,
    I8: np.int8,
    I32: np.int32,
    BF16: ml_dtypes.bfloat16,
}
# The types of the computation, the scale, the operands and the result
SUPPORTED = {(68, F32, half, result) for half in (F16, BF16) for result in (half, F32)}
SUPPORTED |= {(68, F32, F32, F32), (70, F64, F64, F64), (72, I32, I8, I32)}
NOT_SUPPORTED = 15
# For each kind of object: the arguments that create it, and each attribute's name, bytes and default
KINDS = {
    "": ((), {}),
    "MatmulDesc": (
        ("compute", "scale"),
        {3: ("transa", 4, 0), 4: ("transb", 4, 0), 7: ("epilogue", 4, 1), 8: ("bias", 8, None)},
    ),
    "MatrixLayout": (("type", "rows", "columns", "ld"), {5: ("batch", 4, 1), 6: ("stride", 8, 0)}),
    "MatmulPreference": (
        (),
        {1: ("workspace", 8, 0), 3: ("schemes", 4, 7), 5: ("a", 4, ALIGNMENT), 6: ("b", 4, ALIGNMENT)},
    ),
}


def value_of(argument):
    """As ctypes passes it: a Python number goes as an int."""
    if isinstance(argument, int):
        assert abs(argument) < 1 << 31
    return getattr(argument, "value", argument)


def matrices(address, layout, transposed=False):
    """Column-major."""
    assert layout.ld >= layout.rows
    dtype = np.dtype(TYPES[layout.type])
    shape, steps = (layout.batch, layout.rows, layout.columns), (layout.stride, 1, layout.ld)
    size = sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True)) + 1
    raw = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
    stack = np.ndarray(shape, dtype, raw, strides=[step * dtype.itemsize for step in steps])
    return stack.swapaxes(1, 2) if transposed else stack


def layout_of(type, rows, columns, ld, batch=1, stride=0):
    return SimpleNamespace(**locals())


def multiply(alpha, a, b, beta, out, scale, bias=0):
    for factor, wanted in (alpha, 1), (beta, 0):
        assert np.frombuffer(factor.contents, TYPES[scale]).tolist() == [wanted]
    sums = a.astype(np.float64) @ b.astype(np.float64)
    assert sums.shape == out.shape
    out[...] = sums + bias


class EmulatedCublas:
    def __init__(self):
        self.declines = False
        self.objects, self.numbers = {}, count(1)

    def __getattr__(self, name):
        def call(*arguments):
            for verb in ("Create", "Destroy", "SetAttribute"):
                if name.startswith("cublasLt") and name.endswith(verb):
                    return getattr(self, f"_{verb}")(KINDS[name[8 : -len(verb)]], *map(value_of, arguments))
            return getattr(self, f"_{name.removeprefix('cublas')}")(*map(value_of, arguments))

        assert name.startswith("cublas"), name
        return call

    def _Create(self, kind, handle, *arguments):
        handle.contents.value = number = next(self.numbers)
        defaults = {name: default for name, _, default in kind[1].values()}
        self.objects[number] = SimpleNamespace(**dict(zip(kind[0], arguments, strict=True)), **defaults)

    def _Destroy(self, kind, handle):
        del self.objects[handle]

    def _SetAttribute(self, kind, handle, attribute, value, nbytes):
        name, size, _ = kind[1][attribute]
        assert size == nbytes
        setattr(self.objects[handle], name, value.contents.value)

    def _LtMatmulAlgoGetHeuristic(self, handle, operation, a, b, c, d, preference, most, choice, found):
        operation, a, b, c, d, preference = map(self.objects.get, (operation, a, b, c, d, preference))
        assert (operation.compute, operation.scale, a.type, d.type) in SUPPORTED
        assert a.type == b.type and c == d
        assert not preference.schemes & 5, "partial sums would be rounded to the result's type"
        assert most == 1 and ctypes.sizeof(choice.contents) == 96
        if a.type == I8:
            assert (operation.transa, operation.transb, operation.epilogue) == (1, 0, 1)
            assert not any(
                size % 4 for size in (a.rows, a.columns, a.ld, b.ld, d.ld, preference.a, preference.b)
            )
        if self.declines:
            return NOT_SUPPORTED
        found.contents.value, choice.contents.workspace = 1, preference.workspace
        choice.contents.algorithm[:2] = preference.a, preference.b
        return 0

    def _LtMatmul(self, handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, choice, *on):
        operation, of_a, of_b, of_d = map(self.objects.get, (operation, of_a, of_b, of_d))
        (workspace, nbytes, _), choice = on, choice.contents
        assert nbytes >= choice.workspace and (c, self.objects[of_c]) == (d, of_d)
        assert not (
            a % choice.algorithm[0] or b % choice.algorithm[1] or d % ALIGNMENT or workspace % ALIGNMENT
        )
        bias = 0
        if operation.epilogue != 1:
            assert operation.epilogue == 4 and operation.bias % ALIGNMENT == 0
            bias = matrices(operation.bias, layout_of(of_d.type, of_d.rows, 1, of_d.rows)).astype(np.float64)
        operands = matrices(a, of_a, operation.transa), matrices(b, of_b, operation.transb)
        multiply(alpha, *operands, beta, matrices(d, of_d), operation.scale, bias)

    def _Create_v2(self, *arguments):
        """The handle holds nothing that changes a result here."""

    _SetStream_v2 = _SetWorkspace_v2 = _SetMathMode = _Create_v2

    def _GemmStridedBatchedEx_64(self, handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]

        def operand(address, type, ld, stride, sizes, transposed=False):
            stored = sizes[::-1] if transposed else sizes
            return matrices(address, layout_of(type, *stored, ld, batch, stride), transposed)

        scale = F64 if compute == 70 else F32
        assert (compute, scale, a[1], c[1]) in SUPPORTED and a[1] == b[1]
        multiply(
            alpha, operand(*a, (m, k), transa), operand(*b, (k, n), transb), beta, operand(*c, (m, n)), scale
        )
