"""The CPU's memory: arrays for kernels to write, and a pool of large ones."""

import weakref
from collections import deque
from math import prod

import numpy as np

from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.target import Shape
from opcheck.spec.dtypes import Array, DType

_POOLED_FROM = 1 << 16  # bytes; the system hands out larger blocks as fresh pages, which are slow to touch
_IDLE_BYTES = 1 << 25  # in blocks of one size, unless they are only a few
_FEW = 4
_PAGE = 4096
_IDLE_SIZES = 24
_FORGOTTEN_AFTER = 1024  # leases of other sizes
_BYTES = np.dtype(np.uint8)


def aligned_block(nbytes: int) -> Array:
    """A large one starts a page. A load that lies just behind a store within its own page waits for it."""
    alignment = LINE if nbytes < _POOLED_FROM else _PAGE
    block = np.empty(nbytes + alignment, _BYTES)
    return block[-block.ctypes.data % alignment :][:nbytes]


class Pool:
    def __init__(self) -> None:
        self._idle: dict[int, deque[memoryview]] = {}  # by size
        self._asked: dict[int, int] = {}  # the number of the latest lease of each size
        self._count = 0
        self._leases: dict[int, weakref.ref[Array]] = {}

    def lease(self, shape: Shape, dtype: DType) -> Array:
        if (nbytes := prod(shape) * dtype.numpy.itemsize) < _POOLED_FROM:
            return np.empty(shape, dtype.numpy)
        step = 1 << (nbytes.bit_length() - 3)  # so that a result that grows keeps its block for a while
        size = -(-nbytes // step) * step
        self._count = self._asked[size] = self._count + 1
        if (idle := self._idle.get(size)) is None:
            self._forget_old_sizes()
            idle = self._idle[size] = deque(maxlen=max(_FEW, _IDLE_BYTES // size))
        block = idle.pop() if idle else aligned_block(size).data
        # Every view of the lease refers to it, so the block returns only once the caller holds none.
        lease, pool, key = np.frombuffer(block, _BYTES, nbytes), weakref.ref(self), id(block)
        self._leases[key] = weakref.ref(lease, lambda _: _give_back(pool(), block))
        return np.ndarray(shape, dtype.numpy, lease)

    def _forget_old_sizes(self) -> None:
        for rank, size in enumerate(sorted(self._idle, key=self._asked.__getitem__, reverse=True), 1):
            if rank >= _IDLE_SIZES or self._count - self._asked[size] > _FORGOTTEN_AFTER:
                del self._idle[size]


def _give_back(pool: Pool | None, block: memoryview) -> None:
    """Any thread may call this, at any time."""
    if pool:
        del pool._leases[id(block)]
        if (idle := pool._idle.get(block.nbytes)) is not None:
            idle.append(block)
