"""One run of a program on a compiled target: turns what it records into segments, and runs them.

A trace may begin after a replay that found no segment for a guard. The program then starts again, and the
trace follows the segments that have run: it fuses and launches nothing, and answers with their values, so
that no random number is drawn twice.
"""

import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from opcheck.engine.compiler import recurrence
from opcheck.engine.compiler.fuse import fuse
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.compiler.schedules import Schedules
from opcheck.engine.sizes import Diverged
from opcheck.engine.target import HostFunction, Params, Shape
from opcheck.engine.targets import segments
from opcheck.engine.targets.constants import Constant, Constants
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.folding import Folding, fold_constant, unfolded
from opcheck.engine.targets.plan import Arena, Plan, Timings
from opcheck.engine.targets.recorder import record
from opcheck.engine.targets.segments import Branches, End, Operand, Segment, contents, shapes
from opcheck.spec.dtypes import BOOL, STRING, Array, DType

# Roughly, the bytes of Python objects that describe them
_SEGMENT_BYTES = 2048
_LAUNCH_BYTES = 1024
_MOST_SIZES = 8  # in a vector that could be a shape

Seen = dict[Hashable, int]  # the sizes of a run's inputs, and the numbers that it read, by their places


@dataclass(frozen=True)
class Workshop:
    """What all the traces of one target use."""

    device: Device
    schedules: Schedules
    arena: Arena
    constants: Constants
    timings: Timings


@dataclass
class Progress:
    """How far a run has come."""

    number: int  # of the run
    values: list[Array]  # on the host
    memory: dict[Buffer, Memory]
    passed: list[tuple[Segment, list[Array]]]  # with the arrays that each added
    branches: Branches | None  # where the next segment belongs, or None if it is not to be kept
    guard: Hashable


@dataclass
class _Totals:
    launches: int = 0
    kernels: list[tuple[str, ...]] = field(default_factory=list)
    first_plan: Plan | None = None
    tuned: bool = False  # a model that has one large kernel has all later ones optimised
    nbytes: int = 0  # that keeping the path costs, beyond what running it needs


