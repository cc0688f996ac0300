"""Normalisations and losses."""

import math

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.movement import RANK6
from opcheck.runner.suites.matrix.families.pooling import LONG, float16_edge, with_one
from opcheck.runner.suites.matrix.real_uses import IMAGES, TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

_RANGES = {
    "faint": (-1 / 128, 1 / 128),  # the variance is about the default epsilon, which thus shows
    "offset": (12.0, 20.0),
    "bright": (-900.0, 900.0),
    "long": (0.5, 3.0),
}


def _spread_edge(c: Draft, *more: str) -> str:
    return c.edge("faint", "offset", "nan", "long", "past_float16", *float16_edge(c, "bright"), *more)


def _data(c: Draft, shape: Shape, edge: str) -> Array:
    if c.floor is not None and edge == "offset":  # a coarse type cannot keep a variance that far from 0
        return c.draw(shape, 0, 8)
    if c.floor is not None and edge == "long":  # values far from the mean hardly feel the error of its sum
        far = c.draw(shape, 3, 4) * samples.from_pool(c.rng, c.dtype, shape, [1, -1] if c.floor > 0 else [1])
        return np.where(c.rng.random(shape) < 0.15, far, c.draw(shape, 0.25, 0.95))
    values = c.draw(shape, *_RANGES.get(edge, (None, None)), edge=edge if edge == "past_float16" else "")
    return with_one(c, values, math.nan) if edge == "nan" else values


def _image(c: Draft, edge: str, **more: Shape) -> Shape:
    if edge == "long":
        return (1, 2, 2, LONG)
    shapes: dict[str, Shape] = {"empty": (0, 6, 3, 5), "large": (1, 6, 13, 17), "huge": (2, 6, 47, 53)}
    if c.version > 1:  # the first versions take images only
        shapes |= {"line": (2, 6, 7), "volume": (2, 6, 2, 3, 2), **more}
    shape = c.shape((2, 6, 3, 5), **shapes, layer=(4, 128, 7, 7))
    c.require(c.version > 1 or len(shape) == 4)
    return shape


@declare("BatchNormalization")
@timed(IMAGES)
def batch_normalization(c: Draft) -> None:
    """Training before version 14 is left out: its text does not say which variance the outputs hold."""
    training = c.option("training_mode", [None, 1], crossed=True)
    edge = _spread_edge(c) if training else c.edge("faint", "nan")
    shape = _image(c, edge, matrix=(5, 6), **({"vector": (7,)} if c.version >= 9 else {}))
    c.set("is_test", 1)
    c.set("consumed_inputs", [0, 0, 0, 1, 1])
    c.option("epsilon", [None, 0.25])
    parameters = shape[1:2] or (1,)
    if c.version == 7 and not c.option("spatial", [None, 0]):
        parameters = shape[1:]
    c.option("momentum", [None, 0.625], crossed=bool(training))
    if training:
        c.require(0 not in shape)
        c.output("running_mean")
        c.output("running_var")
    c.set(0, _data(c, shape, edge))
    c.tensor(1, parameters)
    c.tensor(2, parameters)
    c.tensor(3, parameters, *(_RANGES[edge] if edge == "faint" else (None, None)))
    c.tensor(4, parameters, *((0, 1e-4) if edge == "faint" else (0.25, 4)))


@declare("InstanceNormalization", "GroupNormalization")
@timed(IMAGES, odd=((7, 96, 43, 53),), num_groups=32)
def channel_normalization(c: Draft) -> None:
    edge = _spread_edge(c)
    shape = _image(c, edge)
    c.option("epsilon", [None, 0.25])
    groups = c.option("num_groups", [2, 1, 3, 6])
    c.require(not groups or shape[1] % groups == 0)
    if edge != "bright":
        c.option("stash_type", [None, dtypes.FLOAT64])
    c.set(0, _data(c, shape, edge))
    c.tensor(1, shape[1:2])
    c.tensor(2, shape[1:2])


@declare("LayerNormalization", "RMSNormalization")
@timed(TOKENS, with_B=True)
def trailing_normalization(c: Draft) -> None:
    # Only the first stage is in the stash type, so a scale may lie beyond that type's range.
    edge = _spread_edge(c, *["vast_scale"] * (c.dtype is dtypes.FLOAT64))
    shape: Shape = (2, 2, LONG)
    if edge != "long":
        shape = c.shape(
            (3, 4, 5),
            vector=(7,),
            empty=(0, 4, 5),
            rank6=RANK6,
            large=(3, 5, 71),
            huge=(3, 29, 263),
            layer=layer((4, 9, 768), with_B=True),
        )
    axis = c.option("axis", [None, 0, 1, -2] if len(shape) > 1 else [None, 0])
    c.require(0 not in shape[axis:])
    c.option("epsilon", [None, 0.25])
    centred = c.op == "LayerNormalization"
    if centred:
        c.rare.add("stash_type")
    stash = c.option("stash_type", [None, dtypes.BFLOAT16 if centred else dtypes.FLOAT64])
    c.set("X", _data(c, shape, edge))
    options = {"normalized": shape[axis:], "last": shape[-1:], "single": (1,)}
    options |= {"whole": shape} if centred else {}
    usual_stash = stash == dtypes.FLOAT32.code
    parameters = c.choose("scale_shape", options) if usual_stash else shape[axis:]
    if not usual_stash:
        c.bind(1, c.dtype)
    c.tensor(1, parameters, *((1e60, 4e60) if edge == "vast_scale" else (None, None)))
    if centred:
        if c.present("B"):
            c.tensor("B", parameters)
        c.bind("Mean", dtypes.BFLOAT16 if stash is dtypes.BFLOAT16 else dtypes.FLOAT32)
        c.optional_outputs()


