"""A convolution as a product of patches and filters, with images channels-last."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from opcheck.engine.compiler import quantised
from opcheck.engine.compiler.quantised import ByteRoutine, Quantised
from opcheck.engine.sizes import larger
from opcheck.engine.target import Sliding
from opcheck.engine.tensor import Operand, Tensor
from opcheck.spec.dtypes import INT32, DType


def bytes_under(x: Tensor, w: Tensor) -> tuple[Quantised | None, Quantised | None]:
    """The image's zero point and scale come as scalars."""
    if prod(w.shape[1:]) > quantised.MOST_DEPTH:
        return None, None
    found = quantised.quantised(x, range(x.ndim))
    image = found and found.each(lambda part: part if part is found.codes else part.reshape(()))
    return image, quantised.quantised(w, range(1, w.ndim))


def channels_last(x: Tensor) -> Tensor:
    return x.moveaxis(1, -1).materialize().moveaxis(-1, 1)


def windows_of(x: Tensor, w: Tensor, sliding: Sliding, fill: Operand = 0) -> Tensor:
    """`(N, C, *counts, *taps)`."""
    kernel = w.shape[2:]
    axes = zip(
        x.shape[2:], kernel, sliding.befores, sliding.strides, sliding.dilations, sliding.counts, strict=True
    )
    widths = [
        (before, larger((n - 1) * s + (k - 1) * d + 1 - size - before, 0))
        for size, k, before, s, d, n in axes
    ]
    windows = x.pad(widths, fill).window(kernel, sliding.strides, sliding.dilations)
    return windows[(slice(None), slice(None), *map(slice, sliding.counts))]


def patches_of(x: Tensor, w: Tensor, sliding: Sliding, fill: Operand = 0) -> Tensor:
    """`(group, pixels, depth)`, with the channels last in the depth."""
    # Without a buffer of its own, a product before this one is written straight into the padded image.
    is_fused = any(sliding.befores) and x.moveaxis(1, -1).data.finishes
    windows = windows_of(x if is_fused else channels_last(x), w, sliding, fill)
    windows = windows.reshape((x.shape[0], sliding.group, -1, *windows.shape[2:]))
    return windows.permute([1, 0, *range(3, windows.ndim), 2]).reshape((sliding.group, -1, prod(w.shape[1:])))


def filters_of(w: Tensor, group: int) -> Tensor:
    """`(group, depth, filters)`."""
    return w.moveaxis(1, -1).reshape((group, w.shape[0] // group, -1)).transposed()


def as_image(sums: Tensor, batch: int, counts: Sequence[int]) -> Tensor:
    pixels = sums.moveaxis(0, 1)
    pixels = pixels.materialize() if sums.shape[0] > 1 else pixels
    return pixels.reshape((batch, *counts, -1)).moveaxis(-1, 1)


def of_bytes(x: Quantised, w: Quantised, sliding: Sliding, dtype: DType, routine: ByteRoutine) -> Tensor:
    x = x.stored_as(routine.left_type)
    image, filters = x.codes, w.codes
    if sliding.group == 1:  # so that the channels come in fours
        widths = [(0, -image.shape[1] % 4)] + [(0, 0)] * (image.ndim - 2)
        image, filters = channels_last(image).pad(widths, x.zero), filters.pad(widths)
        w = replace(w, codes=filters)
    left = replace(x, codes=patches_of(image, filters, sliding, x.zero))
    right = w.each(lambda part: filters_of(part, sliding.group if part.shape[0] > 1 else 1))

    def row_sums() -> Tensor:
        """Over each pixel's channels first, which all its windows share."""
        batch, channels, *sizes = image.shape
        grouped = channels_last(image).reshape((batch, sliding.group, -1, *sizes))
        pixels = grouped.cast(INT32).sum(2)
        fill = quantised.as_int32(x.zero) * (channels // sliding.group)
        totals = windows_of(channels_last(pixels), filters, sliding, fill).sum(range(-len(sizes), 0))
        return totals.moveaxis(1, 0).reshape((sliding.group, -1, 1))

    sums = quantised.multiply(left, right, (sliding.group,), dtype, row_sums, routine)
    return as_image(sums, image.shape[0], sliding.counts)
