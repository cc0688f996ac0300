"""What the runner needs from a suite. Imports nothing heavy, so that listing a cached suite is quick.

To build a suite: `describe.describe` makes a case's description, and `packed.cached_suite` keeps any
iterable of cases on disk.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from opcheck.runner.cases.description import Description

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case


class Suite(Protocol):
    """Named cases. A suite goes to worker processes, so it must survive both a fork and pickling."""

    @property
    def name(self) -> str:
        """As `--suite` takes it."""

    @property
    def digest(self) -> str:
        """Changes when the cases do."""

    @property
    def index(self) -> Sequence[Description]:
        """Every case, in a stable order, with distinct names."""

    @property
    def witnesses(self) -> str:
        """The runtimes on this machine that decided some of the standings, if any did."""

    def load(self, name: str) -> "Case":
        """The case, stamped with its lowest IR version. Raises `BadCaseError`."""


def index_digest(index: Iterable[Description]) -> str:
    """A suite's digest, from its cases' names and contents."""
    lines = sorted(f"{case.name}\t{case.digest}\n" for case in index)
    return hashlib.sha256("".join(lines).encode(errors="backslashreplace")).hexdigest()[:16]
