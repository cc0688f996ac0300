"""Resize and Upsample. Each axis is resampled on its own, from tables of indices and weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor, isfinite

import numpy as np

from opcheck.engine.ops.arguments import ints, one_of
from opcheck.engine.ops.sampling import cubic_lobes, interpolation_type
from opcheck.engine.ops.tables import tables
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import has_negative, normalize_axes
from opcheck.engine.sizes import same, scaled_down, typical
from opcheck.engine.tensor import Tensor, constant, full, where
from opcheck.spec.dtypes import FLOAT64, INT64, Array, DType
from opcheck.support.errors import InvalidModelError

_Sizes = tuple[list[int], list[Fraction | None]]  # the new ones, and the scale of each

_FEW_TAPS = 8
_TURNED_FROM = 1 << 17  # elements


@dataclass(frozen=True)
class _Axis:
    index: int
    old: int
    new: int
    given: Fraction | None  # the scale, unless it is that of the sizes
    start: float = 0
    end: float = 1

    @property
    def scale(self) -> Fraction:
        """Exact, so that a coordinate that falls on a tie is seen to."""
        return Fraction(self.new, self.old) if self.given is None else self.given

    def unscaled(self, shift: float) -> Array:
        return (np.arange(self.new) + shift) * float(self.scale.denominator) / float(self.scale.numerator)

    def spanning(self, start: float, end: float) -> Array:
        return start * (self.old - 1) + np.arange(self.new) * (end - start) * (self.old - 1) / max(
            self.new - 1, 1
        )

    def cropped(self) -> Array:
        middle = (self.start + self.end) / 2
        return self.spanning(self.start, self.end) if self.new > 1 else self.spanning(middle, middle)


_COORDINATES: dict[str, Callable[[_Axis], Array]] = {
    "half_pixel": lambda axis: axis.unscaled(0.5) - 0.5,
    "half_pixel_symmetric": lambda axis: axis.unscaled((1 - axis.new) / 2) + (axis.old - 1) / 2,
    "pytorch_half_pixel": lambda axis: axis.unscaled(0.5) - 0.5 if axis.new > 1 else np.zeros(axis.new),
    "align_corners": lambda axis: axis.spanning(0, 1),
    "asymmetric": lambda axis: axis.unscaled(0),
    "tf_half_pixel_for_nn": lambda axis: axis.unscaled(0.5),
    "tf_crop_and_resize": _Axis.cropped,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str = "asymmetric"
    rounding: str | None = None  # the old versions name none
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0


def _filter(places: Array, axis: _Axis, method: _Method) -> tuple[Array, Array]:
    """The pixels that each place blends, and their weights, as `(taps, places)`."""
    stretch = max(1, float(1 / axis.scale)) if method.antialias else 1
    radius = ceil(stretch * (2 if method.mode == "cubic" else 1))
    pixels = np.floor(places) + np.arange(1 - radius, radius + 1)[:, None]
    distances = np.abs(pixels - places) / stretch
    if method.mode == "cubic":
        weights = np.select([distances <= 1, distances < 2], cubic_lobes(distances, method.cubic_a))
    else:
        weights = np.maximum(1 - distances, 0)
    if method.exclude_outside:
        weights = np.where((pixels >= 0) & (pixels < axis.old), weights, 0)
    used = weights.any(axis=1)
    return pixels[used], weights[used] / weights.sum(axis=0)


def _nearest(places: Array, axis: _Axis, method: _Method) -> tuple[Array]:
    return (_ROUNDINGS[method.rounding or ("ceil" if axis.scale < 1 else "floor")](places),)


def _tables(
    make: Callable[..., Sequence[Array]], axis: _Axis, method: _Method, *types: DType
) -> list[Tensor]:
    unsized = replace(axis, old=0, new=0)

    def of_sizes(old: int, new: int) -> Sequence[Array]:
        sized = replace(unsized, old=old, new=new)
        return make(_COORDINATES[method.coordinates](sized), sized, method)

    return tables(of_sizes, (axis.old, axis.new), axis.new, *types)


def _is_unchanged(axis: _Axis, method: _Method) -> bool:
    if not same(axis.new, axis.old):
        return False
    if axis.given in (None, 1) and not method.coordinates.startswith("tf_"):
        return True
    return axis.scale >= 1 and np.array_equal(_COORDINATES[method.coordinates](axis), np.arange(axis.old))


def _blend(x: Tensor, axis: int, pixels: Tensor, weights: Tensor) -> Tensor:
    is_large = typical(x.size) >= _TURNED_FROM and x.size > x.shape[axis]
    if axis == x.ndim - 1 and pixels.shape[0] > _FEW_TAPS and is_large:
        # Transposed, each tap reads a whole row and not one element.
        columns = x.flatten(axis).transposed().materialize()
        return _blend(columns, 0, pixels, weights).materialize().transposed().reshape((*x.shape[:-1], -1))
    factors = weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis)).to(x.dtype)
    return (x.take(pixels, axis) * factors).sum(axis)


def _turn(axis: _Axis) -> tuple[bool, int]:
    """What shrinks goes first. The innermost axis costs most, so it goes where the tensor is smallest."""
    grows = typical(axis.new) > typical(axis.old)
    return grows, -axis.index if grows else axis.index


def _resample(x: Tensor, axes: Sequence[_Axis], method: _Method) -> Tensor:
    sizes = {axis.index: axis.new for axis in axes}
    shape = [sizes.get(index, size) for index, size in enumerate(x.shape)]
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if x.size == 0:
        raise InvalidModelError(f"cannot resize an empty tensor of shape {x.shape} to {tuple(shape)}")
    y, outside = x, np.zeros((), bool)
    for axis in sorted(axes, key=_turn):
        if _is_unchanged(axis, method):
            continue
        if method.coordinates == "tf_crop_and_resize":
            places, column = axis.cropped(), (axis.new,) + (1,) * (x.ndim - 1 - axis.index)
            outside = outside | ((places < 0) | (places > axis.old - 1)).reshape(column)
        if method.mode == "nearest":
            y = y.take(_tables(_nearest, axis, method, INT64)[0], axis.index)
        else:
            y = y.to(interpolation_type(x.dtype))
            y = _blend(
                y,
                axis.index,
                *_tables(_filter, axis, method, INT64, FLOAT64 if y.dtype.is_float else y.dtype),
            )
    if y.dtype is not x.dtype:
        y = y.rint().cast(x.dtype)
    if not outside.any():
        return y
    if x.dtype.kind in ("string", "complex"):
        return where(constant(outside), method.extrapolation if x.dtype.kind == "complex" else "", y)
    return where(constant(outside), full((), method.extrapolation, FLOAT64).to(x.dtype), y)


def _listed(name: str, values: Tensor | Sequence[float], count: int) -> list[float]:
    listed = values.reshape((values.size,)).tolist() if isinstance(values, Tensor) else list(values)
    if len(listed) != count or not all(map(isfinite, listed)):
        raise InvalidModelError(f"{name} is {listed}, but needs {count} finite values")
    return listed


def _by_scales(old: Sequence[int], scales: Tensor | Sequence[float]) -> _Sizes:
    factors = _listed("scales", scales, len(old))
    if min(factors, default=1) <= 0:
        raise InvalidModelError(f"scales is {factors}, but each must be positive")
    return list(map(scaled_down, old, factors)), list(map(Fraction, factors))


def _by_sizes(old: Sequence[int], sizes: Tensor, policy: str) -> _Sizes:
    one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    new = ints(sizes)
    if len(new) != len(old) or has_negative(new):
        raise InvalidModelError(f"sizes is {new}, but needs {len(old)} values of at least 0")
    if policy == "stretch":
        return new, [None] * len(old)
    ratios = [Fraction(after, before or 1) for before, after in zip(old, new, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [floor(scale * size + Fraction(1, 2)) for size in old], [scale] * len(old)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    node: Node,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    absent = {"tf_half_pixel_for_nn": node.version >= 13, "half_pixel_symmetric": node.version < 19}
    transformations = [name for name in _COORDINATES if not absent.get(name)]
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, transformations)
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("nearest_mode", nearest_mode, _ROUNDINGS)
    normalize_axes(axes, x.ndim)
    chosen = [x.axis(axis) for axis in axes or range(x.ndim)]
    old = [x.shape[axis] for axis in chosen]
    scales, sizes = (None if given is None or given.size == 0 else given for given in (scales, sizes))
    if scales is not None and sizes is None:
        new, factors = _by_scales(old, scales)
    elif sizes is not None and scales is None:
        new, factors = _by_sizes(old, sizes, keep_aspect_ratio_policy)
    else:
        raise InvalidModelError("it needs either scales or sizes, and not both")
    count = len(chosen)
    region = [0.0] * count + [1.0] * count
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None and roi.size:
        region = _listed("roi", roi, 2 * count)
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return _resample(x, list(map(_Axis, chosen, old, new, factors, region[:count], region[count:])), method)


@operator("Resize", until=11)
@operator("Upsample", since=7)
def resize_by_scales(x: Tensor, scales: Tensor | Sequence[float], *, mode: str) -> Tensor:
    one_of("mode", mode, ("nearest", "linear"))
    return _resample(x, list(map(_Axis, range(x.ndim), x.shape, *_by_scales(x.shape, scales))), _Method(mode))


@operator("Upsample", until=7)
def upsample_image(x: Tensor, *, mode: str, height_scale: float, width_scale: float) -> Tensor:
    one_of("mode", mode, ("nearest", "bilinear"))
    return resize_by_scales(x, [1, 1, height_scale, width_scale], mode=mode.removeprefix("bi"))
