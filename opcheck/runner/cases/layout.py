"""The standard case layout: model.onnx, test_data_set_N/{input,output}_K.pb and an optional data.json."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, get_args

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from opcheck.records import Standing
from opcheck.runner.cases import values
from opcheck.runner.cases.case import Case, DataSet, Value, fed_inputs
from opcheck.runner.cases.codec import case_digest, full_allowances, with_expectation
from opcheck.runner.cases.description import BadCaseError
from opcheck.runner.cases.sources import Tree
from opcheck.spec import dtypes
from opcheck.spec.ir_version import stamp
from opcheck.spec.schemas import canonical_domain
from opcheck.support.errors import did_you_mean

MODEL = "model.onnx"
SETTINGS = "data.json"
DATA_SET = re.compile(r"test_data_set_(\d+)")
MAX_NESTING = 30  # subgraphs; protobuf refuses to parse much deeper

_DATA_FILE = re.compile(DATA_SET.pattern + r"/(input|output|allowance)_(\d+)\.pb")


def write_case(case: Case, folder: Path) -> None:
    """Writes a case into `folder`, which is made if need be."""
    write_files(case_files(case), folder)


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def case_files(case: Case, digest: str = "") -> dict[str, bytes]:
    """The contents of the case's files, by their paths inside its folder.

    The case keeps a `digest` that is given for as long as nobody edits its graph, data or tolerances.
    """
    graph = case.model.graph
    settings: dict[str, Any] = {"rtol": case.rtol, "atol": case.atol, "standing": case.standing}
    if case.undecided:
        settings["undecided"] = case.undecided
    if not case.retypable:
        settings["retypable"] = False
    if digest:
        settings["digests"] = {with_expectation(case_digest(case), case): digest}
    if case.node is not None:
        settings |= {
            "expanded": case.expanded,
            "node_opset": case.node_opset,
            "node": json_format.MessageToDict(case.node),
        }
    files = {MODEL: case.model.SerializeToString(), SETTINGS: json.dumps(settings, indent=1).encode() + b"\n"}
    for number, data_set in enumerate(case.data_sets):
        groups = [
            ("input", data_set.inputs, fed_inputs(graph)),
            ("output", data_set.outputs, list(graph.output)),
        ]
        if allowances := full_allowances(data_set):
            groups.append(("allowance", allowances, _allowance_infos(graph.output, data_set.outputs)))
        for role, items, infos in groups:
            for k, (item, info) in enumerate(zip(items, infos, strict=True)):
                files[f"test_data_set_{number}/{role}_{k}.pb"] = values.to_bytes(item, info.type, info.name)
    return files


def _allowance_infos(infos: Sequence[ValueInfoProto], outputs: list[Value]) -> list[ValueInfoProto]:
    def nested_like(value: Value) -> TypeProto:
        if isinstance(value, list):
            return helper.make_sequence_type_proto(nested_like(max(value, key=depth, default=None)))
        return helper.make_tensor_type_proto(TensorProto.DOUBLE, None)

    def depth(value: Value) -> int:
        return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0

    return [helper.make_value_info(i.name, nested_like(o)) for i, o in zip(infos, outputs, strict=True)]


def read_case(name: str, tree: Tree, place: str, files: Sequence[str]) -> Case:
    """Reads the case that is made of `files`, in the tree's folder `place`. Raises `BadCaseError`."""
    folder, read = _shown(tree, place), partial(tree.read, place)
    model = read_model(tree, place)
    with _blaming(f"{folder}/{SETTINGS}"):
        settings = _parse_settings(read(SETTINGS)) if SETTINGS in files else {}
    numbered: dict[int, dict[str, dict[int, str]]] = {}
    for file in files:
        if match := _DATA_FILE.fullmatch(file):
            numbered.setdefault(int(match[1]), {}).setdefault(match[2], {})[int(match[3])] = file
    if not numbered:
        raise BadCaseError(f"{folder}: no expected output. Add test_data_set_0/output_0.pb.")

    def group(number: int, role: str, infos: Sequence[ValueInfoProto]) -> list[Any]:
        present = numbered[number].get(role, {})
        return _read_values(folder, f"test_data_set_{number}/{role}", present, infos, read)

    data_sets = []
    for number in sorted(numbered):
        inputs = group(number, "input", fed_inputs(model.graph))
        outputs = group(number, "output", model.graph.output)
        allowances = None
        if "allowance" in numbered[number]:
            allowances = group(number, "allowance", _allowance_infos(model.graph.output, outputs))
            with _blaming(f"{folder}/test_data_set_{number}"):
                _check_allowance(allowances, outputs)
        data_sets.append(DataSet(inputs, outputs, allowances))
    return Case(name, model, data_sets, **settings)


def stored_digest(content: str, tree: Tree, place: str, files: Sequence[str]) -> str:
    """The digest of a case that was read: the one that it was exported with, or else that of its content."""
    with _blaming(f"{_shown(tree, place)}/{SETTINGS}"):
        exported = json.loads(tree.read(place, SETTINGS)).get("digests") if SETTINGS in files else None
    return str(exported.get(content, content)) if isinstance(exported, dict) else content


def _shown(tree: Tree, place: str) -> str:
    """Relative to the suite, so that a message is the same on every machine."""
    return place or tree.root.name


