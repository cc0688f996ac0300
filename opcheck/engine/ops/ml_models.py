"""The linear models and support vector machines of ai.onnx.ml, and what all its predictors share."""

from collections.abc import Sequence
from math import inf, pi, sqrt

import numpy as np

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.ops.elementwise import as_float
from opcheck.engine.ops.lookup import pick
from opcheck.engine.ops.ml_features import ml_operator, the_one_set
from opcheck.engine.ops.softmax import softmax
from opcheck.engine.tensor import Tensor, concat, constant, full, iota, where
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT64, Array
from opcheck.support.errors import InvalidModelError

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in TreeEnsemble's numbering


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    match one_of("post_transform", post_transform, POST_TRANSFORMS):
        case "SOFTMAX":
            return softmax(scores, axis=-1)
        case "LOGISTIC":
            return scores.sigmoid()
        case "SOFTMAX_ZERO":  # a score of zero takes no part, and stays zero
            return where(scores.eq(0), 0, softmax(where(scores.eq(0), -inf, scores), axis=-1))
        case "PROBIT":
            return _normal_quantile(scores.to(FLOAT64)).to(scores.dtype)
    return scores


def _normal_quantile(p: Tensor) -> Tensor:
    """Winitzki's approximation of the inverse of erf, polished by Newton's method where erf can resolve p."""
    wanted, tail = 2 * p - 1, (4 * p * (1 - p)).log().minimum(0)
    centre = 2 / (pi * 0.147) + tail / 2
    rough = ((centre * centre - tail / 0.147).sqrt() - centre).maximum(0).sqrt().copysign(wanted)
    x = rough
    for _ in range(4):
        x = x - (x.erf() - wanted) * (x * x).exp() * (sqrt(pi) / 2)
    return where(tail > -30, x, rough) * sqrt(2)


def samples(x: Tensor) -> Tensor:
    """One row of floats for each example."""
    if x.ndim not in (1, 2):
        raise InvalidModelError(f"its input has shape {x.shape}, but must have (N, F) or (F)")
    return as_float(x).flatten(x.ndim - 1)


def class_labels(integers: list[int] | None, strings: list[str] | None) -> Array:
    labels = the_one_set(**{"the integer class labels": integers, "the string class labels": strings})
    return np.array(labels, np.int64 if strings is None else object)


def _matrix(name: str, values: Sequence[float] | None, rows: int, columns: int, like: Tensor) -> Tensor:
    if rows < 1 or len(values or ()) != rows * columns:
        raise InvalidModelError(f"{name} has {len(values or ())} values, but must have {rows} x {columns}")
    return constant(values or (), like.dtype).reshape((rows, columns))


def _linear(
    x: Tensor, coefficients: list[float] | None, intercepts: list[float] | None, count: int
) -> Tensor:
    scores = x @ _matrix("coefficients", coefficients, count, x.shape[1], x).transposed()
    return scores + _matrix("intercepts", intercepts, 1, count, x) if intercepts else scores


@ml_operator("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: list[float] | None,
    intercepts: list[float] | None,
    post_transform: str,
    targets: int,
) -> Tensor:
    return transformed(_linear(samples(x), coefficients, intercepts, targets), post_transform).to(FLOAT32)


@ml_operator("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float] | None,
    post_transform: str,
    multi_class: int,  # says how the model was trained
) -> tuple[Tensor, Tensor]:
    x, labels = samples(x), class_labels(classlabels_ints, classlabels_strings)
    binary = len(labels) == 2 and len(coefficients) == x.shape[1]
    scores = _linear(x, coefficients, intercepts, 1 if binary else len(labels))
    scores = concat([-scores, scores], 1) if binary else scores
    return pick(labels, scores.arg_reduce("max", 1)), transformed(scores, post_transform).to(FLOAT32)


