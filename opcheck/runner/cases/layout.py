"""The standard case layout: model.onnx, test_data_set_N/{input,output}_K.pb and an optional data.json."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any, get_args

import numpy as np
from google.protobuf import json_format
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from opcheck.records import Standing
from opcheck.runner.cases import values
from opcheck.runner.cases.case import Case, DataSet, Value, fed_inputs
from opcheck.runner.cases.codec import case_digest, full_allowances, with_expectation
from opcheck.runner.cases.description import BadCaseError, Kind
from opcheck.runner.cases.model_file import load_external_data, parse_model, refuse_placeholder
from opcheck.runner.cases.sources import Tree
from opcheck.spec import dtypes
from opcheck.spec.ir_version import stamp
from opcheck.spec.schemas import canonical_domain
from opcheck.support.errors import did_you_mean

MODEL = "model.onnx"
SETTINGS = "data.json"
DATA_SET = re.compile(r"test_data_set_(\d+)")

_DATA_FILE = re.compile(DATA_SET.pattern + r"/(input|output|allowance)_(\d+)\.pb")
_RARE_FIELDS = ("undecided", "retypable", "unmade")  # in data.json only where they are not the default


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
    settings |= {key: getattr(case, key) for key in _RARE_FIELDS if getattr(case, key) != getattr(Case, key)}
    if case.kind in ("graph", "model"):
        settings["case_kind"] = case.kind
    if digest:
        settings["digests"] = {with_expectation(case_digest(case), case): digest}
    if case.subject is not None:
        settings |= {
            "expanded": case.expanded,
            "node_opset": case.subject_opset,
            "node": json_format.MessageToDict(case.subject),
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
    if not numbered and not settings.get("unmade"):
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

    def open_data(location: str) -> BytesIO:
        if (path := PurePosixPath(location)).is_absolute() or ".." in path.parts:
            raise ValueError("it is outside the case's folder")
        return BytesIO(tree.read(place, str(path), confined=True))

    with _blaming(f"{_shown(tree, place)}/{MODEL}"):
        model = parse_model(data := tree.read(place, MODEL))
        _check_operator_names(model)
        if b"location" in data:
            load_external_data(model, open_data)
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
    for key, known in (("standing", get_args(Standing)), ("case_kind", get_args(Kind))):
        if settings.get(key, known[0]) not in known:
            raise ValueError(f"{key} must be one of {', '.join(known)}")
    fields = {key: settings[key] for key in ("rtol", "atol", "standing", *_RARE_FIELDS) if key in settings}
    fields["retypable"] = settings.get("retypable") is not False
    fields["kind"] = settings.get("case_kind", "node")
    if isinstance(settings.get("node"), dict):
        fields["subject"] = json_format.ParseDict(settings["node"], NodeProto())
        fields["subject_opset"] = int(str(settings.get("node_opset") or 0)) or None
        fields["kind"] = "expanded" if settings.get("expanded") else fields["kind"]
    return fields
