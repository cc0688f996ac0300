"""Large matrix products on the GPU, each described as one strided, batched call of the BLAS library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import prod

from opcheck.engine.compiler.access import Layout, dense_layout, strided_layout
from opcheck.engine.compiler.kernel import Call, Pointer
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.compiler.quantised import ByteRoutine
from opcheck.engine.target import Shape, active_target
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT8, INT32, DType

_BYTES_TOGETHER = 16  # the library needs sizes in fours, and its quickest kernels in sixteens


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
    result_type: DType
    biased: bool = False  # whether a third operand, of the result's type, is added to each row

    @property
    def sum_type(self) -> DType:
        return _sum_type(self.operand_type)

    @property
    def is_plain(self) -> bool:
        """The library computes every plain product. It may decline any other."""
        return self.operand_type.is_float and not self.biased


Accepts = Callable[[Product], bool]


def product(a: Primitive, b: Primitive, shape: Shape) -> Primitive:
    halves = _unwidened(a), _unwidened(b)
    if halves[0].dtype is halves[1].dtype:
        a, b = halves
    (a_base, left), (b_base, right) = _placed(a, shape[:-2]), _placed(b, shape[:-2])
    a_base.pinned = b_base.pinned = True
    sums = _sum_type(a.dtype)
    params = Product(prod(shape[:-2]), shape[-2], shape[-1], a.shape[-1], left, right, a.dtype, sums)
    return Primitive("matmul", (a_base, b_base), (params,), shape, sums, active_target().node)


def _sum_type(operand_type: DType) -> DType:
    return {8: INT32, 16: FLOAT32}.get(operand_type.bits, operand_type)


def byte_routine(accepts: Accepts) -> ByteRoutine:
    return ByteRoutine(INT8, _BYTES_TOGETHER, partial(_byte_product, accepts))


def _byte_product(accepts: Accepts, a: Tensor, b: Tensor, batch: Shape) -> Tensor:
    """The library wants both operands to run along the depth."""

    def in_rows(x: Tensor) -> Tensor:
        return (x.broadcast_to((*batch, *x.shape[-2:])) if prod(x.shape[:-2]) > 1 else x).materialize()

    depth, columns = b.shape[-2:]
    right = in_rows(b.transposed().pad([(0, -columns % _BYTES_TOGETHER), (0, a.shape[-1] - depth)]))
    node = product(in_rows(a).data, right.transposed().data, (*batch, a.shape[-2], right.shape[-2]))
    if accepts(node.params[0]):
        return tensor_of(node)[..., :columns]
    a, b = a[..., :depth].cast(FLOAT64), b.cast(FLOAT64)  # which holds these sums exactly
    return tensor_of(product(a.data, b.data, (*node.shape[:-1], columns))).cast(INT32)


def narrowed(x: Primitive, dtype: DType, accepts: Accepts) -> Primitive | None:
    """The library rounds its float32 sums to the operands' half type at no cost."""
    node = x.under_reshapes()
    if not _is_float_product(node) or node.params[0].operand_type is not dtype:
        return None
    bias = [_unwidened(x).under_reshapes() for x in node.operands[2:]]
    return _finishing(node, dtype, bias, accepts) if all(x.dtype is dtype for x in bias) else None


def biased(terms: Sequence[Primitive], shape: Shape, accepts: Accepts) -> Primitive | None:
    """The sum of a product and a vector that is already in memory, or is a constant."""
    for sums, term in (terms, terms[::-1]):
        node = sums.under_reshapes()
        if not _is_float_product(node) or sums.shape != shape or node.params[0].biased:
            continue
        term, columns = _unwidened(term), node.shape[-1]
        layout = strided_layout(Primitive("broadcast", (term,), (), shape, term.dtype))
        bias, along_rows = layout.base, (0,) * (len(shape) - 1) + (1,)
        is_vector = (bias.size, shape[-1], layout.strides) == (columns, columns, along_rows)
        if is_vector and node.params[0].batch == 1 and (bias.pinned or not bias.varies):
            if bias.dtype is not node.dtype:
                bias = Primitive("cast", (bias,), (), bias.shape, node.dtype, node.label)
            return _finishing(node, node.dtype, [bias], accepts)
    return None


def _is_float_product(node: Primitive) -> bool:
    """And one that is yet to be computed."""
    return node.op == "matmul" and bool(node.operands) and node.dtype.is_float


def _finishing(node: Primitive, dtype: DType, bias: list[Primitive], accepts: Accepts) -> Primitive | None:
    described = replace(node.params[0], result_type=dtype, biased=bool(bias))
    if not (described.is_plain or accepts(described)):
        return None
    for vector in bias:
        vector.pinned = True
    return Primitive("matmul", (*node.operands[:2], *bias), (described,), node.shape, dtype, node.label)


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
    buffers = zip((node, *node.operands), (0, described.a.offset, described.b.offset, 0), strict=False)
    pointers = [Pointer(x.buffer, offset) for x, offset in buffers if x.buffer]
    return Call(pointers, settings={"product": described})
