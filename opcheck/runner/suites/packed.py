"""Keeps a built suite in one cache file, from which a case loads without the others.

The file is the encoded cases, then a JSON index, then the index's offset and a checksum of all before it.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from opcheck.runner.cases.description import Description
from opcheck.runner.suites.protocol import index_digest
from opcheck.support.cache import cache_root, source_digest
from opcheck.support.errors import UsageError
from opcheck.support.files import write_bytes

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case

_TRAILER = struct.Struct("<QI")
_description_values = attrgetter(*(field.name for field in fields(Description)))


@dataclass
class PackedSuite:
    name: str
    digest: str
    index: list[Description]
    places: dict[str, list[int]]  # offset, size and checksum of each case
    source: Path | bytes  # the bytes themselves where the cache cannot be written
    reopen: "Callable[[], PackedSuite]" = field(compare=False)
    witnesses: str = ""

    def load(self, name: str) -> "Case":
        """A file that is removed or damaged during a run is built again."""
        from opcheck.runner.cases.codec import decode

        if (blob := self._blob(name)) is None and (again := self.reopen()).digest == self.digest:
            self.places, self.source = again.places, again.source
            blob = self._blob(name)
        if blob is None:
            raise UsageError(f"the cached suite {self.name} changed during the run. Run again.")
        return decode(blob)

    def _blob(self, name: str) -> bytes | None:
        with suppress(OSError), _open(self.source) as file:
            offset, size, checksum = self.places[name]
            file.seek(offset)
            if zlib.crc32(blob := file.read(size)) == checksum:
                return blob
        return None


def cached_suite(name: str, key: str, build: Callable[[], Iterable["Case"]]) -> PackedSuite:
    """The cases that `build` gives, built only if no sound file for `key` is cached.

    `key` is a relative path that names all that the cases depend on, besides opcheck's own source.
    Processes that ask together build once. `build` must survive pickling, as the suite keeps it.
    """
    if suite := find_cached(name, key, build):
        return suite
    path = _path(key)
    with _building(path):
        if suite := find_cached(name, key, build):
            return suite
        data = _pack(build())
        with suppress(OSError):
            write_bytes(path, data)
        return find_cached(name, key, build) or _read(name, data, partial(cached_suite, name, key, build))


def find_cached(name: str, key: str, build: Callable[[], Iterable["Case"]]) -> PackedSuite | None:
    """The cached suite, unless it is missing or damaged."""
    path = _path(key)
    with suppress(OSError):
        os.utime(path)  # the cache drops what was used longest ago
    try:
        return _read(name, path, partial(cached_suite, name, key, build))
    except (OSError, ValueError):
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
    file.write(json.dumps([index_digest(index), list(map(_description_values, index)), places]).encode())
    file.write(_TRAILER.pack(index_offset, zlib.crc32(file.getbuffer())))
    return file.getvalue()


def _open(source: Path | bytes) -> BinaryIO:
    return BytesIO(source) if isinstance(source, bytes) else source.open("rb", buffering=0)


def _read(name: str, source: Path | bytes, reopen: Callable[[], PackedSuite]) -> PackedSuite:
    with _open(source) as file:
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        index_offset, expected = _TRAILER.unpack(file.read())
        checksum = file.seek(0)
        while chunk := file.read(min(1 << 18, end - file.tell())):
            checksum = zlib.crc32(chunk, checksum)
        if checksum != expected or index_offset >= end:
            raise ValueError("damaged")
        file.seek(index_offset)
        digest, rows, places = json.loads(file.read(end - index_offset))
    return PackedSuite(name, digest, [Description(*row) for row in rows], places, source, reopen)