def _kernel(x: Tensor, vectors: Tensor, kernel_type: str, kernel_params: list[float] | None) -> Tensor:
    """The similarity of each example to each vector."""
    one_of("kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    if kernel_params and len(kernel_params) != 3:
        raise InvalidModelError("kernel_params must hold gamma, coef0 and degree")
    gamma, coef0, degree = kernel_params or (0, 0, 0)
    if kernel_type == "RBF":  # |x - v|^2 by a product, in float64 because its terms cancel
        a, b = x.to(FLOAT64), vectors.to(FLOAT64)
        distances = (a * a).sum(1, keepdims=True) - 2 * (a @ b.transposed()) + (b * b).sum(1)
        return (-gamma * distances.maximum(0)).exp().to(x.dtype)
    products = x @ vectors.transposed()
    if kernel_type == "LINEAR":
        return products
    return (
        (gamma * products + coef0) ** degree if kernel_type == "POLY" else (gamma * products + coef0).tanh()
    )


@ml_operator("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: list[float] | None,
    support_vectors: list[float] | None,
) -> Tensor:
    x = samples(x)
    if n_supports:
        vectors = _matrix("support_vectors", support_vectors, n_supports, x.shape[1], x)
        x = _kernel(x, vectors, kernel_type, kernel_params)
    scores = _linear(x, coefficients, rho, 1)
    scores = 2 * (scores > 0).to(x.dtype) - 1 if one_class else scores
    return transformed(scores, post_transform).to(FLOAT32)


@ml_operator("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    post_transform: str,
    prob_a: list[float] | None,
    prob_b: list[float] | None,
    rho: list[float] | None,
    support_vectors: list[float] | None,
    vectors_per_class: list[int] | None,
) -> tuple[Tensor, Tensor]:
    """The attributes are those of libsvm: with support vectors, each pair of classes casts one vote."""
    x, labels = samples(x), class_labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not vectors_per_class or not any(vectors_per_class):
        scores = _linear(x, coefficients, rho[:1] * classes if rho else None, classes)
        return pick(labels, scores.arg_reduce("max", 1)), transformed(scores, post_transform).to(FLOAT32)
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise InvalidModelError(f"vectors_per_class must give a count for each of {classes} classes")
    owner = constant(np.repeat(np.arange(classes), vectors_per_class), INT64)
    first, second = (constant(side, INT64) for side in np.triu_indices(classes, 1))
    duals = _matrix("coefficients", coefficients, classes - 1, owner.size, x)
    weights = where(owner.eq(first[:, None]), duals.take(second - 1), 0)
    weights = where(owner.eq(second[:, None]), duals.take(first), weights)
    vectors = _matrix("support_vectors", support_vectors, owner.size, x.shape[1], x)
    scores = _kernel(x, vectors, kernel_type, kernel_params) @ weights.transposed()
    scores = scores + _matrix("rho", rho, 1, first.size, x)
    votes = where(scores > 0, first, second)[..., None].eq(iota(classes)).to(INT64).sum(1)
    if prob_a:
        slope, shift = (
            _matrix("prob_a", prob_a, 1, first.size, x),
            _matrix("prob_b", prob_b, 1, first.size, x),
        )
        scores = _coupled((-(scores * slope + shift)).sigmoid().clip(1e-7, 1 - 1e-7), first, second, classes)
    elif classes == 2:
        scores = concat([-scores, scores], 1)
    return pick(labels, votes.arg_reduce("max", 1)), transformed(scores, post_transform).to(FLOAT32)


def _coupled(wins: Tensor, first: Tensor, second: Tensor, classes: int) -> Tensor:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    They minimise p'Qp with p summing to 1, so they are proportional to the solution of (Q + 1) p = 1.
    """
    count, chances = wins.shape[0], wins.to(FLOAT64)
    beats = full((count, classes * classes), 0, FLOAT64).scatter(first * classes + second, chances, 1)
    beats = beats.scatter(second * classes + first, 1 - chances, 1).reshape((count, classes, classes))
    diagonal = iota(classes)[:, None].eq(iota(classes))
    q = where(diagonal, (beats * beats).sum(1, keepdims=True), -beats * beats.transposed())
    system = (q + 1).pad([(0, 1)], 1)
    for pivot in range(classes):  # Gauss-Jordan; the matrix is positive definite, so no row is exchanged
        row = system[:, pivot, None] / system[:, pivot, pivot, None, None]
        system = where(diagonal[:, pivot, None], row, system - system[:, :, pivot, None] * row).materialize()
    solution = system[..., -1]
    return (solution / solution.sum(1, keepdims=True)).to(wins.dtype)
