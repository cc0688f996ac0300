"""What the runner needs from a suite. Imports nothing heavy, so that listing a cached suite is quick.

To build a suite: `describe.describe` makes a case's description, and `packed.cached_suite` keeps any
iterable of cases on disk.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from opcheck.records import Standing

if TYPE_CHECKING:
    from opcheck.runner.case import Case


UNKNOWN_OP = "?"  # of a case whose model cannot be read


class BadCaseError(Exception):
    """A case cannot be read. The message names the file and the cause."""


@dataclass(frozen=True, slots=True)
class Description:
    """What a case tests. Each field but `name` is the field of `Result` of the same name."""

    name: str
    op: str
    domain: str = ""
    version: int | None = None
    opset: int | None = None
    dtype: str | None = None
    dtypes: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    optional_inputs: list[str] = field(default_factory=list)
    optional_outputs: list[str] = field(default_factory=list)
    expanded: bool = False
    digest: str = ""
    standing: Standing = "official"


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
