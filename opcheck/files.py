"""Writes files so that a crash, a full disk or a second writer never leaves half of one."""

import os
from contextlib import suppress
from pathlib import Path

from opcheck.errors import UsageError


def make_folder(folder: Path) -> None:
    with suppress(FileExistsError):  # writing into it then gives the clearer "Not a directory"
        folder.mkdir(parents=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file entirely or not at all, and makes its folder. Raises `OSError`."""
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        path.write_bytes(data)
        return
    path = path.resolve()  # write through a link rather than over it
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(data)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    """`write_bytes` for a file that the user asked for, in UTF-8. Raises `UsageError`."""
    try:
        write_bytes(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error
