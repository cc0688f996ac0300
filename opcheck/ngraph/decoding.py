"""Operators on sequences of tokens: GatherTree and CTCLoss."""

import math

import numpy as np

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import (
    FLOATS,
    INDICES,
    NUMBERS,
    Draft,
    InvalidModelError,
    Tensor,
    check_shape,
    dtypes,
    full,
    iota,
    log_softmax,
    require,
    scalar,
    stack,
    where,
)


@NGRAPH.operator(
    "GatherTree",
    inputs=dict.fromkeys(("step_ids", "parent_ids", "max_seq_len", "end_token"), "T"),
    outputs={"final_ids": "T"},
    types={"T": NUMBERS},
)
def gather_tree(step_ids: Tensor, parent_ids: Tensor, max_seq_len: Tensor, end_token: Tensor) -> Tensor:
    """The whole sequences of a beam search, traced back from each beam's last step."""
    check_shape("step_ids", step_ids, (None, None, None))
    check_shape("parent_ids", parent_ids, step_ids.shape)
    steps, batch, width = step_ids.shape
    check_shape("max_seq_len", max_seq_len, (batch,))
    end = scalar("end_token", end_token)
    if step_ids.size == 0:
        return step_ids
    require(max_seq_len >= 0, "max_seq_len cannot be negative")
    lengths = max_seq_len.cast(dtypes.UINT64).minimum(steps).cast(dtypes.INT64)
    running = (iota(steps)[:, None] < lengths)[..., None]
    parents = where(running, parent_ids.cast(dtypes.INT64), iota(width)).materialize()
    beams = [iota(width).broadcast_to((batch, width)).materialize()]
    for time in range(steps - 1, 0, -1):
        beams.append(parents[time].take_along(beams[-1], 1).materialize())
    path = stack(beams[::-1], 0)
    require((path >= 0) & (path < width), f"a parent id is out of range for {width} beams")
    ids = step_ids.take_along(path, 2)
    ended = ids.eq(end).to(dtypes.INT32).scan("max", 0) > 0
    return where(running & ~ended, ids, end)


