"""Operators on boxes: pooling regions of interest, and non-maximum suppression."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from opcheck.engine.ops.arguments import one_of, require
from opcheck.engine.ops.compaction import true_positions
from opcheck.engine.ops.sampling import Taps, linear_taps, pixels_at, weighted_neighbours
from opcheck.engine.ops.sliding import per_axis
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Operand, Tensor, concat, full, iota, shortcut, stack, where
from opcheck.spec.dtypes import BOOL, INT32, INT64
from opcheck.support.errors import InvalidModelError

_ELEMENTS_AT_ONCE = 1 << 23  # bounds the memory that the samples of many regions take
_ROUNDS_PER_CHECK = 16  # asking whether any box is left makes a compiled target flush
_RANKED_WHOLE_UP_TO = 256  # boxes
_RANKED_BY = 32  # boxes; a compiled target builds kernels for each number that is ranked


def _check_regions(x: Tensor, rois: Tensor, columns: int) -> None:
    if x.ndim != 4 or rois.ndim != 2 or rois.shape[1] != columns:
        raise InvalidModelError(
            f"it needs an image and {columns} values a region, not {x.shape} and {rois.shape}"
        )


def _check_images(indices: Tensor, x: Tensor) -> None:
    require((indices >= 0) & (indices < x.shape[0]), f"a batch index is out of range for {x.shape[0]} images")


def _in_batches(pool: Callable[[slice], Tensor], regions: int, elements_each: int) -> Tensor:
    """Joins the `(regions, height, width, C)` results of a few regions at a time, with channels first."""
    step = max(_ELEMENTS_AT_ONCE // max(elements_each, 1), 1)
    pieces = [pool(slice(first, first + step)).materialize() for first in range(0, max(regions, 1), step)]
    return concat(pieces, 0).moveaxis(-1, 1)


def _largest(counts: Tensor) -> int:
    return max(int(counts.max().item()), 1) if counts.size else 1


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    one_of("mode", mode, ("avg", "max"))
    transformations = ("half_pixel", "output_half_pixel")
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, transformations)
    bins = per_axis("the output's size", [output_height, output_width], 2, 1)
    _check_regions(x, rois, 4)
    regions = rois.shape[0]
    if batch_indices.shape != (regions,):
        raise InvalidModelError(f"batch_indices of shape {batch_indices.shape} do not suit {regions} regions")
    _check_images(batch_indices, x)
    shifted = coordinate_transformation_mode == "half_pixel"
    corners = (rois * spatial_scale - (0.5 if shifted else 0)).reshape((regions, 4, 1, 1, 1, 1))
    # Sample points are laid out as (region, sample row, sample column, bin row, bin column).
    places, used, counts = [], [], []
    for axis in range(2):
        start, length = corners[:, 1 - axis], corners[:, 3 - axis] - corners[:, 1 - axis]
        width = (length if shifted else length.maximum(1)) / bins[axis]
        count = full(width.shape, sampling_ratio, x.dtype) if sampling_ratio > 0 else width.ceil().maximum(0)
        most = sampling_ratio if sampling_ratio > 0 else _largest(count.cast(INT64))
        samples = iota(most, x.dtype).reshape((-1,) + (1,) * (3 - axis))
        cells = iota(bins[axis], x.dtype).reshape((-1,) + (1,) * (1 - axis))
        place = start + cells * width + (samples + 0.5) * width / count.maximum(1)
        places.append(place)
        used.append((samples < count).broadcast_to(place.shape))
        counts.append(count)

    def pool(some: slice) -> Tensor:
        taps: list[Taps] = []
        for place, counted, size in zip(places, used, x.shape[2:], strict=True):
            tap = linear_taps(place[some].clip(0, size - 1))
            near = (place[some] >= -1) & (place[some] <= size) & counted[some]
            taps.append(replace(tap, indices=where(near, tap.indices, -1)))
        terms = weighted_neighbours(x, batch_indices[some].reshape((-1, 1, 1, 1, 1)), taps)
        total = (counts[0][some] * counts[1][some]).reshape((-1, 1, 1, 1))
        if mode == "avg":
            return terms.sum((0, 1, 3, 4)) / total.maximum(1)
        candidates = where((used[0][some] & used[1][some]).unsqueeze(-1), terms, float("-inf"))
        return where(total > 0, candidates.max((0, 1, 3, 4)), 0)

    return _in_batches(pool, regions, 4 * x.shape[1] * prod(places[0].shape[1:] + places[1].shape[1:]))


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float) -> Tensor:
    bins = per_axis("pooled_shape", pooled_shape, 2, 1)
    _check_regions(x, rois, 5)
    regions = rois.shape[0]
    images = rois[:, 0].cast(INT64).reshape((regions, 1, 1, 1, 1))
    _check_images(images, x)
    scaled = rois[:, 1:] * spatial_scale
    corners = (scaled.abs() + 0.5).copysign(scaled).cast(INT32).cast(INT64).reshape((regions, 4, 1, 1, 1, 1))
    # Pixels are laid out as (region, row in bin, column in bin, bin row, bin column).
    pixels, filled = [], []
    for axis, size in enumerate(x.shape[2:]):
        start = corners[:, 1 - axis]
        length = (corners[:, 3 - axis] - start + 1).maximum(1)
        cells = iota(bins[axis]).reshape((-1,) + (1,) * (1 - axis))
        low = (start + cells * length // bins[axis]).clip(0, size)
        high = (start + ((cells + 1) * length + (bins[axis] - 1)) // bins[axis]).clip(0, size)
        steps = iota(_largest(high - low)).reshape((-1,) + (1,) * (3 - axis))
        pixels.append((low + steps).minimum(high - 1))  # a narrow bin repeats its last pixel
        filled.append(high > low)

    def pool(some: slice) -> Tensor:
        values = pixels_at(x, (images[some] * x.shape[2] + pixels[0][some]) * x.shape[3] + pixels[1][some])
        return where((filled[0][some] & filled[1][some]).squeeze((1, 2)).unsqueeze(-1), values.max((1, 2)), 0)

    return _in_batches(pool, regions, x.shape[1] * prod(pixels[0].shape[1:] + pixels[1].shape[1:]))


def _overlap(these: Tensor, those: Tensor) -> Tensor:
    """The intersection over union of boxes given as `(4, ...)`: the low corner, then the high one."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).maximum(0)
        return sides[0] * sides[1]

    shared = area(these[:2].maximum(those[:2]), these[2:].minimum(those[2:]))
    return shared / (area(these[:2], these[2:]) + area(those[:2], those[2:]) - shared)


