"""Classification losses."""

from opcheck.engine.ops.arguments import one_of, require
from opcheck.engine.ops.softmax import log_softmax
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, full, where
from opcheck.spec.dtypes import BOOL, INT64
from opcheck.support.errors import InvalidModelError


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str, ignore_index: int | None
) -> Tensor:
    one_of("reduction", reduction, ("none", "sum", "mean"))
    if x.ndim < 2 or target.shape != x.shape[:1] + x.shape[2:]:
        raise InvalidModelError(f"labels of shape {target.shape} do not suit scores of shape {x.shape}")
    classes, labels = x.shape[1], target.cast(INT64)
    if weight is not None and weight.shape != (classes,):
        raise InvalidModelError(f"weights of shape {weight.shape} do not suit {classes} classes")
    ignored = full(labels.shape, False, BOOL) if ignore_index is None else labels.eq(ignore_index)
    require(ignored | ((labels >= 0) & (labels < classes)), f"a label is out of range for {classes} classes")
    weights = full(labels.shape, 1, x.dtype) if weight is None else weight.take(labels)
    losses = where(ignored, 0, -x.take_along(labels.unsqueeze(1), 1).squeeze(1) * weights)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / where(ignored, 0, weights).sum()


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None, *, reduction: str, ignore_index: int | None
) -> tuple[Tensor, Tensor]:
    log_prob = log_softmax(scores, axis=1)
    loss = negative_log_likelihood(log_prob, labels, weights, reduction=reduction, ignore_index=ignore_index)
    return loss, log_prob
