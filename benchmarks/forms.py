"""Times common operators on `c` beside onnxruntime, at shapes and attributes that are drawn at random.

python benchmarks/forms.py --seed 5 [OPERATOR...]

A new seed gives forms that nobody has tuned to. Each answer is checked against the oracle.
"""

import argparse
from statistics import geometric_mean

import numpy as np
from form_draws import FORMS, Draw, Stored
from onnx import helper, numpy_helper

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case
from opcheck.runner.jobs.bench.measure import Bench
from opcheck.runner.jobs.bench.standing import SLOW
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites.matrix.models import state_shapes
from opcheck.support.kit import BackendOptions

BACKENDS = ("c", "onnxruntime")


def case_of(op, operands, attributes):
    names = ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    named = list(zip(names, operands, strict=True))
    fed = {name: x for name, x in named if isinstance(x, np.ndarray)}
    results = [f"y{k}" for k in range(attributes.get("num_outputs", 2 if op == "TopK" else 1))]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(x.array, name) for name, x in named if isinstance(x, Stored)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    data = expect(model, list(fed.values()))
    for info, value in zip(model.graph.output, data.outputs, strict=True):
        info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    state_shapes(model, data.outputs)
    words = [_described(x) for x in operands if x is not None] + [f"{k}={v}" for k, v in attributes.items()]
    return Case(" ".join([op, *(word.replace(" ", "") for word in words)]), model, [data])


def _described(operand):
    array = operand.array if isinstance(operand, Stored) else operand
    return str(array.tolist()) if array.size <= 8 and array.dtype.kind == "i" else str(array.shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", metavar="OPERATOR")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=8, help="forms of each kind")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    backends = {name: open_backend(name, BackendOptions(given.threads)) for name in BACKENDS}
    bench, speeds = Bench(backends, given.threads, 0.06), []
    for kind, form in enumerate(FORMS):
        for number in range(given.each):
            op, operands, attributes = form(Draw([given.seed, kind, number]))
            if given.ops and op not in given.ops:
                continue
            try:
                case = case_of(op, operands, attributes)
            except UndecidedError:
                continue
            own, peer = bench.timings(case).values()
            if own.seconds and peer.seconds:
                speeds.append(peer.seconds / own.seconds)
                print(f"{speeds[-1]:6.2f} {own.seconds * 1e6:8.0f} us  {case.name}", flush=True)
            else:
                print(f"{case.name}\n    c: {own.problem or 'right'}; peer: {peer.problem or 'right'}")
    slow = sum(speed < SLOW for speed in speeds)
    print(f"Geometric mean of {len(speeds)}: {geometric_mean(speeds):.2f}. {slow} are under {SLOW}.")
    print(f"The least: {min(speeds):.2f}.")


if __name__ == "__main__":
    main()
