from contextlib import suppress
from random import Random

import numpy as np
import pytest

from opcheck.runner.cases.describe import describe
from opcheck.runner.oracle import expect
from opcheck.runner.suites.graphs.append import append, consumers
from opcheck.runner.suites.graphs.builder import Builder, at_random
from opcheck.runner.suites.graphs.scoring import data_set_of, loose_ends, model_of, scored
from opcheck.runner.suites.matrix.choices import InvalidCombinationError
from opcheck.spec.dtypes import FLOAT16, FLOAT32, INT32, UINT8


def case_of(g, name):
    outputs = loose_ends(g)
    return scored(name, model_of(g, outputs, name), [data_set_of(g, outputs)])


def plain(opset=17, dtype=FLOAT32):
    return Builder(opset, dtype, lambda choice: choice.labels[0], seed=0)


@pytest.mark.parametrize(("opset", "inputs", "attributes"), [(11, 1, 1), (13, 2, 0)])
def test_a_named_argument_is_an_attribute_or_an_input_as_the_opset_has_it(opset, inputs, attributes):
    g = plain(opset)
    assert g.add("ReduceSum", g.input((2, 3)), axes=[1]).shape == (2, 1)
    assert (len(g.nodes[0].input), len(g.nodes[0].attribute)) == (inputs, attributes)


def test_a_node_that_does_not_fit_leaves_the_graph_as_it_was():
    g = plain()
    x = g.input((5,))
    for op in ("Conv", "Sqrt"):
        with pytest.raises(InvalidCombinationError):
            append(g, ("", op), x)
    assert (g.nodes, g.wires, g.made) == ([], [x], [])


def test_integer_overflow_is_kept_out_of_a_graph():
    g = plain(dtype=UINT8)
    with pytest.raises(InvalidCombinationError):
        append(g, ("", "Sub"), g.number(np.zeros(4), origin="fed"))


def test_a_plugins_operator_joins_through_its_declaration():
    g = plain()
    (y,) = append(g, ("com.microsoft", "QuickGelu"), g.add("Neg", g.input((2, 3, 4))))
    case = case_of(g, "test_it")
    assert y.shape == (2, 3, 4)
    assert describe(case).graph_ops == ["Neg", "com.microsoft.QuickGelu"]


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, INT32])
def test_random_graphs_have_the_values_that_the_oracle_gives_their_models(dtype):
    for seed in range(12):
        random = Random(seed)
        g = Builder(random.choice([11, 13, 21]), dtype, at_random(random), seed)
        wires = [g.input((2, 4, 4, 4))]
        while len(g.nodes) < 6:
            x = random.choice(wires)
            with suppress(InvalidCombinationError):
                wires += append(g, random.choice(consumers(g.opset, x.dtype)), x, glue=True)
        case = case_of(g, "test_it")
        (built,) = case.data_sets
        whole = expect(case.model, built.inputs, rewrites=True)
        np.testing.assert_equal([built.outputs, built.allowances], [whole.outputs, whole.allowances])
