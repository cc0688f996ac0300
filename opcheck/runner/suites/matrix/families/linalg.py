"""Matrix products and determinants."""

import math

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.pooling import LONG, long_terms, with_one
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes

_PRODUCTS: dict[str, tuple[Shape, Shape]] = {
    "batched": ((2, 3, 4), (2, 4, 5)),
    "left_batched": ((2, 3, 4), (4, 5)),
    "right_batched": ((3, 4), (2, 4, 5)),
    "broadcast": ((2, 1, 3, 4), (3, 4, 2)),
    "rank6": ((2, 1, 2, 1, 2, 3), (1, 3, 2, 2, 3, 2)),
    "row": ((4,), (2, 4, 5)),
    "column": ((2, 3, 4), (4,)),
    "dot": ((5,), (5,)),
    "outer": ((3, 1), (1, 5)),
    "empty": ((0, 4), (4, 5)),
    "empty_sum": ((3, 0), (0, 5)),
    "empty_batch": ((0, 3, 4), (1, 4, 5)),
    "large": ((19, 37), (37, 23)),
    "huge": ((131, 67), (67, 137)),
    "layer": ((64, 256), (256, 128)),
    "layer_odd": ((4, 17, 263), (263, 67)),
    "layer_token": ((1, 768), (768, 65)),
}

# Each letter has a size of its own, and an ellipsis stands for two axes.
_SIZES = {"b": 2, "i": 3, "j": 4, "k": 5, "l": 2, "m": 3, "I": 4, "K": 2}
_EQUATIONS = {
    "product": "ij,jk->ik",
    "transposed_product": "ji,kj->ki",
    "batched": "bij,bjk->bik",
    "implicit": "kj,ji",
    "implicit_transpose": "ji",
    "upper_case": "iI,IK->Ki",
    "implicit_upper_case": "iI,IK",
    "sum": "ijk->j",
    "total": "ij->",
    "diagonal": "iji->ji",
    "trace": "ii",
    "dot": "j,j",
    "outer": "i,j->ji",
    "elementwise": "ij,ij->ij",
    "lone_sum": "ij,kl->ik",
    "ellipsis": "...ij,...jk->...ik",
    "inner_ellipsis": "i...j,j->...i",
    "implicit_ellipsis": "j...i",
    "spaces": " i j , j k -> k i ",
    "scalar": ",ij->ji",
    "three": "ij,jk,kl->il",
    "four": "ij,j,j,jk->ik",
    "five": "i,ij,jk,kl,l->j",
}
_HIGH_RANKS = {"rank5": "blmij,blmjk->blmik", "rank6": "blmikj,mjb->bkli"}


def _product_edge(c: Draft) -> str:
    return c.edge("big", "past_float16", *["nan", "inf", "long"] * c.dtype.is_float)


def _factors(c: Draft, left: Shape, right: Shape, edge: str, terms: int) -> None:
    """`terms` bounds how many times the largest entry of the left factor goes into a result."""
    if edge == "big":
        c.set(0, samples.big_integers(c.rng, c.dtype, left, 3 * max(terms, 1)))
        c.tensor(1, right, -3, 3)
        return
    if edge == "long":
        c.set(0, long_terms(c, left, left.index(min(left))))
        c.tensor(1, right, 0.5, 1)
        return
    values = c.draw(left, edge=edge if edge == "past_float16" else "")
    c.set(0, with_one(c, values, float(edge)) if edge in ("nan", "inf") else values)
    c.tensor(1, right)


@declare("MatMul")
@timed(((512, 768), (768, 768)), stored="B")
@timed(((24, 256, 64), (24, 64, 256)), name="batched")
@timed(((1, 1536), (1536, 2048)), name="one row", stored="B")
def matmul(c: Draft) -> None:
    edge = _product_edge(c)
    left, right = ((2, LONG), (LONG, 3)) if edge == "long" else c.shape(((3, 4), (4, 5)), **_PRODUCTS)
    if not c.cell.is_latest and left == (3, 4) and right == (4, 5) and c.flag("with_batch"):
        left, right = _PRODUCTS["broadcast"]
    _factors(c, left, right, edge, left[-1])


@declare("MatMulInteger")
@timed(((512, 768), (768, 768)), data="uint8", stored="B", B="int8", a_zero_point="scalar")
def matmul_integer(c: Draft) -> None:
    edge = c.edge("long")
    left, right = ((2, LONG), (LONG, 3)) if edge else c.shape(((4, 4), (4, 5)), **_PRODUCTS)
    for name, shape, summed in ("A", left, -1), ("B", right, -2):
        dtype = c.dtype_of(name)
        # Sums beyond 2^24, of pairs of products beyond 2^15.
        c.tensor(name, shape, dtype.max - 20 if edge else dtype.min, dtype.max)
        options: dict[str, Shape | None] = {"absent": None, "scalar": ()}
        if len(shape) > 1:
            each = list(shape)
            each[summed] = 1
            options["each"] = tuple(each) if len(shape) > 2 else (math.prod(each),)
        zero_point = f"{name.lower()}_zero_point"
        if (points := c.choose(zero_point, options)) is not None:
            c.tensor(zero_point, points, 3, 60)


