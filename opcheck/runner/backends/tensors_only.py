"""For the adapters of runtimes whose API carries only tensors, and only of some of ONNX's types."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from opcheck.support import kit

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMPY_REALS = INTEGERS | {"bool", "float16", "float32", "float64"}


def check(runtime: str, values: Iterable[ValueInfoProto], dtypes: Container[str]) -> None:
    """Refuses a graph input or output that the runtime's API has no form for."""
    for info in values:
        kind = (info.type.WhichOneof("value") or "tensor").replace("_type", "")
        if kind != "tensor":
            raise kit.UnsupportedError(f"{runtime}'s API carries no {kind}")
        if (dtype := declared_dtype(info)) is not None and kit.dtype_name(dtype) not in dtypes:
            raise kit.UnsupportedError(f"{runtime}'s API carries no {kit.dtype_name(dtype)} tensor")


def declared_dtype(info: ValueInfoProto) -> np.dtype[Any] | None:
    code = info.type.tensor_type.elem_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if code else None
