"""Weights that are quantised in blocks: MatMulNBits and GatherBlockQuantized."""

from opcheck.microsoft.domain import MICROSOFT, MODEL_FLOATS, ROUNDING_IN_STEPS, formals, plus
from opcheck.plugin import (
    INDICES,
    Draft,
    InvalidModelError,
    Tensor,
    UnsupportedError,
    check_shape,
    dtypes,
    full,
    iota,
    loosened,
    one_of,
    onnx_operator,
    require,
    rounded_product,
    unpack_bytes,
    where,
)

_BITS = (4, 2, 8)
_SMALL_FLOATS = (
    dtypes.FLOAT8E4M3FN,
    dtypes.FLOAT8E4M3FNUZ,
    dtypes.FLOAT8E5M2,
    dtypes.FLOAT8E5M2FNUZ,
    dtypes.FLOAT4E2M1,
)
_COMPUTE_TYPES = {2: dtypes.FLOAT16, 3: dtypes.BFLOAT16}  # by accuracy level
_INT8_LEVEL = 4


def _block_count(size: int, block_size: int) -> int:
    if block_size < 16 or block_size & (block_size - 1):
        raise InvalidModelError(f"block_size is {block_size}, but must be a power of two from 16")
    return -(-size // block_size)


def _int8_steps(a: Tensor, block_size: int) -> Tensor:
    """For each element, the step of the symmetric int8 grid that spans its block."""
    blocks = a.abs().pad([(0, -a.shape[-1] % block_size)]).reshape((-1, block_size))
    steps = (blocks.max(1, keepdims=True) / 127).broadcast_to(blocks.shape)
    return steps.reshape((*a.shape[:-1], -1))[..., : a.shape[-1]]


@MICROSOFT.operator(
    "MatMulNBits",
    inputs=formals("A B:T2 scales zero_points:T3 g_idx:T4 bias"),
    outputs=formals("Y"),
    types={
        "T": MODEL_FLOATS,
        "T2": [dtypes.UINT8],
        "T3": (dtypes.UINT8, *MODEL_FLOATS),
        "T4": [dtypes.INT32],
    },
)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Older models give scales and zero points flat."""
    if weight_prepacked:
        raise UnsupportedError("weight_prepacked is not implemented: its layouts are those of one GPU kernel")
    one_of("bits", bits, _BITS)
    one_of("accuracy_level", accuracy_level, range(5))
    check_shape("A", a, (*a.shape[:-1], K))
    check_shape("bias", bias, (N,))
    count = _block_count(K, block_size)
    if not b.size:
        return plus(full((*a.shape[:-1], N), 0, a.dtype), bias)
    check_shape("B", b, (N, count, block_size * bits // 8))
    codes, scales = unpack_bytes(b, bits).to(a.dtype), scales.reshape((N, count, 1))
    if zero_points is None:
        zeros = full(scales.shape, 1 << (bits - 1), a.dtype)
    elif zero_points.dtype is dtypes.UINT8:
        zeros = unpack_bytes(zero_points.reshape((N, -(-count * bits // 8))), bits)[:, :count, None]
    else:
        zeros = zero_points.reshape(scales.shape)
    if g_idx is not None:  # the block of each row of the weights, which need not be the one it is stored in
        require((g_idx >= 0) & (g_idx < count), f"g_idx names a block outside 0 to {count - 1}")
        groups = g_idx.pad([(0, count * block_size - g_idx.size)]).reshape((count, block_size))
        scales, zeros = (x[..., 0].take(groups, 1) for x in (scales, zeros))
    weights = ((codes - zeros.to(a.dtype)) * scales).flatten(1)[:, :K].transposed()

    # A level lets a kernel be less accurate. `to` rounds nothing, and only tells the oracle so.
    if accuracy_level == _INT8_LEVEL:
        left = loosened(a, lambda: _int8_steps(a, block_size) * ROUNDING_IN_STEPS)
        return plus(rounded_product(left, weights, block_size), bias)
    left = a
    if (coarse := _COMPUTE_TYPES.get(accuracy_level, a.dtype)).eps > a.dtype.eps:
        left, weights = a.to(coarse), weights.to(coarse)
    return plus(left @ weights, None if bias is None else bias.to(left.dtype)).to(a.dtype)


@MICROSOFT.declare("MatMulNBits")
def matmul_n_bits_inputs(c: Draft) -> None:
    bits = c.choose("bits", _BITS, crossed=True)
    level = c.choose("accuracy_level", range(5))
    block_size = c.option("block_size", [32, 16, 64, 128, 256])
    *rows, columns = c.shape((2, 3, 5), one_row=(1, 8), vector=(5,), large=(17, 35), huge=(33, 131))
    # An odd number of blocks leaves part of the last byte of zero points unused.
    count, missing = c.choose(
        "blocks", {"two": (2, 0), "one": (1, 0), "three": (3, 0), "partial": (3, 7), "many": (9, 0)}
    )
    inner = count * block_size - missing
    for name, value in {"K": inner, "N": columns, "bits": bits, "accuracy_level": level or None}.items():
        c.set(name, value)
    c.tensor("A", (*rows, inner), -1, 1)
    c.tensor("B", (columns, count, block_size * bits // 8), 0, 255)
    c.tensor("scales", (columns, count), -2 / (1 << bits), 4 / (1 << bits))
    zero_points = c.choose("zero_points", ["none", "packed", "float"])
    if zero_points == "packed":
        c.bind("zero_points", dtypes.UINT8)
        c.tensor("zero_points", (columns, -(-count * bits // 8)), 0, 255)
    elif zero_points == "float":
        c.bind("zero_points", c.dtype)
        c.tensor("zero_points", (columns, count), 0, (1 << bits) - 1)
    if c.present("bias"):
        c.tensor("bias", (columns,))
    if c.picks.keys() <= {"zero_points"}:  # the rare forms, one at a time
        rare = c.choose("form", ["usual", "g_idx", "no_weights"])
        if rare == "g_idx":
            c.tensor("g_idx", (inner,), 0, count - 1)
        elif rare == "no_weights":
            c.tensor("B", (0, count, block_size * bits // 8))
            c.tensor("bias", (columns,))


@MICROSOFT.operator(
    "GatherBlockQuantized",
    inputs=formals("data:T1 indices:Tind scales:T2 zero_points:T1"),
    outputs=formals("output:T2"),
    types={
        "T1": (dtypes.UINT8, dtypes.INT4, dtypes.UINT4, *_SMALL_FLOATS),
        "T2": MODEL_FLOATS,
        "Tind": INDICES,
    },
)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Gathers first, so that few rows are unpacked, unless far more are asked for than there are."""
    axis, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    per_byte = 8 // one_of("bits", bits, _BITS) if data.dtype is dtypes.UINT8 else 1
    if per_byte > 1 and axis == data.ndim - 1:
        raise InvalidModelError("gather_axis cannot be the axis along which the data is packed")
    shape = [*data.shape[:-1], data.shape[-1] * per_byte]
    if data.dtype.is_float and not block_size:
        block_size, count = max(shape[blocked], 1), 1
    else:
        count = _block_count(shape[blocked], block_size)
    block_shape = [*shape[:blocked], count, *shape[blocked + 1 :]]
    check_shape("scales", scales, [None] * data.ndim if data.dtype.is_float else block_shape)
    check_shape("zero_points", zero_points, [*block_shape[:-1], -(-block_shape[-1] // per_byte)])

    places, size = indices.to(dtypes.INT64).reshape((indices.size,)), shape[axis]
    places = where(places < 0, places + size, places)
    rows = iota(size) if (repeats := places.size > 2 * size) else places
    blocks = rows // block_size if axis == blocked else rows
    codes, scales = data.take(rows, axis), scales.broadcast_to(block_shape).take(blocks, axis)
    zeros = None if zero_points is None else zero_points.take(blocks, axis)
    if data.dtype is dtypes.UINT8:
        codes = unpack_bytes(codes, bits)
        codes = codes.materialize() if bits < 8 else codes  # a block may have too few bytes for a vector
        middle = full(scales.shape, 1 << (bits - 1), dtypes.UINT8)
        zeros = middle if zeros is None else unpack_bytes(zeros, bits)[..., : scales.shape[-1]]
    span = 1 if axis == blocked else block_size
    y = onnx_operator("DequantizeLinear", codes, scales, zeros, axis=blocked, block_size=span)
    y = y.materialize().take(places, axis) if repeats else y
    inside = ((places >= 0) & (places < size)).reshape((-1,) + (1,) * (data.ndim - 1 - axis))
    return where(inside, y, 0).reshape((*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@MICROSOFT.declare("GatherBlockQuantized")
def gather_block_quantized_inputs(c: Draft) -> None:
    is_packed = c.dtype is dtypes.UINT8
    bits = c.option("bits", [None, 2, 8], crossed=True) if is_packed else 8
    # The shape, the axis to gather on and the axis that is in blocks.
    layouts = {"table": ([5, 0], 0, 1), "stack": ([4, 2, 0], 0, -1)}
    if not is_packed:
        layouts |= {"columns": ([0, 5], 1, 0), "within_blocks": ([3, 0], -1, 1)}
    shape, axis, blocked = c.choose("layout", layouts, crossed=True)
    c.set("gather_axis", axis or None)
    c.set("quantize_axis", None if blocked == 1 else blocked)
    block_size = c.option("block_size", [16, 32, None, *([0] if c.dtype.is_float else [])])
    count, missing = c.choose("blocks", {"three": (3, 0), "two": (2, 0), "partial": (3, 4)})
    block_shape = shape.copy()
    shape[blocked], block_shape[blocked] = count * (block_size or 16) - missing, count if block_size else 1
    reach = min(c.dtype.max, 255)
    c.tensor("data", (*shape[:-1], shape[-1] * bits // 8), -reach, reach)
    c.dtype_of("scales")
    c.tensor("scales", tuple(block_shape), 0.25, 2)
    if not c.dtype.is_float and c.flag("with_zero_points", crossed=True):
        c.tensor("zero_points", (*block_shape[:-1], -(-block_shape[-1] * bits // 8)), -reach, reach)
    size = shape[axis]
    low, high = c.choose(
        "indices", {"inside": (0, size - 1), "negative": (-size, -1), "outside": (0, size - 1)}
    )
    indices = c.tensor("indices", c.shape((2, 3), scalar=(), large=(3, 7)), low, high)
    if c.picks.get("indices") == "outside":
        indices.flat[0], indices.flat[-1] = size, -size - 1
