"""Operators that make a tensor from attributes or a shape, random ones included."""

import math

import numpy as np
from onnx import helper, numpy_helper

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import typical_first
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.movement import RANK6, payload_edge
from opcheck.runner.suites.matrix.real_uses import TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec import dtypes

_DRAWS = (40, 101)  # enough to tell one distribution from another
_DRAWS_IN_RANK6 = (4, 1, 7, 5, 6, 5)
_SHORTHANDS = {dtypes.FLOAT32: "value_float", dtypes.INT64: "value_int", dtypes.STRING: "value_string"}


@declare("Constant")
@timed((256, 768))
def constant(c: Draft) -> None:
    forms = ["value"]
    if c.has("sparse_value") and c.dtype.kind in ("float", "int", "uint") and not c.dtype.is_narrow:
        forms += ["sparse_flat", "sparse_coordinates"]
    if c.dtype in _SHORTHANDS and c.version >= 12:
        forms += [_SHORTHANDS[c.dtype], _SHORTHANDS[c.dtype] + "s"]
    form = c.choose("as", forms)
    if form == "value":
        values = c.draw(
            c.shape((2, 3, 4), scalar=(), empty=(2, 0, 3), rank6=RANK6, large=(3, 5, 23)),
            edge=payload_edge(c),
        )
        c.set("value", values)
    elif form.startswith("sparse"):
        places = np.sort(c.rng.permutation(12)[:5])
        indices = places if form == "sparse_flat" else np.stack(np.unravel_index(places, (3, 4)), axis=-1)
        parts = (
            numpy_helper.from_array(c.draw((5,), 1), "values"),
            numpy_helper.from_array(indices, "indices"),
        )
        c.set("sparse_value", helper.make_sparse_tensor(*parts, [3, 4]))
    else:
        c.set(form, c.draw((5,) if form.endswith("s") else (), edge="big"))


@declare("ConstantOfShape")
@timed(TOKENS)
def constant_of_shape(c: Draft) -> None:
    dtype = c.choose("value", [None, *c.allowed("output")], crossed=True)
    c.bind("output", dtype or dtypes.FLOAT32)
    c.set(
        0,
        c.shape([2, 3, 4], scalar=[], empty=[2, 0, 3], rank6=list(RANK6), large=[3, 5, 71])
        if dtype in (None, dtypes.FLOAT32)
        else [3, 5, 23],
    )
    if dtype:
        c.set("value", np.array([True]) if dtype is dtypes.BOOL else c.draw((1,), 1, edge="big", dtype=dtype))


@declare("EyeLike")
@timed((1024, 1024))
def eye_like(c: Draft) -> None:
    c.tensor(0, c.shape((4, 5), tall=(5, 3), single=(1, 1), empty=(0, 3), large=(37, 37)))
    c.option("k", [None, 1, -2, 9])
    _output_dtype(c, default=c.dtype)


def _output_dtype(c: Draft, default: dtypes.DType) -> None:
    """Choose the `dtype` attribute, which may be left out if the output can have the default type."""
    allowed = typical_first(c.allowed("output"))
    dtype = c.dtype_of("output", among=[default, *allowed])
    c.set("dtype", None if dtype is default else dtype)


@declare("Range")
@timed(bounds=(0, 100_000, 1))
def arange(c: Draft) -> None:
    # Fractions are powers of two, so that the count and every element are exact in each type.
    forms: dict[str, tuple[float, float, float]] = {
        "rising": (3, 20, 4),
        "falling": (10, -7, -3),
        "exact_end": (-6, 6, 3),
        "empty": (5, 5, 1),
        "wrong_way": (5, 1, 2),
    }
    if c.dtype.is_float:
        forms["fractions"] = (-1.25, 2.125, 0.375)
    form = c.choose("form", list(forms))
    start, limit, delta = c.fixed("bounds", forms[form])
    edge = c.edge("big", *["fine"] * (c.dtype is dtypes.FLOAT64), "long") if form == "rising" else ""
    if edge == "big":
        start, limit, delta = int(c.dtype.max) - 40, int(c.dtype.max) - 9, 3
    elif edge == "fine":
        start, limit, delta = 1, 1 + 19 * 2.0**-40, 2.0**-39
    elif edge == "long":  # adding the step again and again in 16 bits stalls on the way
        start, limit, delta = 0, 2563 if c.dtype.bits > 16 or c.dtype.is_integer else 2560, 1
    for name, value in (("start", start), ("limit", limit), ("delta", delta)):
        c.set(name, value)
    if c.dtype.bits == 16 and c.dtype.is_float:
        c.option("stash_type", [None, dtypes.FLOAT32])


