"""The predictors of ai.onnx.ml. The spec lacks the shorthand for two classes, so it is a form apart."""

import math
from typing import Any

import numpy as np

from opcheck.engine.ops.ml_models import POST_TRANSFORMS
from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.ml_features import declare_ml
from opcheck.runner.suites.matrix.real_uses import TABLE, timed
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array

_CLASSES = 3
_FOREST: dict[str, Any] = {"trees": 100, "depth": 6, "features": 32, "mode": "branch_leq"}
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# With one score for two classes, runtimes agree only under the transform that converters write.
_AGREED_TRANSFORMS = {"one_score": ["LOGISTIC"], "one_probability": ["NONE"]}
# One lopsided tree: the true and the false child of inner nodes 0 to 3. Nodes 4 to 8 are leaves.
_CHILDREN = ((1, 2), (4, 3), (5, 6), (7, 8))


def _features(c: Draft) -> int:
    return c.fixed("features", 4)


def _forest(c: Draft) -> tuple[int, int, int, Array]:
    """The number of trees, of each one's inner nodes and leaves, and its true and its false children."""
    depth = c.fixed("depth", 0)
    children = np.arange(1, 2 ** (depth + 1) - 1).reshape(-1, 2) if depth else np.array(_CHILDREN)
    return c.fixed("trees", 3), len(children), len(children) + 1, children.T


def _examples(c: Draft) -> None:
    c.tensor("X", (c.shape(6, one_row=1, large=211), _features(c)), -3, 3)


def _floats(c: Draft, name: str, count: int, low: float = -1, high: float = 1) -> None:
    c.set(name, c.draw((count,), low, high, dtype=FLOAT32))


def _labels(c: Draft, integers: str, count: int) -> None:
    dtype = c.choose("labels", [INT64, STRING])
    c.bind("Y", dtype)
    c.set(integers if dtype is INT64 else "classlabels_strings", c.draw((count,), dtype=dtype))


def _post_transform(c: Draft, scores: int, form: str = "") -> str:
    """The spec names SOFTMAX_ZERO without defining it. With no score of zero, every reading is a softmax."""
    names = [name for name in POST_TRANSFORMS if scores > 1 or "SOFTMAX" not in name]
    name = c.choose("post_transform", _AGREED_TRANSFORMS.get(form, names))
    if name != "NONE":
        c.set("post_transform", POST_TRANSFORMS.index(name) if c.op == "TreeEnsemble" else name)
    return name


@declare_ml("LinearRegressor", "LinearClassifier")
@timed(TABLE[0], features=TABLE[1])
def linear_model(c: Draft) -> None:
    _examples(c)
    if c.op == "LinearClassifier":
        form = c.form("two_classes", "one_score")
        count = {"": _CLASSES, "two_classes": 2, "one_score": 1}[form]
        _labels(c, "classlabels_ints", max(count, 2))
        c.option("multi_class", [None, 1])
    else:
        form, count = "", c.option("targets", [3, None])
    probit = _post_transform(c, count, form) == "PROBIT"  # whose scores must be probabilities
    _floats(c, "coefficients", count * _features(c), *((-0.03, 0.03) if probit else (-1, 1)))
    if probit or c.op == "LinearClassifier" or not c.flag("without_intercepts"):
        _floats(c, "intercepts", count, *((0.4, 0.6) if probit else (-1, 1)))


@declare_ml("SVMRegressor", "SVMClassifier")
@timed(2048, kernel_type="rbf", features=32, copies=50)
def support_vector_machine(c: Draft) -> None:
    """The attributes are named after libsvm's model files, and are read as its converters write them."""
    _examples(c)
    kernels = {"POLY": [0.25, 0.5, 3], "RBF": [0.125, 0, 0], "SIGMOID": [0.25, -0.5, 0]}
    kernel = c.option("kernel_type", [None, *kernels], crossed=True)
    c.set("kernel_params", kernels.get(kernel, [0, 0, 0]))
    copies = c.fixed("copies", 1)
    vectors = 6 * copies
    _floats(c, "support_vectors", vectors * _features(c))
    if c.op == "SVMRegressor":
        c.set("n_supports", vectors)
        _floats(c, "coefficients", vectors)
        _floats(c, "rho", 1)
        if not c.option("one_class", [None, 1]):
            c.option("post_transform", [None, "LOGISTIC"])
    else:  # three classes make three pairs, so the scores have the shape that the spec gives them
        counts = [4, 2] if c.form("one_score") else [2, 3, 1]
        _labels(c, "classlabels_ints", len(counts))
        c.set("vectors_per_class", [count * copies for count in counts])
        _floats(c, "coefficients", (len(counts) - 1) * vectors)
        _floats(c, "rho", math.comb(len(counts), 2))
        c.option("post_transform", [None, "SOFTMAX", "LOGISTIC"] if len(counts) > 2 else [None, "LOGISTIC"])