def read_model(tree: Tree, place: str) -> ModelProto:
    """The folder's model, with its external data inside it and its lowest IR version."""
    with _blaming(f"{_shown(tree, place)}/{MODEL}"):
        data = refuse_placeholder(tree.read(place, MODEL))
        try:
            model = ModelProto.FromString(data)
        except DecodeError as error:
            raise ValueError(
                f"not an ONNX model: cut short, another kind of file, or nested over {MAX_NESTING} graphs"
            ) from error
        if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
            raise ValueError("the model has no graph output or no opset: it may be cut short")
        _check_operator_names(model)
        if b"location" in data:
            for tensor in external_tensors(model):
                _load_external(tensor, partial(tree.read, place, confined=True))
        stamp(model)
    return model


def _check_operator_names(model: ModelProto) -> None:
    """Protobuf hands over bytes where a name is not UTF-8, and parses a file that is cut between fields."""
    names: list[Any] = [entry.domain for entry in model.opset_import]
    for node in model.graph.node:
        names += [node.op_type, node.domain, *(attribute.name for attribute in node.attribute)]
    if damaged := [name for name in names if isinstance(name, bytes)]:
        raise ValueError(f"the model is damaged: the name {damaged[0]!r} is not UTF-8 text")
    imported = {"", *(canonical_domain(entry.domain) for entry in model.opset_import)}
    if missing := {canonical_domain(node.domain) for node in model.graph.node} - imported:
        raise ValueError(f"the model has no opset for domain {min(missing)}: it may be cut short")


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadCaseError(f"{path}: {error.strerror or error}") from error
    except (ValueError, json_format.ParseError, RecursionError) as error:
        raise BadCaseError(f"{path}: {error}") from error
    except MemoryError as error:
        raise BadCaseError(f"{path}: too large for the memory available") from error


def refuse_placeholder(data: bytes) -> bytes:
    if not data:
        raise ValueError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def _read_values(
    folder: str,
    stem: str,
    present: Mapping[int, str],
    infos: Sequence[ValueInfoProto],
    read: Callable[[str], bytes],
) -> list[Value]:
    role = "input" if stem.endswith("input") else "output"
    if extra := [present[k] for k in sorted(present) if k >= len(infos)]:
        raise BadCaseError(f"{folder}/{extra[0]}: one file too many, as the model has {len(infos)} {role}(s)")
    found = []
    for k, info in enumerate(infos):
        if k not in present:
            raise BadCaseError(f"{folder}/{stem}_{k}.pb: missing. The model's {role} {info.name} needs it.")
        with _blaming(f"{folder}/{present[k]}"):
            found.append(values.from_bytes(refuse_placeholder(read(present[k])), info.type))
            _check_type(found[-1], info.type, info.name)
    return found


def _check_type(value: Value, declared: TypeProto, name: str) -> None:
    """A file that contradicts its graph would fail every backend."""
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if isinstance(value, list):
        for item in value:
            _check_type(item, declared.sequence_type.elem_type, name)
    elif isinstance(value, np.ndarray):
        tensor, dtype = declared.tensor_type, dtypes.from_numpy(value.dtype)
        if tensor.elem_type not in (dtype.code, TensorProto.UNDEFINED):
            raise ValueError(f"holds {dtype}, but the model declares {name} as {values.type_name(declared)}")


def _check_allowance(allowance: Any, value: Value) -> None:
    if not isinstance(value, list):
        if allowance.shape:
            np.broadcast_to(allowance, np.shape(value))  # type: ignore[arg-type]
        return
    if len(allowance) != len(value):
        raise ValueError("an allowance and its output are sequences of different lengths")
    for part, item in zip(allowance, value, strict=True):
        _check_allowance(part, item)


def _parse_settings(data: bytes) -> dict[str, Any]:
    """Fields of `Case`."""
    settings = json.loads(refuse_placeholder(data))
    if not isinstance(settings, dict):
        raise ValueError('not a JSON object such as {"rtol": 0.001, "atol": 1e-7}')
    for key in settings:
        # Other tools keep their own keys here, so only a near miss is a mistake.
        if key not in ("rtol", "atol") and (hint := did_you_mean(key, ("rtol", "atol"))):
            raise ValueError(f"unknown key {key!r}.{hint}")
    for key in ("rtol", "atol"):
        number = settings.get(key, 0)
        if type(number) not in (int, float) or not 0 <= number < math.inf:
            raise ValueError(f"{key} is {number!r}, and must be a finite number of at least 0")
    if settings.get("standing", "official") not in get_args(Standing):
        raise ValueError(f"standing must be one of {', '.join(get_args(Standing))}")
    fields = {key: settings[key] for key in ("rtol", "atol", "standing", "undecided") if key in settings}
    fields["retypable"] = settings.get("retypable") is not False
    if isinstance(settings.get("node"), dict):
        fields["node"] = json_format.ParseDict(settings["node"], NodeProto())
        fields["expanded"] = bool(settings.get("expanded"))
        fields["node_opset"] = int(str(settings.get("node_opset") or 0)) or None
    return fields


def external_tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from external_tensors(part)


def _load_external(tensor: TensorProto, read: Callable[[str], bytes]) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePosixPath(entries.get("location", "").replace("\\", "/"))
    try:
        if location.is_absolute() or ".." in location.parts:
            raise ValueError("it is outside the case's folder")
        data = refuse_placeholder(read(str(location)))
        start = int(entries.get("offset", 0))
        end = start + int(entries["length"]) if "length" in entries else len(data)
        if not 0 <= start <= end <= len(data):
            raise ValueError(f"it has {len(data)} bytes, and the tensor needs bytes {start} to {end}")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"external data {location} of tensor {tensor.name}: {cause}") from error
    tensor.raw_data = data[start:end]
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
