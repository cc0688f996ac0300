"""Convolution with fewer multiplications, by Toom-Cook interpolation over tiles, as Winograd described it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, product
from math import ceil, log2, prod

import numpy as np

from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.sizes import larger, typical
from opcheck.engine.tensor import Tensor, apply
from opcheck.spec.dtypes import Array

# The points of a tile of each size. None is infinity, and opposites are neighbours.
_POINTS: dict[int, tuple[float | None, ...]] = {
    1: (0,),
    4: (1, -1, 0, None),
    6: (0.75, -0.75, 1.5, -1.5, 0, None),
    7: (1, -1, 2, -2, 0.5, -0.5, 0),
    8: (1, -1, 2, -2, 0.5, -0.5, 0, None),
}
_LARGEST_TILE = {1: 8, 2: 6}  # by the number of axes; the error grows with each
_REACH = 5  # how far beyond a window the pixels may lie whose rounding it feels

# In cycles, roughly: a multiplication, an element through a transform, and a weight from memory.
_MULTIPLYING, _TRANSFORMING, _FETCHING = 1 / 32, 1 / 2.5, 3 / 4
_CACHED, _UNCACHED_COST = 1 << 23, 3.5  # elements, beyond which a transform is so many times slower
_LEAST_GAIN = 1.15

_DATA, _FILTER, _SUMS = range(3)  # what a transform is of


@dataclass(frozen=True)
class Scheme:
    """Along one axis. A long filter is cut into `pieces` of `taps`, which then see the same tiles."""

    outputs: int
    taps: int
    pieces: int
    dilation: int
    count: int  # of the whole axis's outputs

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def tiles(self) -> int:
        """In each of the interleaved sequences that dilation makes."""
        return ceil_div(self.count, self.outputs * self.dilation)


def _schemes(taps: int, dilation: int, count: int, largest: int) -> Iterator[Scheme]:
    for size in _POINTS:
        half = (size + 1) // 2
        whole, cut = (size + 1 - taps, taps, 1), (half, half, ceil_div(taps, half))
        for outputs, length, pieces in (whole, cut) if size % 2 else (whole,):
            if size <= largest and 0 < outputs <= _REACH + 1 + taps - length * pieces:
                yield Scheme(outputs, length, pieces, dilation, count)


def best_schemes(x: Tensor, w: Tensor, dilations: Sequence[int], counts: Sequence[int]) -> list[Scheme]:
    """One for each axis, or none if the direct product is about as quick."""
    (filters, channels, *kernel), batch = w.shape, typical(x.shape[0])
    if len(kernel) not in _LARGEST_TILE:
        return []

    def multiplying(rows: int, weights: int) -> float:
        return weights * channels * filters * max(rows * _MULTIPLYING, _FETCHING)

    def cost(schemes: Sequence[Scheme]) -> float:
        rows, points = (
            batch * typical(prod(s.tiles * s.dilation for s in schemes)),
            prod(s.size for s in schemes),
        )
        weights = points * prod(s.pieces for s in schemes)
        moved = rows * points * (channels + filters) + 4 * weights * channels * filters * w.data.varies
        return multiplying(rows, weights) + moved * _TRANSFORMING * (_UNCACHED_COST if moved > _CACHED else 1)

    largest = _LARGEST_TILE[max(1, sum(taps > 1 for taps in kernel))]
    choices = product(*(_schemes(*axis, largest) for axis in zip(kernel, dilations, counts, strict=True)))
    best = min(choices, key=cost)
    return (
        list(best)
        if cost(best) * _LEAST_GAIN < multiplying(batch * typical(prod(counts)), prod(kernel))
        else []
    )


def _powers(points: Sequence[float | None], count: int) -> Array:
    """Evaluates a polynomial of `count` coefficients at each point."""
    return np.array([np.eye(count)[-1] if p is None else float(p) ** np.arange(count) for p in points])


@cache
def _matrices(outputs: int, taps: int) -> tuple[list[Array], list[Array], list[Array]]:
    """The steps that transform the data, the filter and the sums. Opposite points share half their work."""
    points = _POINTS[size := outputs + taps - 1]
    data = np.zeros((size, size))
    for row, point in enumerate(points):
        roots = [other for other in points if other not in (point, None)]
        data[row, : len(roots) + 1] = np.polynomial.polynomial.polyfromroots(roots)
    scales = np.diag(data @ _powers(points, size).T)
    pairs = np.eye(size)
    for row in range(0, sum(bool(point) for point in points), 2):
        pairs[row : row + 2, row : row + 2] = [[1, 1], [1, -1]]
    undone = pairs / np.abs(pairs).sum(1)
    return (
        [undone @ data, pairs],
        [_powers(points, taps) / scales[:, None]],
        [pairs, _powers(points, outputs).T @ undone],
    )


@cache
def _headroom(outputs: int, taps: int, which: int) -> float:
    """A power of two by which no value grows on its way through a transform."""
    partial = accumulate(_matrices(outputs, taps)[which], lambda so_far, step: step @ so_far)
    return 2.0 ** ceil(log2(max(1, *(np.abs(matrix).sum(1).max() for matrix in partial))))


def _transformed(x: Tensor, axes: Sequence[int], schemes: Sequence[Scheme], which: int) -> Tensor:
    """The data and filter are scaled down and the sums up, exactly, so that nothing overflows on the way."""
    shape, sizes = list(x.shape), [(scheme.outputs, scheme.taps) for scheme in schemes]
    steps = [(axis, m) for axis, size in zip(axes, sizes, strict=True) for m in _matrices(*size)[which]]
    for axis, matrix in steps:
        shape[axis] = len(matrix)
    of_data, of_filter, of_sums = (prod(_headroom(*size, each) for size in sizes) for each in range(3))
    if which == _SUMS:
        steps.append((axes[0], np.eye(shape[axes[0]]) * of_data * of_filter * of_sums))
    else:
        steps.insert(0, (axes[0], np.eye(x.shape[axes[0]]) / (of_data, of_filter * of_sums)[which]))
    params = tuple((axis, tuple(map(tuple, matrix.tolist()))) for axis, matrix in steps)
    return apply("transform", [x], params, tuple(shape), x.dtype, x.stored)


def convolve(x: Tensor, w: Tensor, befores: Sequence[int], schemes: Sequence[Scheme]) -> Tensor:
    """`x` is `(N, C, *image)` and lies channels-last. The result is `(N, *counts, filters)`."""
    (batch, channels), filters, rank = x.shape[:2], w.shape[0], len(schemes)
    axes, points = range(rank), [s.size for s in schemes]

    def each(start: int, step: int = 1) -> range:
        return range(start, start + step * rank, step)

    steps = [(s.tiles + s.pieces - 1) * s.outputs + s.taps - 1 for s in schemes]
    lengths = [count * s.dilation for count, s in zip(steps, schemes, strict=True)]
    sides = zip(befores, lengths, x.shape[2:], strict=True)
    x = x.pad([(before, larger(length - before - size, 0)) for before, length, size in sides])
    x = x[(..., *map(slice, lengths))]
    x = x.reshape(
        (batch, channels, *(n for count, s in zip(steps, schemes, strict=True) for n in (count, s.dilation)))
    )
    x = x.permute([0, 1, *each(3, 2), *each(2, 2)]).window(points, [s.outputs for s in schemes], [1] * rank)
    # From (N, C, *phases, *tiles, *points) to (*points, N, *phases, *tiles, C).
    x = _transformed(x.permute([*each(2 + 2 * rank), 0, *each(2), *each(2 + rank), 1]), axes, schemes, _DATA)
    x = x.moveaxis(-1, rank).window([s.pieces for s in schemes], [1] * rank, [1] * rank).moveaxis(rank, -1)
    depth = channels * prod(s.pieces for s in schemes)

    w = w.pad([(0, s.pieces * s.taps - taps) for s, taps in zip(schemes, w.shape[2:], strict=True)])
    w = w.reshape((filters, channels, *(n for s in schemes for n in (s.pieces, s.taps))))
    w = _transformed(w.permute([*each(3, 2), *each(2, 2), 1, 0]).materialize(), axes, schemes, _FILTER)

    sums = x.reshape((prod(points), -1, depth)) @ w.reshape((prod(points), depth, filters))
    sums = sums.reshape(
        (*points, batch, *(s.dilation for s in schemes), *(s.tiles for s in schemes), filters)
    )
    # Each axis of the result is made of tiles, then places in a tile, then phases.
    order = [rank, *(k for axis in axes for k in (2 * rank + 1 + axis, axis, rank + 1 + axis)), -1]
    y = _transformed(sums.permute(order), each(2, 3), schemes, _SUMS)
    y = y.reshape((batch, *(s.tiles * s.outputs * s.dilation for s in schemes), filters))
    return y[(slice(None), *(slice(s.count) for s in schemes))]
