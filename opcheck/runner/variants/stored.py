"""A case with some of its inputs, or all of them, stored in the model as initializers."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np
from onnx import numpy_helper

from opcheck.runner.cases.case import Case, DataSet, fed_inputs
from opcheck.runner.variants.editing import check, editable, input_roles
from opcheck.spec.operands import SHAPES, WEIGHTS, Role
from opcheck.support.errors import Skipped


def with_constants(case: Case) -> Case:
    if not (names := [info.name for info in case.model.graph.input if info.type.HasField("tensor_type")]):
        raise Skipped("it has no tensor input, and only a tensor can be an initializer")
    return store(replace(case, data_sets=case.data_sets[:1]), names)


def with_stored_shapes(case: Case) -> Case:
    if not (names := inputs_that_are(case, SHAPES)):
        raise Skipped("it is fed no shape-like operand")
    return store(case, names)


def with_stored_weights(case: Case) -> Case:
    if not (names := inputs_that_are(case, WEIGHTS)):
        raise Skipped("it is fed no weight and no shape-like operand")
    return store(case, names)


def inputs_that_are(case: Case, wanted: Collection[Role]) -> list[str]:
    """The graph's tensor inputs with one of these roles, those that have a default value included."""
    roles, graph = input_roles(case), case.model.graph
    names = [i.name for i in graph.input if i.type.HasField("tensor_type") and roles[i.name] in wanted]
    fed = [info.name for info in fed_inputs(graph)]
    if set(fed) <= set(names):  # a model with nothing left to feed would be folded, and run no kernel
        kept = [name for name in fed if roles[name] == "either"] or [n for n in fed if roles[n] == "weight"]
        return [name for name in names if name not in kept[:1]]
    return names


def store(case: Case, names: Collection[str]) -> Case:
    """These tensor inputs become initializers, with their values in the first data set.

    A data set that has other values for them is dropped, since its outputs are not this model's.
    """
    case = editable(case)
    graph, fed = case.model.graph, fed_inputs(case.model.graph)
    chosen = [info.name in names for info in fed]
    others = [not each for each in chosen]

    def stored_bits(data_set: DataSet) -> list[object]:
        arrays = map(np.asarray, compress(data_set.inputs, chosen))
        return [(x.shape, x.tolist() if x.dtype == object else x.tobytes()) for x in arrays]

    first, *later = case.data_sets
    for info, value in compress(zip(fed, first.inputs, strict=True), chosen):
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
    # An initializer that is also an input is a mere default, which a runtime may not fold.
    del graph.input[:]
    graph.input.extend(compress(fed, others))
    check(case.model)
    kept = [first, *(data_set for data_set in later if stored_bits(data_set) == stored_bits(first))]
    return replace(case, data_sets=[replace(d, inputs=list(compress(d.inputs, others))) for d in kept])