@declare("MeanVarianceNormalization")
@timed(IMAGES)
def mean_variance_normalization(c: Draft) -> None:
    c.require(c.version >= 29 or c.dtype is dtypes.FLOAT32)  # older function bodies check only in float32
    edge = c.edge("faint", "nan", "long", *float16_edge(c, "bright"))
    shape = (1, 2, 2, LONG) if edge == "long" else c.shape((2, 3, 4, 5), rank6=RANK6, large=(2, 3, 13, 17))
    # Version 13's body does not check unless the attribute is given.
    options = {"default": [0, 2, 3] if c.version == 13 else None, "last": [2, 3], "unordered": [3, 0, 1]}
    if c.has("epsilon"):
        options |= {"negative": [-1, -2], "empty": []}
    c.option("axes", options)
    c.option("epsilon", [None, 0.25])
    c.set(0, _data(c, shape, edge))


@declare("LpNormalization")
@timed((2048, 768))
def lp_normalization(c: Draft) -> None:
    zero_norm = ["zero_norm"] * ("norm is zero" in str(c.cell.schema.doc))
    edge = c.edge("faint", "nan", "long", *zero_norm, *float16_edge(c, "bright"))
    shape: Shape = (2, LONG)
    if edge != "long":
        shape = c.shape((4, 5), vector=(7,), cube=(3, 4, 5), empty=(0, 5), rank6=RANK6, large=(15, 71))
    c.option("p", [None, 1], crossed=True)
    axis = c.option("axis", [None, 0, len(shape) - 1])
    values = _data(c, shape, edge)
    if edge == "zero_norm":
        np.moveaxis(values, axis, -1)[:1] = 0
    c.set(0, values)


@declare("LRN")
@timed((4, 96, 55, 55), size=5)
def local_response_normalization(c: Draft) -> None:
    edge = c.edge("nan", *float16_edge(c, "bright"))
    shape = c.shape(
        (2, 6, 3, 4),
        line=(2, 6, 5),
        volume=(1, 6, 2, 3, 2),
        one_channel=(2, 1, 3, 4),
        empty=(0, 6, 3, 4),
        large=(1, 19, 7, 9),
        layer=layer((1, 96, 13, 13), size=5),
    )
    c.option("size", [3, 1, 2, 4, 5, 9])
    c.option("alpha", [None, 0.125])
    c.option("beta", [None, 0.5, 1.25])
    c.option("bias", [None, 2.5])
    # Large, so that the default alpha shows. A sum that slides over many channels gathers rounding errors,
    # so there it stays small beside the bias.
    reach = 120 if shape[1] < 32 else 30
    c.set(0, _data(c, shape, edge) if edge else c.draw(shape, -reach, reach))


@declare("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
@timed((1024, 1000), reduction="mean")
def classification_loss(c: Draft) -> None:
    softmax = c.op == "SoftmaxCrossEntropyLoss"
    edge = c.edge("long", "far_apart" if softmax else "impossible_class")
    shape: Shape = (LONG, 3)
    if edge != "long":
        shape = c.shape((7, 5), line=(3, 5, 4), rank6=(2, 5, 2, 1, 3, 2), ones=(1, 5), large=(13, 71))
    classes, samples = shape[1], shape[:1] + shape[2:]
    if not c.form("mean"):  # which is the default
        c.option("reduction", ["none", "sum"], crossed=not edge)
    labels = c.draw(samples, 0, classes - 1, dtype=dtypes.INT64)
    ignored = c.option("ignore_index", {"none": None, "class": 2, "zero": 0, "negative": -1, "beyond": 100})
    if ignored is not None:
        c.require(labels.size > 1)  # the mean of no losses is not defined
        labels.flat[0], labels.flat[1::3] = 1, ignored
    scores = c.draw(shape, *((-900, 900) if edge == "far_apart" else (-4, 4) if softmax else (-4, -0.25)))
    if edge == "impossible_class":  # which a product with a one-hot vector would turn into NaN
        scores[:, -1] = -math.inf
        labels[labels == classes - 1] = 1
    c.set(0, scores)
    c.set(1, labels)
    if c.present("weights" if softmax else "weight"):
        c.tensor(2, (classes,), 0.25, 2)
    c.optional_outputs()
