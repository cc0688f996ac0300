"""The run file: what it holds, and how it is read. Imports nothing heavy, so that `diff` starts fast."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from sys import intern
from typing import Any, Literal, Self, TextIO

import msgspec
from msgspec.structs import force_setattr

from opcheck.statuses import COUNTED, ShownStatus
from opcheck.statuses import Status as Status
from opcheck.support.backend_names import plain_spelling
from opcheck.support.errors import UsageError
from opcheck.support.files import make_folder, open_stream, write_lines

FORMAT = 1

Phase = Literal["load", "prepare", "run", "compare"]  # `load` blames the case, not the backend
Variant = str  # "base", or a name in runner/variants, perhaps of a later release
Standing = Literal["official", "corroborated", "self-only"]

GRAPH_OP = "(graph)"  # the `op` of a case whose nodes are tested together
STAND_IN_NOTE = "expected values on the word of the stand-in"  # in a `note`, before the stand-in's name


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
    lookalikes: list[str] = field(default_factory=list)  # the suite's names that also fit another
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)  # by backend, as the config has them
    options: dict[str, Any] = field(default_factory=dict)  # others of `opcheck run`, if not the default
    interpreters: dict[str, str] = field(default_factory=dict)  # of the backends that `--python` moved
    digests: dict[str, str] = field(default_factory=dict)  # of code that no version or commit stands for
    only: dict[str, dict[Variant, list[str]]] = field(default_factory=dict)  # a rerun's cases, by backend
    format: int = FORMAT


class Culprit(msgspec.Struct, frozen=True, omit_defaults=True):
    """The node of a graph that also goes wrong alone. The fields are those of its own `Result`."""

    op: str
    status: Status
    node: int  # its place in the graph from 0, or that of the node whose body holds it
    domain: str = ""
    version: int | None = None
    dtype: str | None = None
    dtypes: list[str] = []
    attributes: dict[str, Any] = {}
    optional_inputs: list[str] = []
    optional_outputs: list[str] = []
    message: str = ""


class Element(msgspec.Struct, frozen=True, gc=False):
    """The values are text, which holds a NaN, a string or a 64-bit integer as it was."""

    index: list[int]
    expected: str
    actual: str


class Sample(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A little of a wrong output: its worst elements, or else the two shapes or types."""

    where: str  # such as "output Y"
    wrong: int = 0
    elements: int = 0
    worst: list[Element] = []
    expected: str = ""
    actual: str = ""


class OutlineNode(msgspec.Struct, frozen=True, gc=False):
    op: str
    inputs: list[str]  # "" for an optional one that is left out
    outputs: list[str]


