"""The run file: what it holds, and how it is read. Imports nothing heavy, so that `diff` starts fast."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

FORMAT = 1

Status = Literal["pass", "fail", "unsupported", "error", "crash", "timeout", "skipped", "disputed"]
Phase = Literal["load", "prepare", "run", "compare"]  # `load` blames the case, not the backend
Variant = Literal["base", "half", "bfloat16", "double", "constant"]
Standing = Literal["official", "corroborated", "self-only"]

VARIANT_FLAGS: dict[Variant, str] = {
    "half": "--float_as_half",
    "bfloat16": "--float_as_bfloat16",
    "double": "--float_as_double",
    "constant": "--input_as_constant",
}


@dataclass(frozen=True, slots=True)
class Header:
    """The first line of a run file."""

    id: str  # the file's stem when stored under results/runs
    time: str  # ISO 8601, UTC
    suite: str  # as `--suite` takes it
    suite_digest: str
    backends: list[str]
    variants: list[Variant]
    selection: dict[str, Any] = field(default_factory=dict)  # only the filters given; empty is the whole suite
    seed: int | None = None  # of a generated suite
    shard: str | None = None  # "I/N"
    commit: str | None = None
    dirty: bool = False
    versions: dict[str, str] = field(default_factory=dict)  # package or tool to version
    hardware: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT


@dataclass(frozen=True, slots=True)
class Result:
    """One case, in one variant, on one backend."""

    case: str
    op: str  # the operator under test; for an expanded case, the operator that it expands
    backend: str
    variant: Variant
    status: Status
    domain: str = ""
    version: int | None = None  # the schema's since_version
    opset: int | None = None
    dtype: str | None = None  # of the node's first input, or else of its first output: the case's cell
    dtypes: list[str] = field(default_factory=list)  # of all inputs and outputs, after the variant
    attributes: dict[str, Any] = field(default_factory=dict)  # those set away from their default
    optional_inputs: list[str] = field(default_factory=list)  # those present, by their schema names
    optional_outputs: list[str] = field(default_factory=list)
    expanded: bool = False
    digest: str = ""  # of the base case's content
    standing: Standing = "official"
    phase: Phase | None = None  # where a case that did not pass stopped
    message: str = ""
    note: str = ""  # how the case was judged, if not by its expected values
    stderr: str = ""
    worst_error: float | None = None  # absolute
    worst_ulp: float | None = None
    seconds: float = 0.0
    kernels: int | None = None  # launches; engine rows only
    host_ops: list[str] | None = None  # operators computed off the target; engine rows only
    profile: list[tuple[str, float]] | None = None  # seconds per node or kernel


@dataclass(frozen=True)
class Run:
    header: Header
    results: list[Result]
    complete: bool
    path: Path | None = None
