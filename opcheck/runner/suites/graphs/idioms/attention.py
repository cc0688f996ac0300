"""Attention with its masks and caches, and rotary embeddings."""

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.idioms.norms import layer_norm_node
from opcheck.runner.suites.graphs.idioms.spelling import dense, divided
from opcheck.runner.suites.graphs.registry import recipe
from opcheck.runner.suites.matrix import portable
from opcheck.spec.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64

_HEADS = (2, 2, 4, 4)  # batch, heads, length, and the size of a head
_END = int(INT64.max)


def _masked(g: Builder, scores: Wire) -> Wire:
    batch, *_, queries, keys = scores.shape
    form = g.choose("mask", ["none", "added", "per_key", "causal", "selected"])
    if form in ("added", "per_key"):
        return g.add("Add", scores, g.input((batch, 1, queries if form == "added" else 1, keys), -3, 0))
    kept = np.tril(np.ones((queries, keys), bool), keys - queries + g.seldom("diagonal", [0, 1]))
    lowest = g.choose("masked", {"large": -1e4, "infinite": -np.inf}) if form != "none" else 0
    if form == "causal":
        return g.add("Add", scores, g.number(np.where(kept, 0, lowest)))
    if form == "selected":
        kept = kept | g.draw((batch, 1, queries, keys), dtype=BOOL)
        return g.add("Where", g.value(kept, "fed"), scores, g.number(lowest))
    return scores


def _attend(g: Builder, q: Wire, k: Wire, v: Wire) -> Wire:
    place = g.choose("scale_on", ["scores", "query", "both", "nothing"])
    keys = g.add("Transpose", k, perm=[0, 1, 3, 2])
    if place in ("query", "both"):
        q = g.add("Mul", q, 0.5 if place == "query" else 0.75)
    keys = g.add("Mul", keys, 0.75) if place == "both" else keys
    scores = g.add("MatMul", q, keys)
    scores = divided(g, scores, 2) if place == "scores" else scores
    return g.add("MatMul", g.add("Softmax", _masked(g, scores), axis=g.choose("axis", [-1, 3])), v)


@recipe("idiom", 24, 6)
def attention(g: Builder) -> Wire:
    shared = g.seldom("keys", {"own": _HEADS, "one_head": (2, 1, 4, 4), "one_batch": (1, 2, 4, 4)})
    return _attend(g, g.input(_HEADS, -1, 1), g.input(shared, -1, 1), g.input(shared))


@recipe("idiom", 14, 4)
def attention_with_cache(g: Builder) -> list[Wire]:
    past, new, repeats = g.choose("past", [3, 0]), g.choose("new", [1, 2]), g.choose("repeats", [1, 2])
    presents = [g.add("Concat", *(g.input((2, 2, n, 4), -1, 1) for n in (past, new)), axis=-2) for _ in "kv"]
    k, v = presents
    if repeats > 1:
        axis = g.seldom("repeated", {"each": 2, "all": 1})
        sizes = [2, 2, 2, past + new, 4]
        k, v = (g.add("Expand", g.add("Unsqueeze", x, axes=[axis]), shape=sizes) for x in presents)
        k, v = (g.add("Reshape", x, shape=[2, 4, past + new, 4]) for x in (k, v))
    return [_attend(g, g.input((2, 2 * repeats, new, 4), -1, 1), k, v), *presents]


@recipe("idiom", 8, 15, dtypes=(FLOAT32, FLOAT16))
def encoder_layer(g: Builder) -> Wire:
    """BERT's, from one normalisation to the residual after the attention."""
    x = layer_norm_node(g, g.input((2, 4, 8)))
    small = g.choose("mask_type", [INT64, INT32])
    rows = g.choose(
        "mask", {"padded": [[1, 1, 1, 0], [1, 1, 0, 0]], "with_gaps": [[1, 0, 1, 1], [0, 1, 0, 1]]}
    )
    mask = g.add("Unsqueeze", g.add("Unsqueeze", g.number(rows, small, "fed"), axes=[1]), axes=[2])
    mask = g.add("Mul", g.add("Sub", g.number(1), g.add("Cast", mask, to=g.dtype)), -1e4)
    q, k, v = (
        g.add("Transpose", g.add("Reshape", dense(g, x, 8), shape=[0, 0, 2, 4]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    weights = g.add("Softmax", g.add("Add", g.add("Div", g.add("MatMul", q, k), 2), mask), axis=3)
    heads = g.add("Transpose", g.add("MatMul", weights, v), perm=[0, 2, 1, 3])
    return g.add("Add", dense(g, g.add("Reshape", heads, shape=[0, 0, 8]), 8), x)


@recipe("idiom", 12, 6)
def rotary_embedding(g: Builder) -> Wire:
    x, interleaved = g.input(_HEADS), g.flag("interleaved")
    angles = g.draw((6, 2), -3, 3, FLOAT32).astype(np.float64)
    angles = np.repeat(angles, 2, -1) if interleaved else np.tile(angles, 2)
    angles = g.seldom("angles", {"paired": angles, "unpaired": angles * [1, 0.5, 0.25, 0.75]})
    tables = portable.cos(angles), portable.sin(angles)
    if g.flag("looked_up"):
        places = g.input((2, 4), 0, 5, INT64)
        cos, sin = (g.add("Unsqueeze", g.add("Gather", g.number(t), places), axes=[1]) for t in tables)
    else:
        cos, sin = (g.number(table[None, None, :4], origin="fed") for table in tables)
    parts = [(0, _END, 2), (1, _END, 2)] if interleaved else [(0, 2, 1), (2, _END, 1)]
    first, second = (g.add("Slice", x, starts=[a], ends=[b], axes=[3], steps=[step]) for a, b, step in parts)
    halves = [g.add("Neg", second), first]
    if interleaved:
        pairs = g.add("Concat", *(g.add("Unsqueeze", half, axes=[-1]) for half in halves), axis=-1)
        turned = g.add("Reshape", pairs, shape=list(x.shape))
    else:
        turned = g.add("Concat", *halves, axis=-1)
    return g.add("Add", g.add("Mul", x, cos), g.add("Mul", turned, sin))
