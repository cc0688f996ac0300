"""The runs of a program that can be replayed, as a tree.

A segment launches kernels and then hands values to the host. What the program saw of them is its guard,
which picks the segment that follows. A path from a root to an end is one way in which a run can go.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opcheck.engine.compiler.nodes import Buffer
from opcheck.engine.target import HostFunction, Shape
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.plan import Plan, Timings
from opcheck.spec.dtypes import Array
from opcheck.support.errors import NodeError

KEPT_PATHS = 256
KEPT_BYTES = 1 << 28  # beyond what the latest path needs
_PRUNED_AFTER = 1 / 8

# A run numbers the arrays that it has on the host: its inputs, and then what each segment adds.
# An operand is such a number, a buffer or a constant.
Operand = tuple[int | Buffer | Array, Shape]
Branches = dict[Hashable, "Segment"]


@dataclass(frozen=True)
class End:
    """What is known of a run that has come this way."""

    outline: Any
    launches: int
    host_ops: set[str]
    kernels: list[tuple[str, ...]]  # the sources of each flush
    only_plan: Plan | None  # if there is no other, and no host step


@dataclass(eq=False, slots=True)
class Segment:
    plan: Plan | None = None
    uploads: list[tuple[Buffer, int]] = field(default_factory=list)
    made: list[tuple[Buffer, Shape]] = field(default_factory=list)  # those that outlast the plan
    spent: list[Buffer] = field(default_factory=list)  # those that no later segment uses
    checks: list[str] = field(default_factory=list)  # the message for each byte of the first buffer made
    operands: list[Operand] = field(default_factory=list)
    function: HostFunction | None = None  # from the operands to the arrays that it adds
    guard: Callable[[list[Array]], Hashable] = len  # of those arrays
    end: End | None = None
    branches: Branches = field(default_factory=dict)
    used: int = 0  # the number of the latest run that came here
    repeats: int = 0  # how many runs in a row have ended here
    yields: bool = False  # at a root: whether later sizes change, so that a family is tried first

    # For a trace that comes this way again
    fingerprint: int = 0
    placed: list[tuple[int, Buffer]] = field(default_factory=list)
    kernels: tuple[str, ...] = ()

    # What keeping it costs
    blocks: dict[int, int] = field(default_factory=dict)  # bytes by `id`; segments share some
    nbytes: int = 0

    def run(
        self, device: Device, values: list[Array], memory: dict[Buffer, Memory], timings: Timings
    ) -> list[Array]:
        if self.plan:
            for buffer, number in self.uploads:
                memory[buffer] = device.upload(values[number], buffer.memory)
            for buffer, shape in self.made:
                memory[buffer] = buffer.memory or device.lease(shape, buffer.dtype)
            self.plan.run(memory, timings)
            if self.checks:
                self._verify(device, memory)
            for buffer in self.spent:
                memory.pop(buffer, None)
        arrays = []
        for source, shape in self.operands:
            if isinstance(source, Buffer):
                arrays.append(device.download(memory[source], shape, source.dtype))
            else:
                arrays.append((values[source] if isinstance(source, int) else source).reshape(shape))
        return self.function(*arrays) if self.function else arrays

    def _verify(self, device: Device, memory: dict[Buffer, Memory]) -> None:
        flags, shape = self.made[0]
        failed = device.download(memory.pop(flags), shape, flags.dtype).tobytes().find(0)
        if failed >= 0:
            raise NodeError(self.checks[failed])


def contents(arrays: list[Array]) -> Hashable:
    """The guard of a read, whose value comes last."""
    value = arrays[-1]
    return tuple(value.flat) if value.dtype.hasobject else value.tobytes()


def shapes(arrays: list[Array]) -> Hashable:
    """The guard of a host step."""
    return tuple([array.shape for array in arrays])


class Tree:
    def __init__(self) -> None:
        self.roots: Branches = {}  # by the replay key and the inputs' shapes and types
        self._growth = 0.0  # since the last pruning, as a share of the limits

    def note_growth(self, nbytes: int) -> None:
        self._growth += max(1 / KEPT_PATHS, nbytes / KEPT_BYTES)

    def prune(self) -> None:
        """Now and then, drops the paths that were used longest ago until the rest are within the limits."""
        if self._growth < _PRUNED_AFTER:
            return
        self._growth = 0
        paths, nbytes, latest, counted = 0, 0, None, set[int]()
        ordered = sorted(_edges(self.roots), key=lambda edge: -edge[2].used)  # each after those before it
        for branches, guard, segment in ordered:
            paths, latest = paths + (segment.used != latest), segment.used
            fresh = segment.blocks.keys() - counted
            counted |= fresh
            if paths > 1:
                nbytes += segment.nbytes + sum(segment.blocks[address] for address in fresh)
            if paths > KEPT_PATHS or nbytes > KEPT_BYTES:
                del branches[guard]


def _edges(roots: Branches) -> Iterator[tuple[Branches, Hashable, Segment]]:
    pending = [roots]
    while pending:
        for guard, segment in (branches := pending.pop()).items():
            yield branches, guard, segment
            pending.append(segment.branches)
