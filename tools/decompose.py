"""Says a case again in terms that onnxruntime has, where no witness runs the original.

Each rewrite follows the spec's text and shares no code with the engine.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper, parser

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.suites.matrix.models import describe_inputs
from opcheck.spec import dtypes, graphs
from opcheck.spec.ir_version import stamp

_OPSET = 21


def decompositions(case: Case) -> Iterator[Case]:
    node = case.model.graph.node[-1]
    attributes = graphs.attributes(node)
    if rewrite := _REWRITES.get(
        node.op_type, _separate_transform if "post_transform" in attributes else None
    ):
        yield rewrite(case, node, attributes)


def _with_nodes(case: Case, nodes: Sequence[NodeProto], data_set: DataSet | None = None) -> Case:
    model, data_set = ModelProto(), data_set or case.data_sets[0]
    model.CopyFrom(case.model)
    del model.graph.node[:], model.opset_import[:]
    model.graph.node.extend(nodes)
    model.opset_import.extend(entry for entry in case.model.opset_import if entry.domain == "ai.onnx.ml")
    model.opset_import.add(domain="", version=_OPSET)
    if all(isinstance(value, np.ndarray) for value in data_set.inputs):
        describe_inputs(model, data_set.inputs)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    stamp(model)
    return replace(case, model=model, data_sets=[data_set])


def _like(node: NodeProto, attributes: dict[str, Any], outputs: Sequence[str] = ()) -> NodeProto:
    return helper.make_node(
        node.op_type, node.input, outputs or node.output, domain=node.domain, **attributes
    )


def _nodes(*lines: str) -> list[NodeProto]:
    return [parser.parse_node(line) for line in lines]


def _time_major(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """The current version of a recurrent operator, with the batch moved back from the front."""
    attributes.pop("output_sequence", None)
    [data_set], graph = case.data_sets, case.model.graph
    if attributes.pop("layout", 0):
        axes = dict.fromkeys(("X", "initial_h", "initial_c", "Y_h", "Y_c"), 1) | {"Y": 2}

        def moved(values: Any, declared: Any) -> list[Any]:
            pairs = zip(values, (axes.get(entry.name, 0) for entry in declared), strict=True)
            return [None if x is None else np.moveaxis(x, 0, axis).copy() for x, axis in pairs]

        outputs, allowances = (moved(side, graph.output) for side in (data_set.outputs, data_set.allowances))
        data_set = DataSet(moved(data_set.inputs, graph.input), outputs, allowances)
    return _with_nodes(case, [_like(node, attributes)], data_set)


def _separate_transform(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    transforms = {b"SOFTMAX": "Softmax", 1: "Softmax", b"LOGISTIC": "Sigmoid", 2: "Sigmoid"}
    if attributes["post_transform"] not in transforms:
        return case
    op = transforms[attributes.pop("post_transform")]
    raw = _like(node, attributes, [*node.output[:-1], "scores"])
    return _with_nodes(case, [raw, *_nodes(f"{node.output[-1]} = {op}(scores)")])


def _as_vector(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    return _with_nodes(case, [_like(node, attributes, ["row"]), *_nodes("Y = Squeeze(row)")])


def _labels_by_position(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """Each value's position by LabelEncoder, and the values themselves by Gather."""
    if "values_tensor" not in attributes:
        return case
    values = numpy_helper.to_array(attributes.pop("values_tensor"))
    given = attributes.pop("default_tensor", None)
    default = {"O": "_Unused", "f": -0.0}.get(values.dtype.kind, -1)
    table = np.array([*values, numpy_helper.to_array(given)[0] if given else default], values.dtype)
    places = _like(node, attributes | {"values_int64s": range(len(values))}, ["places"])
    constant = helper.make_node("Constant", [], ["table"], value=numpy_helper.from_array(table))
    return _with_nodes(case, [places, constant, *_nodes("Y = Gather(table, places)")])