def suppress_overlaps(
    ranked: Tensor, alive: Tensor, limit: Operand, rounds: int, per_check: int = _ROUNDS_PER_CHECK
) -> Tensor:
    """Which live boxes stay: at most `rounds` along the last axis, where the best comes first."""
    limit = limit if isinstance(limit, Tensor) else full((), limit, ranked.dtype)
    if (
        ranked.shape[1:] == alive.shape
        and limit.size == 1
        and limit.dtype is ranked.dtype
        and limit.dtype.is_float
    ):
        stays = shortcut(
            "suppress", [ranked.widened(), alive, limit.widened()], (max(rounds, 0),), alive.shape, BOOL
        )
        if stays is not None:
            return stays
    count = alive.shape[-1]
    ranked, ranks, kept = ranked.materialize(), iota(count), full(alive.shape, False, BOOL)
    for done in range(1, rounds + 1):
        best = where(alive, ranks, count).min(-1, keepdims=True)
        chosen = ranks.eq(best)
        suppressed = _overlap(ranked, ranked.take_along(best.unsqueeze(0), -1)) > limit
        alive, kept = (alive & ~(chosen | suppressed)).materialize(), (kept | chosen).materialize()
        if done % per_check == 0 and not alive.max().item():
            break
    return kept


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    one_of("center_point_box", center_point_box, (0, 1))
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise InvalidModelError(f"boxes of shape {boxes.shape} do not suit scores of shape {scores.shape}")
    _, classes, count = scores.shape
    rounds = 0 if max_output_boxes_per_class is None else min(max_output_boxes_per_class.item(), count)
    if rounds <= 0 or scores.size == 0:
        return full((0, 3), 0, INT64)
    limit = 0 if iou_threshold is None else iou_threshold.reshape(())
    threshold = None if score_threshold is None else score_threshold.reshape(())
    # No box affects a better one, so only the best are ranked: more of them while a class could keep more.
    width, contenders, most = count, full((), count, INT32), count
    if count > _RANKED_WHOLE_UP_TO:
        if threshold is not None:
            contenders = (~(scores < threshold)).to(INT32).sum(-1)  # NaN counts, since it ranks first
            most = min(count, _RANKED_BY * (1 + (contenders.max() // _RANKED_BY).item()))
        width = min(most, max(2 * rounds, _RANKED_BY))
    while True:
        order = scores.argsort(-1, descending=True, count=width)
        ranked = _corners(boxes.moveaxis(-1, 0).unsqueeze(2).take_along(order[None], -1), center_point_box)
        alive = (
            full(order.shape, True, BOOL) if threshold is None else scores.take_along(order, -1) >= threshold
        )
        kept = suppress_overlaps(ranked, alive, limit, min(rounds, width))
        if width == most or not ((contenders > width) & (kept.to(INT32).sum(-1) < rounds)).max().item():
            break
        width = min(most, 4 * width)
    places = true_positions(kept)
    return stack(
        [places // (classes * width), places // width % classes, order.reshape((-1,)).take(places)], 1
    )


def _corners(boxes: Tensor, centred: int) -> Tensor:
    first, second = boxes.split([2, 2], 0)
    if centred:
        first, second = first - second / 2, first + second / 2
    return concat([first.minimum(second), first.maximum(second)], 0)
