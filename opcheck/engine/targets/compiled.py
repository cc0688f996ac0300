"""A target that records primitives, compiles them when a value is needed, and replays the launches."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from opcheck.engine import eager
from opcheck.engine.compiler.fuse import fuse
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.module import assemble
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.target import Params, Program, Shape, Target
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.plan import Plan
from opcheck.engine.targets.recorder import fold, fold_constant, record
from opcheck.spec import dtypes
from opcheck.spec.dtypes import STRING, Array, DType
from opcheck.support.errors import InvalidModelError, NodeError

_KEPT_REPLAYS = 4


@dataclass
class _Trace:
    """What one run of the program has shown so far."""

    replayable: bool = True
    steering: set[int] = field(default_factory=set)  # the inputs whose values were read
    checks: list[tuple[Primitive, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Replay:
    plan: Plan
    steering: dict[int, bytes]  # valid while these inputs keep these values
    inputs: list[tuple[int, Buffer]]
    outputs: list[tuple[Buffer, Shape]]
    checks: list[tuple[Buffer, str]]
    outline: Any


class CompiledTarget(Target):
    def __init__(self, name: str, device: Device, profile: bool = False) -> None:
        super().__init__(profile)
        self.name = name
        self.device = device
        self.latest_replay: Replay | None = None
        self._trace = _Trace()
        self._last_op = ""
        self._sources: dict[str, None] = {}
        self._replays: dict[tuple[Any, ...], tuple[Any, Replay]] = {}
        self._constants: dict[int, tuple[weakref.ref[Array], Memory]] = {}
        self._lock = Lock()

    def versions(self) -> dict[str, str]:
        return self.device.versions()

    def sources(self) -> list[str]:
        return list(self._sources)

    def resident_timer(self) -> Callable[[], float] | None:
        plan = self.latest_replay and self.latest_replay.plan
        return plan.executable.resident_timer(plan.addresses()) if plan else None

    def evaluate_node(self, evaluate: Callable[[], Any]) -> Any:
        self._last_op = self.op
        return evaluate()

    def leave_to_host(self) -> None:
        super().leave_to_host()
        self._trace.replayable = False

    def constant(self, array: Array) -> Primitive:
        return Primitive.from_host(array, dtypes.from_numpy(array.dtype))

    def apply(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive:
        if dtype is STRING or (operands and operands[0].dtype is STRING):
            self.leave_to_host()
            return self.constant(eager.evaluate(op, [self.fetch(x) for x in operands], params, shape, dtype))
        return record(self.device, op, operands, params, shape, dtype)

    def read(self, data: Primitive) -> Array:
        value = fold(data)
        self._trace.steering |= data.sources
        return self._compute(data) if value is None else value

    def fetch(self, data: Primitive) -> Array:
        self.leave_to_host()
        return self.read(data) if data.op == "host" else self._compute(data)

    def require(self, condition: Primitive, message: str) -> None:
        holds = fold_constant(condition)
        if holds is None:
            self._trace.checks.append((condition.under_reshapes(), f"{self.node}: {message}"))
        elif not holds:
            raise InvalidModelError(message)

    def _compute(self, node: Primitive) -> Array:
        self._trace.replayable = False
        base = node.under_reshapes()
        self._flush([base] if base.size else [])
        if base.buffer and base.buffer.array is not None:
            return base.buffer.array.reshape(node.shape)
        return self._download(base.buffer or Buffer(node), node.shape)

    def _download(self, buffer: Buffer, shape: Shape) -> Array:
        if buffer.size:
            return self.device.download(buffer.memory, shape, buffer.dtype)
        return np.empty(shape, buffer.dtype.numpy)

    def _flush(self, results: list[Primitive]) -> tuple[Plan | None, list[tuple[Buffer, str]]]:
        """Computes the results and the pending checks. Returns the part that depends on the inputs."""
        conditions, self._trace.checks = self._trace.checks, []
        conditions = [(_result(node, set()), message) for node, message in conditions]
        calls = fuse([*results, *(node for node, _ in conditions)], self.device)
        plan = None
        if calls:
            module = assemble(self.device.dialect, calls)
            self._sources[module.source] = None
            # What depends on no input, such as packed weights, is computed once and kept.
            once = [call for call in calls if call.pointers[0].buffer.fixed]
            each_run = [call for call in calls if not call.pointers[0].buffer.fixed]
            self._give_memory(calls, {pointer.buffer for call in each_run for pointer in call.pointers})
            for part in filter(None, (once, each_run)):
                plan = Plan(self.device, module, part)
                plan.run(self.timings)
            self.launches += len(calls)
        checks = [(node.buffer, message) for node, message in conditions if node.buffer]
        self._verify(checks)
        return plan, checks

    def _give_memory(self, calls: list[Call], used_each_run: set[Buffer]) -> None:
        for buffer in {pointer.buffer: None for call in calls for pointer in call.pointers}:
            if buffer.memory is not None:
                continue
            if buffer.array is not None:
                buffer.memory = self._upload(buffer.array, buffer.fixed)
            elif buffer.owner() is not None or (buffer.fixed and buffer in used_each_run):
                buffer.memory = self.device.allocate(buffer.nbytes)

    def _upload(self, array: Array, fixed: bool) -> Memory:
        """Initializers are uploaded once, however often the program is traced."""
        if not fixed:
            return self.device.upload(array)
        known = self._constants.get(id(array))
        if known is None or known[0]() is not array:
            known = self._constants[id(array)] = weakref.ref(array), self.device.upload(array)
        return known[1]

    def _verify(self, checks: list[tuple[Buffer, str]]) -> None:
        for buffer, message in checks:
            if not self._download(buffer, ()):
                raise NodeError(message)

    def run(
        self, program: Program, inputs: list[Array], replay_key: object | None
    ) -> tuple[list[Array], Any]:
        with self._lock:
            if self.timings:
                self.timings.clear()
            signature = tuple([(array.shape, array.dtype) for array in inputs])
            key, replay = self._replays.get(signature, (None, None))
            if (
                replay
                and key == replay_key
                and all(inputs[k].tobytes() == v for k, v in replay.steering.items())
            ):
                return self._replay(replay, inputs)
            self._replays.pop(signature, None)
            self.launches, self.latest_replay = 0, None
            self.host_ops.clear()
            self._sources.clear()
            try:
                with self.active(), np.errstate(all="ignore"):
                    outputs = self._run_traced(program, inputs)
            finally:
                self._trace = _Trace()
                self._constants = {k: known for k, known in self._constants.items() if known[0]() is not None}
            if self.latest_replay and replay_key is not None:
                self._replays[signature] = replay_key, self.latest_replay
                if len(self._replays) > _KEPT_REPLAYS:
                    del self._replays[next(iter(self._replays))]
            return outputs

    def _run_traced(self, program: Program, inputs: list[Array]) -> tuple[list[Array], Any]:
        fed = [
            Primitive.from_host(array, dtypes.from_numpy(array.dtype), k) for k, array in enumerate(inputs)
        ]
        nodes, outline = program(fed)
        if any(node.dtype is STRING for node in nodes):
            self.op = self._last_op
            self.leave_to_host()
        taken: set[Primitive] = set()
        shapes = [node.shape for node in nodes]
        nodes = [node if node.dtype is STRING or not node.size else _result(node, taken) for node in nodes]
        plan, checks = self._flush([node for node in nodes if node in taken])
        outputs = [(node.buffer or Buffer(node), shape) for node, shape in zip(nodes, shapes, strict=True)]
        if plan and self._trace.replayable:
            used = [(k, node.buffer) for k, node in enumerate(fed) if node.buffer and node.buffer.memory]
            steering = {k: inputs[k].tobytes() for k in self._trace.steering}
            self.latest_replay = Replay(plan, steering, used, outputs, checks, outline)
            for _, buffer in used:
                buffer.array = None
        arrays = [
            np.array(node.folded) if node.dtype is STRING else self._download(*output)
            for node, output in zip(nodes, outputs, strict=True)
        ]
        return arrays, outline

    def _replay(self, replay: Replay, inputs: list[Array]) -> tuple[list[Array], Any]:
        device = self.device
        for position, buffer in replay.inputs:
            buffer.memory = device.upload(inputs[position], buffer.memory)
        for buffer, _ in replay.outputs:
            buffer.memory = device.allocate(buffer.nbytes, buffer.memory)
        replay.plan.run(self.timings)
        self.launches, self.latest_replay = len(replay.plan.labels), replay
        self._verify(replay.checks)
        return [self._download(buffer, shape) for buffer, shape in replay.outputs], replay.outline


def _result(node: Primitive, taken: set[Primitive]) -> Primitive:
    """A node with the same elements that a kernel writes in each run, into a buffer of its own."""
    node = node.under_reshapes()
    if node.buffer or not node.varies or node in taken:
        node = Primitive("broadcast", (node,), (), node.shape, node.dtype, node.label)
        node.varies = True
    taken.add(node)
    return node
