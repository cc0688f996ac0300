"""Whether the spec decides a graph's result for another batch size.

That the engine gives one is no proof: it takes some sizes that the spec leaves open or forbids, such as a
reflecting pad longer than its axis, or a slope that is larger than PRelu's input.
"""

import numpy as np
from onnx import ModelProto, NodeProto

from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.spec import graphs
from opcheck.spec.dtypes import Array
from opcheck.support.text import words

# These may mix or count the rows, and set no condition on sizes that the engine does not check. An operator
# that is missing here only loses some runs.
_FOR_ANY_SIZE = words(
    "Add Sub Mul Div Pow Min Max Sum Equal Less Greater GreaterOrEqual And Or Where MatMul Shape Size Range "
    "ConstantOfShape Reshape Flatten Unsqueeze Expand Tile Transpose Concat Slice Gather Softmax LogSoftmax "
    "CumSum ArgMax ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL2 Identity Cast Constant If "
    "Neg Abs Reciprocal Sqrt Exp Log Relu Clip LeakyRelu Sigmoid Tanh Erf Not"
)


def is_decided_for_rows(model: ModelProto, first: DataSet, other: DataSet, rows: Array) -> bool:
    """`other` is fed these rows of the first's batch."""
    anatomy = Anatomy(Case("", model, [first, other]))
    return all(_takes_any_size(node) or _is_unaffected(anatomy, node, rows) for node in anatomy.nodes)


def _takes_any_size(node: NodeProto) -> bool:
    return all(not each.domain and each.op_type in _FOR_ANY_SIZE for each in graphs.nested_nodes([node]))


def _is_unaffected(anatomy: Anatomy, node: NodeProto, rows: Array) -> bool:
    """Whether it meets the sizes that it was built for, or treats each row of its first input apart."""
    operands = [anatomy.values(name) for name in graphs.reads(node)]
    if all(_shape(before) == _shape(after) for before, after in operands):
        return True
    results = [anatomy.values(name) for name in graphs.writes(node)]
    return all(_holds_rows(before, after, rows) for before, after in (operands[0], *results))


def _shape(value: Value) -> object:
    return list(map(_shape, value)) if isinstance(value, list) else getattr(value, "shape", None)


def _holds_rows(before: Value, after: Value, rows: Array) -> bool:
    if not (isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.dtype != object):
        return False
    if not before.ndim or len(before) <= rows.max() or after.shape != (len(rows), *before.shape[1:]):
        return False
    return np.allclose(after.astype(float), before[rows].astype(float), rtol=0.01, equal_nan=True)
