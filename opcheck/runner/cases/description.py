"""What a case tests. Imports nothing heavy, so that listing a cached suite is quick."""

from dataclasses import dataclass, field
from typing import Any

from opcheck.records import Standing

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
