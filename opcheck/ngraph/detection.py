"""DetectionOutput: decodes the boxes of a single-shot detector, and suppresses those that overlap."""

import math
from collections.abc import Sequence

import numpy as np

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import (
    FLOATS,
    Draft,
    InvalidModelError,
    Tensor,
    check_shape,
    concat,
    constant,
    dtypes,
    full,
    iota,
    one_of,
    positions,
    stack,
    suppress_overlaps,
    where,
)

_CORNER, _CENTER_SIZE = "caffe.PriorBoxParameter.CORNER", "caffe.PriorBoxParameter.CENTER_SIZE"
# More than the usual keep_top_k, so that a compiled target reads no value and can replay its launches.
_ROUNDS_PER_CHECK = 256

# Scores are laid out as (image, class, prior). Boxes have a further first axis: x1, y1, x2, y2.


@NGRAPH.operator(
    "DetectionOutput",
    inputs=dict.fromkeys(("box_logits", "class_preds", "proposals", "aux_class_preds", "aux_box_preds"), "T"),
    outputs={"detections": "T"},
    types={"T": FLOATS},
)
def detection_output(
    box_logits: Tensor,
    class_preds: Tensor,
    proposals: Tensor,
    aux_class_preds: Tensor | None = None,
    aux_box_preds: Tensor | None = None,
    *,
    keep_top_k: Sequence[int],
    nms_threshold: float,
    background_label_id: int = 0,
    clip_after_nms: bool = False,
    clip_before_nms: bool = False,
    code_type: str = _CORNER,
    confidence_threshold: float = 0.0,
    decrease_label_id: bool = False,
    input_height: int = 1,
    input_width: int = 1,
    normalized: bool = False,
    objectness_score: float = 0.0,
    share_location: bool = True,
    top_k: int = -1,
    variance_encoded_in_target: bool = False,
) -> Tensor:
    """Rows of image, class, score and box, by image, then class, then falling score. Image -1 ends them."""
    one_of("code_type", code_type, (_CORNER, _CENTER_SIZE))
    if not keep_top_k or min(keep_top_k[0], top_k) < -1:
        raise InvalidModelError("keep_top_k and top_k must each hold a count, or -1 for all")
    if (aux_class_preds is None) != (aux_box_preds is None):
        raise InvalidModelError("its inputs aux_class_preds and aux_box_preds must be given together")
    check_shape("class_preds", class_preds, (None, None))
    images, keep = class_preds.shape[0], keep_top_k[0]
    image_size = None if normalized else (input_width, input_height)
    priors, variances = _priors(proposals, images, image_size, variance_encoded_in_target)
    count = priors.shape[-1]
    classes = max(class_preds.shape[1] // count, 1)
    located = 1 if share_location else classes
    check_shape("class_preds", class_preds, (images, count * classes))
    check_shape("box_logits", box_logits, (images, count * located * 4))
    check_shape("aux_class_preds", aux_class_preds, (images, count * 2))
    check_shape("aux_box_preds", aux_box_preds, box_logits.shape)

    boxes = priors
    for logits in (aux_box_preds, box_logits):
        if logits is not None:
            offsets = logits.reshape((images, count, located, 4)).permute((3, 0, 2, 1))
            boxes = _moved(boxes, offsets if variances is None else offsets * variances, code_type)
            boxes = boxes.clip(0, 1) if clip_before_nms else boxes
    scores = class_preds.reshape((images, count, classes)).transposed()
    if aux_class_preds is not None:
        scores = where(aux_class_preds[:, None, 1::2] < objectness_score, 0, scores)
    labels = positions(scores.shape, 1)
    eligible = labels.ne(background_label_id) & (scores > confidence_threshold)
    if decrease_label_id:
        eligible = _best_of_each_prior(scores, eligible & (labels > 0), top_k)

    ranking = where(eligible, scores, -math.inf).argsort(2, descending=True)
    order = ranking if top_k < 0 else ranking[..., :top_k]
    scores, alive = scores.take_along(order, 2), eligible.take_along(order, 2)
    boxes = boxes.materialize().take_along(order[None], 3).materialize()
    rounds = min(order.shape[2], count if keep < 0 else keep) if images else 0
    kept = suppress_overlaps(boxes, alive, nms_threshold, rounds, _ROUNDS_PER_CHECK)
    if 0 < keep < classes * order.shape[2] and images:
        kept = _best_of_each_image(scores, order, kept, keep)

    numbers = (positions(kept.shape, 0), labels - 1 if decrease_label_id else labels)
    head = stack([*(n.to(scores.dtype).broadcast_to(kept.shape) for n in numbers), scores], 0)
    rows = concat([head, boxes.clip(0, 1) if clip_after_nms else boxes], 0)
    each = keep if keep > 0 else classes * (top_k if keep == -1 and top_k > 0 else count)
    return _listed(rows, kept, images * each)


def _priors(
    proposals: Tensor, images: int, image_size: tuple[int, int] | None, variance_in_target: bool
) -> tuple[Tensor, Tensor | None]:
    """The prior boxes as shares of the image, and their variances."""
    check_shape("proposals", proposals, (None, 1 if variance_in_target else 2, None))
    sets, _, length = proposals.shape
    size = 4 if image_size is None else 5  # a box in pixels is led by a number that is not used
    if sets not in (1, images) or length == 0 or length % size:
        raise InvalidModelError(
            f"its input proposals has shape {proposals.shape}, but needs {size} values for each box, "
            "for one image or for all"
        )
    count = length // size
    boxes = proposals[:, 0].reshape((sets, 1, count, size))[..., -4:]
    if image_size is not None:
        if min(image_size) < 1:
            raise InvalidModelError("input_height and input_width must be positive")
        boxes = boxes / constant(image_size * 2).to(boxes.dtype)
    if variance_in_target:
        return boxes.moveaxis(-1, 0), None
    return boxes.moveaxis(-1, 0), proposals[:, 1, : 4 * count].reshape(boxes.shape).moveaxis(-1, 0)


def _moved(boxes: Tensor, offsets: Tensor, code_type: str) -> Tensor:
    if code_type == _CORNER:
        return boxes + offsets
    sides = boxes[2:] - boxes[:2]
    centre = (boxes[:2] + boxes[2:]) / 2 + offsets[:2] * sides
    half = offsets[2:].exp() * sides / 2
    return concat([centre - half, centre + half], 0)


def _among_first(order: Tensor, count: int) -> Tensor:
    """Whether a permutation of the last axis has each position among its first `count`."""
    leading = order[..., :count]
    return full(order.shape, False, dtypes.BOOL).scatter(leading, full(leading.shape, True, dtypes.BOOL), -1)


def _best_of_each_prior(scores: Tensor, eligible: Tensor, top_k: int) -> Tensor:
    """In MXNet's way, a prior has one class, and `top_k` counts over all classes."""
    competing = where(eligible, scores, -math.inf)
    eligible = eligible & positions(scores.shape, 1).eq(competing.arg_reduce("max", 1, keepdims=True))
    if top_k < 0:
        return eligible
    return eligible & _among_first(competing.max(1, keepdims=True).argsort(2, descending=True), top_k)


def _best_of_each_image(scores: Tensor, priors: Tensor, kept: Tensor, count: int) -> Tensor:
    """Of equal scores, that of the earlier prior wins."""
    by_prior = priors.flatten(1).argsort(1)
    competing = where(kept, scores, -math.inf).flatten(1).take_along(by_prior, 1)
    order = by_prior.take_along(competing.argsort(1, descending=True), 1)
    return kept & _among_first(order, count).reshape(kept.shape)


def _listed(rows: Tensor, kept: Tensor, length: int) -> Tensor:
    """The rows that are kept, then the end mark if there is room, then zeros."""
    kept = kept.reshape((kept.size,))
    counts = kept.to(dtypes.INT64)
    places = iota(length)[:, None]
    blank = full((length, 7), 0, rows.dtype)
    table = where(places.eq(counts.sum()) & iota(7).eq(0), -1, blank)
    if kept.size:
        slots = where(kept, counts.scan("add", 0) - 1, length)  # a spare slot takes all the others
        sources = full((length + 1,), 0, dtypes.INT64).scatter(slots, iota(kept.size), 0)[:length]
        table = where(places < counts.sum(), rows.flatten(1).transposed().take(sources), table)
    return table[None, None]


@NGRAPH.declare("DetectionOutput")
def detector_outputs(c: Draft) -> None:
    images, classes, copies = c.shape((2, 3, 1), one_image=(1, 2, 1), large=(3, 4, 3))
    c.option("code_type", {"corner": None, "center_size": _CENTER_SIZE}, crossed=True)
    # No overlap of `_clustered` boxes lies near either threshold, so rounding decides nothing.
    c.option("nms_threshold", [0.5625, 0.0625])
    c.option("keep_top_k", [[-1], [5], [40]])
    c.option("top_k", [None, 4])
    threshold = c.option("confidence_threshold", [None, 0.5])
    mxnet = c.option("decrease_label_id", [None, 1])
    if not mxnet:  # which takes the first class for the background
        c.option("background_label_id", [None, 1, -1])
    clipped = c.option("clip_before_nms", [None, 1])
    if not clipped:
        c.option("clip_after_nms", [None, 1])
    located = 1 if c.option("share_location", [None, 0]) else classes
    priors = np.stack([_clustered(c, copies) for _ in range(images if c.flag("priors_per_image") else 1)])
    sets, count, _ = priors.shape
    normalized = c.option("normalized", [1, None])
    if not normalized:
        c.set("input_width", 64)
        c.set("input_height", 32)
        priors = np.pad(priors * [64, 32, 64, 32], [(0, 0), (0, 0), (1, 0)])
    planes = [priors.reshape(sets, -1)]
    scaled = not c.option("variance_encoded_in_target", [None, 1])
    if scaled:
        # Where the variances of boxes in pixels lie is open, so there they are all the same.
        planes.append((1 + c.rng.random(planes[0].shape)) / 8 if normalized else 0 * planes[0] + 0.25)
    c.set("proposals", np.stack(planes, 1))
    reach, offsets = 1 / 32 if scaled else 1 / 128, (images, count * located * 4)
    c.tensor("box_logits", offsets, -reach, reach)
    # Odd multiples of 1/256 are distinct in every type, and equal no threshold.
    scores = [2 * c.rng.permutation(count * classes) * (128 // (count * classes)) + 1 for _ in range(images)]
    c.set("class_preds", np.array(scores) / 256)
    if normalized and c.flag("refined"):  # the spec does not say how boxes in pixels are refined
        c.set("aux_class_preds", c.rng.choice([0.25, 0.75, 0.875], (images, count * 2)))
        c.tensor("aux_box_preds", offsets, -reach, reach)
        objectness = c.option("objectness_score", [0.5, None])
        c.require(threshold or not (mxnet and objectness))  # or scores of 0 would tie with the threshold


def _clustered(c: Draft, copies: int) -> dtypes.Array:
    """Boxes that stick out of the image. Any two overlap by about 1, by about 0.3, or not at all."""
    lefts = [-0.03125, -0.03125, 0.25, 0.53125, 0.53125] * copies
    corners = [(left, top) for left in lefts for top in (-0.03125, 0.53125)]
    low = c.rng.permutation(corners)
    return np.concatenate([low, low + 0.5], 1)
