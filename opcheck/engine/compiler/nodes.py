"""The record of primitives that a compiled target has yet to run, and the buffers that hold their results."""

from __future__ import annotations

import weakref
from itertools import count
from math import prod
from typing import Any

from opcheck.engine.sizes import is_open, same, typical
from opcheck.engine.target import ELEMENTWISE, FLOAT_FUNCTIONS, VIEWS, Params, Shape
from opcheck.engine.tensor import Tensor
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

CHEAP = 4  # up to this weight, computing a value again beats a trip through memory
_COSTLY = (FLOAT_FUNCTIONS | {"div", "floordiv", "mod", "fmod", "pow"}) - {"floor", "ceil", "rint", "trunc"}
_NEVER_FUSED = frozenset({"scan", "scatter", "matmul", "transform", "routine", "recur"})
_NEVER_FOLDED = frozenset({"matmul", "product", "transform", "routine"})
_HOISTED_FROM = 1024
_FOLDABLE_SIZE = 4096
_serials = count()


def weight_of(op: str) -> int:
    """Roughly, instructions for each element."""
    return 2 * CHEAP if op in _COSTLY else 0 if op in VIEWS or op in ("full", "iota") else 1


class Buffer:
    """Row-major elements in the target's memory."""

    __slots__ = ("array", "dtype", "fixed", "memory", "owner", "size")

    def __init__(self, owner: Primitive, array: Array | None = None) -> None:
        self.size, self.dtype = owner.size, owner.dtype
        self.owner = weakref.ref(owner)  # while it lives, a later flush may need the contents
        self.fixed = not owner.varies
        self.array = array  # the contents of a constant, on the host
        self.memory: Any = None  # if it is the same in every run

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.numpy.itemsize


class Primitive:
    """One primitive's result. Once it has a buffer, it forgets its operands."""

    __slots__ = (
        *("__weakref__", "buffer", "dtype", "foldable", "folded", "label", "number", "op", "operands"),
        *("packed", "params", "pinned", "products", "serial", "shape", "size", "summarises", "varies"),
        *("barrier", "bulk", "factors", "finishes", "looped", "weight", "windowed"),
    )

    def __init__(
        self,
        op: str,
        operands: tuple[Primitive, ...],
        params: Params,
        shape: Shape,
        dtype: DType,
        label: str = "",
    ) -> None:
        self.op, self.operands, self.params, self.shape, self.dtype = op, operands, params, shape, dtype
        self.size = size = prod(shape)
        self.bulk = bulk = typical(size)  # the size, for a choice that only makes it quicker
        self.label = label
        self.serial = next(_serials)
        self.buffer: Buffer | None = None
        self.pinned = op in _NEVER_FUSED  # whether it must get a buffer
        self.folded: Array | None = None  # its value on the host, if known
        self.number = -1  # if it is folded and varies: its value's place among those of the run
        self.products = 0  # how many matrix products have it on their right
        self.packed: Primitive | None = None
        self.factors: tuple[Primitive, ...] = ()  # of a product of floats: the left, and the right transposed

        varies, weight = is_open(size), weight_of(op)
        foldable = not varies and size <= _FOLDABLE_SIZE and op not in _NEVER_FOLDED
        windowed, summarises = op == "window", 0
        barrier = max([operand.barrier for operand in operands], default=-1)
        finishes = looped = False
        for operand in operands:
            varies, looped = varies or operand.varies, looped or operand.looped
            # Arithmetic on float inputs is tensor data, whatever it is used for.
            data = operand.varies and operand.dtype.is_float and op not in VIEWS
            foldable = foldable and operand.foldable and not data
            if not operand.pinned:
                # A much smaller operand is hoisted or gets a buffer by itself, so it adds no work here.
                weight += operand.weight if operand.bulk * _HOISTED_FROM > bulk else 0
                windowed = windowed or operand.windowed
                if (op in ELEMENTWISE or op == "reshape") and same(operand.size, size):
                    summarises = operand.summarises or summarises
                    finishes = finishes or (operand.finishes and operand.barrier == barrier)
        if op == "reduce":
            weight, windowed, summarises = weight + 4 * CHEAP, False, operands[0].size // size
        self.varies: bool = varies  # whether it depends on the model's inputs
        self.looped: bool = looped  # whether it is computed anew in each step of a loop over time
        self.foldable: bool = foldable  # whether it could be shape arithmetic
        self.weight: int = min(weight, 1000)  # of all that is fused into it
        self.windowed: bool = windowed
        self.summarises: int = summarises  # for a reduction and what follows from it: the elements reduced
        # The serial of the latest node before it that combines many elements.
        self.barrier: int = self.serial if self.pinned or op in ("reduce", "product") else barrier
        # Whether that is a product, from which each element follows by itself.
        self.finishes: bool = finishes or (op == "product" and varies)

    @classmethod
    def from_host(cls, array: Array, shape: Shape) -> Primitive:
        node = cls("host", (), (), shape, dtypes.from_numpy(array.dtype))
        node.pinned, node.folded = True, array
        node.buffer = Buffer(node, array)
        return node

    def settle(self, buffer: Buffer) -> None:
        """From now on, its elements are those in the buffer."""
        self.pinned, self.buffer, buffer.owner = True, buffer, weakref.ref(self)
        self.operands, self.factors, self.foldable = (), (), self.folded is not None

    def under_reshapes(self) -> Primitive:
        """The node that has the same elements in the same order."""
        node = self
        while node.op == "reshape" and not node.pinned:
            node = node.operands[0]
        return node


def tensor_of(node: Primitive) -> Tensor:
    """For a rewrite, which is written on the tensor API."""
    return Tensor(node.shape, node.dtype, node.dtype, node)
