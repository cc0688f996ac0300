"""Operators that read or write at places that a tensor of indices gives."""

from math import prod

from opcheck.engine.ops.arguments import checked_indices, one_of, require, scalar
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import normalize_axis, strides_of
from opcheck.engine.target import Shape
from opcheck.engine.tensor import Tensor, full, iota, positions, where
from opcheck.spec.dtypes import BOOL, INT64, UINT64
from opcheck.support.errors import InvalidModelError

_REDUCTIONS_SINCE = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.take(checked_indices(indices, x.shape[x.axis(axis)]), axis)


def _element_offsets(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where in flattened data each index points, when its own position gives the other coordinates."""
    axis = normalize_axis(axis, len(shape))
    others = [other for other in range(len(shape)) if other != axis]
    if indices.ndim != len(shape) or any(indices.shape[other] > shape[other] for other in others):
        raise InvalidModelError(f"indices of shape {indices.shape} do not fit data of shape {shape}")
    strides = strides_of(shape)
    # The clip changes no valid index, and tells a compiler which row is read.
    start = checked_indices(indices, shape[axis]).clip(0, shape[axis] - 1) * strides[axis]
    return sum((positions(indices.shape, other) * strides[other] for other in others), start)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.reshape((x.size,)).take(_element_offsets(x.shape, indices, axis))


def _slice_offsets(shape: Shape, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, int]:
    """Which slice each tuple on the last axis of `indices` names, and how many axes number the slices."""
    if not indices.ndim or batch_dims + indices.shape[-1] > len(shape):
        raise InvalidModelError(f"indices of shape {indices.shape} do not fit data of shape {shape}")
    rank = batch_dims + indices.shape[-1]
    offsets = full(indices.shape[:-1], 0, INT64)
    for axis, stride in enumerate(strides_of(shape[:rank])):
        if axis < batch_dims:
            offsets = offsets + positions(offsets.shape, axis) * stride
        else:
            offsets = offsets + checked_indices(indices[..., axis - batch_dims], shape[axis]) * stride
    return offsets, rank


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.ndim, indices.ndim) or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise InvalidModelError(f"shapes {x.shape} and {indices.shape} do not suit batch_dims={batch_dims}")
    offsets, rank = _slice_offsets(x.shape, indices, batch_dims)
    return x.reshape((prod(x.shape[:rank]), *x.shape[rank:])).take(offsets)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str, version: int) -> Tensor:
    """As `Tensor.scatter`, by one of ONNX's reductions. A mean needs matrices, and a column of indices."""
    one_of("reduction", reduction, [name for name, since in _REDUCTIONS_SINCE.items() if since <= version])
    undefined = {"bool": ("mean",), "string": ("mul", "mean"), "complex": ("max", "min", "mean")}
    if reduction in undefined.get(x.dtype.kind, ()):
        raise InvalidModelError(f"the reduction '{reduction}' is not defined for {x.dtype}")
    if reduction == "mean":
        return _scatter_mean(x, indices[:, 0], updates)
    if x.dtype is BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return x.scatter(indices, updates, axis, None if reduction == "none" else reduction)


def _scatter_mean(x: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    def totals(originals: Tensor, additions: Tensor) -> Tensor:
        return originals.scatter(rows.unsqueeze(1), additions, 0, "add")

    counts = totals(full((x.shape[0], 1), 1, INT64), full((rows.size, 1), 1, INT64))
    dtype = x.dtype if x.dtype.is_float or x.dtype is UINT64 else INT64
    originals, updates, counts = x.to(dtype), updates.to(dtype), counts.to(dtype)
    shares = counts.take(rows)
    if dtype.is_float:  # dividing first is less accurate, but cannot overflow
        plain = totals(originals, updates) / counts
        return where(plain.abs() < float("inf"), plain, totals(originals / counts, updates / shares))
    remainders = totals(originals % counts, updates % shares)
    return (totals(originals // counts, updates // shares) + remainders // counts).to(x.dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none", node: Node
) -> Tensor:
    if updates.shape != indices.shape:
        raise InvalidModelError(f"updates has shape {updates.shape}, but indices has {indices.shape}")
    axis = x.axis(axis)
    others = [shape[:axis] + shape[axis + 1 :] for shape in (x.shape, indices.shape)]
    if indices.ndim == x.ndim and others[0] == others[1] and reduction != "mean":
        # Each line along the axis takes its own updates, so the lines need not wait for each other.
        return _scatter(x, checked_indices(indices, x.shape[axis]), updates, axis, reduction, node.version)
    rows = _element_offsets(x.shape, indices, axis).reshape((indices.size, 1))
    column, additions = x.flatten(x.ndim), updates.flatten(updates.ndim)
    return _scatter(column, rows, additions, 0, reduction, node.version).reshape(x.shape)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", node: Node) -> Tensor:
    offsets, rank = _slice_offsets(x.shape, indices)
    if updates.shape != (wanted := offsets.shape + x.shape[rank:]):
        raise InvalidModelError(f"updates has shape {updates.shape}, but must have {wanted}")
    rows, additions = offsets.reshape((offsets.size, 1)), updates.flatten(offsets.ndim)
    return _scatter(x.flatten(rank), rows, additions, 0, reduction, node.version).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    one_of("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    if axis == 0:
        raise InvalidModelError("axis cannot be the batch axis")
    capacity = cache.shape[axis]
    if update.ndim != cache.ndim or update.shape[axis] > capacity:
        raise InvalidModelError(f"an update of shape {update.shape} does not fit a cache of {cache.shape}")
    places = positions(update.shape, axis)
    if starts is not None:
        if starts.shape != cache.shape[:1]:
            raise InvalidModelError(
                f"write_indices has shape {starts.shape}, for a batch of {cache.shape[0]}"
            )
        starts = starts.reshape(starts.shape + (1,) * (cache.ndim - 1))
        if mode == "circular":
            places = (starts % capacity + places) % capacity
        else:
            last = capacity - update.shape[axis]
            require((starts >= 0) & (starts <= last), f"a write index is not between 0 and {last}")
            places = starts + places
    return cache.scatter(places, update, axis)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, node: Node) -> Tensor:
    count = scalar("depth", depth).cast(INT64).item()
    if count < 0:
        raise InvalidModelError(f"depth is {count}, but cannot be negative")
    if values.shape != (2,):
        raise InvalidModelError(f"values has shape {values.shape}, but must be [off_value, on_value]")
    classes = (indices.minimum(count) if indices.dtype is UINT64 else indices).cast(INT64).unsqueeze(axis)
    if node.version >= 11:
        classes = where(classes < 0, classes + count, classes)
    every_class = iota(count).reshape(count if k == classes.axis(axis) else 1 for k in range(classes.ndim))
    return where(classes.eq(every_class), values[1], values[0])
