"""Large matrix products on the GPU, described as one strided, batched call of the BLAS library."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod

from opcheck.engine.compiler.access import Layout, dense_layout, strided_layout
from opcheck.engine.compiler.kernel import Call, Pointer
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Shape
from opcheck.spec.dtypes import FLOAT32, DType


@dataclass(frozen=True)
class Matrices:
    """How a stack of matrices lies in memory, in elements."""

    offset: int
    transposed: bool
    pitch: int  # between rows, or between columns if transposed
    stride: int  # between matrices


@dataclass(frozen=True)
class Product:
    batch: int
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    operand_type: DType


def product(a: Primitive, b: Primitive, shape: Shape) -> Primitive:
    halves = _unwidened(a), _unwidened(b)
    if halves[0].dtype is halves[1].dtype:
        a, b = halves
    (a_base, left), (b_base, right) = _placed(a, shape[:-2]), _placed(b, shape[:-2])
    a_base.pinned = b_base.pinned = True
    params = Product(prod(shape[:-2]), shape[-2], shape[-1], a.shape[-1], left, right, a.dtype)
    return Primitive("matmul", (a_base, b_base), (params,), shape, _accumulator(a.dtype))


def _accumulator(dtype: DType) -> DType:
    return FLOAT32 if dtype.bits == 16 else dtype


def narrowed(node: Primitive, dtype: DType) -> Primitive | None:
    """The library rounds its float32 sums to the operands' half type at no cost."""
    if node.op == "matmul" and node.operands and node.params[0].operand_type is dtype:
        return Primitive("matmul", node.operands, node.params, node.shape, dtype, node.label)
    return None


def _unwidened(node: Primitive) -> Primitive:
    cast = node.under_reshapes()
    if cast.op == "cast" and cast.operands and cast.dtype is FLOAT32:
        source = cast.operands[0]
        if source.dtype.is_float and source.dtype.bits == 16:
            return Primitive("reshape", (source,), (), node.shape, source.dtype)
    return node


def _placed(node: Primitive, batch: Shape) -> tuple[Primitive, Matrices]:
    """The node to give a buffer, and where the matrices are in it."""
    rows, columns = node.shape[-2:]
    whole = Primitive("broadcast", (node,), (), (*batch, rows, columns), node.dtype, node.label)
    own = dense_layout(node)
    lead = (0,) * (len(whole.shape) - len(node.shape))
    for layout in (strided_layout(whole), Layout(own.base, 0, lead + own.strides), dense_layout(whole)):
        *outer, down, across = layout.strides
        moving = [(stride, size) for stride, size in zip(outer, batch, strict=True) if size > 1]
        stride = moving[-1][0] if moving else 0
        if stride < 0 or any(slow != fast * size for (slow, _), (fast, size) in pairwise(moving)):
            continue
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return layout.base, Matrices(layout.offset, False, max(down, columns), stride)
        if (down == 1 or rows == 1) and (across >= rows or columns == 1):
            return layout.base, Matrices(layout.offset, True, max(across, rows), stride)
    raise AssertionError("a dense layout always suits")


def call(node: Primitive) -> Call:
    (described,) = node.params
    buffers = zip((node, *node.operands), (0, described.a.offset, described.b.offset), strict=True)
    pointers = [Pointer(x.buffer, offset) for x, offset in buffers if x.buffer]
    return Call(pointers, settings={"product": described})