class Outline(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Enough of a graph to draw it. Nodes are joined by the names of values."""

    nodes: list[OutlineNode] = []
    types: dict[str, str] = {}  # by value, where known: "float32[2, 3]"
    inputs: list[str] = []
    weights: list[str] = []
    outputs: list[str] = []
    omitted: int = 0  # nodes before these
    operators: list[str] = []  # of all nodes, nested ones too, if there are several


class Result(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One case, in one variant, on one backend.

    A struct, since it decodes four times as fast as a dataclass: copy one with `msgspec.structs.replace`.
    Rows that were read from a file share their lists and dicts, so never change those in place.
    """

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
    dtypes: list[str] = []  # element types of all inputs and outputs, each once
    attributes: dict[str, Any] = {}  # those set away from their default
    optional_inputs: list[str] = []  # those present, by their schema names
    optional_outputs: list[str] = []
    choices: list[str] = []  # what else sets a generated case apart, such as "values=nan"
    expanded: bool = False
    graph_ops: list[str] = []  # of a case of several nodes: each node's operator in order, Constant aside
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
    # What happened to this case in a process that earlier cases had damaged. Its status is from a fresh one.
    damage: str = ""
    flaky: ShownStatus | None = None  # what another try gave, where the two differ; `status` is the worse
    eased: bool = False  # it passes only on its profile's terms, so not towards the score of the spec
    severity: str = ""  # of a wrong answer: a key of `statuses.SEVERITIES`, or one of a later release
    symptom: str = ""  # how it shows, more closely
    sample: Sample | None = None
    size: int | None = None  # elements in the inputs, weights and outputs of a case that did not pass
    outline: Outline | None = None  # of a case that showed a bug
    rewritten: bool | None = None  # whether an optimiser changed the graph; optimiser rows only
    # A graph that went wrong is charged to one of these two, unless opcheck cannot take it apart.
    culprit: Culprit | None = None
    combination: list[str] = []  # the operators, in order, of nodes that go wrong together and not alone


@dataclass(frozen=True)
class Run:
    header: Header
    results: list[Result]
    complete: bool
    path: Path | None = None


NOTHING_JUDGED = "no case was judged"


def is_unloaded(result: Result) -> bool:
    """The backend never saw the case, which is bad or which opcheck failed to make. That is no verdict."""
    return shown_status(result) == "unloaded"


def shown_status(result: Result) -> ShownStatus:
    if result.eased:
        return "eased"
    return "unloaded" if result.phase == "load" and result.status in COUNTED else result.status


def is_verdict(result: Result) -> bool:
    return result.status in COUNTED and result.phase != "load"


def as_charged(result: Result) -> Result:
    """The row of a graph with its culprit's facts and message, as if that node had been the case."""
    if not result.culprit:
        return result
    facts = msgspec.structs.asdict(result.culprit)
    if facts.pop("status") != result.status:
        del facts["message"]
    del facts["node"]
    return msgspec.structs.replace(result, **facts)


def judged_nothing(run: Run) -> bool:
    """One shard of several may well hold nothing to judge; their merge may not."""
    return run.header.shard in (None, "1/1") and not any(map(is_verdict, run.results))


class _Filters(msgspec.Struct):
    ops: list[str] = []
    cases: list[str] = []
    k: list[str] = []
    dtype: list[str] = []
    exclude_ops: list[str] = []
    opset: str = ""
    quick: bool = False


class _Selected(msgspec.Struct):
    """Checks the filters that we know in a header, whose `selection` keeps any others too."""

    selection: _Filters = msgspec.field(default_factory=_Filters)


class _LastLine(msgspec.Struct):
    complete: bool
    results: int


_NOT_FINITE = ("nan", "inf", "-inf")
_encode = json.JSONEncoder(allow_nan=False).encode
_encode_fast = msgspec.json.Encoder().encode
_decode_fast = msgspec.json.Decoder(Result).decode
_DEFAULTS = msgspec.structs.asdict(Result("", "", "", "base", "pass"))
_REQUIRED = {f.name for f in msgspec.structs.fields(Result) if f.required}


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
    try:
        line = msgspec.json.format(_encode_fast(result), indent=0).decode("ascii")
        if "null" not in line:  # which is how msgspec spells NaN and infinity
            return line + "\n"
    except (UnicodeError, TypeError):  # run files are ASCII, and msgspec knows no NumPy number
        pass
    culprit = result.culprit and msgspec.to_builtins(result.culprit)
    values = (msgspec.structs.asdict(result) | {"culprit": culprit}).items()
    row = {name: value for name, value in values if name in _REQUIRED or value != _DEFAULTS[name]}
    row |= {name: msgspec.to_builtins(row[name]) for name in row if isinstance(row[name], msgspec.Struct)}
    return _encode(strict_json(row)) + "\n"


def _last_line(count: int) -> str:
    return _encode({"complete": True, "results": count}) + "\n"


class RunWriter:
    """Streams results to a run file, which reads as incomplete until `finish` is called."""

    def __init__(self, path: Path, header: Header, earlier: list[Result] | None = None) -> None:
        """With `earlier`, it goes on after those results, which the file holds at every moment."""
        self._path = path
        self._count = len(earlier or ())
        if earlier is not None:
            write_run(Run(header, earlier, complete=False), path)  # without a line that was cut short
        with self._writing():
            make_folder(path.parent)
            if earlier is None and path.is_file() and not path.is_symlink():
                path.unlink(missing_ok=True)  # or two runs with one `--out` would write into one file
            self._file = open_stream(path) if earlier is None else path.open("ab")
        with suppress(OSError, AttributeError):  # not every system and file has locks
            os.lockf(self._file.fileno(), os.F_TLOCK, 0)
        if earlier is None:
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
            self._file.write(text.encode())
            self._file.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot write the run file {self._path}: {error.strerror}. Choose another place with --out."
            ) from error


def is_being_written(path: Path) -> bool:
    """By a `RunWriter` in another process."""
    with suppress(OSError, AttributeError), path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False


def write_run(run: Run, path: Path) -> None:
    """Writes a whole run at once: the file is replaced entirely or not at all."""
    last = [_last_line(len(run.results))] if run.complete else []
    write_lines(path, chain([_header_line(run.header)], map(_result_line, run.results), last))


def read_header(path: Path) -> Header:
    with _reading(path) as file:
        return _respelt(_parse_header(file.readline(), path))


