"""The feature transformers of ai.onnx.ml."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft, Typed
from opcheck.runner.suites.matrix.models import tensor_type
from opcheck.runner.suites.matrix.real_uses import TABLE, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec.dtypes import FLOAT32, INT64, STRING, DType

declare_ml = partial(declare, domain="ai.onnx.ml")

_SUFFIXES = {STRING: "strings", INT64: "int64s", FLOAT32: "floats"}


def _any_shape(c: Draft) -> tuple[int, ...]:
    return c.shape((3, 5), vector=(5,), rank3=(2, 3, 5), empty=(0, 5), large=(211, 5))


@declare_ml("ArrayFeatureExtractor")
@timed(TABLE, Y=list(range(0, 20, 2)))
def array_feature_extractor(c: Draft) -> None:
    c.tensor("X", c.shape((3, 5), rank3=(2, 3, 5), large=(211, 5)), edge=c.edge("extremes"))
    c.option(
        "Y", {"some": [3, 0, 4], "one": [2], "repeated": [1, 4, 1, 1, 0, 2, 4], "matrix": [[4, 0], [1, 3]]}
    )


@declare_ml("Binarizer")
@timed(TABLE)
def binarizer(c: Draft) -> None:
    threshold = c.option("threshold", [None, 2.0, -1.5])
    x = c.draw(_any_shape(c), edge=c.edge("inf", "big"))
    at = threshold if c.dtype.is_float else math.floor(threshold)
    just_above = np.nextafter(c.dtype.numpy.type(at or 2.0**-20), math.inf) if c.dtype.is_float else at + 1
    c.feed("X", samples.sprinkled(c.rng, x, [at, just_above]) if x.size else x)


@declare_ml("FeatureVectorizer")
@timed((65_536,), inputs=5)
def feature_vectorizer(c: Draft) -> None:
    rows = c.shape((3,), vectors=(), large=(211,))
    c.require(len(rows) <= 1)
    widths = [2, 4, 1, 3, 2][: c.choose("inputs", [2, 1, 3, 4, 5])]
    c.feed("X", *(c.draw((*rows, width)) for width in widths))
    c.set("inputdimensions", widths)


@declare_ml("Imputer")
@timed(TABLE)
def imputer(c: Draft) -> None:
    kind = "float" if c.dtype.is_float else "int64"
    missing = c.option(f"replaced_value_{kind}", [None, -7, *([math.nan] if c.dtype.is_float else [])])
    values = [11.5, -12.25, 13.0, 14.75, 15.5] if c.dtype.is_float else [111, -112, 113, 114, 115]
    c.option(f"imputed_value_{kind}s", {"one": values[:1], "per_feature": values})
    shape = c.shape((3, 5), vector=(5,), large=(211, 5))
    c.feed("X", samples.sprinkled(c.rng, c.draw(shape, edge=c.edge("big", "inf")), [missing], 0.4))


@declare_ml("Normalizer")
@timed(TABLE, norm="l2")
def normalizer(c: Draft) -> None:
    c.option("norm", [None, "L1", "L2"], crossed=True)
    edge = c.edge("negative", "zero_row")
    x = c.draw(c.shape((3, 5), vector=(5,), large=(17, 61)), edge=edge)
    c.require(x.ndim <= 2)
    x[0] *= edge != "zero_row"
    c.feed("X", x)


@declare_ml("Scaler")
@timed(TABLE, values=TABLE[1])
def scaler(c: Draft) -> None:
    count = c.choose("values", {"per_feature": 5, "one": 1})
    c.set("offset", c.draw((count,), dtype=FLOAT32))
    c.set("scale", c.draw((count,), 0.5, 3, dtype=FLOAT32))
    x = c.tensor("X", c.shape((3, 5), vector=(5,), large=(211, 5)))
    c.require(x.ndim <= 2 or count == 1)  # the text speaks of the features of a matrix


@declare_ml("OneHotEncoder")
@timed((65_536, 1), data="int64", categories=20)
def one_hot_encoder(c: Draft) -> None:
    strict = c.option("zeros", [None, 0]) == 0
    key_type = STRING if c.dtype is STRING else INT64
    keys = c.draw((c.fixed("categories", 4) + 2,), dtype=key_type)
    c.set(f"cats_{_SUFFIXES[key_type]}", keys[:-2])
    x = samples.from_pool(
        c.rng, c.dtype, c.shape((3, 5), vector=(7,), large=(211, 5)), keys[:-2] if strict else keys
    )
    c.feed("X", x + np.copysign(0.75, x).astype(x.dtype) if c.dtype.is_float and c.flag("fractions") else x)


def _default(c: Draft, dtype: DType, required: bool = False) -> None:
    name, value = {STRING: ("string", "other"), INT64: ("int64", 77), FLOAT32: ("float", 2.5)}[dtype]
    c.option(f"default_{name}", [value] if required else [None, value])


@declare_ml("CategoryMapper", "LabelEncoder")
@timed((65_536,), data="string", categories=200)
def label_mapping(c: Draft) -> None:
    if c.version > 1:
        _label_encoder(c)
        return
    result = INT64 if c.dtype is STRING else STRING
    c.bind("Y", result)
    _default(c, result, required=True)  # it says which way to convert
    count = c.fixed("categories", 5)
    strings = c.draw((count + 2,), dtype=STRING)
    if c.op == "CategoryMapper":
        integers = c.draw((count + 2,), dtype=INT64, edge=c.edge("big"))
        c.set("cats_strings", strings[:count])
        c.set("cats_int64s", integers[:count])
    else:
        integers = np.arange(count + 2)
        c.set("classes_strings", strings[:count])
    c.feed("X", samples.from_pool(c.rng, c.dtype, _any_shape(c), strings if c.dtype is STRING else integers))


def _label_encoder(c: Draft) -> None:
    result = c.choose("to", [INT64, *(dtype for dtype in c.allowed("Y") if dtype is not INT64)], crossed=True)
    c.bind("Y", result)
    edge = c.edge("nan", "close", *(["repeated_key"] if c.version >= 4 else []))
    count = c.fixed("categories", 5)
    keys, values = c.draw((count + 2,)), c.draw((count,), dtype=result)
    if edge == "close":
        steps = np.arange(count + 2)
        keys = samples.as_array(
            c.dtype.max - steps if c.dtype.is_integer else 1 + steps * c.dtype.eps, c.dtype
        )
    keys[3] = {"nan": math.nan, "repeated_key": keys[1]}.get(edge, keys[3])
    tensors = c.version >= 4 and c.flag("as_tensors")
    for role, table, dtype in (("keys", keys[:count], c.dtype), ("values", values, result)):
        c.set(f"{role}_{'tensor' if tensors else _SUFFIXES.get(dtype, 'tensor')}", table)
    if "values_tensor" in c.attributes:
        c.option("default_tensor", {"none": None, "given": c.draw((1,), 70, 90, dtype=result)})
    else:
        _default(c, result)
    c.feed("X", samples.from_pool(c.rng, c.dtype, _any_shape(c), keys))


def _map_type(key_type: DType, value_type: DType) -> TypeProto:
    return helper.make_map_type_proto(key_type.code, tensor_type(value_type))


def _feed_map(c: Draft, keys: list[Any], values: list[Any], key_type: DType, value_type: DType) -> None:
    c.feed(0, Typed(dict(zip(keys, values, strict=True)), _map_type(key_type, value_type)))


@declare_ml("CastMap")
@timed()
def cast_map(c: Draft) -> None:
    """Numbers as text, and the filler of a sparse string tensor, are left open by the spec."""
    texts = {
        FLOAT32: ["1.5", "-2.25", "7"],
        INT64: ["15", "-225", "9007199254740993"],
        STRING: ["ash", "", "é"],
    }
    numbers = {FLOAT32: [1.5, -2.25, 7.0], INT64: [1.0, -2.0, 7.0]}
    sources: Mapping[DType, list[Any]] = texts if c.dtype is STRING else numbers
    result = c.choose("to", list(sources), crossed=True)
    c.set("cast_to", {FLOAT32: None, INT64: "TO_INT64", STRING: "TO_STRING"}[result])
    c.bind("Y", result)
    if result is not STRING and c.option("map_form", [None, "SPARSE"], crossed=True) == "SPARSE":
        c.set("max_map", 7)
    _feed_map(c, [5, 1, 2], sources[result], INT64, c.dtype)


@declare_ml("DictVectorizer")
@timed()
def dict_vectorizer(c: Draft) -> None:
    key_types = [dtype for dtype in (STRING, INT64) if dtype is not c.dtype]
    key_type, value_type = c.choose("keys", key_types, crossed=True), c.dtype
    vocabulary = c.draw((5,), dtype=key_type).tolist()
    c.set("string_vocabulary" if key_type is STRING else "int64_vocabulary", vocabulary)
    places = [3, 0, 4, 1, 2] if value_type is STRING else [3, 0, 4]  # there is no zero among strings
    values = c.draw((len(places),), dtype=value_type).tolist()
    _feed_map(c, [vocabulary[place] for place in places], values, key_type, value_type)
    c.bind("Y", value_type)


@declare_ml("ZipMap")
@timed((1024, 4))
def zip_map(c: Draft) -> None:
    key_type = c.choose("keys", [INT64, STRING], crossed=True)
    c.set(f"classlabels_{_SUFFIXES[key_type]}", c.draw((4,), dtype=key_type))
    c.tensor("X", c.shape((3, 4), one_row=(1, 4), large=(211, 4)))
    c.output("Z", helper.make_sequence_type_proto(_map_type(key_type, FLOAT32)))
