"""Compiled modules on disk, named by everything that went into them."""

from collections.abc import Callable

from opcheck.support.cache import cached_bytes


def compiled(toolchain: str, source: str, build: Callable[[], bytes]) -> bytes:
    """`toolchain` names the compiler, its flags and the hardware."""
    return cached_bytes("kernels", f"{toolchain}\0{source}", build)
