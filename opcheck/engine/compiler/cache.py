"""Compiled modules on disk, named by everything that went into them."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from opcheck.cache import cache_root
from opcheck.files import write_bytes

_DIGEST_BYTES = 32


def compiled(toolchain: str, source: str, build: Callable[[], bytes]) -> bytes:
    """`toolchain` names the compiler, its flags and the hardware. A damaged entry is built again."""
    key = sha256(f"{toolchain}\0{source}".encode()).hexdigest()
    path = cache_root() / "kernels" / key[:40]
    with suppress(OSError):
        stored = path.read_bytes()
        binary = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == sha256(key.encode() + binary).digest():
            return binary
    binary = build()
    with suppress(OSError):  # a full or read-only cache costs only time
        write_bytes(path, sha256(key.encode() + binary).digest() + binary)
    return binary
