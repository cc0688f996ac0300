"""The run file: what it holds, and how it is read. Imports nothing heavy, so that `diff` starts fast."""

import gc
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, asdict, dataclass, field, fields
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self, TextIO, get_args

from opcheck.errors import UsageError
from opcheck.files import make_folder, write_text

FORMAT = 1

Status = Literal["pass", "fail", "unsupported", "error", "crash", "timeout", "skipped", "disputed"]
Phase = Literal["load", "prepare", "run", "compare"]  # `load` blames the case, not the backend
Variant = Literal["base", "half", "bfloat16", "double", "constant"]
Standing = Literal["official", "corroborated", "self-only"]

BLAMELESS: tuple[Status, ...] = ("pass", "skipped", "disputed")  # a disputed case is no pass, and no fault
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
    selection: dict[str, Any] = field(
        default_factory=dict
    )  # only the filters given; empty is the whole suite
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
    # Of the node's first input, or else of its first output, after the variant: the case's cell.
    # A value that is no tensor is in no cell, and reads like "seq(float32)".
    dtype: str | None = None
    dtypes: list[str] = field(default_factory=list)  # element types of all inputs and outputs, each once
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
    first_non_finite: str = ""  # the first node to make NaN or infinity from finite inputs


@dataclass(frozen=True)
class Run:
    header: Header
    results: list[Result]
    complete: bool
    path: Path | None = None


_REQUIRED = object()
_DEFAULTS = {
    f.name: f.default_factory()
    if f.default_factory is not MISSING
    else _REQUIRED
    if f.default is MISSING
    else f.default
    for f in fields(Result)
}
_field_values = attrgetter(*_DEFAULTS)
_HEADER_FIELDS = {f.name for f in fields(Header)}
_STATUSES = frozenset(get_args(Status))
_VARIANTS = frozenset(get_args(Variant))
_encode = json.JSONEncoder(allow_nan=False).encode
_decode = json.JSONDecoder().decode


def strict_json(value: Any) -> Any:
    """The value with each NaN and infinity, which JSON lacks, spelt as "nan", "inf" or "-inf"."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _header_line(header: Header) -> str:
    return _encode({"format": header.format, **asdict(header)}) + "\n"


def _result_line(result: Result) -> str:
    pairs = zip(_DEFAULTS.items(), _field_values(result), strict=True)
    row = {name: value for (name, default), value in pairs if value != default}
    try:
        return _encode(row) + "\n"
    except ValueError:
        return _encode(strict_json(row)) + "\n"


def _last_line(count: int) -> str:
    return _encode({"complete": True, "results": count}) + "\n"


class RunWriter:
    """Streams results to a run file, which reads as incomplete until `finish` is called."""

    def __init__(self, path: Path, header: Header) -> None:
        self._path = path
        self._count = 0
        with self._writing():
            make_folder(path.parent)
            if path.is_file() and not path.is_symlink():
                path.unlink(missing_ok=True)  # or two runs with one `--out` would write into one file
            self._file = path.open("w", encoding="utf-8", newline="\n")
        self._write(_header_line(header))

    def add(self, results: Iterable[Result]) -> None:
        lines = [_result_line(result) for result in results]
        self._count += len(lines)
        self._write("".join(lines))

    def finish(self) -> None:
        self._write(_last_line(self._count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # every write was flushed, so this can only repeat a reported error
            self._file.close()

    def _write(self, text: str) -> None:
        with self._writing():
            self._file.write(text)
            self._file.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot write the run file {self._path}: {error.strerror}. Choose another place with --out."
            ) from error


def write_run(run: Run, path: Path) -> None:
    """Writes a whole run at once: the file is replaced entirely or not at all."""
    last = [_last_line(len(run.results))] if run.complete else []
    write_text(path, "".join([_header_line(run.header), *map(_result_line, run.results), *last]))


def read_header(path: Path) -> Header:
    with _reading(path) as file:
        return _parse_header(file.readline(), path)


def read_run(path: Path) -> Run:
    """Reads a run file. One that was cut short gives the results before the cut, and is not complete."""
    results: list[Result] = []
    promised = None
    with _reading(path) as file, _collector_paused():
        header = _parse_header(file.readline(), path)
        for number, line in enumerate(file, start=2):
            try:
                row = _decode(line)
                if "complete" in row:
                    promised = row["results"]
                else:
                    results.append(_parse_result(row))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                if line.isspace():
                    continue
                if isinstance(error, json.JSONDecodeError) and not file.read().strip():
                    break
                raise UsageError(
                    f"{path}, line {number}: not a result ({error}). Restore the file, or run again."
                ) from error
    return Run(header, results, promised == len(results), path)


@contextmanager
def _reading(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot read the run file {path}: {error.strerror}.") from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Results hold no cycles, and scanning them for some would double the time to read a large run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse_header(line: str, path: Path) -> Header:
    try:
        row = _decode(line)
        if row["format"] > FORMAT:
            raise UsageError(
                f"{path} is in run format {row['format']}, and this opcheck reads up to {FORMAT}. "
                "Upgrade opcheck to read it."
            )
        return Header(**{name: value for name, value in row.items() if name in _HEADER_FIELDS})
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = "its first line is not a run header" if line else "it is empty"
        raise UsageError(f"{path} is not a run file: {cause}. `opcheck run` writes one.") from error


def _parse_result(row: dict[str, Any]) -> Result:
    if not row.keys() <= _DEFAULTS.keys():  # a later release may add fields without a new format
        row = {name: value for name, value in row.items() if name in _DEFAULTS}
    for name in ("worst_error", "worst_ulp"):
        if type(row.get(name)) is str:
            row[name] = float(row[name])
    if "profile" in row and row["profile"] is not None:
        row["profile"] = [(name, seconds) for name, seconds in row["profile"]]
    result = Result(**row)
    if result.status not in _STATUSES or result.variant not in _VARIANTS:
        raise ValueError(f"unknown status {result.status!r} or variant {result.variant!r}")
    if not (type(result.case) is type(result.op) is type(result.backend) is type(result.message) is str):
        raise ValueError("case, op, backend and message must be text")
    return result
