"""Memory for what depends on no input, such as packed weights. All traces of a model share it.

A constant is known by a name that covers all that went into it: the array that it was uploaded from, or the
calls that wrote it and the names of what they read. It lives as long as some plan uses it.
"""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.nodes import Buffer
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.plan import aligned
from opcheck.spec.dtypes import Array

_NAMED_BY_CONTENT = 1 << 12  # bytes. Each trace makes its shapes and small tables anew.


@dataclass(frozen=True, eq=False)
class Constant:
    name: bytes
    block: Memory  # which holds it, and perhaps others
    offset: int
    block_bytes: int


class Constants:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._known: weakref.WeakValueDictionary[bytes, Constant] = weakref.WeakValueDictionary()
        self._array_names: dict[int, tuple[weakref.ref[Array], bytes]] = {}
        self._numbers = count()

    def provide(
        self, wanted: Iterable[Buffer], calls: list[Call], tuned: bool, run: Callable[[list[Call]], None]
    ) -> None:
        """Gives each wanted buffer its memory. `run` gets those of the calls that this still takes."""
        names: dict[Buffer, bytes] = {}

        def name_of(buffer: Buffer) -> bytes:
            if buffer not in names:
                names[buffer] = buffer.memory.name if buffer.memory else self._array_name(buffer.array)
            return names[buffer]

        for call in calls:
            written, *read = call.pointers
            described = (
                *(call.source, call.settings, tuned),
                *(names.get(written.buffer), written.buffer.nbytes, written.offset),
                *((name_of(buffer), offset) for buffer, offset in read),
            )
            names[written.buffer] = blake2b(repr(described).encode()).digest()

        def is_found(buffer: Buffer) -> bool:
            if buffer.memory is None:
                buffer.memory = self._known.get(name := name_of(buffer))
                if buffer.memory is None and buffer.array is not None:
                    block = self._device.upload(buffer.array)
                    buffer.memory = self._known[name] = Constant(name, block, 0, buffer.nbytes)
            return buffer.memory is not None

        missing = [buffer for buffer in wanted if not is_found(buffer)]
        distinct = {names[buffer]: buffer for buffer in missing}
        pending, needed = set(distinct.values()), []
        for call in reversed(calls):
            if call.pointers[0].buffer in pending:
                needed.append(call)
                pending.update(pointer.buffer for pointer in call.pointers if not is_found(pointer.buffer))
        if needed:
            made = self._in_one_block(distinct)
            for buffer in missing:
                buffer.memory = made[names[buffer]]
            run(needed[::-1])
            self._known.update(made)

    def _in_one_block(self, buffers: dict[bytes, Buffer]) -> dict[bytes, Constant]:
        """The system gives a large block large pages, which are quicker to touch and to read."""
        nbytes = sum(aligned(buffer.nbytes) for buffer in buffers.values())
        block = self._device.allocate(nbytes)
        made, offset = {}, 0
        for name, buffer in buffers.items():
            made[name] = Constant(name, block, offset, nbytes)
            offset += aligned(buffer.nbytes)
        return made

    def _array_name(self, array: Array | None) -> bytes:
        assert array is not None
        if array.nbytes <= _NAMED_BY_CONTENT:
            return blake2b(b"array " + array.tobytes()).digest()
        names, key = self._array_names, id(array)
        if key not in names:
            names[key] = weakref.ref(array, lambda _: names.pop(key)), b"%d" % next(self._numbers)
        return names[key][1]
