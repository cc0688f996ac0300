"""The form of a case's digest, and what two digests say about each other.

A digest begins with a hash of the graph, the inputs and the stated tolerances. Where the expected values are
a user's files, `-` and a hash of those follow. Computed ones do not count, as their last bits follow the CPU.
"""

import hashlib

LENGTH = 20  # of the first hash

_LENGTH_IN_FIRST_RELEASE = 16  # those hashed the expected values too, in every suite


def of_first_release(digest: str) -> bool:
    return len(digest) == _LENGTH_IN_FIRST_RELEASE


def covers_files(digest: str) -> bool:
    return "-" in digest


def content_changed(old: str, new: str, *, same_suite: bool) -> bool:
    """Whether the digests show that the case is another one now. Two of unlike kinds show nothing."""
    if old == new or not (old and new) or of_first_release(old) != of_first_release(new):
        return False
    # A wheel has files for the values that the installed onnx computes.
    return same_suite or not (old.startswith(f"{new}-") or new.startswith(f"{old}-"))


def digest_of(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
