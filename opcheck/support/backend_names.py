"""The one spelling of a backend that can be written in several ways."""

from pathlib import PurePosixPath


def plain_spelling(backend: str) -> str:
    """`py:./a.py` is `py:a.py`. A `..` stays, since a link may lead elsewhere."""
    kind, _, target = backend.partition(":")
    path, colon, attribute = target.partition(":")
    if kind not in ("py", "rewrite") or not path.endswith(".py"):
        return backend
    return f"{kind}:{PurePosixPath(path)}{colon}{attribute}"
