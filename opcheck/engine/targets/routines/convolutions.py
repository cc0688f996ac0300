"""Convolutions that a product of matrices does badly, since each group has few filters or channels."""

from math import prod
from typing import NamedTuple

from opcheck.engine.compiler.cpu_convolution import lies_channels_last
from opcheck.engine.compiler.cpu_writer import LANES, LINE
from opcheck.engine.compiler.layout import is_pending
from opcheck.engine.compiler.loops import ceil_div, even_width
from opcheck.engine.compiler.nodes import tensor_of
from opcheck.engine.compiler.quantised import beneath
from opcheck.engine.sizes import is_open, same, typical
from opcheck.engine.target import Sliding
from opcheck.engine.targets.routines.calling import Work, call
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import FLOAT32

_MOST_FILTERS, _MOST_CHANNELS = 8, 4  # in a group
_MOST_IN_PLANES = 32  # filters in a group, for an image that would have to be transposed first
_FEWEST_DEPTHWISE_TAPS = 25  # a smaller filter gains more by sharing a kernel with what follows
_LONGEST_STRIDE = 4
_MOST_WASTE = 3  # staged places for each that a tile needs
_STEP = 128  # elements, of which the routine for planes computes a multiple
_TILE, _STAGED = 1024, 6144  # elements
_STRIPS = (2, 4, 7)  # the pixels that the depthwise routine computes together, by the CPU's vectors
_DEPTHWISE_TILE, _WIDEST_TURNED = 28, 512


class _Axis(NamedTuple):
    size: int
    taps: int
    before: int
    stride: int
    dilation: int
    places: int  # of the result
    tile: int = 1
    staged: int = 1

    @property
    def margin(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def tiles(self) -> int:
        return ceil_div(self.places, self.tile)


def convolve(x: Tensor, w: Tensor, sliding: Sliding) -> Tensor | None:
    """None where a product, or a fused sum of windows, is as good. That sum keeps bytes as they are."""
    filters, channels, kernel = w.shape[0] // sliding.group, w.shape[1], w.shape[2:]
    if sliding.transposed or x.dtype is not FLOAT32 or len(kernel) > 2 or prod(kernel) == 1:
        return None
    is_thin = filters <= _MOST_FILTERS or (sliding.group > 1 and channels <= _MOST_CHANNELS)
    is_thin = is_thin or (sliding.group > 1 and filters <= _MOST_IN_PLANES and not lies_channels_last(x))
    if not is_thin or max(sliding.strides) > _LONGEST_STRIDE:
        return None
    given = x.shape[2:], kernel, sliding.befores, sliding.strides, sliding.dilations, sliding.counts
    *_, down, across = _Axis(1, 1, 0, 1, 1, 1), *map(_Axis, *given)
    if sliding.group == 1 or channels > 1 or filters > _MOST_FILTERS:
        return _of_planes(x, w, sliding, down, across)
    if (
        filters == 1
        and len(kernel) == 2
        and sliding.group >= LANES
        and prod(kernel) >= _FEWEST_DEPTHWISE_TAPS
    ):
        return None if beneath(x.data) and beneath(w.data) else _depthwise(x, w, down, across)
    return None


def _of_planes(x: Tensor, w: Tensor, sliding: Sliding, down: _Axis, across: _Axis) -> Tensor | None:
    def tiled(axis: _Axis, tile: int) -> _Axis:
        return axis._replace(tile=tile, staged=tile + axis.margin // axis.stride)

    across = tiled(
        across, even_width(typical(across.places), _TILE if same(down.places, 1) else _TILE // 4, LANES)
    )
    down = tiled(down, even_width(typical(down.places), max(_TILE // across.staged, down.margin + 1), 1))
    length = ceil_div((down.tile - 1) * across.staged + across.tile, _STEP) * _STEP
    if max(length, down.staged * across.staged) > _MOST_WASTE * down.tile * across.tile:
        return None
    filters, channels = w.shape[0] // sliding.group, w.shape[1]
    plane = down.stride * down.staged * across.stride * across.staged
    together = even_width(channels, max(1, _STAGED // plane), 1)
    scratch = 8 * (together * down.taps * across.taps + 8) + 4 * (filters * length + together * plane + _STEP)
    sizes = sliding.group, channels, filters, together, length, *down, *across
    work = Work(sizes, x.shape[0] * sliding.group * down.tiles * across.tiles, scratch, is_product=True)
    shape = (x.shape[0], w.shape[0], *sliding.counts)
    if is_pending(x.data):  # a transposition is slow if it also combines several tensors
        x.data.operands[0].under_reshapes().pinned = True
    return tensor_of(call("convolve_planes", work, [x.data, w.data], shape, FLOAT32))


def _depthwise(x: Tensor, w: Tensor, down: _Axis, across: _Axis) -> Tensor | None:
    def tiled(axis: _Axis, most: int, strips: tuple[int, ...]) -> _Axis:
        tile = even_width(typical(axis.places), most, max(strips))
        covered = max(ceil_div(tile, strip) * strip for strip in strips)
        return axis._replace(tile=tile, staged=(covered - 1) * axis.stride + axis.margin + 1)

    if max(down.dilation, across.dilation) > _MOST_WASTE:
        return None
    in_planes = not lies_channels_last(x) and not is_open(across.size) and across.size <= _WIDEST_TURNED
    is_wide = in_planes and across.size * down.stride > _WIDEST_TURNED // 4  # the tile must stay in the cache
    down = tiled(down, _DEPTHWISE_TILE // (1 + is_wide), (1,))
    across = tiled(across, across.places if in_planes else _DEPTHWISE_TILE, _STRIPS)
    batch, channels = x.shape[:2]
    turned = down.staged * max(across.size, across.places) if in_planes else 0
    scratch = LINE * (down.taps * across.taps + down.staged * across.staged + turned)
    tasks = batch * down.tiles * across.tiles * ceil_div(channels, LANES)
    work = Work((channels, int(in_planes), *down, *across), tasks, scratch, is_product=True)
    axis, shape = 1 if in_planes else 3, [batch, down.places, across.places]
    shape.insert(axis, channels)
    operands = [x.moveaxis(1, axis).data, w.moveaxis(0, -1).data]
    return tensor_of(call("convolve_depthwise", work, operands, tuple(shape), FLOAT32)).moveaxis(axis, 1)
