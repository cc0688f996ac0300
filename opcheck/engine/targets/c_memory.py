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
_IDLE_SIZES = 16
_BYTES = np.dtype(np.uint8)


def aligned_block(nbytes: int) -> Array:
    """A large one starts a page. A load that lies just behind a store within its own page waits for it."""
    alignment = LINE if nbytes < _POOLED_FROM else _PAGE
    block = np.empty(nbytes + alignment, _BYTES)
    return block[-block.ctypes.data % alignment :][:nbytes]


class Pool:
    def __init__(self) -> None:
        self._idle: dict[int, deque[memoryview]] = {}  # by size, the latest to be asked for last
        self._leases: dict[int, weakref.ref[Array]] = {}

    def lease(self, shape: Shape, dtype: DType) -> Array:
        if (nbytes := prod(shape) * dtype.numpy.itemsize) < _POOLED_FROM:
            return np.empty(shape, dtype.numpy)
        step = 1 << (nbytes.bit_length() - 3)  # so that a result that grows keeps its block for a while
        size = -(-nbytes // step) * step
        idle = self._idle.pop(size, None)
        self._idle[size] = idle = deque(maxlen=max(_FEW, _IDLE_BYTES // size)) if idle is None else idle
        if len(self._idle) > _IDLE_SIZES:
            del self._idle[next(iter(self._idle))]
        block = idle.pop() if idle else aligned_block(size).data
        # Every view of the lease refers to it, so the block returns only once the caller holds none.
        lease, pool, key = np.frombuffer(block, _BYTES, nbytes), weakref.ref(self), id(block)
        self._leases[key] = weakref.ref(lease, lambda _: _give_back(pool(), block))
        return np.ndarray(shape, dtype.numpy, lease)


def _give_back(pool: Pool | None, block: memoryview) -> None:
    """Any thread may call this, at any time."""
    if pool:
        del pool._leases[id(block)]
        if (idle := pool._idle.get(block.nbytes)) is not None:
            idle.append(block)
