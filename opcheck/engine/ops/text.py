"""Operators on strings, which run on the host, and n-gram counting."""

from collections.abc import Sequence
from itertools import compress, pairwise, repeat
from typing import Any

import numpy as np

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.ops.lookup import find, mapped
from opcheck.engine.registry import operator
from opcheck.engine.shapes import broadcast_shapes
from opcheck.engine.tensor import Tensor, concat, constant, full, on_host, positions, where
from opcheck.spec.dtypes import BOOL, FLOAT32, INT64, STRING, Array
from opcheck.support.errors import InvalidModelError


@operator("StringConcat")
def string_concat(x: Tensor, y: Tensor) -> Tensor:
    broadcast_shapes(x.shape, y.shape)
    return on_host(np.add, [x, y], STRING)[0]


@operator("StringSplit")
def string_split(x: Tensor, *, delimiter: str | None, maxsplit: int | None) -> tuple[Tensor, Tensor]:
    limit = -1 if maxsplit is None else maxsplit

    def split(texts: Array) -> tuple[Array, Array]:
        rows = texts.flat if delimiter else map(str.strip, texts.flat)
        # Each row's list joins one long list and is dropped: keeping them all busies the garbage collector.
        pieces: list[str] = []
        growing = map(pieces.__iadd__, map(str.split, rows, repeat(delimiter or None), repeat(limit)))
        counts = np.diff(np.fromiter(map(len, growing), np.int64, texts.size), prepend=0).reshape(texts.shape)
        width, flat = counts.max(initial=0), np.fromiter(pieces, object, len(pieces))
        if flat.size == texts.size * width:
            return flat.reshape((*texts.shape, width)), counts
        padded = np.full((*texts.shape, width), "", object)
        padded[np.arange(width) < counts[..., None]] = flat
        return padded, counts

    pieces, counts = on_host(split, [x], STRING, INT64)
    return pieces, counts


@operator("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: list[str] | None,
    locale: str | None,  # every locale gets Unicode's default case mapping
) -> Tensor:
    actions = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    change: Any = actions[one_of("case_change_action", case_change_action, actions)]
    if not x.ndim or x.shape[:-1] not in ((), (1,)):
        raise InvalidModelError(f"its input has shape {x.shape}, but must have (C) or (1, C)")
    fold: Any = str if is_case_sensitive else str.lower
    dropped = {fold(word) for word in stopwords or ()}

    def normalize(words: Array) -> Array:
        kept = words.ravel()
        if dropped:
            kept = kept[~np.fromiter(map(dropped.__contains__, map(fold, kept.flat)), bool, kept.size)]
        kept = mapped(change, kept, STRING) if kept.size else np.array([""], object)
        return kept.reshape((*words.shape[:-1], -1))

    return on_host(normalize, [x], STRING)[0]


@operator("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str | None) -> Tensor:
    import re2  # which only this operator needs

    options = re2.Options()
    options.log_errors = False
    try:
        expression = re2.compile(pattern or "", options)
    except re2.error as error:
        raise InvalidModelError(f"the pattern {pattern!r} is not valid RE2 syntax") from error

    def match(texts: Array) -> Array:
        distinct = set(texts.flat)  # a call into RE2 costs far more than a hash, and less for bytes
        matching = set(compress(distinct, map(expression.fullmatch, map(str.encode, distinct))))
        return mapped(matching.__contains__, texts, BOOL)

    return on_host(match, [x], BOOL)[0]


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    pool_strings: list[str] | None,
    weights: list[float] | None,
) -> Tensor:
    one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    pool: Sequence[Any] | None = pool_strings if x.dtype is STRING else pool_int64s
    if pool is None or x.ndim not in (1, 2):
        raise InvalidModelError("it needs an input of rank 1 or 2, and the pool attribute of that type")
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(pool))}
    grams_by_length = _pool_grams([vocabulary[word] for word in pool], ngram_counts)
    total = sum(map(len, grams_by_length))
    if (
        len(ngram_indexes) != total
        or len(weights or ngram_indexes) != total
        or min(ngram_indexes, default=0) < 0
    ):
        raise InvalidModelError(f"ngram_indexes and weights must each suit the pool's {total} n-grams")

    tokens = find(x.flatten(x.ndim - 1), list(vocabulary))
    found, first = [full((tokens.shape[0], 0), 0, INT64)], 0
    for length, grams in enumerate(grams_by_length, 1):
        if min_gram_length <= length <= max_gram_length and len(grams):
            skips = 0 if length == 1 else min(max_skip_count, tokens.shape[1])
            for skip in range(skips + 1):
                rows = _find_grams(tokens.window([length], [1], [skip + 1]), grams, len(vocabulary))
                found.append(where(rows < 0, -1, rows + first))
        first += len(grams)
    hits, columns, width = (
        concat(found, 1),
        constant(ngram_indexes, INT64),
        max(ngram_indexes, default=-1) + 1,
    )
    weighted = bool(weights) and mode != "TF"
    in_place = not weighted and 0 < len(set(ngram_indexes)) == total  # each count is a column of the result
    y = full((tokens.shape[0], width if in_place else total), 0, FLOAT32)
    # A miss adds 0. Misses are spread out, since additions to one place must wait for each other.
    slots = where(hits < 0, positions(hits.shape, 1) % max(total, 1), hits)
    y = y.scatter(columns.take(slots) if in_place else slots, (hits >= 0).to(FLOAT32), 1, "add")
    y = y.minimum(1) if mode == "IDF" else y
    y = y * constant(weights, FLOAT32) if weighted else y
    if not in_place:
        y = full((tokens.shape[0], width), 0, FLOAT32).scatter(columns, y, 1, "add")
    return y.reshape((*x.shape[:-1], width))


def _pool_grams(pool: list[int], starts: list[int]) -> list[Any]:
    """For each length from 1 up, a matrix with one n-gram in each row."""
    grams = []
    for length, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end or (end - start) % length:
            raise InvalidModelError(f"ngram_counts {starts} does not divide the pool into whole n-grams")
        grams.append(np.array(pool[start:end], np.int64).reshape(-1, length))
    return grams


def _find_grams(windows: Tensor, grams: Any, vocabulary_size: int) -> Tensor:
    """The row of `grams` that each window equals, or -1. A prefix is numbered by the last row that has it."""
    found, prefixes = full(windows.shape[:-1], 0, INT64), np.zeros(len(grams), np.int64)
    for position in range(grams.shape[1]):
        keys, token = prefixes * vocabulary_size + grams[:, position], windows[..., position]
        found = find(where(found.minimum(token) < 0, -1, found * vocabulary_size + token), keys)
        order = np.argsort(keys, kind="stable")
        prefixes = order[np.searchsorted(keys[order], keys, "right") - 1]
    return found
