"""Sums of rows of an embedding table, in bags given by offsets, by a matrix or by segment numbers."""

import numpy as np

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import (
    INDICES,
    NUMBERS,
    Draft,
    InvalidModelError,
    Tensor,
    check_shape,
    dtypes,
    full,
    require,
    scalar,
    where,
)

_TYPES = {"T": NUMBERS, "T_IND": INDICES}
_LAST_INPUTS = {"default_index": "T_IND", "per_sample_weights": "T"}


def _per_row(x: Tensor, table: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast over the row's own axes."""
    return x.reshape(x.shape + (1,) * (table.ndim - 1))


def _weighted_rows(table: Tensor, indices: Tensor, weights: Tensor | None) -> Tensor:
    if table.ndim == 0:
        raise InvalidModelError("its input emb_table is a scalar, but must have rows")
    check_shape("per_sample_weights", weights, indices.shape)
    count = table.shape[0]
    require((indices >= 0) & (indices < count), f"an index is out of range for a table of {count} rows")
    rows = table.take(indices)
    return rows if weights is None else rows * _per_row(weights, table)


def _sum_bags(table: Tensor, rows: Tensor, bags: Tensor, count: int, default_index: Tensor | None) -> Tensor:
    """Adds each row to its bag. A row of the bag numbered `count` is dropped."""
    sums = full((count + 1, *table.shape[1:]), 0, table.dtype).scatter(_per_row(bags, table), rows, 0, "add")
    if default_index is None:
        return sums[:count]
    index, size = scalar("default_index", default_index), table.shape[0]
    require((index >= -1) & (index < size), f"default_index is out of range for a table of {size} rows")
    filled = full((count + 1,), False, dtypes.BOOL).scatter(bags, full(bags.shape, True, dtypes.BOOL), 0)
    fallback = table.take(index) if size else 0
    return where(_per_row(filled | (index < 0), table), sums, fallback)[:count]


@NGRAPH.operator(
    "EmbeddingBagPackedSum",
    inputs={"emb_table": "T", "indices": "T_IND", "per_sample_weights": "T"},
    outputs={"sums": "T"},
    types=_TYPES,
)
def embedding_bag_packed_sum(table: Tensor, indices: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each row of `indices` is a bag."""
    check_shape("indices", indices, (None, None))
    return _weighted_rows(table, indices, weights).sum(1)


@NGRAPH.operator(
    "EmbeddingBagOffsetsSum",
    inputs={"emb_table": "T", "indices": "T_IND", "offsets": "T_IND", **_LAST_INPUTS},
    outputs={"sums": "T"},
    types=_TYPES,
)
def embedding_bag_offsets_sum(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    default_index: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """A bag runs from its offset into `indices` to the next offset, or to the end."""
    check_shape("indices", indices, (None,))
    check_shape("offsets", offsets, (None,))
    total, count = indices.size, offsets.size
    require((offsets >= 0) & (offsets <= total), f"offsets must be from 0 to {total}")
    require(offsets[:-1] <= offsets[1:], "offsets must not decrease")
    starting = full((total + 1,), 0, dtypes.INT64).scatter(offsets, full((count,), 1, dtypes.INT64), 0, "add")
    started = starting[:total].scan("add", 0)
    bags = where(started > 0, started - 1, count)
    return _sum_bags(table, _weighted_rows(table, indices, weights), bags, count, default_index)


@NGRAPH.operator(
    "EmbeddingSegmentsSum",
    inputs={
        "emb_table": "T",
        "indices": "T_IND",
        "segment_ids": "T_IND",
        "num_segments": "T_IND",
        **_LAST_INPUTS,
    },
    outputs={"sums": "T"},
    types=_TYPES,
)
def embedding_segments_sum(
    table: Tensor,
    indices: Tensor,
    segment_ids: Tensor,
    num_segments: Tensor,
    default_index: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """`segment_ids` names the bag of each index."""
    check_shape("indices", indices, (None,))
    check_shape("segment_ids", segment_ids, indices.shape)
    count = scalar("num_segments", num_segments).item()
    if count < 0:
        raise InvalidModelError(f"num_segments is {count}, but cannot be negative")
    require((segment_ids >= 0) & (segment_ids < count), f"a segment id is out of range for {count} segments")
    return _sum_bags(table, _weighted_rows(table, indices, weights), segment_ids, count, default_index)


@NGRAPH.declare("EmbeddingBagPackedSum", "EmbeddingBagOffsetsSum", "EmbeddingSegmentsSum")
def bags_of_rows(c: Draft) -> None:
    table, repeats = c.shape(((6, 3), 1), matrices=((5, 2, 3), 1), large=((29, 37), 5))
    packed = c.op == "EmbeddingBagPackedSum"
    edge = c.edge(*["past_float"] * c.dtype.is_integer, *["last_bag_empty"] * (not packed))
    if packed:
        shape: tuple[int, ...] = (3 * repeats, c.choose("bag_size", [4, 1]))
    else:
        gaps = edge == "last_bag_empty" or c.flag("empty_bags")
        sizes = np.tile([0, 2, 0, 0, 4, 1] if gaps else [3, 1, 2], repeats)
        sizes = np.append(sizes, 0) if edge == "last_bag_empty" else sizes
        if c.has("offsets"):
            skipped = 2 * c.flag("late_start")
            shape = (skipped + int(sizes.sum()),)
            c.set("offsets", skipped + np.cumsum(sizes) - sizes)
        else:
            shape = (int(sizes.sum()),)
            c.set("segment_ids", np.repeat(np.arange(sizes.size), sizes))
            c.set("num_segments", sizes.size)
        if gaps:  # only the spec of EmbeddingBagOffsetsSum gives -1 a meaning
            c.option("default_index", [None, 0, 3, -1] if c.has("offsets") else [None, 0, 3])
    big = edge == "past_float"
    weighted = not big and c.present("per_sample_weights")
    # Integers stay so small that no sum overflows.
    reach = c.dtype.max // 4 if big else 10 if c.dtype.is_integer else 4
    c.tensor("emb_table", table, reach // 2 if big else -reach, reach)
    c.tensor("indices", shape, 0, table[0] - 1)
    if weighted:
        c.tensor("per_sample_weights", shape, -3, 3)
