"""Reads a model and the inputs that a user saved for it."""

import hashlib
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto

from opcheck.runner.cases import values
from opcheck.runner.cases.case import Value
from opcheck.runner.cases.model_file import (
    PLACEHOLDER_BYTES,
    load_external_data,
    parse_model,
    refuse_placeholder,
)
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.kit import as_array


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"cannot read {path}: {str(error).rstrip('.')}.") from error


def read_model(path: Path, *, external_data: bool = True) -> tuple[ModelProto, str]:
    """The model with its external data inside it, and a hash of all that was read."""

    def open_data(location: str) -> BinaryIO:
        # In a hub's cache, the model and its data are both links into one other folder.
        folders = path.parent.resolve(), path.resolve().parent
        if not any(map((path.parent / location).resolve().is_relative_to, folders)):
            raise ValueError("it must lie in the model's own folder")
        return (path.parent / location).open("rb")

    with _reading(path):
        data = path.read_bytes()
        digest, has_external = hashlib.sha256(data), b"location" in data
        model = parse_model(data, path.suffix.lower())
        del data
        if not model.opset_import:
            raise ValueError("it has no opset, so it is cut short or is not an ONNX model")
        if has_external and external_data:
            load_external_data(model, open_data, digest.update)
    return model, digest.hexdigest()


def read_inputs(
    path: Path, infos: list[ValueInfoProto], defaults: Callable[[dict[str, Value]], dict[str, Value]] = dict
) -> list[Value]:
    """One value for each of `infos`, from an .npz file or a folder of .pb files.

    `defaults` is given what the file holds, and may supply what it lacks.
    """
    found = _read_folder(path, infos) if path.is_dir() else _read_npz(path, infos)
    names = [info.name for info in infos]
    takes = f"It takes {', '.join(names) or 'none'}."
    for name in sorted(found.keys() - set(names)):
        raise UsageError(f"{path}: the model has no input {name!r}.{did_you_mean(name, names)} {takes}")
    found = defaults(found) | found
    for name in names:
        if name not in found:
            raise UsageError(f"{path} holds no value for the model's input {name!r}. {takes}")
    return [as_declared(found[info.name], info, path) for info in infos]


def _read_npz(path: Path, infos: list[ValueInfoProto]) -> dict[str, Value]:
    with _reading(path), path.open("rb") as file:
        refuse_placeholder(file.read(PLACEHOLDER_BYTES))
        if not zipfile.is_zipfile(file):
            raise ValueError(
                "it is no .npz file or folder, or is cut short. Save with numpy.savez(file, name=array)"
            )
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive.files}
        except Exception as error:  # each decompressor, and the parser of array headers, has its own kind
            if "allow_pickle" in str(error):
                hint = "It may hold Python objects, which are never loaded. Save strings with dtype=str"
                raise ValueError(f"{error}. {hint}") from error
            raise ValueError(f"it is damaged ({error}). Save it again") from error
        if strays := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
            raise ValueError(f"its entry {strays[0]!r} is no array. Save with numpy.savez(file, name=array)")
        found: dict[str, Value] = {name: as_array(array) for name, array in arrays.items()}
    unnamed = {f"arr_{position}": info.name for position, info in enumerate(infos)}
    if found.keys() == unnamed.keys() != set(unnamed.values()):
        return {unnamed[name]: value for name, value in found.items()}
    return found


def _read_folder(folder: Path, infos: list[ValueInfoProto]) -> dict[str, Value]:
    """A file feeds the input that its tensor names; or else the one that its own name, or number, gives."""
    by_name = {info.name: info for info in infos}
    found: dict[str, Value] = {}
    for path in sorted(folder.glob("*.pb")):
        if path.name.startswith(".") or re.fullmatch(r"(output|allowance)_\d+", path.stem):
            continue
        with _reading(path):
            data = refuse_placeholder(path.read_bytes())
            number = re.fullmatch(r"input_(\d+)", path.stem)
            numbered = infos[int(number[1])] if number and int(number[1]) < len(infos) else None
            info = by_name.get(_tensor_name(data)) or by_name.get(path.stem) or numbered
            if info is None:
                raise ValueError(f"it fits none of the model's inputs, which are {', '.join(by_name)}")
            if info.name in found:
                raise ValueError(f"another file there holds the input {info.name!r} too")
            found[info.name] = values.from_bytes(data, info.type)
    return found


def _tensor_name(data: bytes) -> str:
    try:
        return TensorProto.FromString(data).name
    except DecodeError:
        return ""


def as_declared(value: Value, info: ValueInfoProto, path: Path | str) -> Value:
    """NumPy saves float64 and int64 unless told otherwise, so numbers take the declared type."""
    tensor = info.type.tensor_type
    if not isinstance(value, np.ndarray) or not tensor.elem_type:
        return value
    wanted = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    fits = len(wanted) == value.ndim and all(w in (None, n) for w, n in zip(wanted, value.shape, strict=True))
    if tensor.HasField("shape") and not fits:
        shape = ", ".join(str(size or "?") for size in wanted)
        raise UsageError(f"{path}: {info.name} has shape {value.shape}, and the model takes ({shape}).")
    dtype = dtypes.from_code(tensor.elem_type)
    if value.dtype == dtype.numpy:
        return value
    if value.dtype.kind == "V" and value.itemsize == dtype.numpy.itemsize:  # as .npz holds bfloat16
        return value.view(dtype.numpy)
    if value.dtype.kind in "biuf" and dtype is not dtypes.STRING:
        with np.errstate(all="ignore"):
            converted: Array = value.astype(dtype.numpy)
            kept = np.isfinite(converted) == np.isfinite(value) if dtype.is_float else converted == value
        if kept.all():
            return converted
    raise UsageError(f"{path}: {info.name} holds {value.dtype} values that the model's {dtype} cannot hold.")
