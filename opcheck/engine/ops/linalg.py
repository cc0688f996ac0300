"""Matrix products and determinants."""

from opcheck.engine.registry import Node, operator
from opcheck.engine.tensor import Tensor, constant, full, iota, shortcut, where
from opcheck.spec.dtypes import FLOAT64, INT32, INT64
from opcheck.support.errors import InvalidModelError


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    if a_zero_point is not None and a_zero_point.ndim == 1 and a.ndim > 1:
        a_zero_point = a_zero_point.unsqueeze(1)  # a vector has one entry for each row
    return centred(a, a_zero_point) @ centred(b, b_zero_point)


def centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """Quantised values as int32 steps from their zero point."""
    return (
        x.cast(INT32) if zero_point is None else x.cast(INT32) - zero_point.cast(INT32).broadcast_to(x.shape)
    )


def rounded_product(a: Tensor, matrix: Tensor, block_size: int) -> Tensor:
    """`a @ matrix`. A target may first round each block of `a`'s rows to int8, on a grid that spans it."""
    rows, width = a.flatten(a.ndim - 1), matrix.shape[1]
    sums = shortcut("rounded_product", [rows, matrix], (block_size,), (rows.shape[0], width), a.dtype)
    return a @ matrix if sums is None else sums.reshape((*a.shape[:-1], width))


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    node: Node,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Tensor:
    if a.ndim == 1 and node.version < 29:  # exporters leave a vector as it is, and mean one row
        a = a[:, None] if transA else a[None]
    if b.ndim != 2 or (a.ndim != 2 and node.version < 29):
        raise InvalidModelError(f"it multiplies matrices, not shapes {a.shape} and {b.shape}")
    product = (a.transposed() if transA and a.ndim > 1 else a) @ (b.transposed() if transB else b)
    terms = [(product, alpha)]
    if c is not None and beta != 0:
        if not broadcast and c.shape != product.shape:
            raise InvalidModelError(f"C has shape {c.shape}, but needs {product.shape}, or broadcast=1")
        terms.append((c.broadcast_to(product.shape), beta))
    # Integers stay exact unless a factor has a fraction.
    dtype = a.dtype if a.dtype.is_float or all(factor.is_integer() for _, factor in terms) else FLOAT64
    first, *rest = (_scaled(term.to(dtype), factor) for term, factor in terms)
    return sum(rest, first).to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * (factor if x.dtype.is_float else full((), factor, FLOAT64).cast(INT64).cast(x.dtype))


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on whole matrices so that every step has one shape."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidModelError(f"it needs square matrices, not shape {x.shape}")
    if (found := shortcut("determinant", [x.widened()], (), x.shape[:-2], x.dtype)) is not None:
        return found
    size = x.shape[-1]
    rows = iota(size).reshape((size, 1))
    result = full((*x.shape[:-2], 1, 1), 1, x.dtype)
    for index in range(size):
        step = constant([index], INT64)
        best = where(rows >= step, x.take(step, -1).abs(), -1).arg_reduce("max", -2, keepdims=True)
        pivot_row = x.take_along(best, -2)
        pivot = pivot_row.take(step, -1)
        x = where(rows.eq(best), x.take(step, -2), x)  # the rows above the next step are not read again
        x = (x - where(pivot.eq(0), 0, x.take(step, -1) / pivot) * pivot_row).materialize()
        result = (result * where(best.eq(step), pivot, -pivot)).materialize()
    return result.reshape(x.shape[:-2])
