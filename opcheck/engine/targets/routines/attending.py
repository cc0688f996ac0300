"""A product with a softmax of another product, which never holds all the scores."""

from math import prod

from opcheck.engine.compiler import cpu_tiles
from opcheck.engine.compiler.attention import weights_under
from opcheck.engine.compiler.cpu_writer import LANES
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.compiler.walks import dense_walks, walks_of
from opcheck.engine.shapes import broadcast_shapes
from opcheck.engine.sizes import highest, lowest, same, typical
from opcheck.engine.target import Shape
from opcheck.engine.targets.routines.calling import Work, call
from opcheck.engine.tensor import Tensor, constant, full, iota
from opcheck.spec.dtypes import BOOL, FLOAT32, INT32, INT64

_FEWEST_ROWS, _FEWEST_KEYS = 24, 32  # that repay staging the keys and values
_DEEPEST = 1 << 16  # as attend.c assumes, in bounding the scores
_ROWS = 24  # a multiple of each height that the product works in
_CACHED_SCORES = 1 << 13  # elements


def attend(a: Tensor, values: Tensor, shape: Shape) -> Tensor | None:
    """`a @ values`, or None if `a` is no such softmax."""
    (*batch, rows, width), count = shape, a.shape[-1]
    if a.dtype is not FLOAT32 or typical(rows) < _FEWEST_ROWS or typical(count) < _FEWEST_KEYS:
        return None
    if (weights := weights_under(a)) is None or not same(a.size, prod(batch) * rows * count):
        return None
    queries, keys = weights.factors
    lead, depth = broadcast_shapes(queries.shape[:-2], keys.shape[:-2]), queries.shape[-1]
    is_in_range = min(map(lowest, (depth, count, width))) >= LANES and highest(depth) <= _DEEPEST
    if not is_in_range or not same(queries.shape[-2], rows):
        return None
    scores = (*batch, rows, count)
    kept, kept_shape = weights.kept or (full((count,), True, BOOL), scores)
    given = [
        (queries, (*lead, rows, depth)),
        (keys, (*lead, count, depth)),
        (values, (*batch, count, width)),
        weights.bias or (full((count,), 0, FLOAT32), scores),
        (kept.cast(INT32), kept_shape),
    ]
    operands = [part for each in given for part in _in_rows(*each)]
    operands.append(constant([weights.scale, weights.fill], FLOAT32).data)
    together = _ROWS * (2 if 2 * _ROWS * typical(count) <= _CACHED_SCORES else 1)
    # An odd number of cache lines, so that rows fall in different sets, with room for a line past the end.
    pitch, wide = (ceil_div(count, 2 * LANES) * 2 + 1) * LANES, ceil_div(width, LANES) * LANES
    scratch = 4 * ((depth + together) * pitch + (count + together) * wide)
    sizes = rows, together, depth, count, pitch, width, weights.zeroed
    work = Work(sizes, prod(batch) * ceil_div(rows, together), scratch, shared=f"{cpu_tiles.MULTIPLY}f32")
    return tensor_of(call("attend", work, operands, shape, FLOAT32))


def _in_rows(x: Tensor, shape: Shape) -> list[Primitive]:
    """A node that holds each row of the broadcast tensor in one piece, and where in it they begin."""
    base, walks = walks_of(x.data, shape)
    if [stride for _, stride in walks.axes[-1]] != [1]:
        base, walks = dense_walks(x.broadcast_to((*x.shape[:-1], shape[-1])).data, shape)
    starts = full((), walks.offset, INT64)
    for extent, stride in sum(walks.axes[:-1], ()):
        starts = starts[..., None] + iota(extent) * stride
    return [base, starts.data]
