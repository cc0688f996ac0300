"""Calls bound to memory, ready to run again and again."""

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.module import Module
from opcheck.engine.compiler.nodes import Buffer
from opcheck.engine.targets.device import Device

_ALIGNMENT = 256


class Plan:
    """A buffer that has no memory of its own is a temporary, and shares one arena with the others."""

    def __init__(self, device: Device, module: Module, calls: list[Call]) -> None:
        self.labels = [call.label for call in calls]
        used = dict.fromkeys(pointer.buffer for call in calls for pointer in call.pointers)
        self.buffers = [buffer for buffer in used if buffer.memory is not None]
        offsets, size = _place_temporaries(calls)
        self._arena = device.allocate(size)
        places = {buffer: (0, offset) for buffer, offset in offsets.items()}
        places |= {buffer: (slot, 0) for slot, buffer in enumerate(self.buffers, 1)}
        arguments = [
            [(places[p.buffer][0], places[p.buffer][1] + p.byte_offset) for p in call.pointers]
            for call in calls
        ]
        self.executable = device.link(module, calls, arguments)

    def addresses(self) -> list[int]:
        return [self._arena.address, *[buffer.memory.address for buffer in self.buffers]]

    def run(self, timings: list[tuple[str, float]] | None) -> None:
        if timings is None:
            self.executable.run(self.addresses())
        else:
            timings += zip(self.labels, self.executable.time_calls(self.addresses()), strict=True)


def _place_temporaries(calls: list[Call]) -> tuple[dict[Buffer, int], int]:
    """First fit, with each buffer freed after its last use. Returns the offsets and the arena's size."""
    last_use = {p.buffer: call for call in calls for p in call.pointers if p.buffer.memory is None}
    offsets: dict[Buffer, int] = {}
    live: dict[Buffer, tuple[int, int]] = {}
    size = 0
    for call in calls:
        written = call.pointers[0].buffer
        if written in last_use and written not in offsets:
            start, needed = 0, ceil_div(written.nbytes, _ALIGNMENT) * _ALIGNMENT
            for low, high in sorted(live.values()):
                if low - start >= needed:
                    break
                start = high
            offsets[written], live[written] = start, (start, start + needed)
            size = max(size, start + needed)
        for pointer in call.pointers:
            if last_use.get(pointer.buffer) is call:
                live.pop(pointer.buffer, None)
    return offsets, size
