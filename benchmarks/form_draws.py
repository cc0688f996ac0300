"""Random nodes at sizes that models have. Each form gives an operator, its operands and its attributes."""

from dataclasses import dataclass
from math import prod

import numpy as np

FORMS = []
_FEWEST, _MOST = 50_000, 3_000_000  # elements


@dataclass
class Stored:
    array: np.ndarray


def stored(values):
    return Stored(np.array(values, np.int64))


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, choices):
        choices = choices.split() if isinstance(choices, str) else list(choices)
        return choices[self.rng.integers(len(choices))]

    def size(self, low, high):
        """Half of them are round numbers."""
        size = int(np.exp(self.rng.uniform(np.log(low), np.log(high + 1))))
        return size - size % self.one([1, 1, 8, 32]) if size >= max(low + 32, 64) else size

    def within(self, make, fewest=_FEWEST, most=_MOST):
        """Draws sizes until their product is in range."""
        while not fewest <= prod(sizes := make()) <= most:
            pass
        return sizes

    def image(self):
        def make():
            side = self.size(7, 320)
            return self.one([1, 1, 1, 2, 8]), self.size(3, 1024), side, self.one([side, self.size(7, 320)])

        return self.within(make)

    def tokens(self):
        return self.within(lambda: (self.one([1, 1, 4, 16]), self.size(8, 1500), self.size(32, 4096)))

    def shape(self):
        table = self.within(lambda: (self.size(2, 100_000), self.size(2, 100_000)))
        return self.one([self.image(), self.tokens(), table])

    def axis(self, shape):
        return self.one(axis for axis, size in enumerate(shape) if size > 1)

    def data(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def weights(self, *shape):
        return Stored(self.data(*shape) / np.float32(max(prod(shape) // shape[0], shape[0]) ** 0.5))

    def indices(self, size, *shape):
        return self.rng.integers(size, size=shape)


def form(function, count=1):
    FORMS.extend([function] * count)
    return function


def common(function):
    return form(function, 3)


@common
def unary(d):
    op = d.one("Relu Sigmoid Tanh Exp Erf Gelu Softplus HardSwish LeakyRelu Sin Cos Abs Round Log Sqrt")
    x = d.data(*d.shape())
    return op, [np.abs(x) + 1 if op in ("Log", "Sqrt") else x], {}


@common
def binary(d):
    shape, op = d.shape(), d.one("Add Sub Mul Div Max Greater PRelu Where")
    other = [d.one([1, size]) for size in shape]
    condition = [d.data(*other) > 0] * (op == "Where")
    return op, [*condition, d.data(*shape), d.data(*other)], {}


@common
def reduction(d):
    shape = d.shape()
    axes = sorted({d.axis(shape) for _ in range(d.one([1, 1, 2, 3]))})
    return d.one("ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2"), [d.data(*shape), stored(axes)], {}


@common
def along_an_axis(d):
    shape, op = d.shape(), d.one("Softmax Softmax LogSoftmax ArgMax CumSum TopK")
    x, axis = d.data(*shape), d.one([d.axis(shape), len(shape) - 1])
    if op == "CumSum":
        return op, [x, stored(axis)], {}
    return op, [x, stored([d.size(1, min(shape[axis], 300))])] if op == "TopK" else [x], {"axis": axis}


@common
def normalisation(d):
    op = d.one("LayerNormalization RMSNormalization InstanceNormalization BatchNormalization")
    shape = d.tokens() if op[0] in "LR" else d.image()
    scales = [Stored(np.abs(d.data(shape[-1 if op[0] in "LR" else 1])) + 1) for _ in range(4)]
    return op, [d.data(*shape), *scales[: {"R": 1, "B": 4}.get(op[0], 2)]], {}


@common
def transposition(d):
    shape = d.shape()
    return "Transpose", [d.data(*shape)], {"perm": d.rng.permutation(len(shape)).tolist()}


@common
def product(d):
    m, k, n = d.within(lambda: (d.size(1, 4096), d.size(16, 4096), d.size(8, 4096)), 1e6, 1e9)
    turned = d.one([False, False, True])
    right = d.one([d.weights, d.weights, d.data])(*((n, k) if turned else (k, n)))
    if turned:
        return "Gemm", [d.data(m, k), right, d.weights(n)], {"transB": 1}
    return "MatMul", [d.data(m, k), right], {}


@form
def batched_product(d):
    b, m, k, n = d.within(lambda: (d.size(2, 200), d.size(1, 600), d.size(8, 600), d.size(8, 600)), 1e6, 3e8)
    return "MatMul", [d.data(b, m, k), d.data(b, k, n)], {}


def _windows(taps, stride):
    return {"strides": [stride] * 2, "pads": [(taps - 1) // 2] * 4}


@common
def convolution(d):
    while True:
        shape, filters, taps = d.image(), d.size(8, 1024), d.one([1, 1, 3, 3, 3, 5, 7])
        if prod(shape) * filters * taps**2 < 2e9 and prod(shape) // shape[1] * filters < 2 * _MOST:
            weights = d.weights(filters, shape[1], taps, taps), d.weights(filters)
            return "Conv", [d.data(*shape), *weights], _windows(taps, d.one([1, 1, 2]))


@common
def grouped_convolution(d):
    batch, channels, *sides = d.image()
    each, taps = d.one([1, 1, 1, 1, 4, 8, 16, 32]), d.one([3, 3, 5, 7])
    group, taps = max(channels // each, 2), taps if each == 1 else 3
    weights = d.weights(group * each, each, taps, taps), d.weights(group * each)
    attributes = {"group": group, **_windows(taps, d.one([1, 1, 2]))}
    return "Conv", [d.data(batch, group * each, *sides), *weights], attributes


@form
def convolution_in_time(d):
    def make():
        return d.size(1, 512), d.size(100, 30_000), d.size(16, 512), d.one([1, 3, 5, 7, 11])

    channels, length, filters, taps = d.within(make, 1e7, 1e9)
    operands = [d.data(1, channels, length), d.weights(filters, channels, taps), d.weights(filters)]
    return "Conv", operands, {"dilations": [d.one([1, 1, 3])], "strides": [d.one([1, 1, 2])]}


@form
def transposed_convolution(d):
    channels, filters, *sides = d.within(lambda: [d.size(3, 256) for _ in range(4)], 1e6, 4e7)
    taps = d.one([2, 3, 4])
    operands = [d.data(1, channels, *sides), d.weights(channels, filters, taps, taps), d.weights(filters)]
    return "ConvTranspose", operands, _windows(taps, 2)


@common
def pooling(d):
    op, taps = (
        d.one("MaxPool MaxPool AveragePool AveragePool GlobalAveragePool"),
        d.one([2, 2, 3, 3, 4, 5, 7]),
    )
    attributes = d.one([_windows(taps, 1), _windows(taps, 2), {"strides": [taps] * 2}])
    return op, [d.data(*d.image())], {} if op[0] == "G" else {"kernel_shape": [taps] * 2, **attributes}


@form
def resizing(d):
    shape, scale = d.within(d.image, most=700_000), d.one([2, 2, 0.5, 1.5, 3])
    operands = [d.data(*shape), None, Stored(np.float32([1, 1, scale, scale]))]
    return "Resize", operands, {"mode": d.one("nearest linear linear cubic")}


@form
def padding(d):
    shape = d.shape()
    pads = [d.one([0, 1, 3]) * (size > 4) for size in shape]
    return "Pad", [d.data(*shape), stored(pads * 2)], {"mode": d.one("constant constant reflect edge")}


@common
def movement(d):
    shape, op = d.shape(), d.one("Concat Split Slice Expand Tile")
    x, axis = d.data(*shape), d.axis(shape)
    if op == "Slice":
        ends = [d.one([0, shape[axis] // 3])], [shape[axis]], [axis], [d.one([1, 1, 2])]
        return op, [x, *map(stored, ends)], {}
    if op in ("Expand", "Tile"):
        repeats = [size if other == axis else 1 for other, size in enumerate(shape)]
        return op, [x.take([0], axis), stored(repeats)], {}
    if op == "Split":
        return op, [x], {"axis": axis, "num_outputs": 2}
    return (
        op,
        [part.copy() for part in np.array_split(x, min(d.one([2, 4]), shape[axis]), axis)],
        {"axis": axis},
    )


@common
def indexing(d):
    shape, op = d.shape(), d.one("Gather Gather GatherElements ScatterElements")
    axis = d.axis(shape)
    count = d.size(shape[axis] // 8 + 1, shape[axis])
    picked = (count,) if op == "Gather" else (*shape[:axis], count, *shape[axis + 1 :])
    operands = [d.data(*shape), d.indices(shape[axis], *picked)]
    if op == "ScatterElements":
        return op, [*operands, d.data(*picked)], {"axis": axis, "reduction": "add"}
    return op, operands, {"axis": axis}


@form
def recurrence(d):
    op, gates = d.one([("LSTM", 4), ("GRU", 3)])
    steps, batch, hidden, width = d.size(10, 200), d.size(1, 32), d.size(32, 512), d.size(16, 512)
    ways = d.one([1, 2])
    weights = [
        Stored(d.data(ways, gates * hidden, size) / np.float32(4 * size**0.5)) for size in (width, hidden)
    ]
    attributes = {"hidden_size": hidden, "direction": ["forward", "bidirectional"][ways - 1]}
    return op, [d.data(steps, batch, width), *weights, d.weights(ways, 2 * gates * hidden)], attributes


@form
def attention(d):
    heads, keys = d.within(lambda: (d.size(2, 16), d.size(32, 1000)), 200, 6000)
    queries, size, shared = d.one([1, keys, keys]), d.one([32, 64, 80, 128]), d.one([1, 1, 4])
    operands = [d.data(1, heads * shared, queries, size), *(d.data(1, heads, keys, size) for _ in "kv")]
    return "Attention", operands, {"is_causal": int(queries > 1 and d.one([0, 1]))}
