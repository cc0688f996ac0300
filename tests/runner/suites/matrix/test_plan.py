from itertools import combinations, product

import numpy as np
import pytest

from opcheck.runner.suites.matrix import models, plan, samples
from opcheck.runner.suites.matrix.choices import cells_of, label_of
from opcheck.spec import dtypes

OPTIONS = {"axis": [None, 1, -1], "keepdims": [None, 0], "select_last_index": [None, 1]}


def arg_max(c):
    shape = c.shape((3, 4, 5), rank6=(2, 1, 3, 2, 2, 3), large=(3, 5, 71), huge=(263, 257))
    for name, values in OPTIONS.items():
        c.option(name, values)
    c.tensor(0, shape, edge=c.edge("ties", "nan"))


def planned(declaration, version, dtype, op="ArgMax", seed=0):
    [cell] = [c for c in cells_of("", op) if (c.schema.since_version, c.dtype.name) == (version, dtype)]
    return plan.plan(declaration, cell, seed)


def test_the_lead_dtype_tries_each_option_alone_and_every_pair():
    ordinary = [
        d.attributes for d in planned(arg_max, 12, "float32") if not {"shape", "values"} & set(d.picks)
    ]
    for name, values in OPTIONS.items():
        assert all({name: value} in ordinary for value in values[1:])
    for first, second in combinations(OPTIONS, 2):
        for a, b in product(OPTIONS[first][1:], OPTIONS[second][1:]):
            assert any(given.get(first) == a and given.get(second) == b for given in ordinary)


def test_a_rare_option_adds_the_other_pairs_without_it_and_takes_no_case_away():
    def with_rare_axis(c):
        c.rare.add("axis")
        arg_max(c)

    usual, wider = (planned(declaration, 12, "float32") for declaration in (arg_max, with_rare_axis))
    assert [draft.name for draft in wider[: len(usual)]] == [draft.name for draft in usual]
    pair = {"keepdims": 0, "select_last_index": 1}
    assert pair not in [draft.attributes for draft in usual]
    assert pair in [draft.attributes for draft in wider]


def test_a_main_dtype_of_an_old_version_tries_every_option_on_ordinary_data():
    drafts = [
        draft for draft in planned(arg_max, 11, "float16") if not {"shape", "values"} & set(draft.picks)
    ]
    tried = {item for draft in drafts for item in draft.attributes.items()}
    assert tried == {("axis", 1), ("axis", -1), ("keepdims", 0)}


def test_every_dtype_gets_the_edges_that_it_has():
    assert [draft.name for draft in planned(arg_max, 11, "uint16")] == [
        "test_argmax_v11_uint16",
        "test_argmax_v11_uint16_ties",
    ]


def test_huge_shapes_stay_in_the_latest_lead_cell():
    def has_huge(version, dtype):
        return any("huge" in draft.name for draft in planned(arg_max, version, dtype))

    assert [has_huge(13, "float32"), has_huge(13, "float64"), has_huge(12, "float32")] == [True, False, False]


def test_the_seed_changes_values_and_not_names():
    first, again, other = (planned(arg_max, 13, "float32", seed=seed) for seed in (0, 0, 1))
    assert [draft.name for draft in first] == [draft.name for draft in other]
    values = [drafts[0].inputs["data"][0] for drafts in (first, again, other)]
    assert np.array_equal(values[0], values[1])
    assert not np.array_equal(values[0], values[2])


def test_a_choice_behind_another_is_found_and_an_invalid_combination_is_left_out():
    def nested(c):
        axis = c.option("axis", [None, 1, 2])
        if axis == 1:
            c.option("keepdims", [None, 0])
        c.require(axis != 2)
        c.tensor(0, (2, 3))

    assert [d.attributes for d in planned(nested, 13, "float32")] == [
        {},
        {"axis": 1},
        {"axis": 1, "keepdims": 0},
    ]


def test_an_argument_that_became_an_input_is_declared_once():
    def unsqueeze(c):
        c.set("axes", [1])
        c.tensor(0, (2,))

    old, new = (models.build(planned(unsqueeze, v, "int8", "Unsqueeze")[0]) for v in (11, 13))
    assert list(old[0].graph.node[0].attribute[0].ints) == [1]
    assert (len(old[1]), new[1][1].tolist(), new[1][1].dtype) == (1, [1], np.int64)


def test_a_misspelt_argument_is_an_error():
    with pytest.raises(KeyError, match="no version of ArgMax has an attribute or input named 'axsi'"):
        planned(lambda c: c.set("axsi", 1), 13, "float32")


def test_labels_are_plain_words():
    assert [label_of(v) for v in (-1, 0.5, 2.0, [1, -2], [], "SAME_UPPER", dtypes.INT8)] == [
        *("neg1", "0p5", "2", "1_neg2", "empty", "same_upper", "int8")
    ]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_kind_of_value_comes_in_the_type_and_shape_asked_for(dtype):
    for edge, shape in product(["", *samples.EDGES], [(), (0, 2), (5, 7)]):
        values = samples.special(np.random.default_rng(0), dtype, shape, edge)
        assert (values.dtype, values.shape) == (dtype.numpy, shape), edge


def test_ordinary_doubles_are_distinct_and_do_not_fit_float32():
    values = samples.ordinary(np.random.default_rng(0), dtypes.FLOAT64, (500,))
    assert np.unique(values).size == 500
    assert (values.astype(np.float32) != values).all()


def test_long_names_are_cut_to_fit_a_folder_and_stay_distinct():
    def wordy(c):
        c.choose("option", ["usual", "x" * 300 + "a", "x" * 300 + "b"])

    names = [draft.name for draft in plan.plan(wordy, cells_of("", "Not")[0], 0)]
    assert len(set(names)) == 3
    assert max(map(len, names)) == 240
