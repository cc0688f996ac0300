"""Tree ensembles. Every example walks down every tree together, one level at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.ops.lookup import find, pick
from opcheck.engine.ops.ml_features import ml_operator
from opcheck.engine.ops.ml_models import POST_TRANSFORMS, class_labels, samples, transformed
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import Tensor, concat, constant, where
from opcheck.spec.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array
from opcheck.support.errors import InvalidModelError

# In TreeEnsemble's numbering: whether a feature below, at or above the split takes the true branch.
_MODES = {
    "BRANCH_LEQ": (True, True, False),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, False, True),
    "BRANCH_EQ": (False, True, False),
    "BRANCH_NEQ": (True, False, True),
    "BRANCH_MEMBER": (False, True, False),  # a member counts as being at the split
}
_MEMBER = list(_MODES).index("BRANCH_MEMBER")
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}


@dataclass(frozen=True)
class _Forest:
    """Arrays with an entry for each node. Both children of a leaf are the leaf itself."""

    roots: Array
    features: Array
    splits: Array
    modes: Array
    missing_is_true: Array
    true_children: Array
    false_children: Array
    members: tuple[Array, Array] | None = None  # nodes, and a value that is in each one's set


def _depth(forest: _Forest) -> int:
    level, count = forest.roots, len(forest.features)
    for depth in range(count + 1):
        if ((level < 0) | (level >= count)).any():
            raise InvalidModelError("a tree refers to a node that does not exist")
        level = level[(forest.true_children[level] != level) | (forest.false_children[level] != level)]
        if not level.size:
            return depth
        level = np.union1d(forest.true_children[level], forest.false_children[level])
    raise InvalidModelError("a tree has a cycle")


def _leaves(x: Tensor, forest: _Forest) -> Tensor:
    """The node at which each example ends in each tree."""
    x = samples(x).to(FLOAT64)
    if ((forest.features < 0) | (forest.features >= x.shape[1])).any():
        raise InvalidModelError(f"a node reads a feature that the input, with {x.shape[1]}, does not have")
    takes_true = np.column_stack([np.array(list(_MODES.values()))[forest.modes], forest.missing_is_true])
    children = np.where(takes_true, forest.true_children[:, None], forest.false_children[:, None])
    following, features = constant(children.ravel(), INT64), constant(forest.features, INT64)
    splits = constant(forest.splits, FLOAT64)
    if forest.members:
        values, numbers = np.unique(forest.members[1], return_inverse=True)
        known, stride = find(x, values) + 1, len(values) + 1
        pairs = forest.members[0] * stride + numbers + 1

    nodes = constant(forest.roots, INT64).broadcast_to((x.shape[0], len(forest.roots))).materialize()
    for _ in range(_depth(forest)):
        columns = features.take(nodes)
        value, split = x.take_along(columns, 1), splits.take(nodes)
        side = (value >= split).to(INT64) + (value > split).to(INT64)
        if forest.members:
            inside = find(nodes * stride + known.take_along(columns, 1), pairs) >= 0
            side = where(constant(forest.modes == _MEMBER, BOOL).take(nodes), inside.to(INT64), side)
        nodes = following.take(nodes * 4 + where(value.isnan(), 3, side)).materialize()
    return nodes


def _tally(
    x: Tensor, forest: _Forest, votes: tuple[Array, Array, Array], targets: int, aggregate: str
) -> Tensor:
    """`votes` holds nodes, targets and weights. A target that gets no vote scores 0."""
    combiner = _AGGREGATES[one_of("aggregate_function", aggregate, _AGGREGATES)]
    nodes, voted_for, weights = votes
    if ((voted_for < 0) | (voted_for >= targets)).any():
        raise InvalidModelError(f"a leaf votes for a target outside 0 to {targets - 1}")
    no_vote = identity_of(combiner, FLOAT64)
    table = np.full((len(forest.features), targets), no_vote, np.float64)
    {"add": np.add, "min": np.minimum, "max": np.maximum}[combiner].at(table, (nodes, voted_for), weights)
    scores = constant(table).take(_leaves(x, forest)).reduce(combiner, 1)
    return (
        scores / max(len(forest.roots), 1) if aggregate == "AVERAGE" else where(scores.eq(no_vote), 0, scores)
    )


def _columns(attributes: dict[str, Any], *names: str) -> list[Array]:
    """Parallel attributes, each given as a list or as a tensor."""
    given = [attributes.get(f"{name}_as_tensor", attributes.get(name, ())) for name in names]
    arrays = [np.ravel(values.tolist() if isinstance(values, Tensor) else values) for values in given]
    if len({array.size for array in arrays}) > 1:
        raise InvalidModelError(f"{', '.join(names)} must have the same length")
    return [array if array.size else array.astype(np.int64) for array in arrays]


def _missing_is_true(attributes: dict[str, Any]) -> Array:
    if not attributes.get("nodes_missing_value_tracks_true"):
        return np.zeros(len(attributes.get("nodes_featureids", ())), bool)
    return _columns(attributes, "nodes_missing_value_tracks_true", "nodes_featureids")[0] != 0


@ml_operator("TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    post_transform: int,
    tree_roots: list[int],
    n_targets: int | None,
    **attributes: Any,
) -> Tensor:
    names = ("featureids", "splits", "modes", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    features, splits, modes, *branches = _columns(attributes, *(f"nodes_{name}" for name in names))
    targets, weights = _columns(attributes, "leaf_targetids", "leaf_weights")
    for mode in np.unique(modes).tolist():
        one_of("a mode", mode, range(len(_MODES)))
    leaves = len(features) + np.arange(len(targets))  # numbered after the inner nodes

    def children(ids: Array, is_leaf: Array) -> Array:
        exists = (ids >= 0) & (ids < np.where(is_leaf, len(leaves), len(features)))
        return np.concatenate([np.where(exists, ids + (is_leaf != 0) * len(features), -1), leaves])

    def padded(column: Array) -> Array:
        return np.pad(column, (0, len(leaves)))

    forest = _Forest(
        roots=np.array(tree_roots, np.int64),
        features=padded(features),
        splits=padded(splits),
        modes=padded(modes),
        missing_is_true=padded(_missing_is_true(attributes)),
        true_children=children(*branches[:2]),
        false_children=children(*branches[2:]),
        members=_members(modes, *_columns(attributes, "membership_values")),
    )
    aggregate = list(_AGGREGATES)[one_of("aggregate_function", aggregate_function, range(4))]
    count = int(targets.max(initial=0)) + 1 if n_targets is None else n_targets
    scores = _tally(x, forest, (leaves, targets, weights), count, aggregate)
    transform = POST_TRANSFORMS[one_of("post_transform", post_transform, range(len(POST_TRANSFORMS)))]
    return transformed(scores, transform).to(x.dtype)


def _members(modes: Array, values: Array) -> tuple[Array, Array] | None:
    nodes, ends = np.flatnonzero(modes == _MEMBER), np.isnan(values)
    if not nodes.size:
        return None
    sets = np.cumsum(ends)[~ends]
    if ends[:-1].sum() + bool(values.size) != nodes.size:
        raise InvalidModelError(f"membership_values must hold {nodes.size} sets, delimited by NaN")
    return nodes[sets], values[~ends]


def _listed_scores(x: Tensor, role: str, targets: int, aggregate: str, attributes: dict[str, Any]) -> Tensor:
    """For the older operators, which list nodes and votes by tree id and node id."""
    names = ("treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids")
    trees, ids, features, splits, modes, true_ids, false_ids = _columns(
        attributes, *(f"nodes_{name}" for name in names)
    )
    positions = {key: position for position, key in enumerate(zip(trees.tolist(), ids.tolist(), strict=True))}

    def located(tree_ids: Array, node_ids: Array) -> Array:
        keys = zip(tree_ids.tolist(), node_ids.tolist(), strict=True)
        return np.array([positions.get(key, -1) for key in keys], np.int64)

    numbers = {name: number for number, name in enumerate(_MODES) if number != _MEMBER} | {"LEAF": -1}
    modes = np.array([numbers[one_of("a mode", mode, numbers)] for mode in modes.tolist()], np.int64)
    leaf, own = modes < 0, np.arange(len(modes))
    true_children, false_children = (
        np.where(leaf, own, located(trees, side)) for side in (true_ids, false_ids)
    )
    parentless = np.setdiff1d(own, np.concatenate([true_children[~leaf], false_children[~leaf]]))
    roots = parentless[np.unique(trees[parentless], return_index=True)[1]]
    if len(roots) != len(np.unique(trees)):
        raise InvalidModelError("a tree has a cycle")
    missing = _missing_is_true(attributes)
    forest = _Forest(
        roots, np.where(leaf, 0, features), splits, modes, missing, true_children, false_children
    )
    *voters, voted_for, weights = _columns(
        attributes, *(f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    )
    if ((nodes := located(*voters)) < 0).any():
        raise InvalidModelError("a vote refers to a node that does not exist")
    scores = _tally(x, forest, (nodes, voted_for, weights), targets, aggregate)
    (base,) = _columns(attributes, "base_values")
    if base.size not in (0, 1, targets):
        raise InvalidModelError(f"base_values has {base.size} values, but must have {targets}")
    return scores + constant(base, FLOAT64) if base.size else scores


@ml_operator("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor, *, aggregate_function: str, post_transform: str, n_targets: int | None, **attributes: Any
) -> Tensor:
    count = max(attributes.get("target_ids", ()), default=0) + 1 if n_targets is None else n_targets
    scores = _listed_scores(x, "target", count, aggregate_function, attributes)
    return transformed(scores, post_transform).to(FLOAT32)


@ml_operator("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
    post_transform: str,
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    scores = _listed_scores(x, "class", len(labels), "SUM", attributes)
    voted_for: Sequence[int] = list(set(attributes.get("class_ids", ())))
    if len(labels) == 2 and len(voted_for) == 1:
        # Converters write a binary model as one score for the second class: a probability, or a margin.
        score = scores[:, voted_for[0], None]
        is_probability = post_transform == "NONE" and (_columns(attributes, "class_weights")[0] >= 0).all()
        scores = concat([1 - score if is_probability else -score, score], 1)
    return pick(labels, scores.arg_reduce("max", 1)), transformed(scores, post_transform).to(FLOAT32)
