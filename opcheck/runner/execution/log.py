"""What a backend prints, kept within bounds."""

import os
import re
from pathlib import Path

MOST_CHARACTERS = 4000  # that a result keeps

_MOST_BYTES = 1 << 20  # that stay in the file while a case runs
_WINDOW = 1 << 15
_GAP = "\n[...]\n"
# The part of a crash's stack dump below the backend, which would crowd out what the backend printed.
_OUR_FRAMES = re.compile(r'  File "[^"]*", line \d+ in (ask|open_backend)\n.*', re.DOTALL)


class Log:
    """The file to which a backend's process appends its output."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("w+b", buffering=0)
        self._earlier = b""

    def trim(self) -> None:
        if self._file.seek(0, os.SEEK_END) > _MOST_BYTES:
            self._drain()

    def take(self) -> str:
        """The start and the end of what was printed since the last call. A panic names its cause first."""
        if not (self._file.seek(0, os.SEEK_END) or self._earlier):
            return ""
        self._drain()
        text, self._earlier = _OUR_FRAMES.sub("", self._earlier.decode(errors="replace")), b""
        half = (MOST_CHARACTERS - len(_GAP)) // 2
        return text if len(text) <= MOST_CHARACTERS else text[:half] + _GAP + text[-half:]

    def close(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def _drain(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        data = self._earlier + self._file.read(_WINDOW)
        if size > _WINDOW:
            self._file.seek(max(_WINDOW, size - _WINDOW))
            data += self._file.read(_WINDOW)
        self._file.truncate(0)
        self._earlier = data[:_WINDOW] + data[_WINDOW:][-_WINDOW:]
