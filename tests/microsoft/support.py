"""Builds and runs one node of com.microsoft."""

import numpy as np
from onnx import helper

from opcheck.runner.oracle import expect
from tests.engine.support import run_op

DOMAIN = "com.microsoft"


def floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def codes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def run(op, *inputs, **attributes):
    return run_op(op, *inputs, domain=DOMAIN, **attributes)


def expected(op, *inputs, outputs=1, domain=DOMAIN, **attributes):
    """The node's model, and the oracle's data set for it."""
    named = {f"x{position}": x for position, x in enumerate(inputs)}
    given = {name: x for name, x in named.items() if x is not None}
    results = [f"y{position}" for position in range(outputs)]
    node = helper.make_node(
        op, [n if n in given else "" for n in named], results, domain=domain, **attributes
    )
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    graph = helper.make_graph([node], op, declared, list(map(helper.make_empty_tensor_value_info, results)))
    imports = [helper.make_opsetid("", 22), helper.make_opsetid(DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return model, expect(model, list(given.values()))


def allows(data_set, answer, output=0):
    allowance = data_set.allowances[output]
    gap = np.abs(answer.astype(float) - data_set.outputs[output].astype(float))
    return bool((gap <= (0 if allowance is None else allowance)).all())
