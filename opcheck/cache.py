"""The folder that holds whatever opcheck can build again: suites, compiled kernels and summaries of runs."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from opcheck.errors import UsageError

# Nothing outside these folders is counted or removed, since OPCHECK_CACHE may name a folder with other files.
SECTIONS = ("suites", "kernels", "trend")
DEFAULT_LIMIT_MB = 2048

_IN_USE_SECONDS = 3600  # a file used this recently may belong to a run that is still going
_TRIM_EVERY_SECONDS = 600


@dataclass(frozen=True)
class CachedFile:
    path: str
    size: int
    used: float


def cache_root() -> Path:
    return Path(os.environ.get("OPCHECK_CACHE") or user_cache_path("opcheck"))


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


def trim_cache() -> None:
    """Removes the files used longest ago until the cache is within its limit.

    Walking a full cache takes longer than a short run, so runs in quick succession do it once.
    """
    limit, now, marker = cache_limit(), time.time(), cache_root() / ".trimmed"
    with suppress(OSError):
        if now - marker.stat().st_mtime < _TRIM_EVERY_SECONDS and marker.read_text() == str(limit):
            return
    files = sorted((file for section in SECTIONS for file in cached_files(section)), key=lambda f: f.used)
    excess = sum(file.size for file in files) - limit
    with suppress(OSError):
        for file in files:
            if excess <= 0 or now - file.used < _IN_USE_SECONDS:
                break
            Path(file.path).unlink(missing_ok=True)
            excess -= file.size
        marker.write_text(str(limit))


def clear_cache() -> int:
    """Returns the number of bytes freed."""
    files = [file for section in SECTIONS for file in cached_files(section)]
    try:
        for file in files:
            Path(file.path).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot remove {error.filename}: {error.strerror}.") from error
    return sum(file.size for file in files)
