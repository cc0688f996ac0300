"""What PyTorch calls each operator that it has, for the nodes that `opcheck bench` times.

A function takes the node's attributes and then its inputs, of which the shape-like ones are Python values. It
gives the first output. A view is made contiguous, since opcheck writes its result too.
"""

from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional as f

from opcheck.spec import graphs
from opcheck.spec.dtypes import from_code
from opcheck.spec.operands import node_roles

# These take the inputs as they come, and need no attribute.
_ALIKE = {
    torch: "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Expm1 Floor Log Log1p Mul Neg "
    "Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh IsInf IsNaN MatMul Where Greater Less "
    "Det Clip Equal=eq GreaterOrEqual=ge LessOrEqual=le And=logical_and Or=logical_or Xor=logical_xor "
    "Not=logical_not BitwiseAnd=bitwise_and BitwiseOr=bitwise_or BitwiseXor=bitwise_xor "
    "BitwiseNot=bitwise_not Max=maximum Min=minimum Sum=add Mod=remainder Identity=clone Tile",
    f: "Celu Elu Gelu HardSwish Mish Selu Softplus Softsign LeakyRelu=leaky_relu Swish=silu "
    "Shrink=hardshrink",
}
_REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceL1": partial(torch.linalg.vector_norm, ord=1),
    "ReduceL2": torch.linalg.vector_norm,
    "ReduceProd": lambda x, dim, keepdim: x.prod(*dim, keepdim),
    "ReduceSumSquare": lambda x, dim, keepdim: x.square().sum(dim, keepdim),
    "ReduceLogSum": lambda x, dim, keepdim: x.sum(dim, keepdim).log(),
}
_GATE_ORDERS = {"RNN": [0], "LSTM": [0, 2, 3, 1]}


def _window(a):
    return a.strides or 1, (a.pads or [0, 0])[:2]


def _resize(a, x, roi=None, scales=None, sizes=None):
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[a.mode]
    return f.interpolate(x, sizes and sizes[2:], scales and scales[2:], mode)


def _slice(a, x, starts, ends, axes, steps=None):
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        x = x[(slice(None),) * axis + (slice(start, end, step),)]
    return x.contiguous()


def _pad(a, x, pads):
    return f.pad(x, [pads[side * x.ndim + axis] for axis in (3, 2) for side in (0, 1)], a.mode)


