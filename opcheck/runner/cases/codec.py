"""A case as bytes: a JSON outline followed by raw buffers. The cache stores it, and digests hash it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runs import digests
from opcheck.spec import dtypes
from opcheck.support.kit import as_array

_PLAIN_FIELDS = [field.name for field in fields(Case) if field.name not in ("model", "node", "data_sets")]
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
    buffers = [model.SerializeToString(deterministic=True)]
    inputs = [_outline(data_set.inputs, buffers) for data_set in case.data_sets]
    return _hash([float(case.rtol), float(case.atol), inputs], buffers)


def with_expectation(digest: str, case: Case) -> str:
    """The case's digest, extended to cover its expected values and allowances."""
    buffers: list[bytes] = []
    expected = [_outline([d.outputs, full_allowances(d)], buffers) for d in case.data_sets]
    return f"{digest}-{_hash(expected, buffers)[:12]}"


def _hash(outline: Any, buffers: list[bytes]) -> str:
    return hashlib.sha256(_join(outline, buffers)).hexdigest()[: digests.LENGTH]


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
    buffers = [case.model.SerializeToString(), case.node.SerializeToString() if case.node else b""]
    data = [_outline([d.inputs, d.outputs, d.allowances], buffers) for d in case.data_sets]
    return _join([{name: getattr(case, name) for name in _PLAIN_FIELDS}, data], buffers)


def decode(blob: bytes) -> Case:
    """The case that `encode` wrote. Its arrays are read-only."""
    line, _, rest = blob.partition(b"\n")
    (plain, data), sizes = json.loads(line)
    buffers = (rest[start:end] for start, end in pairwise(accumulate(sizes, initial=0)))
    model, node = ModelProto.FromString(next(buffers)), next(buffers)
    data_sets = [DataSet(*_value(outline, buffers)) for outline in data]
    return Case(model=model, data_sets=data_sets, node=NodeProto.FromString(node) if node else None, **plain)


def _join(outline: Any, buffers: list[bytes]) -> bytes:
    return b"".join([json.dumps([outline, [len(buffer) for buffer in buffers]]).encode(), b"\n", *buffers])


def _outline(value: Any, buffers: list[bytes]) -> Any:
    """The value's structure as JSON. Its numeric data is appended to `buffers`."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_outline(item, buffers) for item in value]
    if isinstance(value, dict):
        keys = [key if isinstance(key, str) else int(key) for key in value]
        return {"keys": keys, "values": _outline(list(value.values()), buffers)}
    array = as_array(value)
    dtype = dtypes.from_numpy(array.dtype)
    if dtype is dtypes.STRING:
        return {"shape": array.shape, "strings": array.ravel().tolist()}
    if dtype.bits < 8:  # the rest of the byte is arbitrary
        array = array.view(np.uint8) & np.uint8((1 << dtype.bits) - 1)
    buffers.append(array.tobytes())
    return {"shape": array.shape, "dtype": dtype.code}


def _value(outline: Any, buffers: Iterator[bytes]) -> Any:
    if outline is None:
        return None
    if isinstance(outline, list):
        return [_value(item, buffers) for item in outline]
    if "keys" in outline:
        return dict(zip(outline["keys"], _value(outline["values"], buffers), strict=True))
    if "strings" in outline:
        return np.array(outline["strings"], object).reshape(outline["shape"])
    return np.frombuffer(next(buffers), dtypes.from_code(outline["dtype"]).numpy).reshape(outline["shape"])
