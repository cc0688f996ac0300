"""What each random operator promises of its output, as checks that say what is wrong, or nothing.

Each test of a distribution rests on a bound that holds at every sample size (Chernoff's, or that of
Dvoretzky, Kiefer and Wolfowitz). A small sample is simply too weak to fail one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

FALSE_ALARM = 1e-10  # for each test; no operator gets more than six

Tensors = Sequence[Any]  # arrays, and None for what is absent
Attributes = dict[str, Any]


def _first(wrong: Array, values: Array, expected: str) -> str:
    if not wrong.any():
        return ""
    place = [int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape)]
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements wrong"
    return f"{count}; first at {place}: {values[tuple(place)]}, expected {expected}"


def _eps(x: Array) -> float:
    dtype = dtypes.from_numpy(x.dtype)
    return dtype.eps if dtype.is_float else 0.0


def _unlikely_count(hits: Array, trials: Array, chance: Array, slack: float) -> Array:
    """Which counts are too far from their mean chance, give or take `slack`."""
    share = hits / np.maximum(trials, 1)
    nearest = np.clip(share, chance - slack, chance + slack)
    pairs = (share, nearest), (1 - share, 1 - nearest)
    divergence = sum(np.where(seen > 0, seen * np.log(seen / due), 0) for seen, due in pairs)
    return np.asarray(trials * divergence > math.log(2 * max(hits.size, 1) / FALSE_ALARM))


def _groups(x: Array) -> Iterator[tuple[str, Array]]:
    """Parts of a table of 0s and 1s or of their chances, and the products of pairs that share no element."""
    layouts = [("", x.ravel())]
    layouts += [(f" along axis {k}", np.moveaxis(x, k, 0)) for k in range(x.ndim) if x.shape[k] < x.size]
    for along, rows in layouts:
        if half := len(rows) // 2:
            yield f"in the first half{along}", rows[:half]
            yield f"in the second half{along}", rows[half:]
            yield f"in both of two neighbours{along}", rows[: 2 * half : 2] * rows[1::2]
            yield f"in both of two places half the length apart{along}", rows[:half] * rows[half : 2 * half]


def _unlikely_order(happened: Array, chance: Array | float, slack: float, event: str) -> str:
    """Independent draws show no trend and no likeness between places, as sorted or repeated ones do."""
    chances = np.broadcast_to(chance, happened.shape)
    groups = list(zip(_groups(happened), _groups(chances), strict=True)) if happened.size else []
    counts = [(seen.sum(), seen.size, due.sum()) for (_, seen), (_, due) in groups]
    hits, trials, due = np.array(counts, np.float64).reshape(-1, 3).T
    for i in np.flatnonzero(_unlikely_count(hits, trials, due / trials, 2 * slack)):
        found = f"{event} {groups[i][0][0]} {hits[i]:.0f} times in {trials[i]:.0f}"
        return f"the draws are not independent: {found}, expected about {due[i]:.0f}"
    return ""


def _unlikely_bands(hits: Array, chance: Array, slack: float) -> str:
    """Bands of probability are counted apart, or an ignored input would pass where it averages out."""
    for bands in (1, 2, 8):
        band = np.clip(np.nan_to_num(chance * bands), 0, bands - 1).astype(np.intp).ravel()
        trials, seen, due = (np.bincount(band, w, bands) for w in (None, hits.ravel(), chance.ravel()))
        for i in np.flatnonzero(_unlikely_count(seen, trials, due / np.maximum(trials, 1), slack)):
            return f"{seen[i]:.0f} ones in {trials[i]} draws whose probabilities add up to {due[i]:.1f}"
    return ""


def _unlikely_spread(deviations: Array, blur: Array) -> bool:
    """For standard normal values, whose squares tell a wrong scale from far fewer draws than ranks do."""
    least, most = (np.mean(np.maximum(np.abs(deviations) + side * blur, 0) ** 2) for side in (-1, 1))
    nearest = np.clip(1, least, most)
    return bool(deviations.size * (nearest - 1 - np.log(nearest)) / 2 > math.log(2 / FALSE_ALARM))


def _unlikely_sample(
    y: Array, cdf: Callable[[Array], Array], median: float, blur: Array | float, name: str
) -> str:
    """`blur` is how far rounding may have moved each value."""
    if not y.size:
        return ""
    values, count = y.astype(np.float64), y.size
    ranks = np.arange(count)
    above = np.max(cdf(np.sort(values - blur, axis=None)) - ranks / count)
    below = np.max((ranks + 1) / count - cdf(np.sort(values + blur, axis=None)))
    if max(above, below) > math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count)) + _eps(y):
        return _not_distributed(values, name)
    slack = float(cdf(np.array(median + np.max(blur)))) - 0.5 + _eps(y)
    return _unlikely_order(values > median, 0.5, slack, f"a value above {median:g}")


def _not_distributed(values: Array, name: str) -> str:
    return (
        f"{values.size} values with mean {values.mean():.4g} and deviation {values.std():.4g} are not {name}"
    )


def _uniform(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    y, (low, high) = outputs[0], sorted((attributes["low"], attributes["high"]))
    values, blur = y.astype(np.float64), max(_eps(y), dtypes.FLOAT32.eps) * max(abs(low), abs(high))
    span = f"[{low:g}, {high:g}]"
    fault = _first(~((values >= low - blur) & (values <= high + blur)), y, f"a value in {span}")
    if fault or low == high:
        return fault
    return _unlikely_sample(
        y, lambda v: np.clip((v - low) / (high - low), 0, 1), (low + high) / 2, blur, f"uniform on {span}"
    )


def _normal(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    y, mean, scale = outputs[0], attributes["mean"], abs(attributes["scale"])
    values = y.astype(np.float64)
    blur = _eps(y) * (np.abs(values) + abs(mean))
    name = f"normal with mean {mean:g} and deviation {scale:g}"
    # Ten deviations are exceeded once in 10^23 draws.
    fault = _first(~np.isfinite(values) | (np.abs(values - mean) > 10 * scale + blur), y, name)
    if fault or not scale:
        return fault
    if y.size and _unlikely_spread((values - mean) / scale, blur / scale + _eps(y)):
        return _not_distributed(values, name)
    erfc = np.vectorize(math.erfc, otypes=[float])
    return _unlikely_sample(y, lambda v: erfc((mean - v) / (scale * math.sqrt(2))) / 2, mean, blur, name)


def zero_or_one(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    values = outputs[0].astype(np.float64)
    return _first((values != 0) & (values != 1), outputs[0], "0 or 1")


def _bernoulli(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    chance, y = inputs[0].astype(np.float64), outputs[0]
    values = y.astype(np.float64)
    fault = zero_or_one(inputs, outputs, attributes)
    fault = fault or _first(
        ((chance == 0) | (chance == 1)) & (values != chance), y, "its probability, 0 or 1"
    )
    slack = _eps(inputs[0])
    return fault or _unlikely_bands(values, chance, slack) or _unlikely_order(values, chance, slack, "a 1")


def _multinomial(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    logits, y = inputs[0].astype(np.float64), outputs[0]
    classes = logits.shape[1]
    fault = _first((y < 0) | (y >= classes), y, f"a class from 0 to {classes - 1}")
    fault = fault or _first(np.take_along_axis(logits, y, 1) == -np.inf, y, "a class that can occur")
    if fault or not y.size:
        return fault
    weights = np.exp(logits - logits.max(1, keepdims=True))
    chance = weights / weights.sum(1, keepdims=True)
    cells, slack = np.arange(len(y))[:, None] * classes + y, 4 * _eps(inputs[0])
    hits = np.bincount(cells.ravel(), minlength=chance.size).reshape(chance.shape)
    for row, i in np.argwhere(_unlikely_count(hits, np.array(y.shape[1]), chance, slack)):
        draws = f"{hits[row, i]} times in {y.shape[1]}"
        return f"row {row} draws class {i} {draws}, but its probability is {chance[row, i]:.3g}"
    # Rows with few draws each tell only together.
    totals, due = hits.sum(0), chance.mean(0)
    for i in np.flatnonzero(_unlikely_count(totals, np.array(y.size), due, slack)):
        return f"class {i} is drawn {totals[i]} times in {y.size}, but its mean probability is {due[i]:.3g}"
    favourites, due = hits[np.arange(len(y)), chance.argmax(1)].sum(), chance.max(1).mean()
    if _unlikely_count(favourites, np.array(y.size), due, slack):
        draws = f"{favourites} times in {y.size}"
        return f"a row's likeliest class is drawn {draws}, but its mean probability is {due:.3g}"
    up_to = chance.cumsum(1)
    middle = np.abs(up_to - 0.5).argmin(1)[:, None]
    return _unlikely_order(y <= middle, np.take_along_axis(up_to, middle, 1).clip(0, 1), slack, "a low class")


def _ratio(inputs: Tensors, attributes: Attributes) -> float:
    given = inputs[1] if len(inputs) > 1 else None
    return attributes.get("ratio", 0.5) if given is None else float(given.item())


def drops(inputs: Tensors, attributes: Attributes) -> bool:
    """Whether a Dropout node is in training mode, with a ratio above zero."""
    training = bool(inputs[2].item()) if len(inputs) > 2 else attributes.get("is_test") == 0
    return training and _ratio(inputs, attributes) > 0


def _dropout(inputs: Tensors, outputs: Tensors, attributes: Attributes) -> str:
    x, y, mask = inputs[0].astype(np.float64), outputs[0], outputs[1] if len(outputs) > 1 else None
    ratio, dtype, values = _ratio(inputs, attributes), dtypes.from_numpy(y.dtype), y.astype(np.float64)
    # The ratio's own type, float32 by default, bounds the accuracy of the scale.
    eps = max(dtype.eps, _eps(inputs[1]) if len(inputs) > 1 and inputs[1] is not None else dtypes.FLOAT32.eps)
    scaled = x / np.float64(1 - ratio)
    rounded = scaled.astype(y.dtype).astype(np.float64)
    near = np.abs(values - rounded) <= np.abs(scaled) * eps * (2 + 1 / np.float64(1 - ratio))
    out_of_range = ~(np.abs(scaled) * (1 + 4 * eps) < dtype.max)
    kept, dropped = near | (values == rounded) | out_of_range, (values == 0) | ~np.isfinite(x)
    if mask is None:
        fault = _first(~(kept | dropped), y, "0, or the input over 1 - ratio")
        survivors, telling = values != 0, (kept != dropped) & ~out_of_range
    else:
        survivors, telling = mask.astype(np.float64) != 0, np.ones(y.shape, bool)
        fault = _first(survivors & (mask.astype(np.float64) != 1), mask, "0 or 1 in the mask")
        fault = fault or _first(survivors & ~kept, y, "the input over 1 - ratio, as the mask keeps it")
        fault = fault or _first(~survivors & ~dropped, y, "0, as the mask drops it")
    survivors, slack = survivors & telling, min(eps, dtypes.BFLOAT16.eps)
    hits, trials = np.array(survivors.sum()), np.array(telling.sum())
    if not fault and _unlikely_count(hits, trials, np.array(1 - ratio), slack):
        return f"{trials - hits} of {trials} elements are dropped, but the ratio is {ratio:g}"
    return fault or _unlikely_order(np.asarray(survivors), telling * (1 - ratio), slack, "a kept element")


CHECKS: dict[str, Callable[[Tensors, Tensors, Attributes], str]] = {
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
