"""Sampling images at coordinates that are themselves data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from opcheck.engine.ops.arguments import ints, one_of
from opcheck.engine.ops.sliding import spatial_shape
from opcheck.engine.registry import Node, operator
from opcheck.engine.tensor import Tensor, from_host, full, iota, stack, where
from opcheck.spec.dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64, STRING, Array, DType
from opcheck.support.errors import InvalidModelError

Numbers = TypeVar("Numbers", Tensor, Array)
_GRID_CUBIC_COEFFICIENT = -0.75
_CHANNELS_TOGETHER = 8  # from which they fill vectors


@dataclass(frozen=True)
class Taps:
    """The pixels around each coordinate on one axis, and their weights. Both are `(taps, *points)`."""

    indices: Tensor
    weights: Tensor | None = None  # none for a single tap


def cubic_lobes(distance: Numbers, a: float) -> tuple[Numbers, Numbers]:
    """Keys' kernel for distances up to 1, and for those from 1 to 2."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return inner, a * (distance - 1) * (distance - 2) * (distance - 2)


def _around(places: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The nearest `radius` pixels on each side, and how far away they are."""
    below = places.floor()
    offsets = iota(2 * radius).reshape((-1,) + (1,) * places.ndim) + (1 - radius)
    return below.cast(INT64) + offsets, (places - below - offsets.to(places.dtype)).abs()


def linear_taps(places: Tensor) -> Taps:
    indices, distances = _around(places, 1)
    return Taps(indices, 1 - distances)


def _cubic_taps(places: Tensor) -> Taps:
    indices, distances = _around(places, 2)
    return Taps(indices, where(distances <= 1, *cubic_lobes(distances, _GRID_CUBIC_COEFFICIENT)))


def _nearest_taps(places: Tensor) -> Taps:
    return Taps(places.rint().cast(INT64).unsqueeze(0))


def weighted_neighbours(x: Tensor, images: Tensor, taps: Sequence[Taps]) -> Tensor:
    """The terms of an interpolation in `x[images]`, as `(*taps, *points, C)`. Pixels outside are zero."""
    rank, rows, weights, inside = len(taps), images, None, None
    for axis, (size, tap) in enumerate(zip(x.shape[2:], taps, strict=True)):
        others = [other for other in range(rank) if other != axis]
        indices = tap.indices.unsqueeze(others)
        rows = rows * size + indices
        within = (indices >= 0) & (indices < size)
        inside = within if inside is None else inside & within
        if tap.weights is not None:
            weights = tap.weights.unsqueeze(others) * (1 if weights is None else weights)
    assert inside is not None
    values = where(inside.unsqueeze(-1), pixels_at(x, rows), 0)
    if weights is None:
        return values
    if x.dtype.kind == "complex":  # no primitive makes a complex number from a real one
        weights = from_host(weights.to_host(), x.dtype)
    return values * weights.unsqueeze(-1)


def pixels_at(x: Tensor, places: Tensor) -> Tensor:
    """The channels of `(N, C, *image)` at places that count the pixels of all images, as `(*places, C)`."""
    rows = x.moveaxis(1, -1).reshape((x.shape[0] * prod(x.shape[2:]), x.shape[1]))
    is_worth_turning = x.shape[1] >= _CHANNELS_TOGETHER and 8 * places.size >= rows.shape[0]
    return (rows.materialize() if is_worth_turning else rows).take(places)


def channels_first(samples: Tensor) -> Tensor:
    """From `(N, *points, C)`. Many channels are computed side by side, as `pixels_at` lays them out."""
    return (samples.materialize() if samples.shape[-1] >= _CHANNELS_TOGETHER else samples).moveaxis(-1, 1)


def interpolation_type(dtype: DType) -> DType:
    """The type in which values of `dtype` are blended."""
    if dtype is STRING:
        raise InvalidModelError("strings cannot be interpolated: only the mode 'nearest' takes them")
    if dtype.is_float or dtype.kind == "complex":
        return dtype
    return FLOAT64 if dtype.bits > 16 else FLOAT32


def _reflected(indices: Tensor, size: int, align_corners: int) -> Tensor:
    period = max(2 * size - 2, 1) if align_corners else 2 * size
    phase = indices % period
    return phase.minimum(period - phase - (0 if align_corners else 1))


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, node: Node, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    prefix = "bi" if node.version < 20 else ""
    modes = {"nearest": _nearest_taps, f"{prefix}linear": linear_taps, f"{prefix}cubic": _cubic_taps}
    one_of("mode", mode, modes)
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    image, rank = spatial_shape(x), x.ndim - 2
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != rank:
        raise InvalidModelError(f"a grid of shape {grid.shape} does not suit an input of shape {x.shape}")
    values = x
    if mode != "nearest":
        values = x.to(interpolation_type(x.dtype))
        if values.dtype is not grid.dtype:
            grid = grid.to(FLOAT64 if {values.dtype, grid.dtype} & {FLOAT64, COMPLEX128} else FLOAT32)
            values = values.to(grid.dtype) if values.dtype.is_float else values
    taps = []
    for axis, size in enumerate(image):
        unit = grid[..., rank - 1 - axis] + 1
        places = unit * ((size - 1) / 2) if align_corners else unit * (size / 2) - 0.5
        if padding_mode != "reflection":
            places = places.clip(-3, size + 2)  # no tap reaches the image from further out
        tap = modes[mode](places)
        if padding_mode == "border":
            tap = replace(tap, indices=tap.indices.clip(0, size - 1))
        elif padding_mode == "reflection":
            tap = replace(tap, indices=_reflected(tap.indices, size, align_corners))
        taps.append(tap)
    terms = weighted_neighbours(values, iota(x.shape[0]).reshape(x.shape[:1] + (1,) * rank), taps)
    samples = terms.squeeze(range(rank)) if mode == "nearest" else terms.sum(range(rank))
    return channels_first(samples).to(x.dtype)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    sizes = ints(size)
    image, rank = sizes[2:], len(sizes) - 2
    if rank not in (2, 3) or theta.shape != (sizes[0], rank, rank + 1) or min(sizes) < 0:
        raise InvalidModelError(f"theta of shape {theta.shape} does not suit size {sizes}")
    coordinates = [full(image, 1, theta.dtype)]
    for axis, count in enumerate(image):
        doubled = iota(count, theta.dtype) * 2
        line = doubled / max(count - 1, 1) - 1 if align_corners else (doubled + 1) / count - 1
        coordinates.insert(0, line.reshape((count,) + (1,) * (rank - 1 - axis)).broadcast_to(image))
    points = stack(coordinates, -1).reshape((prod(image), rank + 1))
    return (points @ theta.transposed()).reshape((sizes[0], *image, rank))
