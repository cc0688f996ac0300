"""Keeps built cases in one cache file, from which each loads without the others.

The file is the encoded cases, then a JSON index, then the index's offset and a checksum of all before it.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from opcheck.runner.cases.description import Description
from opcheck.support.cache import cache_root, source_digest
from opcheck.support.errors import UsageError
from opcheck.support.files import write_bytes

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case

Build = Callable[[], Iterable["Case"]]  # must survive pickling, as a pack keeps it
Places = dict[str, tuple[int, int, int]]  # offset, size and checksum of each case

_TRAILER = struct.Struct("<QI")
_INDEX = msgspec.json.Decoder(tuple[list[Description], Places])


@dataclass
class Pack:
    key: str
    build: Build = field(compare=False)
    source: Path | bytes  # the bytes themselves where the cache cannot be written
    index: list[Description]
    places: Places

    def load(self, name: str) -> "Case":
        """A file that is removed or damaged during a run is built again."""
        from opcheck.runner.cases.codec import decode

        blob = self._blob(name)
        if blob is None and (again := cached_pack(self.key, self.build)).index == self.index:
            self.places, self.source = again.places, again.source
            blob = self._blob(name)
        if blob is None:
            raise UsageError(f"the cached case {name} changed during the run. Run again.")
        return decode(blob)

    def _blob(self, name: str) -> bytes | None:
        with suppress(OSError), _open(self.source) as file:
            offset, size, checksum = self.places[name]
            file.seek(offset)
            if zlib.crc32(blob := file.read(size)) == checksum:
                return blob
        return None


def cached_pack(key: str, build: Build) -> Pack:
    """The cases that `build` gives, built only if no sound file for `key` is cached.

    `key` is a relative path that names all that the cases depend on, besides opcheck's own source.
    Processes that ask together build once.
    """
    if pack := find_cached(key, build):
        return pack
    path = _path(key)
    with _building(path):
        if pack := find_cached(key, build):
            return pack
        data = _pack(build())
        with suppress(OSError):
            write_bytes(path, data)
        return find_cached(key, build) or _read(key, build, data)


def find_cached(key: str, build: Build) -> Pack | None:
    """None if it is missing or damaged."""
    path = _path(key)
    with suppress(OSError):
        os.utime(path)  # the cache drops what was used longest ago
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return _read(key, build, path)
    return None


def _path(key: str) -> Path:
    return cache_root().absolute() / "suites" / f"{key}.{source_digest()}.cases"


@contextmanager
def _building(path: Path) -> Iterator[None]:
    """Saves repeated work only: the file is replaced atomically, so going without the lock is safe."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=600))
        yield


def _pack(cases: Iterable["Case"]) -> bytes:
    from opcheck.runner.cases.codec import encode
    from opcheck.runner.cases.describe import describe
    from opcheck.spec.ir_version import stamp

    file = BytesIO()
    index, places = [], {}
    for case in cases:
        if case.name in places:
            raise ValueError(f"two cases are named {case.name}")
        stamp(case.model)
        blob = encode(case)
        index.append(describe(case))
        places[case.name] = [file.tell(), len(blob), zlib.crc32(blob)]
        file.write(blob)
    index_offset = file.tell()
    file.write(msgspec.json.encode([index, places]))
    file.write(_TRAILER.pack(index_offset, zlib.crc32(file.getbuffer())))
    return file.getvalue()


def _open(source: Path | bytes) -> BinaryIO:
    return BytesIO(source) if isinstance(source, bytes) else source.open("rb", buffering=0)


def _read(key: str, build: Build, source: Path | bytes) -> Pack:
    with _open(source) as file:
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        index_offset, expected = _TRAILER.unpack(file.read())
        checksum = file.seek(0)
        while chunk := file.read(min(1 << 18, end - file.tell())):
            checksum = zlib.crc32(chunk, checksum)
        if checksum != expected or index_offset >= end:
            raise ValueError("damaged")
        file.seek(index_offset)
        return Pack(key, build, source, *_INDEX.decode(file.read(end - index_offset)))
