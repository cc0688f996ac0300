"""The feature transformers of ai.onnx.ml."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from math import floor, isnan
from typing import Any

import numpy as np

from opcheck.engine.ops.arguments import checked_indices, one_of, require
from opcheck.engine.ops.elementwise import as_float
from opcheck.engine.ops.lookup import find, pick
from opcheck.engine.registry import Map, Node, boxed, operator
from opcheck.engine.tensor import Tensor, concat, constant, iota, on_host, where
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, Array, DType
from opcheck.support.errors import InvalidModelError

ml_operator = partial(operator, domain="ai.onnx.ml")


def the_one_set(**attributes: Any) -> Any:
    """The value of the one attribute that is set."""
    given = [value for value in attributes.values() if value is not None]
    if len(given) != 1:
        raise InvalidModelError(f"exactly one of {', '.join(attributes)} must be set")
    return given[0]


def _per_feature(name: str, values: Sequence[float], x: Tensor) -> Tensor:
    if len(values) not in (1, *x.shape[-1:]):
        raise InvalidModelError(f"{name} has {len(values)} values, but must have 1, or one for each feature")
    return constant(values[0] if len(values) == 1 else values, x.dtype)


@ml_operator("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    columns = checked_indices(indices.reshape((indices.size,)), x.shape[x.axis(-1)])
    return (x[None] if x.ndim == 1 else x).take(columns, -1)


@ml_operator("Binarizer")
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    if x.dtype.is_integer and x.dtype.min <= threshold <= x.dtype.max:
        return (x > floor(threshold)).cast(x.dtype)
    return (as_float(x) > threshold).cast(x.dtype)


@ml_operator("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: list[int] | None) -> Tensor:
    """An input is cut, or padded with zeros, to its stated size."""
    matrices = [x.flatten(1 if x.ndim > 1 else 0).to(FLOAT32) for x in inputs]
    widths = inputdimensions or [x.shape[1] for x in matrices]
    if len(widths) != len(inputs) or min(widths) < 0:
        raise InvalidModelError(f"inputdimensions {widths} must give a size for each of {len(inputs)} inputs")
    pairs = zip(matrices, widths, strict=True)
    return concat([x[:, :width].pad([(0, max(width - x.shape[1], 0))]) for x, width in pairs], 1)


@ml_operator("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    if x.dtype.is_float:
        missing = x.isnan() if isnan(replaced_value_float) else x.eq(replaced_value_float)
        return where(missing, _per_feature("imputed_value_floats", imputed_value_floats or (), x), x)
    if not all(x.dtype.min <= value <= x.dtype.max for value in imputed_value_int64s or ()):
        raise InvalidModelError(f"imputed_value_int64s must fit in {x.dtype}")
    missing = x.cast(INT64).eq(replaced_value_int64)
    return where(missing, _per_feature("imputed_value_int64s", imputed_value_int64s or (), x), x)


@ml_operator("Normalizer")
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    x = x.to(FLOAT64)  # where the square of a float32 cannot overflow
    if one_of("norm", norm, ("MAX", "L1", "L2")) == "MAX":
        divisor = x.max(-1, keepdims=True)
    else:
        divisor = x.abs().sum(-1, keepdims=True) if norm == "L1" else (x * x).sum(-1, keepdims=True).sqrt()
    return (x / where(divisor.eq(0), 1, divisor)).to(FLOAT32)


@ml_operator("Scaler")
def scaler(x: Tensor, *, offset: list[float] | None, scale: list[float] | None) -> Tensor:
    x = as_float(x)
    return ((x - _per_feature("offset", offset or [0], x)) * _per_feature("scale", scale or [1], x)).to(
        FLOAT32
    )


@ml_operator("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: list[int] | None, cats_strings: list[str] | None, zeros: int
) -> Tensor:
    categories = cats_strings if x.dtype is STRING else cats_int64s
    if categories is None:
        raise InvalidModelError(f"it has no categories for an input of {x.dtype}")
    places = find(x if x.dtype is STRING else x.cast(INT64), categories)
    if not zeros:
        require(places >= 0, "an input is in none of the categories")
    return places[..., None].eq(iota(len(categories))).cast(FLOAT32)


def _translated(
    x: Tensor, keys: Sequence[Any] | Array, values: Sequence[Any], default: Any, dtype: DType
) -> Tensor:
    if len(keys) != len(values):
        raise InvalidModelError(f"it has {len(keys)} keys, but {len(values)} values")
    return pick(np.array([*values, default], dtype.numpy), find(x, keys))


@ml_operator("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int,
    default_string: str,
) -> Tensor:
    if x.dtype is STRING:
        return _translated(x, cats_strings, cats_int64s, default_int64, INT64)
    return _translated(x, cats_int64s, cats_strings, default_string, STRING)


@ml_operator("LabelEncoder", until=2)
def label_encoder_by_position(x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Tensor:
    return category_mapper(
        x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **defaults
    )


@ml_operator("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    node: Node,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Tensor | None = None,
    **tables: Any,
) -> Tensor:
    key_type, keys = _table("keys", tables)
    dtype, values = _table("values", tables)
    if key_type is not x.dtype:
        raise InvalidModelError(f"its input is {x.dtype}, but its keys are {key_type}")
    default = default_string if dtype is STRING else default_float if dtype.is_float else default_int64
    default = default if default_tensor is None else default_tensor.item()
    if x.dtype.is_float:
        floats, bits = np.array(keys, x.dtype.numpy), INT32 if x.dtype is FLOAT32 else INT64
        if node.version >= 4:  # all NaNs are one key, and so are both zeros; before, bits are compared
            codes = np.where(np.isnan(floats), -1, np.where(floats == 0, 0, floats.view(bits.numpy)))
            x = where(x.isnan(), -1, where(x.eq(0), 0, x.bitcast(bits)))
        else:
            codes, x = floats.view(bits.numpy), x.bitcast(bits)
        keys = codes.tolist()
    return _translated(x, keys, values, default, dtype)


def _table(role: str, tables: dict[str, Any]) -> tuple[DType, list[Any]]:
    kinds = {f"{role}_floats": FLOAT32, f"{role}_int64s": INT64, f"{role}_strings": STRING}
    table = the_one_set(**{name: tables.get(name) for name in (*kinds, f"{role}_tensor")})
    if isinstance(table, Tensor):
        return table.dtype, table.reshape((table.size,)).tolist()
    return next(dtype for name, dtype in kinds.items() if name in tables), table


# Maps live on the host.


@ml_operator("CastMap")
def cast_map(x: Map, *, cast_to: str, map_form: str, max_map: int) -> Tensor:
    types = {"TO_FLOAT": (FLOAT32, float), "TO_INT64": (INT64, int), "TO_STRING": (STRING, str)}
    dtype, convert = types[one_of("cast_to", cast_to, types)]
    sparse = one_of("map_form", map_form, ("DENSE", "SPARSE")) == "SPARSE"

    def row(box: Array) -> Array:
        entries = box.item()
        keys = sorted(entries)
        if sparse and keys and not 0 <= keys[0] <= keys[-1] < max_map:
            raise InvalidModelError(f"a key is outside 0 to {max_map - 1}, the range that max_map allows")
        try:
            values = np.array(list(map(entries.get, keys)), x.value_type.numpy)
            if not x.value_type is dtype is FLOAT32:
                values = np.array(list(map(convert, values)), dtype.numpy)
        except (ValueError, OverflowError) as error:
            raise InvalidModelError(f"a value does not convert to {dtype}: {error}") from error
        if not sparse:
            return values[None]
        filled = np.full((1, max(max_map, 0)), convert(), dtype.numpy)
        filled[0, keys] = values
        return filled

    return on_host(row, [x.box], dtype)[0]


@ml_operator("DictVectorizer")
def dict_vectorizer(
    x: Map, *, int64_vocabulary: list[int] | None, string_vocabulary: list[str] | None
) -> Tensor:
    vocabulary = the_one_set(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    zero = "" if x.value_type is STRING else 0
    return on_host(lambda box: list(map(box.item().get, vocabulary, repeat(zero))), [x.box], x.value_type)[0]


@ml_operator("ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: list[int] | None, classlabels_strings: list[str] | None) -> Map:
    keys = the_one_set(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    if x.ndim not in (1, 2) or x.shape[-1] != len(keys):
        raise InvalidModelError(f"its input has shape {x.shape}, but must have {len(keys)} columns")

    def maps(rows: Array) -> Array:
        return boxed(list(map(dict, map(zip, repeat(keys), rows.tolist()))))

    return Map(on_host(maps, [x.flatten(x.ndim - 1)], STRING)[0], x.dtype)