@declare("Gemm")
@timed((256, 1024, 1024), stored="B C", transB=1, with_C=True, C="vector")
def gemm(c: Draft) -> None:
    edge = _product_edge(c)
    shapes: dict[str, Shape] = {"ones": (1, 1, 1), "empty": (0, 4, 5), "empty_sum": (3, 0, 5)}
    shapes |= {"large": (19, 37, 23), "huge": (131, 67, 137)}
    shapes |= {
        "layer": layer((64, 256, 128), transB=1, with_C=True, C="vector"),
        "layer_odd": (17, 263, 67),
        "layer_token": layer((1, 768, 65), transB=1),
    }
    if c.version >= 29:
        shapes |= {"vector": (4, 5), "batched": (2, 3, 4, 5)}
    *rows, depth, columns = (2, LONG, 3) if edge == "long" else c.shape((3, 4, 5), **shapes)
    left, right, result = (*rows, depth), (depth, columns), (*rows, columns)
    if c.option("transA", [None, 1]):
        left = left[:-2] + left[-2:][::-1]
    if c.option("transB", [None, 1]):
        right = right[::-1]
    # How a fraction scales an integer, the spec does not say.
    c.option("alpha", [None, -0.75 if c.dtype.is_float else 2])
    _factors(c, left, right, edge, 3 * depth)
    if not c.present("C"):
        return
    beta = c.option("beta", [None, 1.5 if c.dtype.is_float else 3, 0])
    biases = {"whole": result, "vector": result[-1:], "scalar": ()}
    if c.version >= 7 and rows:
        biases |= {"row": (1, columns), "column": (rows[-1], 1)}
    shape = c.choose("C", biases)
    c.set("broadcast", 1 if shape != result else None)
    ignored = beta == 0 and c.dtype.is_float and "does not contribute" in str(c.cell.schema.doc)
    c.tensor("C", shape, edge="nan" if ignored else "")


@declare("Einsum")
@timed({"b": 24, "i": 256, "j": 64, "k": 256}, equation="batched")
def einsum(c: Draft) -> None:
    edge = c.edge("big", *["long"] * c.dtype.is_float)
    shapes: list[Shape]
    if edge:
        depth = LONG if edge == "long" else 4
        equation, shapes = "ij,jk->ik", [(2, depth), (depth, 3)]
    else:
        form = c.form(*_HIGH_RANKS)
        equation = _HIGH_RANKS[form] if form else c.choose("equation", _EQUATIONS)
        c.require(equation.islower() or "upper case" in str(c.cell.schema.doc))
        sizes = _SIZES | (
            c.shape(
                {"i": 3, "j": 4}, empty={"i": 0}, large={"i": 29, "j": 37}, layer={"i": 64, "j": 256, "k": 65}
            )
            if c.dtype.bits > 16 or c.dtype.is_float
            else {}
        )
        terms = equation.replace(" ", "").replace("...", "bl").partition("->")[0].split(",")
        shapes = [tuple(sizes[letter] for letter in term) for term in terms]
    c.set("equation", equation)
    if edge == "big":
        operands = [samples.big_integers(c.rng, c.dtype, shapes[0], 12), c.draw(shapes[1], -3, 3)]
    elif c.dtype.is_integer:
        c.require(len(shapes) < 3 or c.dtype.bits > 8)  # no sum may overflow
        pool = [1, 2, 3] if c.dtype.kind == "uint" else [-3, -1, 1, 2, 3]
        operands = [samples.from_pool(c.rng, c.dtype, shape, pool) for shape in shapes]
    elif edge:
        operands = [long_terms(c, shapes[0], 0), c.draw(shapes[1], 0.5, 1)]
    else:
        operands = [c.draw(shape, -1.5, 2) for shape in shapes]  # off centre, or a total would cancel
    c.feed("Inputs", *operands)


@declare("Det")
@timed((4096, 4))
def determinant(c: Draft) -> None:
    edge = c.edge("zero_diagonal", "tiny_pivot", "singular")
    *batch, size = c.shape(
        (2, 4),
        plain=(3,),
        ones=(2, 1),
        two=(3, 2),
        rank5=(2, 1, 3, 3),
        empty=(0, 3),
        nine=(3, 9),
        large=(135, 3),
    )
    c.require(size < 30)  # or the result overflows
    # A dominant entry in each row keeps the matrix well conditioned, and their order makes rows swap.
    matrices = c.draw((*batch, size, size), -1 / size, 1 / size, dtype=dtypes.FLOAT64)
    shift = np.roll(np.eye(size), 1, axis=1)
    matrices += shift * c.draw((*batch, size, 1), 1.25, 2, dtype=dtypes.FLOAT64)
    if edge == "singular":
        matrices[..., 0] = 0
    elif edge:
        matrices[..., range(size), range(size)] = 0 if edge == "zero_diagonal" else c.dtype.eps
    c.set(0, matrices)
