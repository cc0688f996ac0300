"""Describes a large matrix product for the CPU's routine, which reads most views in place."""

from dataclasses import dataclass

from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.compiler.walks import Walks, dense_walks, walks_of
from opcheck.engine.sizes import highest, lowest, typical
from opcheck.engine.tensor import Tensor, apply
from opcheck.spec.dtypes import DType

QUADS = "quads"  # the routine for bytes; the others are named after their type
STRIP_BYTES = 256  # the widest strip of columns that the routine holds in registers

_MOST_RUNS = 1024
_FEWEST_COLUMNS = 4
_FEWEST_ROWS = 3  # that repay packing
_FEW_ROWS = 16


@dataclass(frozen=True)
class Product:
    """Where the operands lie in their buffers. The left has two axes: all its rows, and the depth."""

    routine: str
    left: Walks
    depth: int  # in steps of the routine
    step: int  # of the left operand, in elements
    right: Walks
    packed: bool


def multiply(a: Tensor, b: Tensor, batch: tuple[int, ...]) -> Tensor | None:
    """None where sums of products are quicker. `a` may be uint8, with four int8 in each element of `b`."""
    right: Primitive = b.data
    right.products += 1
    shape = (*batch, a.shape[-2], b.shape[-1])
    (m, n), quads = map(typical, shape[-2:]), a.dtype is not b.dtype
    packs = is_reused(a, b) or right.products > 1
    is_thin = (n < (2 if m > _FEW_ROWS else _FEWEST_COLUMNS) and not a.data.windowed) or (
        m < _FEWEST_ROWS and not packs
    )
    if not quads and (a.dtype.bits < 32 or is_thin):
        return None
    # Turned before it is pinned, which may undo the permutation that it came from.
    factors = (a.data, b.transposed().data) if right.varies and not quads else ()
    if packs:
        right.packed = right.packed or pack(b).data
        b = tensor_of(right.packed).reshape((*b.shape[:-2], 1, -1))
    stacked = (*batch, *b.shape[-2:])
    base, walks = walks_of(b.data, stacked)
    if len(walks.axes[-2]) > 1 or [stride for _, stride in walks.axes[-1]] not in ([], [1]):
        if not quads and _turns_left(m, typical(a.shape[-1]), n):
            turned = a.transposed().pad([(0, max(_FEWEST_COLUMNS - lowest(a.shape[-2]), 0))]).materialize()
            return (b.transposed() @ turned)[..., : a.shape[-2]].transposed()
        base, walks = dense_walks(b.data, stacked)
    left_base, left, step = _left(a, batch, 4 if quads else 1)
    kind = "f" if a.dtype.is_float else "u"  # signed types wrap alike
    routine = QUADS if quads else f"{kind}{a.dtype.bits}"
    described = Product(routine, left, a.shape[-1] // (4 if quads else 1), step, walks, packs)
    base.pinned = left_base.pinned = True
    operands = [tensor_of(left_base), tensor_of(base)]
    sums = apply("product", operands, (described,), shape, b.dtype, b.dtype)
    sums.data.factors = factors
    return sums


def is_reused(a: Tensor, b: Tensor) -> bool:
    """Whether `b` will meet other left operands, in later runs or steps."""
    return not b.data.varies or (a.data.looped and not b.data.looped)


def _turns_left(m: int, depth: int, n: int) -> bool:
    """Whether turning the left operand and the result round costs less than turning the right."""
    if m <= _FEW_ROWS:
        return n > _FEW_ROWS
    return 2 * m * (depth + n) < depth * n


def strip_width(columns: int, dtype: DType) -> int:
    lanes = LINE // dtype.numpy.itemsize
    return min(STRIP_BYTES // dtype.numpy.itemsize, ceil_div(highest(columns), lanes) * lanes)


def pack(b: Tensor) -> Tensor:
    """Each matrix as strips of columns, each contiguous. It pays for an operand that is used again."""
    strip = strip_width(b.shape[-1], b.dtype)
    strips = b.pad([(0, -b.shape[-1] % strip)]).reshape((*b.shape[:-1], -1, strip))
    return strips.moveaxis(-2, -3).materialize()


def _left(a: Tensor, batch: tuple[int, ...], together: int) -> tuple[Primitive, Walks, int]:
    """It is read in place if its depth comes in runs that are worth a loop, and can be loaded `together`."""
    stacked = (*batch, *a.shape[-2:])
    base, walks = walks_of(a.data, stacked)
    *outer, (length, step) = walks.axes[-1] or ((1, 1),)
    if (outer and (length < 3 or a.shape[-1] > length * _MOST_RUNS)) or (
        together > 1 and (step != 1 or length % together)
    ):
        (base, walks), step = dense_walks(a.data, stacked), 1
    return base, Walks(walks.offset, (sum(walks.axes[:-1], ()), walks.axes[-1])), step * together
