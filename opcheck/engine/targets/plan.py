"""Calls bound to memory, ready to run again and again."""

from array import array as packed_array
from bisect import insort
from collections.abc import Collection, Sequence

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Buffer
from opcheck.engine.sizes import highest
from opcheck.engine.targets.device import Device, Memory

_ALIGNMENT = 256
_SEARCHED = 256  # gaps between temporaries

Timings = list[tuple[str, float]] | None


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT


class Arena:
    """Memory for temporaries. Plans that never run at the same time can share one."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.nbytes = 0
        self.memory: Memory = device.allocate(0)

    def reserve(self, nbytes: int) -> None:
        if nbytes > self.nbytes:
            self.nbytes, self.memory = nbytes, self.device.allocate(nbytes)


class Plan:
    """A constant's buffer has memory, and each run gives memory to those that are `passed`.

    Each of the `flags` is one byte of the first buffer that is passed. Any other buffer is a temporary.
    """

    def __init__(
        self,
        arena: Arena,
        calls: list[Call],
        tuned: bool,
        passed: Sequence[Buffer] = (),
        flags: Sequence[Buffer] = (),
    ) -> None:
        self.tuned = tuned
        self.labels = [call.label for call in calls]
        self._arena, self._passed = arena, list(enumerate(passed, 1))
        places = {buffer: (slot, 0) for slot, buffer in self._passed}
        places |= {buffer: (1, offset) for offset, buffer in enumerate(flags)}
        constants = {
            p.buffer: None for call in calls for p in call.pointers if p.buffer.fixed and p.buffer.memory
        }
        self.constants = [buffer.memory for buffer in constants]
        places |= {
            buffer: (slot, buffer.memory.offset) for slot, buffer in enumerate(constants, 1 + len(passed))
        }
        offsets, size = _place_temporaries(calls, places)
        arena.reserve(size)
        places |= {buffer: (0, offset) for buffer, offset in offsets.items()}
        self._handle = handle = arena.device.handle
        self._handles = packed_array("q", [0] * (1 + len(passed)) + [handle(x.block) for x in self.constants])
        arguments = [
            [(places[p.buffer][0], places[p.buffer][1] + p.byte_offset) for p in call.pointers]
            for call in calls
        ]
        self.executable = arena.device.link(calls, tuned, arguments, self._handles)

    def run(self, memory: dict[Buffer, Memory], timings: Timings) -> None:
        handles, handle = self._handles, self._handle
        handles[0] = handle(self._arena.memory)
        for slot, buffer in self._passed:
            handles[slot] = handle(memory[buffer])
        if timings is None:
            self.executable.run()
        else:
            timings += zip(self.labels, self.executable.time_calls(), strict=True)


def _place_temporaries(calls: list[Call], placed: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """First fit, with each buffer freed after its last use. Returns the offsets and the arena's size."""
    last_use = {p.buffer: call for call in calls for p in call.pointers if p.buffer not in placed}
    offsets: dict[Buffer, int] = {}
    ends: dict[Buffer, int] = {}
    live: list[tuple[int, int]] = []
    size = 0
    for call in calls:
        written = call.pointers[0].buffer
        if written in last_use and written not in offsets:
            needed = aligned(highest(written.nbytes))
            start = _first_gap(live, needed)
            offsets[written], ends[written], size = start, start + needed, max(size, start + needed)
            insort(live, (start, start + needed))
        for buffer, _ in call.pointers:
            if last_use.get(buffer) is call:
                del last_use[buffer]
                live.remove((offsets[buffer], ends[buffer]))
    return offsets, size


def _first_gap(taken: list[tuple[int, int]], needed: int) -> int:
    """A loop that keeps every step fills the arena from the start, so a long search begins near the end."""
    skipped = max(len(taken) - _SEARCHED, 0)
    start = taken[skipped - 1][1] if skipped else 0
    for low, high in taken[skipped:]:
        if low - start >= needed:
            break
        start = high
    return start
