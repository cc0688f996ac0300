"""A row or two times weights that are stored in a few bits. Memory limits it, so they are never expanded."""

from dataclasses import dataclass
from math import gcd

from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.quantised import beneath, in_words
from opcheck.engine.compiler.walks import changes_along, walks_of
from opcheck.engine.tensor import Tensor, full, iota
from opcheck.spec.dtypes import FLOAT32, INT32, UINT8

STRIP = 64  # columns
_MOST_ROWS = 2
_HEADROOM = 2048.0  # eight codes of less than 256


@dataclass(frozen=True)
class Blocks:
    """A matrix of codes, with a row of scales and zeros for each block of rows. `zeros` may be a scalar."""

    codes: Tensor
    zeros: Tensor
    scales: Tensor
    bits: int
    size: int

    def in_strips(self, x: Tensor) -> Tensor:
        """`(strips, blocks, rows of a block, 1, columns)`."""
        count, columns = self.scales.shape
        strips = x.pad([(0, -columns % STRIP)]).reshape((count, -1, 1, ceil_div(columns, STRIP), STRIP))
        return strips.moveaxis(3, 0).materialize()


def blocks_under(b: Tensor) -> Blocks | None:
    """None unless `b` is constant codes, with a zero point and a scale for whole words of its rows."""
    if b.ndim != 2 or b.data.varies or b.dtype is not FLOAT32:
        return None
    if (found := beneath(b.data)) is None or found.scale is None:
        return None
    bits = 4 if _largest(found.codes.data) < 16 else 8
    size = gcd(*(_block(x) for x in (found.zero, found.scale) if isinstance(x, Tensor)))
    if size % (32 // bits):
        return None
    if isinstance(found.zero, Tensor):
        zeros = found.zero[::size] if any(changes_along(found.zero.data)) else found.zero[0, 0]
    else:
        zeros = full((), found.zero, FLOAT32)
    return Blocks(found.codes, zeros.cast(FLOAT32), found.scale[::size], bits, size)


def multiply(a: Tensor, b: Tensor) -> Tensor | None:
    if a.shape[0] > _MOST_ROWS or (found := blocks_under(b)) is None:
        return None
    bits, signed = found.bits, found.codes.dtype is not UINT8
    count, (blocks, columns) = 32 // bits, found.scales.shape
    shifts = 32 - bits * (iota(count, INT32)[:, None] + 1)
    words = found.in_strips(in_words(found.codes, bits))
    codes = (words << shifts) >> 32 - bits if signed else (words >> 32 - bits - shifts) & (1 << bits) - 1
    steps = codes.cast(FLOAT32) - (found.in_strips(found.zeros) if found.zeros.ndim else found.zeros)
    # Scaled exactly, so that a word's sum cannot overflow before its own scale applies.
    left = a.materialize().reshape((-1, 1, blocks, found.size // count, count, 1)) * (1 / _HEADROOM)
    sums = ((left * steps).sum(-2, keepdims=True) * found.in_strips(found.scales)).sum([2, 3, 4])
    return (sums * _HEADROOM).materialize().reshape((a.shape[0], -1))[:, :columns]


def _block(parameter: Tensor) -> int:
    """How many rows in turn share their values."""
    *_, (extent, stride) = (1, 1), *walks_of(parameter.data, parameter.shape)[1].axes[0]
    return 1 if stride else extent


def _largest(codes: Primitive) -> int:
    base = walks_of(codes, codes.shape)[0]
    masks = [x.params[0] for x in base.operands if x.op == "full"] if base.op == "and" else []
    return min(masks, default=255) if codes.dtype is UINT8 else 255
