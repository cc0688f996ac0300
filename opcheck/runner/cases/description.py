"""What a case tests. Imports nothing heavy, so that listing a cached suite is quick."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from opcheck.records import GRAPH_OP as GRAPH_OP
from opcheck.records import Result, Standing

UNKNOWN_OP = "?"  # of a case whose model cannot be read
WHOLE = "whole_model"  # the name of the case that is a user's model
AS_SAVED = "whole_model_as_saved"  # the user's own file, where the case above had to change it

# What a case tests: one node, the function body of one, several nodes together, or a user's whole model.
Kind = Literal["node", "expanded", "graph", "model"]


class BadCaseError(Exception):
    """A case cannot be read. The message names the file and the cause."""


@dataclass(frozen=True, slots=True)
class Description:
    """What a case tests. Each of `RESULT_FIELDS` is the field of `Result` of the same name."""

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
    choices: list[str] = field(default_factory=list)
    expanded: bool = False
    graph_ops: list[str] = field(default_factory=list)
    digest: str = ""
    standing: Standing = "official"
    contains: tuple[tuple[str, str], ...] = ()  # domain and name of each operator that selects a graph
    quick: bool = False

    def facts(self) -> dict[str, Any]:
        """As `list --json` and a manifest give them."""
        return {name: getattr(self, name) for name in ("name", *RESULT_FIELDS)}


RESULT_FIELDS = [f.name for f in fields(Description) if f.name not in ("name", "contains", "quick")]


def kind_of(result: Result) -> Kind:
    """A run file has no field for it."""
    if result.op == GRAPH_OP:
        return "model" if result.case.startswith(WHOLE) else "graph"
    return "expanded" if result.expanded else "node"
