"""Parses a model's file, and brings its external data inside it."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from math import prod
from typing import BinaryIO

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, parser, serialization

MAX_NESTING = 30  # subgraphs; protobuf refuses to parse much deeper
PLACEHOLDER_BYTES = 64  # enough to know a Git LFS pointer by


def refuse_placeholder(data: bytes) -> bytes:
    if not data:
        raise ValueError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def parse_model(data: bytes, suffix: str = ".onnx") -> ModelProto:
    """In the format that onnx gives the extension, or for `.txt` in either of text. Raises `ValueError`."""
    if refuse_placeholder(data)[4:8] == b"ORTM":
        raise ValueError("it is in onnxruntime's own .ort format. Give the .onnx file that it was made from")
    kind = serialization.registry.get_format_from_file_extension(suffix) or "protobuf"
    if suffix == ".txt":
        kind = "textproto" if re.search(rb"^\s*graph\s*:?\s*\{", data, re.MULTILINE) else "onnxtxt"
    try:
        if kind == "protobuf":
            model = ModelProto.FromString(data)
        else:
            with warnings.catch_warnings(action="ignore"):  # that the onnxtxt format is experimental
                text = data.decode("utf-8-sig")
                model = serialization.registry.get(kind).deserialize_proto(text, ModelProto())
    except DecodeError as error:
        causes = f"cut short, another kind of file, or nested over {MAX_NESTING} graphs"
        raise ValueError(f"not an ONNX model: {causes}") from error
    except (json_format.Error, text_format.Error, parser.ParseError, UnicodeError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause = " ".join(cause.split())[:300]
        raise ValueError(f"it is no ONNX model in the {kind} format: {cause}") from error
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise ValueError("it has no graph output or no opset, so it is cut short or is not an ONNX model")
    return model


def load_external_data(
    model: ModelProto, open_file: Callable[[str], BinaryIO], on_read: Callable[[bytes], object] = len
) -> None:
    """`open_file` takes a location, and refuses one that the model may not read. Raises `ValueError`."""
    for tensor in _external_tensors(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "").replace("\\", "/")
        try:
            with open_file(location) as file:
                if (head := file.read(PLACEHOLDER_BYTES)) or prod(tensor.dims):
                    refuse_placeholder(head)
                size, start = file.seek(0, os.SEEK_END), int(entries.get("offset", 0))
                end = start + int(entries["length"]) if "length" in entries else size
                if not 0 <= start <= end <= size:
                    raise ValueError(f"it has {size} bytes, and the tensor needs bytes {start} to {end}")
                file.seek(start)
                tensor.raw_data = data = file.read(end - start)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ValueError(f"tensor {tensor.name} has its data in {location}: {cause}") from error
        on_read(data)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _external_tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(part)
