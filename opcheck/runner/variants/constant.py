"""A case with its inputs as constants."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from opcheck.runner.cases.case import Case, fed_inputs
from opcheck.runner.variants.editing import check, editable
from opcheck.support.errors import Skipped


def with_constants(case: Case) -> Case:
    """One model holds one set of constants, so only the first data set is kept."""
    case = editable(case)
    graph, data_set = case.model.graph, case.data_sets[0]
    still_fed = []
    for info, value in zip(fed_inputs(graph), data_set.inputs, strict=True):
        if info.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
        else:
            still_fed.append((info, value))
    if len(still_fed) == len(graph.input):
        raise Skipped("it has no tensor input, and only a tensor can be an initializer")
    # An initializer that is also an input is a mere default, which a runtime may not fold.
    del graph.input[:]
    graph.input.extend(info for info, _ in still_fed)
    check(case.model)
    return replace(case, data_sets=[replace(data_set, inputs=[value for _, value in still_fed])])