FUNCTIONS = {
    "Chain": lambda a, x, y: ((x * y + x).sigmoid() * x).relu(),
    "AffineGrid": lambda a, theta, size: f.affine_grid(theta, size, False),
    "ArgMax": lambda a, x: x.argmax(a.axis, True),
    "ArgMin": lambda a, x: x.argmin(a.axis, True),
    "Attention": lambda a, q, k, v: f.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    "AveragePool": lambda a, x: f.avg_pool2d(x, a.kernel_shape, *_window(a), count_include_pad=False),
    "BatchNormalization": lambda a, x, scale, bias, mean, var: f.batch_norm(x, mean, var, scale, bias),
    "Cast": lambda a, x: x.to(getattr(torch, from_code(a.to).name), copy=True),
    "Col2Im": lambda a, x, image, block: f.fold(x, image, block, 1, *_window(a)[::-1]),
    "Compress": lambda a, x, condition: x.ravel()[condition],
    "Concat": lambda a, *pieces: torch.cat(pieces, a.axis),
    "Conv": lambda a, x, w, b: f.conv2d(x, w, b, *_window(a), groups=a.group),
    "ConvTranspose": lambda a, x, w, b: f.conv_transpose2d(x, w, b, *_window(a)),
    "CumProd": lambda a, x, axis: x.cumprod(axis),
    "CumSum": lambda a, x, axis: x.cumsum(axis),
    "DFT": lambda a, x: torch.view_as_real(torch.fft.fft(x[..., 0])),
    "Einsum": lambda a, *operands: torch.einsum(a.equation, *operands),
    "Expand": lambda a, x, shape: x.expand(shape).contiguous(),
    "Gather": lambda a, x, at: x.index_select(a.axis, at.ravel()).unflatten(a.axis, at.shape),
    "GatherElements": lambda a, x, at: x.gather(a.axis, at),
    "GatherND": lambda a, x, at: x[at.unbind(-1)],
    "GeGLU": lambda a, x, y: f.gelu(x) * y,
    "Gemm": lambda a, x, w, b: f.linear(x, w, b),
    "GlobalAveragePool": lambda a, x: f.adaptive_avg_pool2d(x, 1),
    "GlobalLpPool": lambda a, x: torch.linalg.vector_norm(x, a.p, (2, 3), True),
    "GlobalMaxPool": lambda a, x: x.amax((2, 3), True),
    "GridSample": lambda a, x, grid: f.grid_sample(x, grid, align_corners=False),
    "GroupNormalization": lambda a, x, scale, bias: f.group_norm(x, a.num_groups, scale, bias),
    "InstanceNormalization": lambda a, x, scale, bias: f.instance_norm(x, weight=scale, bias=bias),
    "LRN": lambda a, x: f.local_response_norm(x, a.size, a.alpha, a.beta, a.bias),
    "LayerNormalization": lambda a, x, scale, bias: f.layer_norm(x, x.shape[-1:], scale, bias),
    "LogCumSumExp": lambda a, x: x.logcumsumexp(a.axis),
    "LogSoftmax": lambda a, x: x.log_softmax(a.axis),
    "LpNormalization": lambda a, x: f.normalize(x, a.p, a.axis),
    "MaxPool": lambda a, x: f.max_pool2d(x, a.kernel_shape, *_window(a)),
    "Mean": lambda a, x, y: torch.lerp(x, y, 0.5),
    "NegativeLogLikelihoodLoss": lambda a, x, labels: f.nll_loss(x, labels),
    "NonZero": lambda a, x: x.nonzero().t(),
    "PRelu": lambda a, x, slope: f.prelu(x, slope.ravel()),
    "Pad": _pad,
    "RMSNormalization": lambda a, x, scale: f.rms_norm(x, x.shape[-1:], scale, a.epsilon),
    "Resize": _resize,
    "ScatterElements": lambda a, x, at, updates: x.scatter(a.axis, at, updates),
    "ScatterND": lambda a, x, at, updates: x.index_put(at.unbind(-1), updates),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a.axis),
    "SoftmaxCrossEntropyLoss": lambda a, x, labels: f.cross_entropy(x, labels),
    "SwiGLU": lambda a, x, y: f.silu(x) * y,
    "ThresholdedRelu": lambda a, x: f.threshold(x, a.alpha, 0),
    "TopK": lambda a, x, k: x.topk(*k)[0],
    "Transpose": lambda a, x: x.permute(a.perm or [*reversed(range(x.ndim))]).contiguous(),
    "Trilu": lambda a, x: x.triu(),
    "Unique": lambda a, x: x.unique(return_inverse=True, return_counts=True)[0],
}
for module, names in _ALIKE.items():
    for op, _, own in (name.partition("=") for name in names.split()):
        FUNCTIONS[op] = partial(lambda call, a, *inputs: call(*inputs), getattr(module, own or op.lower()))
for op, reduce in _REDUCTIONS.items():
    FUNCTIONS[op] = partial(lambda call, a, x, axes: call(x, dim=axes, keepdim=True), reduce)

OPERATORS = [*FUNCTIONS, *_GATE_ORDERS]


def _recurrent(op, x, w, r, b):
    """cuDNN wants the weights in a layer, and in its own order of gates."""
    layer = getattr(torch.nn, op)(x.shape[2], r.shape[2], bidirectional=len(w) == 2).to(x)
    given = [part for each in zip(w, r, b, strict=True) for part in (*each[:2], *each[2].chunk(2))]
    for own, part in zip(layer.parameters(), given, strict=True):
        gates = part.chunk(len(_GATE_ORDERS[op]))
        own.data.copy_(torch.cat([gates[gate] for gate in _GATE_ORDERS[op]]))
    layer.flatten_parameters()
    return lambda: layer(x)[0].unflatten(2, (len(w), -1)).transpose(1, 2)


def eager(op, model, arrays, device, exactly=False):
    """A function of nothing that computes the model from all its inputs. `exactly` means in float64."""
    node, fed = model.graph.node[0], iter(arrays)
    schema = graphs.schema_of(node, graphs.opsets(model))
    inputs = []
    for name, role in zip(node.input, node_roles(node, schema), strict=True):
        array = next(fed) if name else None
        if array is None or role == "shape":
            inputs.append(array if array is None else array.tolist())
        else:
            tensor = torch.tensor(array, device=device)
            inputs.append(tensor.double() if exactly and tensor.is_floating_point() else tensor)
    if op in _GATE_ORDERS:
        return _recurrent(op, *inputs)
    given = {k: v.decode() if isinstance(v, bytes) else v for k, v in graphs.attributes(node, schema).items()}
    return partial(FUNCTIONS[op], SimpleNamespace(**dict.fromkeys(schema.attributes) | given), *inputs)
