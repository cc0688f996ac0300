"""Writes files so that a crash, a full disk or a second writer never leaves half of one."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from opcheck.errors import UsageError


def make_folder(folder: Path) -> None:
    with suppress(FileExistsError):  # writing into it then gives the clearer "Not a directory"
        folder.mkdir(parents=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file entirely or not at all, and makes its folder. Raises `OSError`."""
    _write_chunks(path, [data])


def _write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    path = path.resolve()  # write through a link rather than over it
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    """`write_bytes` for a file that the user asked for, in UTF-8. Raises `UsageError`."""
    write_lines(path, [text])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """`write_text` for a text too large to hold at once."""
    try:
        _write_chunks(path, (line.encode(errors="backslashreplace") for line in lines))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error


def lock_for(path: Path) -> AbstractContextManager[Any]:
    """Lets one process on this machine at a time work on a path. The lock stays out of the user's folder."""
    from hashlib import sha256
    from tempfile import gettempdir

    from filelock import FileLock

    return FileLock(Path(gettempdir(), f"opcheck-{sha256(bytes(path.resolve())).hexdigest()[:16]}.lock"))
