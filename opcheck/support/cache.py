"""The folder that holds whatever opcheck can build again: suites, compiled kernels and summaries of runs."""

import math
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from opcheck.support.errors import UsageError
from opcheck.support.files import write_bytes

# Nothing outside these folders is counted or removed, since OPCHECK_CACHE may name a folder with other files.
SECTIONS = ("suites", "kernels", "trend")
DEFAULT_LIMIT_MB = 2048

_DIGEST_BYTES = 32
_CLAIMS = ".running"  # holds an empty file for each command that is using the cache
_LONGEST_COMMAND_SECONDS = 86400  # on another machine, where nothing else tells whether it has ended


@dataclass(frozen=True)
class CachedFile:
    path: str
    size: int
    used: float


def cache_root() -> Path:
    return Path(os.environ.get("OPCHECK_CACHE") or user_cache_path("opcheck"))


@cache
def source_digest() -> str:
    """Of every source and data file of opcheck. It belongs in the key of whatever opcheck's code computes."""
    return tree_digest(Path(__file__).parents[1])


def tree_digest(package: Path) -> str:
    digest = sha256()
    for folder, folders, names in os.walk(package):
        # Only a wheel has the templates here, and they make nothing that is cached.
        folders[:] = sorted(set(folders) - {"__pycache__", "templates"})
        place = Path(folder).relative_to(package).as_posix()
        for name in sorted(name for name in names if not name.startswith(".")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  pathlib is slower
                data = file.read()
            digest.update(f"{place}/{name} {len(data)}\n".encode())
            digest.update(data)
    return digest.hexdigest()[:16]


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("OPCHECK_CACHE_MB", "").strip() or str(DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise UsageError(f"OPCHECK_CACHE_MB is {text!r}, and must be a whole number of megabytes.")
    return int(text) << 20


def cached_files(section: str) -> list[CachedFile]:
    found = []
    for folder, _, names in os.walk(cache_root() / section):
        for name in names:
            path = Path(folder, name)
            with suppress(OSError):  # another process has just removed it
                status = path.lstat()
                found.append(CachedFile(str(path), status.st_size, max(status.st_atime, status.st_mtime)))
    return found


def cached_bytes(section: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, kept under a key that holds all it depends on. A damaged entry is built again."""
    name = sha256(key.encode()).hexdigest()
    path = cache_root() / section / name[:40]
    with suppress(OSError):
        stored = path.read_bytes()
        data = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == sha256(name.encode() + data).digest():
            return data
    data = build()
    with suppress(OSError):  # a full or read-only cache costs only time
        write_bytes(path, sha256(name.encode() + data).digest() + data)
    return data


@contextmanager
def using_cache() -> Iterator[None]:
    """Keeps other processes from removing the suites that this one reads, and trims the cache afterwards."""
    cache_limit()  # so that a wrong limit is refused before the work
    claim = cache_root() / _CLAIMS / f"{os.getpid()}@{platform.node()}"
    with suppress(OSError):
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            claim.unlink()
        trim_cache()


def trim_cache() -> None:
    """Removes the files used longest ago until the cache is within its limit."""
    limit, marker = cache_limit(), cache_root() / ".trimmed"
    state = f"{limit} {_last_change()}"
    with suppress(OSError):
        if marker.read_bytes() == state.encode():  # sizing a full cache takes longer than a short run
            return
    files = [(file, section) for section in SECTIONS for file in cached_files(section)]
    excess = sum(file.size for file, _ in files) - limit
    with suppress(OSError):
        if excess <= 0:
            marker.write_bytes(state.encode())
            return
        claimed_since = _oldest_claim()
        for file, section in sorted(files, key=lambda pair: pair[0].used):
            if excess > 0 and not _is_claimed(file, section, claimed_since):
                Path(file.path).unlink(missing_ok=True)
                excess -= file.size


def _is_claimed(file: CachedFile, section: str, since: float) -> bool:
    return section == "suites" and file.used >= since  # only a suite is read again after it was opened


def _last_change() -> int:
    """When a file was last added or removed. Kernels are many, and lie in one folder."""
    root, latest = cache_root(), 0
    nested = [Path(folder) for folder, _, _ in os.walk(root / "suites")]
    for folder in [root / name for name in SECTIONS] + nested:
        with suppress(OSError):
            latest = max(latest, folder.stat().st_mtime_ns)
    return latest


def _oldest_claim() -> float:
    """When the earliest of the commands that still use the cache began."""
    import psutil

    starts = [math.inf]
    for claim in (cache_root() / _CLAIMS).glob("*@*"):
        pid, _, host = claim.name.partition("@")
        with suppress(OSError, ValueError):
            start = claim.stat().st_mtime
            recent = time.time() - start < _LONGEST_COMMAND_SECONDS
            if psutil.pid_exists(int(pid)) if host == platform.node() else recent:
                starts.append(start)
            else:
                claim.unlink()
    return min(starts)


def clear_cache() -> tuple[int, int]:
    """The bytes freed, and those of the suites that stay because a running command may be reading them."""
    freed = kept = 0
    claimed_since = _oldest_claim()
    for section in SECTIONS:
        for file in cached_files(section):
            if _is_claimed(file, section, claimed_since):
                kept += file.size
                continue
            try:
                Path(file.path).unlink(missing_ok=True)
            except OSError as error:
                raise UsageError(f"cannot remove {error.filename}: {error.strerror}.") from error
            freed += file.size
    return freed, kept