def read_run(path: Path) -> Run:
    """Reads a run file. One that was cut short gives the results before the cut, and is not complete."""
    results: list[Result] = []
    promised = None
    share = _Repeats().share
    with _reading(path) as file:
        header = _parse_header(file.readline(), path)
        for number, line in enumerate(file, start=2):
            try:
                results.append(share(_decode_fast(line)))
                continue
            except (ValueError, RecursionError):
                if line.isspace():
                    continue
            try:
                row = _parse_unusual(line)
            except (ValueError, RecursionError) as error:
                if isinstance(error, json.JSONDecodeError) and not file.read().strip():
                    break
                raise UsageError(
                    f"{path}, line {number}: not a result ({_cause(error)}). Restore the file, or run again."
                ) from error
            if isinstance(row, _LastLine):
                promised = row.results
            else:
                results.append(row)
    names = dict(zip(header.backends, _respelt(header).backends, strict=True))
    for row in results if any(old != new for old, new in names.items()) else ():
        force_setattr(row, "backend", names.get(row.backend, row.backend))
    return Run(_respelt(header), results, promised == len(results), path)


def _respelt(header: Header) -> Header:
    """With each backend in its one spelling, unless the run has it in two."""
    names = list(map(plain_spelling, header.backends))
    return replace(header, backends=names) if len(set(names)) == len(names) else header


class _Repeats:
    """Keeps one copy of each text, list and dict that rows repeat, which is most of a large run."""

    def __init__(self) -> None:
        self._lists: dict[tuple[str, ...], list[str]] = {}
        self._attributes: dict[bytes, dict[str, Any]] = {}  # by their JSON, which tells 1 from 1.0

    def share(self, row: Result) -> Result:
        # Spelt out, since a loop over the names takes twice as long.
        put, one_list = force_setattr, self._lists.setdefault
        put(row, "case", intern(row.case))
        put(row, "op", intern(row.op))
        put(row, "backend", intern(row.backend))
        put(row, "digest", intern(row.digest))
        put(row, "dtypes", one_list(tuple(row.dtypes), row.dtypes))
        inputs, outputs, attributes = row.optional_inputs, row.optional_outputs, row.attributes
        put(row, "optional_inputs", one_list(tuple(inputs) if inputs else (), inputs))
        put(row, "optional_outputs", one_list(tuple(outputs) if outputs else (), outputs))
        put(
            row,
            "attributes",
            self._attributes.setdefault(_encode_fast(attributes) if attributes else b"", attributes),
        )
        if row.worst_error == row.worst_ulp == 0:
            put(row, "worst_error", 0.0)
            put(row, "worst_ulp", 0.0)
        put(row, "choices", one_list(tuple(row.choices), row.choices))
        if row.dtype:
            put(row, "dtype", intern(row.dtype))
        if row.domain:
            put(row, "domain", intern(row.domain))
        if row.message:
            put(row, "message", intern(row.message))
        if row.note:
            put(row, "note", intern(row.note))
        if row.stderr:
            put(row, "stderr", intern(row.stderr))
        if row.host_ops is not None:
            put(row, "host_ops", one_list(tuple(row.host_ops), row.host_ops))
        return row


@contextmanager
def _reading(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot read the run file {path}: {error.strerror}.") from error


def _parse_header(line: str, path: Path) -> Header:
    try:
        row = json.loads(line)
        is_newer = row["format"] > FORMAT
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = "its first line is not a run header" if line else "it is empty"
        raise UsageError(f"{path} is not a run file: {cause}. `opcheck run` writes one.") from error
    if is_newer:
        raise UsageError(
            f"{path} is in run format {row['format']}, and this opcheck reads up to {FORMAT}. "
            "Upgrade opcheck to read it."
        )
    try:
        header = msgspec.convert(row, Header)
        _check_time(header.time)
        msgspec.convert(row, _Selected)
    except ValueError as error:
        raise UsageError(
            f"{path}, line 1: not a run header ({_cause(error)}). Restore the file, or run again."
        ) from error
    return header


def _check_time(time: str) -> None:
    try:
        datetime.fromisoformat(time)
    except ValueError:
        raise ValueError(f"time: {time!r} is no ISO 8601 time") from None


def _parse_unusual(line: str) -> Result | _LastLine:
    """What msgspec's decoder declines: the last line, a lone surrogate, an error of "inf", or damage."""
    row = json.loads(line)
    if isinstance(row, dict):
        if "complete" in row:
            return msgspec.convert(row, _LastLine)
        row |= {
            name: float(row[name]) for name in ("worst_error", "worst_ulp") if row.get(name) in _NOT_FINITE
        }
    return msgspec.convert(row, Result)


def _cause(error: Exception) -> str:
    """msgspec's complaint with the field first, as in "domain: expected `str`, got `null`"."""
    what, _, where = str(error).replace("Invalid enum value", "unknown value").partition(" - at `$.")
    return f"{where.rstrip('`')}: {what[0].lower()}{what[1:]}" if where else what
