"""A case as bytes: a JSON outline followed by raw buffers. Caches store it, and digests hash it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import fields
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runs import digests
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.kit import as_array

_PLAIN_FIELDS = [field.name for field in fields(Case) if field.name not in ("model", "data_sets", "subject")]

_FEW_ELEMENTS = 1 << 12
_NOT_CONTENT: Any = [
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
    "metadata_props",
]


def case_digest(case: Case) -> str:
    """Hashes the graph, inputs and tolerances: not the expected values, name, IR version or producer."""
    model = ModelProto()
    model.CopyFrom(case.model)
    for name in _NOT_CONTENT:
        model.ClearField(name)
    model.graph.ClearField("name")
    buffers = [np.frombuffer(model.SerializeToString(deterministic=True), np.uint8)]
    inputs = [_outline(data_set.inputs, buffers) for data_set in case.data_sets]
    return _hash([float(case.rtol), float(case.atol), inputs], buffers)


def with_expectation(digest: str, case: Case) -> str:
    """The case's digest, extended to cover its expected values and allowances."""
    buffers: list[Array] = []
    expected = [_outline([d.outputs, full_allowances(d)], buffers) for d in case.data_sets]
    return f"{digest}-{_hash(expected, buffers)[:12]}"


def _hash(outline: Any, buffers: list[Array]) -> str:
    digest = hashlib.sha256()
    for chunk in _chunks(outline, buffers):
        digest.update(chunk)
    return digest.hexdigest()[: digests.LENGTH]


def full_allowances(data_set: DataSet) -> list[Value] | None:
    """The allowances in one spelling: float64, nested like the outputs, with a zero for equality."""

    def full(value: Value, allowance: Allowance) -> Value:
        if isinstance(value, list):
            parts = allowance if isinstance(allowance, list) else [allowance] * len(value)
            return [full(item, part) for item, part in zip(value, parts, strict=True)]
        return np.asarray(0 if allowance is None else allowance, np.float64)

    if data_set.allowances is None:
        return None
    return [full(*pair) for pair in zip(data_set.outputs, data_set.allowances, strict=True)]


def encode(case: Case) -> bytes:
    return b"".join(_encoded(case))


def decode(blob: bytes) -> Case:
    """The case that `encode` wrote. Its arrays are read-only. Raises `ValueError`."""
    case: Case = _read(BytesIO(blob))
    return case


def store(item: Case | Sequence[Value], path: Path) -> None:
    """`encode` for what is large: it copies no more than one tensor at a time."""
    with path.open("wb") as file:
        file.writelines(_encoded(item))


def load(path: Path) -> Any:
    with path.open("rb") as file:
        return _read(file)


def _encoded(item: Case | Sequence[Value]) -> Iterator[bytes | memoryview]:
    buffers: list[Array] = []
    outline = _outline(item, buffers, compact=True)
    distinct = {id(buffer): buffer for buffer in buffers}  # an output may be fed as an input too
    places = {key: place for place, key in enumerate(distinct)}
    return _chunks([outline, [places[id(buffer)] for buffer in buffers]], list(distinct.values()))


def _chunks(outline: Any, buffers: list[Array]) -> Iterator[bytes | memoryview]:
    yield json.dumps([outline, [buffer.nbytes for buffer in buffers]]).encode() + b"\n"
    for buffer in buffers:
        yield buffer.ravel().view(np.uint8).data


def _read(file: BinaryIO) -> Any:
    try:
        (outline, places), sizes = json.loads(file.readline())
        buffers = [file.read(size) for size in sizes]
        if list(map(len, buffers)) != sizes:
            raise EOFError
        return _value(outline, (buffers[place] for place in places))
    except (EOFError, ValueError, LookupError, TypeError, DecodeError) as error:
        raise ValueError("a file is cut short or damaged") from error


def _outline(value: Any, buffers: list[Array], compact: bool = False) -> Any:
    """The value's structure as JSON. Its data joins `buffers`; if `compact`, a filled tensor's once."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_outline(item, buffers, compact) for item in value]
    if isinstance(value, dict):
        keys = [key if isinstance(key, str) else int(key) for key in value]
        return {"keys": keys, "values": _outline(list(value.values()), buffers, compact)}
    if isinstance(value, Case):
        for proto in (value.model, value.subject or NodeProto()):
            buffers.append(np.frombuffer(proto.SerializeToString(), np.uint8))
        data = _outline([[d.inputs, d.outputs, d.allowances] for d in value.data_sets], buffers, compact)
        return {"case": {name: getattr(value, name) for name in _PLAIN_FIELDS}, "data": data}
    array = as_array(value)
    dtype, shape = dtypes.from_numpy(array.dtype), array.shape
    if dtype is dtypes.STRING:
        return {"shape": shape, "strings": array.ravel().tolist()}
    if dtype.bits < 8:  # the rest of the byte is arbitrary
        array = array.view(np.uint8) & np.uint8((1 << dtype.bits) - 1)
    buffers.append(array.flat[:1] if compact and _is_filled(array) else array)
    return {"shape": shape, "dtype": dtype.code}


def _is_filled(array: Array) -> bool:
    if array.size <= _FEW_ELEMENTS or array.dtype.kind not in "biuf":
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and bits.min() == bits.max())


def _value(outline: Any, buffers: Iterator[bytes]) -> Any:
    if outline is None:
        return None
    if isinstance(outline, list):
        return [_value(item, buffers) for item in outline]
    if "keys" in outline:
        return dict(zip(outline["keys"], _value(outline["values"], buffers), strict=True))
    if "case" in outline:
        model, node = ModelProto.FromString(next(buffers)), next(buffers)
        data_sets = [DataSet(*parts) for parts in _value(outline["data"], buffers)]
        subject = NodeProto.FromString(node) if node else None
        return Case(model=model, data_sets=data_sets, subject=subject, **outline["case"])
    shape = outline["shape"]
    if "strings" in outline:
        return np.array(outline["strings"], object).reshape(shape)
    array = np.frombuffer(next(buffers), dtypes.from_code(outline["dtype"]).numpy)
    return array.reshape(shape) if array.size == prod(shape) else np.broadcast_to(array, shape)
