"""Records primitives as nodes for the compiler."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from opcheck.engine.compiler import layout, recurrence, rewrite, tables
from opcheck.engine.compiler.group import MAX_INTERLEAVE, Tuning
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.sizes import highest, lowest, same, same_shape, typical
from opcheck.engine.target import Params, Shape, active_target, identity_of
from opcheck.engine.targets.device import Device
from opcheck.engine.targets.folding import fold_constant
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType

_ALWAYS_SUMMED = 4  # terms, up to which writing the result is most of a product
_LONGEST_SUM = 1 << 18


def record(
    device: Device, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
) -> Primitive:
    is_large = (
        operands
        and 0 not in shape
        and max(operands[0].bulk, typical(prod(shape))) >= device.tuning.tuned_from
    )
    if is_large and device.tuning.keeps_layouts:
        return layout.put_off(partial(_record, device), op, operands, params, shape, dtype)
    return _record(device, op, operands, params, shape, dtype)


def _record(
    device: Device, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
) -> Primitive:
    label = active_target().node
    if 0 in shape:
        return Primitive("full", (), (0,), shape, dtype)
    x = operands[0] if operands else None
    if x is None:
        return Primitive(op, (), params, shape, dtype, label)
    match op:
        case "permute" if layout.keeps_order(x.shape, params):
            return _record(device, "reshape", operands, (), shape, dtype)
        case "cast" | "bitcast" if x.dtype is dtype:
            return x
        case "cast" | "add" if product := device.absorbed(op, operands, shape, dtype):
            return record(device, "reshape", [product], (), shape, dtype)
        case "reshape" if same_shape((x := x.under_reshapes()).shape, shape):
            return x
        case "reshape":
            operands = [x]
        case "materialize":
            x.under_reshapes().pinned = True
            return x
        case "pad" if not x.size:
            op, operands, params = "broadcast", operands[1:], ()
        case "pow" if operands[1].size == 1 and (exponent := fold_constant(operands[1])) is not None:
            operands = [x, Primitive("full", (), (exponent.item(),), operands[1].shape, dtype)]
        case "take" if (table := _table(operands[1], typical(prod(shape)), device)) is not None:
            return _rewritten(tables.take_by_pattern, operands, *params, table)
        case "reduce" if not x.size:
            return Primitive("full", (), (identity_of(params[0], dtype),), shape, dtype, label)
        case "reduce" | "scan" if same(x.size, prod(shape)) and (op == "reduce" or x.shape[params[1]] == 1):
            return x
        case "reduce" if _has_wide_steps(x, params[1], device.tuning):
            return _rewritten(rewrite.reduce_last_axis_last, operands, *params)
        case "reduce" if _has_narrow_columns(x, params[1], device.tuning):
            return _rewritten(rewrite.reduce_in_turns, operands, params[0], *params[1], device.tuning.lanes)
        case "reduce" if (parts := _parts(x, params[1], device.tuning)) > 1:
            return _rewritten(rewrite.reduce_in_parts, operands, *params, parts, device.tuning.launches_cost)
        case "scan" if typical(x.shape[params[1]]) > max(
            16 * rewrite.SCAN_BLOCK, x.bulk // (8 * device.tuning.tasks)
        ):
            return _rewritten(rewrite.scan_in_blocks, operands, *params)
        case "scatter" if not params[1] and operands[2].shape[params[0]] > device.tuning.longest_scatter:
            return _rewritten(rewrite.scatter_by_last_writer, operands, params[0])
        case "argsort":
            return _rewritten(rewrite.argsort, operands, *params, shape[params[0]])
        case "recur":
            return recurrence.record(operands, params, shape, dtype, label)
        case "matmul":
            return _rewritten(_product, operands, device, shape)
    return Primitive(op, tuple(operands), params, shape, dtype, label)


def _rewritten(
    function: Callable[..., Tensor], operands: Sequence[Primitive], *arguments: object
) -> Primitive:
    target = active_target()
    tape, target.tape = target.tape, None
    try:
        return function(*map(tensor_of, operands), *arguments).data
    finally:
        target.tape = tape


def _table(indices: Primitive, taken: int, device: Device) -> Array | None:
    """The values of a constant vector of indices, if it serves many rows."""
    serves_many = len(indices.shape) == 1 and taken >= max(device.tuning.tuned_from, 2 * indices.bulk)
    return fold_constant(indices) if serves_many else None


def _product(a: Tensor, b: Tensor, device: Device, shape: Shape) -> Tensor:
    most = device.tuning.largest_summed_matrix
    depth = typical(a.shape[-1])
    is_large = typical(prod(b.shape[-2:])) > most and depth > _ALWAYS_SUMMED
    # Patches lie channels-last, and only a product can transpose its result as it goes.
    is_deep = depth > 8 or (a.data.windowed and device.tuning.keeps_layouts)
    if is_large or (is_deep and typical(prod(shape)) * depth > most * device.tuning.summed_reuse):
        if prod(b.shape[:-2]) == 1:  # one large product in place of many small ones
            a, b = a.flatten(a.ndim - 1), b.reshape(b.shape[-2:])
        result = device.product(a, b, (a.shape[0], b.shape[1]) if b.ndim == 2 else shape)
        if result is not None:
            return result.reshape(shape)
    return rewrite.multiply_and_sum(a, b).reshape(shape)


def _has_wide_steps(x: Primitive, axes: tuple[int, ...], tuning: Tuning) -> bool:
    """Whether it reduces windows that lie side by side along rows, too wide for a vector to step over."""
    if tuning.lanes == 1 or x.op != "window" or x.bulk < tuning.tuned_from or len(x.params) < 2:
        return False
    (axis, size, step, _), rank = x.params[-1], len(x.operands[0].shape)
    is_along_rows = axis == rank - 1 and axes == tuple(range(rank, len(x.shape)))
    return is_along_rows and size == step > MAX_INTERLEAVE and prod(x.shape[rank:-1]) > 1


def _has_narrow_columns(x: Primitive, axes: tuple[int, ...], tuning: Tuning) -> bool:
    columns, length = prod(x.shape[axes[0] + 1 :]), x.shape[axes[0]]
    is_long = len(axes) == 1 and lowest(length) >= 8 * tuning.lanes and x.bulk >= 8 * tuning.tuned_from
    return is_long and 2 < lowest(columns) <= highest(columns) < tuning.lanes and not x.windowed


def _parts(x: Primitive, axes: tuple[int, ...], tuning: Tuning) -> int:
    """Into how many stretches to cut a reduction that is very long, or has too few results to share out."""
    if x.bulk < tuning.split_from:
        return 1
    count = typical(prod(x.shape[axis] for axis in axes))
    side_by_side = min(
        32, typical(prod(x.shape[max(axis for axis in axes if typical(x.shape[axis]) > 1) + 1 :]))
    )
    tasks = x.bulk // count // side_by_side
    if count * side_by_side < tuning.split_from or (tasks >= tuning.tasks and count < _LONGEST_SUM):
        return 1
    return min(count * side_by_side >> 13, max(4 * tuning.tasks // tasks, count >> 14))
