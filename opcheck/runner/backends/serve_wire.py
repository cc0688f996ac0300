"""The fields and values of the protocol that docs/elsewhere.md describes, for both of its ends.

A field is a line `WORD [SIZE [ARGUMENT...]]`, followed by SIZE bytes. Needs NumPy, and no onnx.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import IO, Any, NamedTuple

import numpy as np

from opcheck.support import kit

VERSION = "1"
MARK = "opcheck:"  # starts the first word of a reply, so that stray output can be told from it
END = b"end\n"
LONGEST_LINE = 4096

# The replies that stand for an exception. Any other exception is an `error`.
RAISED: dict[str, type[Exception]] = {
    "unsupported": kit.UnsupportedError,
    "crash": kit.CrashError,
    "skipped": kit.MachineError,
    "unavailable": kit.UnavailableError,
    "error": kit.ReportedError,
}

_NUMPY = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
_NUMPY.update(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
# Their names in ml_dtypes.
NARROW = {name: name for name in ("bfloat16", "int4", "uint4", "int2", "uint2")}
NARROW.update({f"float8{form}": f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")})
NARROW.update(float8e8m0="float8_e8m0fnu", float4e2m1="float4_e2m1fn")
NARROW.update(float6e2m3="float6_e2m3fn", float6e3m2="float6_e3m2fn")
_SPELT = {theirs.replace("_", ""): ours for ours, theirs in NARROW.items()}
_PACKED_BITS = {
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
    "float4e2m1": 4,
    "float6e2m3": 6,
    "float6e3m2": 6,
}

_LINE = re.compile(rb"([a-z:]+)(?: (\d{1,10})((?: [!-~]+)*))? *\r?\n")
_MOST_BYTES = 2 << 30  # as in one protobuf message
_DEEPEST = 32


class MalformedError(Exception):
    """The other end broke the protocol, so nothing that it sends from here on can be read."""


class Field(NamedTuple):
    word: str
    arguments: list[str]
    data: bytearray

    @property
    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")


def field(word: str, data: bytes | str = b"", *arguments: object) -> bytes:
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    line = " ".join(map(str, (word, len(data), *arguments))) if data or arguments else word
    return b"".join((line.encode(), b"\n", data))


def read_field(stream: IO[bytes], line: bytes | None = None) -> Field:
    """`line` is the field's own, if that was read already. Raises `EOFError` or `MalformedError`."""
    line = line or stream.readline(LONGEST_LINE)
    if not line.endswith(b"\n") and len(line) < LONGEST_LINE:
        raise EOFError
    found = _LINE.fullmatch(line)
    if not found:
        raise MalformedError(f"{line[:60]!r} is no line of the form WORD [SIZE [ARGUMENT...]]")
    size = int(found[2] or 0)
    if size > _MOST_BYTES:
        raise MalformedError(f"{line[:60]!r} announces more than {_MOST_BYTES >> 30} GiB")
    data = bytearray(size)
    if size and stream.readinto(data) != size:  # type: ignore[attr-defined]
        raise EOFError
    return Field(found[1].decode(), (found[3] or b"").decode().split(), data)


def read_fields(stream: IO[bytes]) -> Iterator[Field]:
    """Those up to the next `end`."""
    while (found := read_field(stream)).word != "end":
        yield found


@lru_cache
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """None for a name that is no dtype's, or for a narrow type that this interpreter cannot hold."""
    try:
        return np.dtype(name if name in _NUMPY else getattr(import_module("ml_dtypes"), NARROW[name]))
    except (KeyError, ImportError, AttributeError):
        return None


def encode(value: Any) -> Iterator[bytes]:
    """Anything that a backend may return, so that the judge says of it what it would say at first hand."""
    if value is None:
        yield field("none")
    elif isinstance(value, (np.ndarray, np.generic)):
        yield from _encode_tensor(kit.as_array(value))
    elif isinstance(value, (list, tuple)):
        yield field("sequence")
        for item in value:
            yield from encode(item)
        yield END
    elif isinstance(value, dict):
        yield field("map")
        for key, item in value.items():
            yield from encode(np.array(key, np.int64 if type(key) is int else None))
            yield from encode(item)
        yield END
    elif isinstance(value, (int, float, str)):
        yield field("plain", json.dumps(value))
    else:
        yield field("other", type(value).__name__)


def _encode_tensor(array: kit.Array) -> Iterator[bytes]:
    name = kit.dtype_name(array.dtype)
    name = _SPELT.get(name, name)
    if name == "string" and all(isinstance(item, str) for item in array.flat):
        yield field("tensor", b"", name, *array.shape)
        yield from (field("string", item) for item in array.flat)
    elif name in _PACKED_BITS:
        bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), 1, _PACKED_BITS[name], "little")
        yield field("tensor", np.packbits(bits, bitorder="little").tobytes(), name, *array.shape)
    elif name in _NUMPY or name in NARROW:
        yield field("tensor", array.tobytes(), name, *array.shape)
    else:
        yield field("other", f"array of {array.dtype}")


def decode(first: Field, stream: IO[bytes], depth: int = 0) -> Any:
    """The value that begins with this field. Raises `EOFError` or `MalformedError`."""
    if first.word == "tensor":
        return _decode_tensor(first, stream)
    if first.word in ("sequence", "map"):
        if depth > _DEEPEST:
            raise MalformedError(f"values are nested more than {_DEEPEST} deep")
        items = [decode(item, stream, depth + 1) for item in read_fields(stream)]
        return items if first.word == "sequence" else _as_map(items)
    if first.word == "none":
        return None
    if first.word == "other":
        return kit.Foreign(first.text)
    if first.word == "plain":
        try:
            return json.loads(first.text)
        except ValueError as error:
            raise MalformedError(f"plain value {first.text[:60]!r} is no JSON") from error
    raise MalformedError(f"{first.word!r} stands where a value or 'end' belongs")


def _as_map(items: list[Any]) -> dict[Any, Any]:
    keys = [key.item() for key in items[::2] if isinstance(key, np.ndarray) and not key.shape]
    if 2 * len(set(keys)) != len(items):
        raise MalformedError(
            "a map needs a value after each key, and distinct keys that are tensors of rank 0"
        )
    return dict(zip(keys, items[1::2]))


def _decode_tensor(tensor: Field, stream: IO[bytes]) -> kit.Array:
    name, *sizes = tensor.arguments or [""]
    if not all(size.isdigit() for size in sizes):
        raise MalformedError(f"a tensor has the dimensions {' '.join(sizes)[:60]!r}")
    shape = tuple(map(int, sizes))
    try:
        return _elements(name, math.prod(shape), tensor.data, stream).reshape(shape)
    except ValueError as error:
        raise MalformedError(f"a {name} tensor of shape {shape}: {error}") from error


def _elements(name: str, count: int, data: bytearray, stream: IO[bytes]) -> kit.Array:
    if name == "string":
        texts: list[str] = []
        for _ in range(count):
            if (item := read_field(stream)).word != "string":
                raise ValueError(f"{item.word!r} follows its first {len(texts)} strings")
            texts.append(item.text)
        return np.array(texts, object)
    if (dtype := numpy_dtype(name)) is None:
        raise MalformedError(f"{name[:60]!r} is no dtype")
    bits = _PACKED_BITS.get(name, 8 * dtype.itemsize)
    if len(data) != (size := (count * bits + 7) // 8):
        raise ValueError(f"it has {len(data)} bytes, and takes {size}")
    if bits >= 8:
        return np.frombuffer(data, dtype)
    spread = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return np.packbits(spread.reshape(count, bits), 1, "little").view(dtype)