def _float_product(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """QLinearMatMul as MatMul between dequantised operands. A vector of scales runs down the rows of `a`."""
    [data_set] = case.data_sets
    inputs: list[Any] = list(data_set.inputs)
    inputs[1:3] = [x[:, None] if x.ndim == 1 else x for x in inputs[1:3]]
    lines = [f"{name}_float = Cast <to = {dtypes.FLOAT32.code}> ({name})" for name in node.input[:-1]]
    for x in "ab":
        lines += [
            f"{x}_steps = Sub({x}_float, {x}_zero_point_float)",
            f"{x}_real = Mul({x}_steps, {x}_scale_float)",
        ]
    lines += ["product = MatMul(a_real, b_real)", "y = QuantizeLinear(product, y_scale_float, y_zero_point)"]
    return _with_nodes(case, _nodes(*lines), replace(data_set, inputs=inputs))


# For the sum of the squares of `joined = op(a, b)`: the gradients of `a`, and of `b` before any broadcast.
_DERIVATIVES = {
    "Add": ("da = Identity(g)", "each = Identity(g)"),
    "Mul": ("da = Mul(g, b)", "each = Mul(g, at)"),
    "Div": ("da = Div(g, b)", "negated = Neg(da)", "each = Mul(negated, joined)"),
    "MatMul": (
        'da = Einsum <equation = "ik,jk->ij"> (g, b)',
        'each = Einsum <equation = "ij,ik->ijk"> (at, g)',
    ),
}


def _by_calculus(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    op = case.model.graph.node[0].op_type
    if op == "Size":  # the sum of the squares of `a`, times a count
        count = "count = Size(other)", "factor = Cast <to = 1> (count)"
        return _with_nodes(case, _nodes(*count, "g = Add(a, a)", f"{node.output[1]} = Mul(g, factor)"))
    lines = [f"at = Identity({node.input[0]})", f"joined = {op}(at, b)", "g = Add(joined, joined)"]
    lines += [*_DERIVATIVES[op], "axes = Constant <value_ints = [0]> ()"]
    lines += ["db = ReduceSum <keepdims = 0> (each, axes)"]
    lines += [f"{name} = Identity({value})" for name, value in zip(node.output, ("da", "db"), strict=False)]
    return _with_nodes(case, _nodes(*lines))


def _in_older_opset(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """For a version that only added a type."""
    return _with_nodes(case, [node])


def _explicit_pads(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """MaxPool of an input padded with its least value, by as much as the text's formula gives for SAME."""
    if not attributes.get("auto_pad", b"").startswith(b"SAME"):
        return case
    image = np.array([dim.dim_value for dim in case.model.graph.input[0].type.tensor_type.shape.dim[2:]])
    kernel, stride, dilation = (
        np.array(attributes.get(n, 1)) for n in ("kernel_shape", "strides", "dilations")
    )
    total = (image - 1) // stride * stride + (kernel - 1) * dilation + 1 - image
    halves = [total // 2, total - total // 2][:: 1 if attributes.pop("auto_pad") == b"SAME_UPPER" else -1]
    widths = [0, 0, *halves[0].tolist(), 0, 0, *halves[1].tolist()]
    lines = [f"widths = Constant <value_ints = {widths}> ()", "least = ReduceMin <keepdims = 0> (X)"]
    pool = helper.make_node("MaxPool", ["padded"], node.output, **attributes)
    return _with_nodes(case, [*_nodes(*lines, "padded = Pad(X, widths, least)"), pool])


def _integer_product(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """MatMulInteger as MatMul in int32. A vector of zero points runs down the rows of A."""
    [data_set], names = case.data_sets, [entry.name for entry in case.model.graph.input]
    given: dict[str, Any] = dict(zip(names, data_set.inputs, strict=True))
    inputs: list[Any] = [
        x[:, None] if (name, x.ndim) == ("a_zero_point", 1) else x for name, x in given.items()
    ]
    lines = [f"{name}_wide = Cast <to = {dtypes.INT32.code}> ({name})" for name in names]
    for x, zero in ("A", "a_zero_point"), ("B", "b_zero_point"):
        lines += [
            f"{x}_real = " + (f"Sub({x}_wide, {zero}_wide)" if zero in given else f"Identity({x}_wide)")
        ]
    return _with_nodes(case, _nodes(*lines, "Y = MatMul(A_real, B_real)"), replace(data_set, inputs=inputs))


def _sampled_as_float(case: Case, node: NodeProto, attributes: dict[str, Any]) -> Case:
    """GridSample of integers, which the text has computed in floating point and cast at the end."""
    code = case.model.graph.input[0].type.tensor_type.elem_type
    casts = _nodes(*(f"{name}_float = Cast <to = {dtypes.FLOAT32.code}> ({name})" for name in node.input))
    sample = helper.make_node("GridSample", ["X_float", "grid_float"], ["samples"], **attributes)
    return _with_nodes(case, [*casts, sample, *_nodes(f"Y = Cast <to = {code}> (samples)")])


_REWRITES: dict[str, Callable[[Case, NodeProto, dict[str, Any]], Case]] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _time_major),
    "DictVectorizer": _as_vector,
    "LabelEncoder": _labels_by_position,
    "QLinearMatMul": _float_product,
    "Gradient": _by_calculus,
    "MaxRoiPool": _in_older_opset,
    "MaxPool": _explicit_pads,
    "MatMulInteger": _integer_product,
    "GridSample": _sampled_as_float,
}
