import random

import numpy as np
import pytest

from opcheck.engine import parts, session
from opcheck.support.errors import InvalidModelError
from tests.engine.targets.test_compiled import floats, prepare

LAYERS = 6


def decoder(scales=(2,) * LAYERS):
    """Each layer adds a row to its cache, looks one up, and attends to them all."""
    layers = [
        f"""a{k} = Mul(x{k}, w{k}) b{k} = Tanh(a{k}) c{k} = Add(b{k}, w{k}) d{k} = Neg(c{k}) e{k} = Abs(d{k})
        f{k} = Sqrt(e{k}) g{k} = Sub(f{k}, x{k}) h{k} = Relu(g{k}) i{k} = Add(h{k}, a{k}) j{k} = Sin(i{k})
        new{k} = Concat <axis = 0> (old{k}, j{k}) scale{k} = Constant <value_float = {scale}.0> ()
        p{k} = Mul(new{k}, scale{k}) q{k} = Gather(p{k}, at{k}) r{k} = Add(p{k}, q{k})
        s{k} = ReduceMean(r{k}, axes) t{k} = Cos(s{k}) x{k + 1} = Add(t{k}, x{k})"""
        for k, scale in enumerate(scales)
    ]
    inputs = ", ".join(f"float[n, 4] old{k}, int64 at{k}" for k in range(LAYERS))
    weights = ", ".join(f"float[4] w{k} = {{1, 2, 3, {k}}}" for k in range(LAYERS))
    outputs = ", ".join(f"new{k}" for k in range(LAYERS))
    return (
        f"g (float[1, 4] x0, {inputs}) => (x{LAYERS}, {outputs}, w0, x0)"
        f" <{weights}, int64[1] axes = {{0}}> {{ {' '.join(layers)} }}"
    )


def decode(text, steps):
    """Checks each step against NumPy, and returns the model and the next inputs."""
    prepared, plain, caches = prepare(text, "c"), prepare(text, "numpy"), [floats(0, 4)] * LAYERS
    for step in range(steps + 1):
        inputs = [floats(1, 4) + step, *(x for cache in caches for x in (cache, np.array(step // 2)))]
        if step < steps:
            outputs = prepared.run(inputs)
            for got, wanted in zip(outputs, plain.run(inputs), strict=True):
                np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
            caches = outputs[1 : 1 + LAYERS]
    return prepared, inputs


def test_a_new_length_traces_one_layers_attention_and_nothing_else(monkeypatch):
    prepared, inputs = decode(decoder(), 6)
    traced, evaluate = [], session.evaluate
    monkeypatch.setattr(
        session, "evaluate", lambda graph, *rest: traced.append(graph) or evaluate(graph, *rest)
    )
    prepared.run(inputs)
    assert [[step.op for step in graph.steps] for graph in traced] == [
        ["Constant", "Concat", "Mul", "Gather", "Add", "ReduceMean"]
    ]
    assert prepared.session.target.launches >= 3 * LAYERS


def test_layers_that_differ_in_an_attribute_are_kept_apart():
    prepared, _ = decode(decoder((2, 3) * 3), 6)
    assert prepared.session._parts


def test_an_error_names_the_node_of_its_own_layer():
    prepared, inputs = decode(decoder(), 5)
    inputs[-1] = np.array(99)
    with pytest.raises(InvalidModelError, match=f"Gather node #{18 * (LAYERS - 1) + 13}: an index"):
        prepared.run(inputs)


MIXED = """g (float[n] x, bool c) => (y, z, zero, k) <float[1] k = {3}> {
    noise = RandomUniform <shape = [1]> ()
    twice = Add(k, k)
    a = Mul(x, twice)
    first = Add(noise, twice)
    size = Shape(a)
    b = If (c) <then_branch = t () => (u) { u = Add(a, twice) }, else_branch = e () => (v) { v = Neg(x) }>
    z = Expand(twice, size)
    unused = Abs(b)
    y = Add(b, z)
    second = Add(twice, noise)
    zero = Sub(first, second) }"""


@pytest.mark.parametrize("seed", range(30))
def test_any_split_gives_what_the_whole_graph_gives(seed):
    split, rng = prepare(MIXED, "c" if seed < 3 else "numpy").session, random.Random(seed)
    varying = parts._varying(split.graph, {"RandomUniform"})
    split._parts = parts._split(split.graph, varying, {id(step) for step in varying if rng.random() < 0.5})
    for size in (2, 3, 2):
        inputs = [floats(size), np.array(rng.random() < 0.5)]
        assert all(map(np.array_equal, split.run(inputs), prepare(MIXED, "numpy").run(inputs)))
