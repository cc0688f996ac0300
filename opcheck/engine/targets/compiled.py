"""A target that records primitives, compiles them when a value is needed, and replays the launches."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import numpy as np

from opcheck.engine import eager
from opcheck.engine.compiler.module import assemble
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.compiler.schedules import Schedules
from opcheck.engine.sizes import Diverged
from opcheck.engine.target import HostFunction, Params, Program, Shape, Target
from opcheck.engine.targets.constants import Constants
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.families import Families, kind_of
from opcheck.engine.targets.family_trace import FamilyTrace
from opcheck.engine.targets.folding import fold_constant
from opcheck.engine.targets.plan import Arena
from opcheck.engine.targets.segments import End, Segment, Tree
from opcheck.engine.targets.trace import Progress, Trace, Workshop, could_be_sizes
from opcheck.spec.dtypes import STRING, Array, DType
from opcheck.support.errors import InvalidModelError, NodeError

_STEADY_RUNS = 6
_KEPT_KINDS = 16
# An open size is not quite an int, so any error may come from that. If not, a plain trace raises it again.
_NEEDS_PLAIN_SIZES = (Diverged, Exception)
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class CompiledTarget(Target):
    _trace: Trace  # while the program runs

    def __init__(self, name: str, device: Device, profile: bool = False) -> None:
        super().__init__(profile)
        self.name = name
        self.device = device
        self.arena = Arena(device)
        self.tree = Tree()
        self._shop = Workshop(device, Schedules(device), self.arena, Constants(device), self.timings)
        self._latest: End | None = None
        self._latest_constants: list[Memory] = []
        self._runs = 0
        self._kinds: dict[Hashable, Families] = {}  # the latest to be used is last
        self._draws: dict[Hashable, list[Array]] = {}  # of this run, which may have to begin again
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
        return Primitive.from_host(array, array.shape)

    def apply(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive:
        if dtype is STRING or (operands and operands[0].dtype is STRING):
            return self._host_step(lambda *x: [eager.evaluate(op, x, params, shape, dtype)], operands)[0]
        return self._trace.record(op, operands, params, shape, dtype)

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        return self._trace.shortcut(op, operands, params, shape, dtype)

    def read(self, data: Primitive) -> Array:
        return self._trace.read(data)

    def fetch(self, data: Primitive) -> Array:
        self.leave_to_host()
        return self._trace.fetch(data)

    def call_host(self, function: HostFunction, operands: Sequence[Primitive]) -> list[tuple[Array, Any]]:
        if not operands:
            self._trace.draws[self.node] += 1
            function = partial(_once, self._draws, (self.node, self._trace.draws[self.node]), function)
        return [(np.asarray(node.folded), node) for node in self._host_step(function, operands)]

    def _host_step(self, function: HostFunction, operands: Sequence[Primitive]) -> list[Primitive]:
        self.host_ops.add(self.op)
        return self._trace.call(partial(_call_as, self.node, function), operands)

    def require(self, condition: Primitive, message: str) -> None:
        holds = fold_constant(condition)
        if holds is None:
            self._trace.checks.append((condition.under_reshapes(), f"{self.node}: {message}"))
        elif not holds:
            raise InvalidModelError(message)

    def run(
        self, program: Program, inputs: list[Array], replay_key: Hashable | None
    ) -> tuple[list[Array], Any]:
        with self._lock:
            device, timings = self.device, self.timings
            if timings:
                timings.clear()
            self._draws.clear()
            self._runs = number = self._runs + 1
            root = replay_key, *[(array.shape, array.dtype) for array in inputs]
            guard: Hashable = root
            branches, values = self.tree.roots, inputs.copy()
            memory: dict[Buffer, Memory] = {}
            passed: list[tuple[Segment, list[Array]]] = []
            while segment := branches.get(guard):
                since, segment.used = number - segment.used, number
                if segment.yields and (
                    served := self._served(segment, self._families(replay_key, inputs), inputs)
                ):
                    arrays, end = served
                    break
                arrays = segment.run(device, values, memory, timings)
                if segment.end:
                    end = segment.end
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
                families = self._families(replay_key, inputs) if self._opens_sizes(progress) else None
                try:
                    arrays, end = self._anew(program, inputs, progress, families)
                except Diverged:
                    self.tree.roots.pop(root, None)
                    arrays, end = self._traced(program, inputs, Trace(self._shop, self._start(inputs)))
            self._latest, self.launches, self.host_ops = end, end.launches, end.host_ops
            return arrays, end.outline

    def _opens_sizes(self, progress: Progress) -> bool:
        """Whether it may be a new size that has ended the replay, on a device that can leave sizes open."""
        if self.device.prefers_fixed_addresses or self.timings is not None or progress.branches is None:
            return False
        return not progress.passed or could_be_sizes(progress.passed[-1][1][-1])

    def _families(self, replay_key: Hashable, inputs: list[Array]) -> Families:
        kinds, key = self._kinds, (replay_key, kind_of(inputs))
        families = kinds[key] = kinds.pop(key) if key in kinds else Families()
        if len(kinds) > _KEPT_KINDS:
            del kinds[next(iter(kinds))]
        return families

    def _start(self, inputs: list[Array]) -> Progress:
        """Of a run that begins again, and adds nothing to the tree."""
        return Progress(self._runs, inputs.copy(), {}, [], None, None)

    def _anew(
        self, program: Program, inputs: list[Array], progress: Progress, families: Families | None
    ) -> tuple[list[Array], End]:
        root = progress.passed[0][0] if progress.passed else None
        if families and families.repeats >= _STEADY_RUNS:
            families.repeats = 0
        elif families:
            served = None if root and root.yields else self._served(root, families, inputs)
            if served := served or self._new_family(program, inputs, families):
                return served
        result = self._traced(program, inputs, trace := Trace(self._shop, progress))
        if families:
            families.note_trace(trace)
        return result

    def _served(
        self, root: Segment | None, families: Families, inputs: list[Array]
    ) -> tuple[list[Array], End] | None:
        """Sizes that come steadily go back to the tree, whose kernels are quicker."""
        if (served := families.run(self.device, inputs)) and root:
            root.yields = families.repeats < _STEADY_RUNS
        return served

    def _new_family(
        self, program: Program, inputs: list[Array], families: Families
    ) -> tuple[list[Array], End] | None:
        if not families.takes_a_try():
            return None
        trace = FamilyTrace(self._shop, self._start(inputs), families.traces)
        try:
            result = self._traced(program, inputs, trace)
        except _NEEDS_PLAIN_SIZES:
            return None
        finally:
            trace.candidates.close()
        families.note_trace(trace)
        families.add(trace.family)
        return result

    def _traced(self, program: Program, inputs: list[Array], trace: Trace) -> tuple[list[Array], End]:
        self._trace = trace
        self._latest, self.launches, self.host_ops = None, 0, set()
        try:
            with self.active(), np.errstate(all="ignore"), _collecting_seldom():
                leaves = trace.inputs(inputs)
                results, outline = program(leaves, [leaf.shape for leaf in leaves])
                if any(node.dtype is STRING for node in results):
                    self.host_ops.add(self._last_op)
                return trace.finish(results, outline, self.host_ops)
        finally:
            del self._trace
            self._latest_constants = trace.constants
            self.tree.note_growth(trace.added_bytes)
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


def _once(draws: dict[Hashable, list[Array]], key: Hashable, function: HostFunction) -> list[Array]:
    """Drawing again after a miss would favour the results that lead to known sizes."""
    if key not in draws:
        draws[key] = function()
    return draws[key]


def _call_as(node: str, function: HostFunction, *arrays: Array) -> list[Array]:
    """In a replay, no interpreter names the node that failed."""
    try:
        with np.errstate(all="ignore"):
            return function(*arrays)
    except InvalidModelError as error:
        raise NodeError(f"{node}: {error}") from error
