"""Case names as people write them: in any letter case, as the stock runner spells them, or as globs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

_STOCK_AFFIXES = re.compile(r"^.*::|_(cpu|cuda)$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")
_NOT_LITERAL = re.compile(r"[*?]|\[.*\]", re.DOTALL)
_NEEDS_ESCAPE = re.compile(r"[\x00-\x1f\ufeff\ud800-\udfff]|\\(?=u[0-9a-f]{4})")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_FRAGMENT = 4  # characters


def without_stock_affixes(name: str) -> str:
    return _STOCK_AFFIXES.sub("", name)


def is_glob(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def as_pattern(text: str) -> str:
    """What a typed name or glob is compared with names in lower case by."""
    return without_stock_affixes(text.strip()).lower()


def reads_as_itself(name: str) -> bool:
    """Whether a name, when typed, fits no other, letter case aside."""
    return as_pattern(name) == name.lower() and not is_glob(name)


def escaped(name: str) -> str:
    """One line of valid UTF-8, which `unescaped` turns back. A folder's name need be neither."""
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", name)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


class Globs:
    """Globs, each filed under its rarest fragment, so that a name is tried against few of them."""

    def __init__(self, globs: Iterable[str]) -> None:
        fragments = {glob: _literal_fragments(glob) for glob in globs}
        uses = Counter(fragment for own in fragments.values() for fragment in own)
        self._filed: dict[str, list[str]] = defaultdict(list)
        for glob, own in fragments.items():
            self._filed[min(own, key=lambda part: (uses[part], -len(part)), default="")].append(glob)
        self._lengths = set(map(len, self._filed))

    def fitting(self, name: str) -> list[str]:
        held = {name[i : i + length] for length in self._lengths for i in range(len(name) - length + 1)}
        return [glob for part in held for glob in self._filed.get(part, ()) if fnmatchcase(name, glob)]


def _literal_fragments(glob: str) -> set[str]:
    """Each of these is in every name that the glob fits."""
    return {
        piece[start : start + _FRAGMENT]
        for piece in filter(None, _NOT_LITERAL.split(glob))
        for start in range(max(1, len(piece) - _FRAGMENT + 1))
    }


def lookalikes(names: Collection[str]) -> list[str]:
    """Those of a suite's names that, when typed, also fit another."""
    spellings = Counter(name.lower() for name in names)
    patterns = {name: as_pattern(name) for name in names if not reads_as_itself(name)}
    globs = Globs(filter(is_glob, patterns.values()))
    in_use = {glob for name in spellings for glob in globs.fitting(name)} if patterns else set()
    found = {name for name in names if spellings[name.lower()] > 1}
    for name, pattern in patterns.items():
        readings = {pattern, name.strip().lower()} - {name.lower()}
        if pattern in in_use or any(reading in spellings for reading in readings):
            found.add(name)
    return sorted(found)
