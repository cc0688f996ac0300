"""Writes a set of files into a folder that may also hold the user's own."""

import re
from collections import Counter, defaultdict
from hashlib import sha256
from pathlib import Path

from opcheck.support.files import write_text
from opcheck.support.own_files import refuse_to_replace

MANIFEST = ".opcheck-files"  # a line for each file: its name and, if known, a tab and its digest


def write_folder(folder: Path, files: dict[str, str]) -> None:
    """Replaces and removes only files that are as an earlier call wrote them, by the folder's manifest."""
    manifest = folder / MANIFEST
    earlier = set(manifest.read_text(encoding="utf-8").splitlines()) if manifest.is_file() else set()
    digests = defaultdict(set)
    for line in earlier:
        name, _, digest = line.partition("\t")
        digests[folder / name].add(digest)

    def is_ours(path: Path) -> bool:
        return not digests.get(path, set()).isdisjoint(("", _digest(path.read_bytes())))

    for name in files:
        refuse_to_replace(folder / name, is_ours, "a file of the dashboard")
    lines = {f"{name}\t{_digest(text.encode(errors='backslashreplace'))}" for name, text in files.items()}
    # Listed before they are written, so that an interrupted build can be repeated.
    write_text(manifest, _text(earlier | lines))
    for name, text in files.items():
        write_text(folder / name, text)
    for stale in digests.keys() - {folder / name for name in files}:
        if stale.is_file() and stale.resolve().is_relative_to(folder.resolve()) and is_ours(stale):
            stale.unlink()
    write_text(manifest, _text(lines))


def file_names(labels: list[str]) -> list[str]:
    """A distinct name for each label, safe in any file system and URL."""
    seen: Counter[str] = Counter()
    names = []
    for label in labels:
        name = re.sub(r"[^a-z0-9]+", "-", label.lower())[:80].strip("-") or "backend"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def _digest(data: bytes) -> str:
    """A checkout of a published site may have other line ends."""
    return sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _text(lines: set[str]) -> str:
    return "".join(f"{line}\n" for line in sorted(lines))