@NGRAPH.declare("GatherTree")
def beam_search(c: Draft) -> None:
    shape = steps, batch, width = c.shape((5, 2, 3), one_step=(1, 2, 3), one_beam=(4, 3, 1), large=(19, 7, 8))
    lengths = c.choose("lengths", {"full": [steps], "short": [max(steps - 2, 1), 1], "beyond": [steps + 3]})
    ends = c.flag("early_end", crossed=True)
    low = int(c.dtype.max) - 100 if c.dtype.is_integer and c.edge("past_float") else 0
    ids = c.draw(shape, low + 1, low + 100, dtype=c.dtype if low else dtypes.INT64)
    if ends:
        ids[steps // 2, :, ::2] = low
    c.set("step_ids", ids)
    c.set("parent_ids", c.draw(shape, 0, width - 1, dtype=dtypes.INT64))
    c.set("max_seq_len", np.resize(lengths, batch))
    c.set("end_token", low)


@NGRAPH.operator(
    "CTCLoss",
    inputs={"logits": "T_F", "logit_length": "T1", "labels": "T2", "label_length": "T1", "blank_index": "T2"},
    outputs={"loss": "T_F"},
    types={"T_F": FLOATS, "T1": INDICES, "T2": INDICES},
    rounds_like="LogSoftmax",
)
def ctc_loss(
    logits: Tensor,
    logit_length: Tensor,
    labels: Tensor,
    label_length: Tensor,
    blank_index: Tensor | None = None,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    unique: bool = False,
) -> Tensor:
    """Minus the log of the probability of all paths through the logits that decode to the labels."""
    check_shape("logits", logits, (None, None, None))
    batch, steps, classes = logits.shape
    check_shape("logit_length", logit_length, (batch,))
    check_shape("labels", labels, (batch, None))
    check_shape("label_length", label_length, (batch,))
    if classes == 0:
        raise InvalidModelError("its input logits has no class, but needs at least the blank")
    blank = full((), classes - 1, labels.dtype) if blank_index is None else scalar("blank_index", blank_index)
    width = labels.shape[1]
    require((blank >= 0) & (blank < classes), f"blank_index is out of range for {classes} classes")
    require((logit_length >= 0) & (logit_length <= steps), f"logit_length must be from 0 to {steps}")
    require(
        (label_length >= 0) & (label_length <= logit_length.minimum(width)),
        "label_length must be from 0 to logit_length, and within labels",
    )
    counted = iota(width, label_length.dtype) < label_length[:, None]
    valid = (labels >= 0) & (labels < classes) & labels.ne(blank)
    require(valid | ~counted, f"a label is the blank, or out of range for {classes} classes")

    if unique:
        places = iota(width).broadcast_to(labels.shape)
        first = full((batch, classes), width, dtypes.INT64).scatter(labels, places, 1, "min")
        counted = counted & first.take_along(labels, 1).eq(places)
    elif preprocess_collapse_repeated:
        counted = counted & labels.ne(_shifted(labels, 1, -1))
    # A path's states are the labels with a blank around each. What is not counted goes to a spare state.
    slots = where(counted, 2 * counted.to(dtypes.INT64).scan("add", 1) - 1, 2 * width + 1)
    states = blank.broadcast_to((batch, 2 * width + 2)).scatter(slots, labels, 1)[:, :-1]
    running = iota(steps, logit_length.dtype)[:, None] < logit_length
    reach = _forward(log_softmax(logits, axis=2), running, states, blank, ctc_merge_repeated)
    last = 2 * counted.to(dtypes.INT64).sum(1, keepdims=True)
    return -reach.take_along(last, 1).logaddexp(_shifted(reach, 1, -math.inf).take_along(last, 1))[:, 0]


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    return x.pad([(by, 0)], fill)[:, : x.shape[1]]


def _forward(log_odds: Tensor, running: Tensor, states: Tensor, blank: Tensor, merges: bool) -> Tensor:
    """For each state, the log of the probability of the paths that end in it."""
    is_blank = states.eq(blank)
    may_stay = (is_blank | bool(merges)).materialize()
    may_skip = (~is_blank & (states.ne(_shifted(states, 2, -1)) | (not merges))).materialize()
    log_odds, states = log_odds.materialize(), states.materialize()
    start = full((states.shape[0], 1), 0, log_odds.dtype).pad([(0, states.shape[1] - 1)], -math.inf)
    reach = start.widened().materialize()
    for time in range(running.shape[0]):
        arriving = (
            where(may_stay, reach, -math.inf)
            .logaddexp(_shifted(reach, 1, -math.inf))
            .logaddexp(where(may_skip, _shifted(reach, 2, -math.inf), -math.inf))
        )
        emitted = log_odds[:, time].take_along(states, 1)
        reach = where(running[time, :, None], arriving + emitted, reach).materialize()
    return reach


@NGRAPH.declare("CTCLoss")
def transcripts(c: Draft) -> None:
    c.option("ctc_merge_repeated", [None, 0], crossed=True)
    c.option("preprocess_collapse_repeated", [None, 1])
    c.option("unique", [None, 1])
    batch, steps, classes = c.shape((3, 9, 5), two_classes=(2, 9, 2), large=(3, 23, 15))
    blank = c.option("blank_index", {"none": None, "first": 0, "middle": classes // 2})
    tokens = [token for token in range(classes) if token != (classes - 1 if blank is None else blank)]
    # Labels repeat both next to each other and apart, so that each way of dropping repeats shows.
    pattern = np.resize([0, 0, 1, 0, 2, 2, 1], steps) + np.arange(batch)[:, None]
    c.set("labels", c.rng.permutation(tokens)[pattern % len(tokens)])
    short = c.flag("short_logits")
    c.set("logit_length", [steps - short * (entry % 3) for entry in range(batch)])
    edge = c.edge("wide", "no_labels")
    c.set("label_length", np.resize([0, 1] if edge == "no_labels" else [4, 3, 2], batch))
    reach = 60 if edge == "wide" else 3
    c.tensor("logits", (batch, steps, classes), -reach, reach)