@declare("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
@timed((4, 4, 128, 128), seed=None)
def random_tensor(c: Draft) -> None:
    shape = c.shape(_DRAWS, rank6=_DRAWS_IN_RANK6, empty=(2, 0, 3))
    if c.op.endswith("Like"):
        c.feed(0, np.full(shape, "" if c.dtype is dtypes.STRING else 1, c.dtype.numpy))
        if c.dtype in c.allowed("output"):
            _output_dtype(c, default=c.dtype)
        else:
            c.set("dtype", c.dtype_of("output"))
    else:
        c.set("shape", list(shape))
        c.set("dtype", None if c.dtype is dtypes.FLOAT32 else c.dtype)
    moved = {"mean": -3.0, "scale": 2.5} if "Normal" in c.op else {"low": -3.0, "high": 2.5}
    for name, value in moved.items():
        c.option(name, [None, value])
    c.set("seed", c.fixed("seed", 7.0))


@declare("Bernoulli")
@timed((4, 4, 128, 128), seed=None)
def bernoulli(c: Draft) -> None:
    """Held to the text, which gives 1 with probability p. The function body has its comparison reversed."""
    low, high = c.choose("p", {"low": (0.05, 0.35), "high": (0.7, 0.95), "any": (0, 1)})
    if c.edge("certain"):
        c.set(0, samples.from_pool(c.rng, c.dtype, (5, 7), [0, 1]))
    else:
        shape = c.shape(_DRAWS, scalar=(), empty=(2, 0, 3))
        # One draw says something only if it is certain.
        c.set(0, c.draw(shape, low, high) if shape else round(high))
    _output_dtype(c, default=c.dtype)
    c.set("seed", c.fixed("seed", 7.0))


@declare("Multinomial")
@timed((8, 32_000), sample_size=16, seed=None)
def multinomial(c: Draft) -> None:
    draws = c.option("sample_size", [2003, None, 3])
    rows = math.ceil(math.prod(_DRAWS) / draws)
    logits = c.draw(c.shape((rows, 5), one_class=(2, 1)), -1.5, 1.5)
    for row, own in enumerate(logits):  # each row has its own favourite, so that swapped draws show
        own[2 * (row % 3) % len(own)] += 2
    if c.edge("impossible"):
        logits[:, 1::2] = -np.inf
    c.set(0, logits)
    _output_dtype(c, default=dtypes.INT32)
    c.set("seed", c.fixed("seed", 7.0))


@declare("Dropout")
@timed(TOKENS)
def dropout(c: Draft) -> None:
    # Versions 7 and 10 leave the mode to the runtime, and inference is the one that all of them have.
    modes = ["inference", "training"] if c.version not in (7, 10) and not c.dtype.is_narrow else ["inference"]
    training = c.choose("mode", modes + ["training_off"] * (c.version >= 12)) == "training"
    if c.version < 7:
        c.set("is_test", None if training else 1)
    elif training or "mode" in c.picks:
        c.set("training_mode", training)
    if training and c.version >= 12:
        c.set("seed", 7)
    c.option("ratio", [None, 0.25, 0.75, 0.0] if training else [None, 0.25])
    if c.version >= 12 or training:  # before that, nothing says what the mask holds at inference
        c.optional_outputs()
    if training:
        c.set(0, samples.magnitudes(c.rng, c.dtype, c.shape(_DRAWS), 0.5, 4))
    else:
        c.tensor(
            0,
            c.shape((5, 7), scalar=(), empty=(2, 0, 3), rank6=RANK6, large=(3, 5, 23)),
            edge=payload_edge(c),
        )
