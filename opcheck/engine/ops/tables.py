"""Tables of indices or weights that NumPy makes from the sizes of axes."""

from collections.abc import Callable, Sequence

import numpy as np

from opcheck.engine.sizes import highest, is_open
from opcheck.engine.tensor import Tensor, constant, on_host, size_vector
from opcheck.spec.dtypes import Array, DType


def tables(
    make: Callable[..., Sequence[Array]], sizes: Sequence[int], length: int, *types: DType
) -> list[Tensor]:
    """What `make` gives for the sizes: one array of each type, whose last axis has that length.

    They are constants, unless a size is open. Then they are made in each run, so `make` may hold no size.
    """
    if not any(map(is_open, sizes)):
        return list(map(constant, make(*sizes), types))
    room = highest(length)

    def of_one_shape(values: Array) -> Sequence[Array] | Array:
        made = make(*values.tolist())
        roomy = [np.zeros((*x.shape[:-1], room), dtype.numpy) for x, dtype in zip(made, types, strict=True)]
        for table, x in zip(roomy, made, strict=True):
            table[..., : x.shape[-1]] = x
        return roomy if len(types) > 1 else roomy[0]

    return [table[..., :length] for table in on_host(of_one_shape, [size_vector(sizes)], *types)]
