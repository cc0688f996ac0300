"""A suite, and what its module tells the registry. Imports nothing heavy, so that listing is quick."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case
    from opcheck.runner.cases.description import Description

DEFAULT_SEED = 0
MODEL_PREFIX = "model:"


@dataclass(frozen=True)
class Suite:
    """Named cases. `load` goes to worker processes, so it must survive both a fork and pickling."""

    name: str  # as `--suite` takes it
    digest: str  # changes when the cases do
    index: Sequence["Description"]  # every case, in a stable order, with distinct names
    load: Callable[[str], "Case"]  # stamped with its lowest IR version; raises `BadCaseError`
    witnesses: str = ""  # the runtimes on this machine that decided some of the standings
    # For the reducer: forms with fewer options, of one of its cases or of a form that this gave before.
    plainer: Callable[["Case"], Iterator["Case"]] | None = None
    fuller: str = ""  # the suite to suggest when this one has no case of an operator


@dataclass(frozen=True)
class Wanted:
    """What a suite is opened for."""

    name: str
    ops: Collection[str] | None  # it may leave out the cases that none of these selects
    seed: int
    jobs: int
    left_out: Collection[str] = ()  # shipped domains whose cases nobody wants


@dataclass(frozen=True)
class Source:
    """Each suite's module has one, named `SOURCE`."""

    open: Callable[[Wanted], Suite]
    seeded: bool = False
    # From a case's name, an operator that selects it, if the name tells. Only a suite with this gets `ops`.
    operator_of: Callable[[str], str | None] | None = None


def index_digest(index: Iterable["Description"]) -> str:
    """A suite's digest, from its cases' names and contents."""
    import hashlib

    lines = sorted(f"{case.name}\t{case.digest}\n" for case in index)
    return hashlib.sha256("".join(lines).encode(errors="backslashreplace")).hexdigest()[:16]