class Trace:
    def __init__(self, shop: Workshop, progress: Progress) -> None:
        self.checks: list[tuple[Primitive, str]] = []
        self.constants: list[Memory] = []  # for the next trace to find, even if no segment is kept
        self.added_bytes = 0  # to the tree, at the most
        self.seen: Seen = {}
        self.draws = Counter[str]()  # by node
        self._shop, self._progress = shop, progress
        self._following: Iterator[tuple[Segment, list[Array]]] = iter(progress.passed)
        self._totals = _Totals()
        self._count = 0  # of the values on the host that the program has come to
        self._reads = 0
        self._leaves: dict[Buffer, int] = {}  # with the number of each one's value
        self._guarded: set[int] = set()
        self._dead: list[Buffer] = []

    @property
    def tuned(self) -> bool:
        return self._totals.tuned

    def inputs(self, arrays: Sequence[Array]) -> list[Primitive]:
        return self._leaves_for(arrays, [self._sizes(place, x.shape) for place, x in enumerate(arrays)])

    def _sizes(self, place: int, values: Sequence[int]) -> Shape:
        """What the program gets for them. Inputs count up from 0, and reads down from -1."""
        for axis, value in enumerate(values):
            self.seen[place, axis] = value
        return tuple(values)

    def record(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive:
        return record(self._shop.device, op, operands, params, shape, dtype)

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        if op == "blank":
            return recurrence.blank(shape, dtype)
        return self._shop.device.shortcut(op, operands, params, shape, dtype)

    def _leaves_for(self, arrays: Sequence[Array], sizes: Iterable[Shape]) -> list[Primitive]:
        """Nodes for the next values on the host."""
        nodes = list(map(Primitive.from_host, arrays, sizes))
        for node in nodes:
            assert node.buffer
            node.varies, node.buffer.fixed, node.buffer.array = True, False, None
            self._leaves[node.buffer] = self._number(node)
            self._watch(node.buffer)
        return nodes

    def _number(self, node: Primitive) -> int:
        node.number, self._count = self._count, self._count + 1
        return node.number

    def stop_recording(self) -> None:
        if next(self._following, None):
            raise Diverged
        self._progress.branches = None

    def read(self, node: Primitive) -> Array:
        self._reads += 1
        return self._read(node) if (value := fold_constant(node)) is None else value

    def _read(self, node: Primitive) -> Array:
        if could_be_sizes(value := self._value(node)):
            self._sizes(-self._reads, value.ravel().tolist())
        return value

    def _value(self, node: Primitive) -> Array:
        base = node.under_reshapes()
        if (steps := unfolded(base)) is None:
            (value,) = self._advance(Segment(guard=contents), [node])
            self._count += 1
            return value
        if steps := [step for step in steps if fold_constant(step) is None]:
            function, arguments = Folding.of(steps)
            segment = Segment(operands=list(map(_on_host, arguments)), function=function, guard=contents)
            for step, value in zip(steps, self._advance(segment), strict=True):
                step.folded = value
                self._number(step)
        elif base.varies and base.number not in self._guarded:
            self._advance(Segment(operands=[_on_host(base)], guard=contents))
            self._count += 1
        self._guarded.add(base.number)
        return np.asarray(base.folded).reshape(node.shape)

    def fetch(self, node: Primitive) -> Array:
        self.stop_recording()
        return self._run(self._segment(Segment(), [node]))[0]

    def call(self, function: HostFunction, operands: Sequence[Primitive]) -> list[Primitive]:
        arrays = self._advance(Segment(function=function, guard=shapes), operands)
        return self._leaves_for(arrays, [array.shape for array in arrays])

    def finish(self, results: list[Primitive], outline: Any, host_ops: set[str]) -> tuple[list[Array], End]:
        if next(self._following, None):
            raise Diverged
        taken: set[Primitive] = set()
        nodes = [x if _is_left_to_host(x) else _result(x, taken) for x in results]
        segment = self._segment(Segment(), nodes, last=True)
        segment.operands = [
            (source, x.shape) for (source, _), x in zip(segment.operands, results, strict=True)
        ]
        if any(copied := list(map(_is_left_to_host, results))):
            segment.function = partial(_copy_some, copied)
        arrays, totals = self._run(segment), self._totals
        only_plan = totals.first_plan if len(totals.kernels) == 1 and not host_ops else None
        segment.end = End(outline, totals.launches, host_ops, totals.kernels, only_plan)
        self._keep(segment, None)
        return arrays, segment.end

    def _advance(self, segment: Segment, operands: Sequence[Primitive] = ()) -> list[Array]:
        """Completes the segment and runs it, unless the replay has. Returns the arrays that it adds."""
        if known := next(self._following, None):
            if known[0].guard is not segment.guard:
                raise Diverged
            self._follow(known[0], operands)
            return known[1]
        arrays = self._run(self._segment(segment, operands))
        self._progress.values += arrays
        self._keep(segment, segment.guard(arrays))
        return arrays

    def _run(self, segment: Segment) -> list[Array]:
        # An array that is made in the shape of its operand is handed over as it is.
        wanted = {source: shape for source, shape in segment.operands if isinstance(source, Buffer)}
        segment.made = [(buffer, wanted.get(buffer, flat)) for buffer, flat in segment.made]
        return self._launch(segment)

    def _launch(self, segment: Segment) -> list[Array]:
        shop, progress = self._shop, self._progress
        return segment.run(shop.device, progress.values, progress.memory, shop.timings)

    def _keep(self, segment: Segment, guard: Hashable) -> None:
        progress = self._progress
        segment.nbytes += _SEGMENT_BYTES + (len(guard) if isinstance(guard, bytes) else 0)
        self._totals.nbytes += segment.nbytes
        if progress.branches is not None:
            segment.used, progress.branches[progress.guard] = progress.number, segment
            self.added_bytes += segment.nbytes + sum(segment.blocks.values())
            endless = self._totals.nbytes > segments.KEPT_BYTES
            progress.branches, progress.guard = None if endless else segment.branches, guard

    def _results(
        self, operands: Sequence[Primitive], last: bool = False
    ) -> tuple[list[Operand | Primitive], list[tuple[Primitive, str]]]:
        """Where each operand is, or the node to compute for it; and the checks that are due."""
        places: list[Operand | Primitive] = []
        for node in operands:
            base = node.under_reshapes()
            if not node.size:
                places.append((np.empty(0, node.dtype.numpy), node.shape))
            elif base.op == "host":
                places.append((_on_host(base)[0], node.shape))
            elif base.buffer and base.varies:
                places.append((base.buffer, node.shape))
            else:
                places.append(base if base.varies else _copy(base))
        if not last and not any(isinstance(place, Primitive) for place in places):
            return places, []
        checks, self.checks = self.checks, []
        return places, [(_copy(node), message) for node, message in checks]

    def _follow(self, segment: Segment, operands: Sequence[Primitive]) -> None:
        """Leaves the nodes as fusing them did when the segment was made."""
        places, checks = self._results(operands)
        pending = _pending([*(x for x in places if isinstance(x, Primitive)), *(node for node, _ in checks)])
        if _fingerprint(pending) != segment.fingerprint:
            raise Diverged
        for position, buffer in segment.placed:
            pending[position].settle(buffer)
            self._watch(buffer)
        self._count_launches(segment)
        self._totals.nbytes += segment.nbytes

    def _segment(self, segment: Segment, operands: Sequence[Primitive], last: bool = False) -> Segment:
        """Gives the segment the operands, and the launches that compute them."""
        places, checks = self._results(operands, last)
        results = [*(x for x in places if isinstance(x, Primitive)), *(node for node, _ in checks)]
        pending = [] if last or self._progress.branches is None else _pending(results)
        segment.fingerprint = _fingerprint(pending)
        if results:
            calls = fuse(results, self._shop.schedules)
            placed = [(position, node.buffer) for position, node in enumerate(pending) if node.buffer]
            pending.clear()  # now only the nodes that the program still holds are alive
            segment.placed = [(position, buffer) for position, buffer in placed if buffer.owner()]
            segment.checks = [message for _, message in checks]
            self._plan(segment, calls, [_buffer_of(node) for node, _ in checks], last)
        for place, node in zip(places, operands, strict=True):
            segment.operands.append(
                (_buffer_of(place), node.shape) if isinstance(place, Primitive) else place
            )
        return segment

    def _plan(self, segment: Segment, calls: list[Call], flags: list[Buffer], last: bool) -> None:
        device, memory, totals = self._shop.device, self._progress.memory, self._totals
        tuned = totals.tuned or any(call.tuned for call in calls)
        device.build(calls, tuned, last)
        each_run = [call for call in calls if not call.pointers[0].buffer.fixed]
        used = {pointer.buffer: None for call in each_run for pointer in call.pointers}
        written = {call.pointers[0].buffer: None for call in calls}
        lasting = [buffer for buffer in written if buffer.owner()]
        fixed = [buffer for buffer in [*used, *lasting] if buffer.fixed]
        once = [call for call in calls if call.pointers[0].buffer.fixed]
        self._shop.constants.provide(fixed, once, tuned, partial(self._run_once, tuned))

        flagged = set(flags)
        made = [buffer for buffer in lasting if not buffer.fixed and buffer not in flagged]
        earlier = [buffer for buffer in used if not buffer.fixed and buffer not in written]
        uploaded = [buffer for buffer in earlier if buffer not in memory]
        if not self._leaves.keys() >= set(uploaded):
            raise Diverged
        for buffer in made:
            self._watch(buffer)
        if flags:
            made.insert(0, Buffer(Primitive("full", (), (0,), (len(flags),), BOOL)))
        segment.uploads = [(buffer, self._leaves[buffer]) for buffer in uploaded]
        segment.made = [(buffer, (buffer.size,)) for buffer in made]
        segment.spent = [buffer for buffer in self._dead if buffer in memory or buffer in used]
        self._dead.clear()
        segment.plan = Plan(self._shop.arena, each_run, tuned, [*made, *earlier], flags)
        segment.kernels = tuple(dict.fromkeys(call.source for call in calls if call.source))
        segment.nbytes = _LAUNCH_BYTES * len(each_run)
        constants: list[Constant] = [buffer.memory for buffer in fixed]
        segment.blocks = {id(x.block): x.block_bytes for x in constants if x.block_bytes > _LAUNCH_BYTES}
        self.constants += constants
        if device.prefers_fixed_addresses:
            for buffer in [*made, *uploaded]:
                buffer.memory = device.allocate(buffer.nbytes)
                segment.blocks[id(buffer.memory)] = buffer.nbytes
            totals.nbytes += sum(buffer.nbytes for buffer in segment.spent)
        self._count_launches(segment)

    def _run_once(self, tuned: bool, calls: list[Call]) -> None:
        Plan(Arena(self._shop.device), calls, tuned).run({}, self._shop.timings)

    def _count_launches(self, segment: Segment) -> None:
        if plan := segment.plan:
            totals = self._totals
            totals.launches += len(plan.labels)
            totals.kernels.append(segment.kernels)
            totals.first_plan, totals.tuned = totals.first_plan or plan, plan.tuned

    def _watch(self, buffer: Buffer) -> None:
        """The next plan frees the buffer, once the program has dropped its node."""
        dead, node = self._dead, buffer.owner()
        assert node
        buffer.owner = weakref.ref(node, lambda _: dead.append(buffer))


def could_be_sizes(value: Array) -> bool:
    return value.dtype.kind in "iu" and value.size <= _MOST_SIZES


def _pending(results: list[Primitive]) -> list[Primitive]:
    """The nodes that are yet to be computed for the results, in an order that only their wiring decides."""
    found = dict.fromkeys(results)
    queue = list(found)
    for node in queue:
        for operand in node.operands:
            if operand.buffer is None and operand not in found:
                found[operand] = None
                queue.append(operand)
    return queue


def _fingerprint(nodes: list[Primitive]) -> int:
    return hash(tuple([(node.op, node.shape, id(node.dtype)) for node in nodes]))


def _buffer_of(node: Primitive) -> Buffer:
    assert node.buffer
    return node.buffer


def _on_host(node: Primitive) -> Operand:
    return node.number if node.varies else np.asarray(node.folded), node.shape


def _is_left_to_host(result: Primitive) -> bool:
    return result.dtype is STRING or not result.size


def _copy_some(copied: list[bool], *arrays: Array) -> list[Array]:
    return [array.copy() if copies else array for array, copies in zip(arrays, copied, strict=True)]


def _copy(node: Primitive) -> Primitive:
    """A node with the same elements that a kernel writes in each run."""
    copy = Primitive("broadcast", (node,), (), node.shape, node.dtype, node.label)
    copy.varies = True
    return copy


def _result(node: Primitive, taken: set[Primitive]) -> Primitive:
    """A node with the same elements that the last plan writes, into a buffer of its own."""
    node = node.under_reshapes()
    if node.buffer or not node.varies or node in taken:
        node = _copy(node)
    taken.add(node)
    return node