def _branches(c: Draft, modes: tuple[str, ...]) -> tuple[list[str], Array, Array, Array | None]:
    """Feeds examples that often fall exactly on a split. Gives modes, features, splits and missing flags."""
    count = math.prod(_forest(c)[:2])
    mode = c.choose("mode", ["mixed", *modes], crossed=True)
    edge = c.edge("nan") if mode in ("mixed", "BRANCH_NEQ") else ""
    grid = np.arange(-2, 3) * (1.5 if c.dtype.is_float else 2)
    x = samples.from_pool(c.rng, c.dtype, (c.shape(24, one_row=1, large=211), _features(c)), grid)
    c.feed("X", samples.sprinkled(c.rng, x, [math.nan]) if edge else x)
    tracked = edge and mode == "mixed" and c.flag("missing_tracks_true", crossed=True)
    missing = c.rng.permutation(count) % 2 if tracked else None
    # IEEE 754 makes NaN unequal to any split, against the rule for missing values, so that has its own cases.
    modes = tuple(name for name in modes if not (edge and name == "BRANCH_NEQ"))
    chosen = [modes[node % len(modes)] if mode == "mixed" else mode for node in range(count)]
    return (
        chosen,
        c.draw((count,), 0, _features(c) - 1, dtype=INT64),
        c.rng.choice(grid[1:-1], count),
        missing,
    )


def _weights(c: Draft, count: int, transform: str) -> Array:
    return c.draw((count,), *((0.05, 0.25) if transform == "PROBIT" else (-2, 2)), dtype=FLOAT64)


@declare_ml("TreeEnsemble")
@timed(2048, **_FOREST)
def tree_ensemble(c: Draft) -> None:
    tree_count, inner_count, leaf_count, sides = _forest(c)
    modes, features, splits, missing = _branches(c, _MODES)
    aggregate = c.choose("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
    c.set("aggregate_function", None if aggregate == "SUM" else _AGGREGATES.index(aggregate))
    # How a tree that does not vote for a target enters its average, least or greatest is open.
    targets = c.choose("targets", [1, tree_count]) if aggregate == "SUM" else 1
    c.set("n_targets", targets)
    weights = _weights(c, tree_count * leaf_count, _post_transform(c, targets))
    c.set("leaf_weights", weights.astype(c.dtype.numpy))
    c.set("leaf_targetids", np.arange(tree_count).repeat(leaf_count)[::-1] % targets)
    c.set("tree_roots", np.arange(tree_count) * inner_count)
    c.set("nodes_modes", np.array([_MODES.index(mode) for mode in modes], np.uint8))
    c.set("nodes_featureids", features)
    c.set("nodes_splits", splits.astype(c.dtype.numpy))
    c.set("nodes_missing_value_tracks_true", missing)
    trees = np.arange(tree_count)[:, None]
    for side, children in zip(("true", "false"), sides, strict=True):
        is_leaf = children >= inner_count
        c.set(f"nodes_{side}leafs", np.tile(is_leaf, tree_count).astype(int))
        ids = np.where(is_leaf, trees * leaf_count + children - inner_count, trees * inner_count + children)
        c.set(f"nodes_{side}nodeids", ids.ravel())
    sets = [
        [*c.rng.choice([-3, 0, 3], 2, replace=False), math.nan] for _ in range(modes.count("BRANCH_MEMBER"))
    ]
    c.set("membership_values", np.array(sets, c.dtype.numpy).ravel() if sets else None)


@declare_ml("TreeEnsembleRegressor", "TreeEnsembleClassifier")
@timed(2048, **_FOREST)
def listed_tree_ensemble(c: Draft) -> None:
    tree_count, inner_count, leaf_count, sides = _forest(c)
    modes, features, splits, missing = _branches(c, _MODES[:-1])
    if c.op == "TreeEnsembleClassifier":
        form = c.form("two_classes", "one_score", "one_probability")
        role, targets = "class", {"": _CLASSES, "two_classes": 2}.get(form, 1)
        _labels(c, "classlabels_int64s", max(targets, 2))
    else:
        form = ""
        role, targets = "target", c.option("n_targets", [3, 1])
        c.option("aggregate_function", [None, "AVERAGE", "MIN", "MAX"])
    transform = _post_transform(c, targets, form)
    as_tensors = c.version >= 3 and c.dtype is FLOAT64 and c.flag("as_tensors")

    def set_floats(name: str, values: Array) -> None:
        c.set(f"{name}_as_tensor" if as_tensors else name, values.astype(float if as_tensors else np.float32))

    def per_node(inner: Any, leaf: Any) -> Array:
        return np.hstack(
            [np.reshape(inner, (tree_count, inner_count)), np.full((tree_count, leaf_count), leaf)]
        ).ravel()

    trees, nodes = np.indices((tree_count, inner_count + leaf_count)).reshape(2, -1)
    c.set("nodes_treeids", trees)
    c.set("nodes_nodeids", nodes)
    c.set("nodes_modes", per_node(modes, "LEAF"))
    c.set("nodes_featureids", per_node(features, 0))
    set_floats("nodes_values", per_node(splits, 0))
    c.set("nodes_missing_value_tracks_true", None if missing is None else per_node(missing, 0))
    for side, children in zip(("true", "false"), sides, strict=True):
        c.set(f"nodes_{side}nodeids", per_node(np.tile(children, tree_count), 0))
    trees, leaves, voted_for = np.indices((tree_count, leaf_count, targets)).reshape(3, -1)
    c.set(f"{role}_treeids", trees)
    c.set(f"{role}_nodeids", leaves + inner_count)
    c.set(f"{role}_ids", voted_for)
    weights = _weights(c, len(trees), transform)
    set_floats(f"{role}_weights", np.abs(weights) / 6 if form == "one_probability" else weights)
    if c.flag("with_base_values"):
        set_floats("base_values", _weights(c, targets, transform) / 2)
