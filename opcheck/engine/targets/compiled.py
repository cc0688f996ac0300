"""A target that records primitives, compiles them when a value is needed, and replays the launches."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import numpy as np

from opcheck.engine import eager
from opcheck.engine.compiler import recurrence
from opcheck.engine.compiler.module import assemble
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.compiler.schedules import Schedules
from opcheck.engine.target import HostFunction, Params, Program, Shape, Target
from opcheck.engine.targets.constants import Constants
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.folding import fold_constant
from opcheck.engine.targets.plan import Arena
from opcheck.engine.targets.recorder import record
from opcheck.engine.targets.segments import End, Segment, Tree
from opcheck.engine.targets.trace import Diverged, Progress, Trace, Workshop
from opcheck.spec import dtypes
from opcheck.spec.dtypes import STRING, Array, DType
from opcheck.support.errors import InvalidModelError, NodeError

_STEADY_RUNS = 6
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class CompiledTarget(Target):
    _trace: Trace  # while the program runs

    def __init__(self, name: str, device: Device, profile: bool = False) -> None:
        super().__init__(profile)
        self.name = name
        self.device = device
        self.runs_in_parts = not device.prefers_fixed_addresses and not profile
        self.arena = Arena(device)
        self.tree = Tree()
        self._shop = Workshop(device, Schedules(device), self.arena, Constants(device), self.timings)
        self._latest: End | None = None
        self._latest_constants: list[Memory] = []
        self._runs = 0
        self._ends: list[End] | None = None  # of the parts so far, in a run that has several
        self._last_op = ""
        self._lock = RLock()

    def versions(self) -> dict[str, str]:
        return self.device.versions()

    def sources(self) -> list[str]:
        flushes = dict.fromkeys(self._latest.kernels if self._latest else ())
        return [assemble(self.device.dialect, kernels).source for kernels in flushes]

    def resident_timer(self) -> Callable[[], float] | None:
        plan = self._latest and self._latest.only_plan
        return plan.executable.resident_timer() if plan else None

    def evaluate_node(self, evaluate: Callable[[], Any]) -> Any:
        self._last_op = self.op
        return evaluate()

    def leave_to_host(self) -> None:
        super().leave_to_host()
        self._trace.stop_recording()

    def constant(self, array: Array) -> Primitive:
        return Primitive.from_host(array, dtypes.from_numpy(array.dtype))

    def apply(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive:
        if dtype is STRING or (operands and operands[0].dtype is STRING):
            return self.call_host(lambda *x: [eager.evaluate(op, x, params, shape, dtype)], operands)[0][1]
        return record(self.device, op, operands, params, shape, dtype)

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        if op == "blank":
            return recurrence.blank(shape, dtype)
        return self.device.shortcut(op, operands, params, shape, dtype)

    def read(self, data: Primitive) -> Array:
        return self._trace.read(data)

    def fetch(self, data: Primitive) -> Array:
        self.leave_to_host()
        return self._trace.fetch(data)

    def call_host(self, function: HostFunction, operands: Sequence[Primitive]) -> list[tuple[Array, Any]]:
        self.host_ops.add(self.op)
        nodes = self._trace.call(partial(_call_as, self.node, function), operands)
        return [(np.asarray(node.folded), node) for node in nodes]

    def require(self, condition: Primitive, message: str) -> None:
        holds = fold_constant(condition)
        if holds is None:
            self._trace.checks.append((condition.under_reshapes(), f"{self.node}: {message}"))
        elif not holds:
            raise InvalidModelError(message)

    @contextmanager
    def one_run(self) -> Iterator[None]:
        with self._lock:
            self._runs, self._ends = self._runs + 1, []
            try:
                yield
                self._latest = end = End.of_parts(self._ends)
                self.launches, self.host_ops = end.launches, end.host_ops
            finally:
                self._ends = None
            self.tree.prune()

    def run(
        self, program: Program, inputs: list[Array], replay_key: Hashable | None
    ) -> tuple[list[Array], Any]:
        with self._lock:
            device, timings, ends = self.device, self.timings, self._ends
            if timings:
                timings.clear()
            self._runs = number = self._runs + (ends is None)
            root = replay_key, *[(array.shape, array.dtype) for array in inputs]
            guard: Hashable = root
            branches, values = self.tree.roots, inputs.copy()
            memory: dict[Buffer, Memory] = {}
            passed: list[tuple[Segment, list[Array]]] = []
            while segment := branches.get(guard):
                since, segment.used = number - segment.used, number
                arrays = segment.run(device, values, memory, timings)
                if end := segment.end:
                    if since and segment.repeats < _STEADY_RUNS:
                        _count_repeat(segment, since, passed)
                    break
                values += arrays
                passed.append((segment, arrays))
                branches, guard = segment.branches, segment.guard(arrays)
            else:
                progress = Progress(
                    number, values, memory, passed, None if replay_key is None else branches, guard
                )
                try:
                    arrays, end = self._traced(program, inputs, progress)
                except Diverged:
                    self.tree.roots.pop(root, None)
                    arrays, end = self._traced(
                        program, inputs, Progress(number, inputs.copy(), {}, [], None, None)
                    )
            if ends is not None:
                ends.append(end)
            self._latest, self.launches, self.host_ops = end, end.launches, end.host_ops
            return arrays, end.outline

    def _traced(self, program: Program, inputs: list[Array], progress: Progress) -> tuple[list[Array], End]:
        self._trace = trace = Trace(self._shop, progress)
        self._latest, self.launches, self.host_ops = None, 0, set()
        try:
            with self.active(), np.errstate(all="ignore"), _collecting_seldom():
                results, outline = program(trace.leaves(inputs))
                if any(node.dtype is STRING for node in results):
                    self.host_ops.add(self._last_op)
                return trace.finish(results, outline, self.host_ops)
        finally:
            del self._trace
            self._latest_constants = trace.constants
            self.tree.note_growth(trace.added_bytes)
            if self._ends is None:
                self.tree.prune()


def _count_repeat(last: Segment, runs_since: int, passed: list[tuple[Segment, list[Array]]]) -> None:
    last.repeats = last.repeats + 1 if runs_since == 1 else 0
    if last.repeats == _STEADY_RUNS:
        for segment in [*(earlier for earlier, _ in passed), last]:
            if segment.plan:
                segment.plan.executable.specialise()


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A trace holds very many objects to its end. Searching them for garbage would slow it by half."""
    usual = gc.get_threshold()
    if raises := 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(*usual)


def _call_as(node: str, function: HostFunction, *arrays: Array) -> list[Array]:
    """In a replay, no interpreter names the node that failed."""
    try:
        with np.errstate(all="ignore"):
            return function(*arrays)
    except InvalidModelError as error:
        raise NodeError(f"{node}: {error}") from error
