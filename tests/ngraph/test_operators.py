"""What OpenVINO cannot witness: Atan2, inputs that it mishandles, and invalid models."""

import itertools
import math

import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

TABLE = np.float32([[1, 2], [10, 20], [100, 200]])
TREE = np.int32([[[1, 2]], [[3, 4]]])
CELL = [np.ones(shape, np.float32) for shape in ((1, 2), (1, 3), (3, 2), (3, 3), (3,))]
BOXES = [np.zeros((1, 8), np.float32), np.float32([[0, 0.5, 0, 0.75]]), np.float32([[[0, 0, 1, 1] * 2]])]
DETECTION = {"keep_top_k": [3], "nms_threshold": 0.5, "normalized": 1, "variance_encoded_in_target": 1}
PATCHES = {"sizes": [2, 2], "strides": [1, 1], "rates": [1, 1], "auto_pad": "valid"}


def run(op, *inputs, **attributes):
    arrays = [np.array(x, np.int64) if isinstance(x, list | int) else x for x in inputs]
    return run_op(op, *arrays, domain="opcheck.ngraph", **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_atan2_is_numpys_in_every_quadrant_and_on_every_axis(dtype):
    marks = np.array([0, -0.0, 0.3, -2, math.inf, -math.inf, math.nan], dtype)
    ours, theirs = run("Atan2", marks[:, None], marks), np.arctan2(marks[:, None], marks)
    np.testing.assert_allclose(ours, theirs, rtol=2 * np.finfo(dtype).eps, strict=True)
    assert (np.signbit(ours) == np.signbit(theirs))[:-1, :-1].all()


@pytest.mark.parametrize("merges", [0, 1])
@pytest.mark.parametrize("labels", [[], [1], [0, 0], [0, 1, 1], [1, 1, 1, 1]])
def test_ctc_loss_sums_every_path_that_decodes_to_the_labels(labels, merges):
    logits = np.random.default_rng(0).normal(size=(4, 3))
    odds = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    total = 0.0
    for path in itertools.product(range(3), repeat=4):
        tokens = [token for token, _ in itertools.groupby(path)] if merges else path
        total += odds[range(4), path].prod() * ([token for token in tokens if token != 2] == labels)
    padded = [*labels, *[-7] * (4 - len(labels))]
    loss = run("CTCLoss", logits[None], [4], [padded], [len(labels)], ctc_merge_repeated=merges)
    assert loss[0] == pytest.approx(-math.log(total) if total else math.inf)


def test_ctc_loss_of_a_long_sequence_does_not_underflow():
    loss = run("CTCLoss", np.zeros((2, 300, 8), np.float32), [300, 0], [[0] * 300] * 2, [0, 0])
    assert loss.tolist() == pytest.approx([300 * math.log(8), 0], rel=1e-5)


def test_the_last_bag_may_be_empty():
    assert run("EmbeddingBagOffsetsSum", TABLE, [0, 1], [0, 2]).tolist() == [[11, 22], [0, 0]]
    weighted = run("EmbeddingBagOffsetsSum", TABLE, [0, 1], [1, 2], 2, np.float32([2, 3]))
    assert weighted.tolist() == [[30, 60], [100, 200]]
    assert run("EmbeddingBagOffsetsSum", TABLE, [], [0]).tolist() == [[0, 0]]
    assert run("EmbeddingSegmentsSum", TABLE, [2], [0], 2, 1).tolist() == [[100, 200], [10, 20]]
    assert run("EmbeddingSegmentsSum", TABLE, [], [], 0).shape == (0, 2)


def test_large_integers_stay_exact():
    big = 2**62 + 1
    assert run("EmbeddingBagPackedSum", [big, 2], [[0, 1]]).tolist() == [big + 2]
    assert run("GatherTree", [[[big]], [[big + 1]]], [[[0]], [[0]]], [2], big + 2).tolist() == [
        [[big]],
        [[big + 1]],
    ]


def test_a_sequence_of_no_length_is_all_end_tokens():
    assert (run("GatherTree", TREE, TREE, np.int32([0]), np.int32(9)) == 9).all()


@pytest.mark.parametrize("nothing", [{"keep_top_k": [0]}, {"top_k": 0}, {"confidence_threshold": 0.75}])
def test_no_detection_leaves_only_the_end_mark(nothing):
    rows = run("DetectionOutput", *BOXES, **DETECTION | nothing)
    assert rows.ravel().tolist() == [-1] + [0] * (rows.size - 1)


def test_a_patch_larger_than_the_image_gives_no_patch():
    assert run("ExtractImagePatches", TABLE[None, None], **PATCHES | {"sizes": [9, 1]}).shape == (1, 9, 0, 2)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Atan2", [TABLE, TABLE[0]], {"auto_broadcast": "none"}, "auto_broadcast is none"),
        ("Atan2", [TABLE[0], TABLE], {"auto_broadcast": "pdpd"}, "does not broadcast"),
        ("GatherTree", [TREE, TREE, np.int32([2]), np.int32(9)], {}, "a parent id is out of range"),
        ("CTCLoss", [TABLE[None], [3], [[1, 0, 0]], [1]], {}, "a label is the blank"),
        ("CTCLoss", [TABLE[None], [1], [[0, 0, 0]], [2]], {}, "label_length must be"),
        ("EmbeddingBagPackedSum", [TABLE, [[-1]]], {}, "out of range for a table of 3 rows"),
        ("EmbeddingBagOffsetsSum", [TABLE, [0, 1], [1, 0]], {}, "offsets must not decrease"),
        ("EmbeddingBagOffsetsSum", [TABLE, [0], [0], 3], {}, "default_index is out of range"),
        ("EmbeddingSegmentsSum", [TABLE, [0], [2], 2], {}, "a segment id is out of range"),
        ("ExtractImagePatches", [TABLE[None, None]], PATCHES | {"rates": [0, 1]}, "rates is"),
        ("RNNCell", CELL, {"hidden_size": 2}, "initial_hidden_state has shape"),
        ("RNNCell", CELL, {"hidden_size": 3, "activations": ["elu"]}, "must be one of relu"),
        ("RNNCell", CELL, {"hidden_size": 3, "clip": -1.0}, "clip is -1"),
        ("DetectionOutput", BOXES, DETECTION | {"normalized": 0}, "needs 5 values for each box"),
        ("DetectionOutput", [*BOXES, BOXES[1]], DETECTION, "must be given together"),
    ],
)
def test_an_invalid_node_is_refused_by_name(op, inputs, attributes, message):
    with pytest.raises(InvalidModelError, match=f"{op} node.*{message}"):
        run(op, *inputs, **attributes)
