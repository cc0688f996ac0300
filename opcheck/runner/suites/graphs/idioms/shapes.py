"""Arithmetic on shapes, as exporters write it for sizes that they do not fix."""

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.idioms.spelling import one_of
from opcheck.runner.suites.graphs.registry import NUMBERS, recipe
from opcheck.spec.dtypes import FLOAT32, INT32, INT64


def _size(g: Builder, x: Wire, axis: int) -> Wire:
    """The length of an axis, as a vector of one element."""
    form = g.choose("size_by", ["gather", "slice", *["span"] * g.has("Shape", "start")])
    if form == "span":
        return g.add("Shape", x, start=axis, end=axis + 1 or None)
    if form == "slice":
        return g.add("Slice", g.add("Shape", x), starts=[axis], ends=[axis + 1 or x.rank])
    return g.add("Unsqueeze", g.add("Gather", g.add("Shape", x), g.ints(axis), axis=0), axes=[0])


def _unfixed(g: Builder, shape: tuple[int, ...]) -> Wire:
    """An input whose sizes a compiler may not know, so that it cannot just fold what reads them."""
    x = g.input(shape)
    if g.choose("sizes", ["open", "fixed"]) == "open":
        g.open_sizes.add(x.name)
    return x


@recipe("idiom", 60, 1, dtypes=NUMBERS)
def computed_reshape(g: Builder) -> Wire:
    x = _unfixed(g, (2, 3, 4))
    source = g.seldom("sizes_of", ["itself", "another", "transposed"])
    like = (
        x
        if source == "itself"
        else _unfixed(g, (3, 2, 4))
        if source == "another"
        else g.add("Transpose", x, perm=[1, 0, 2])
    )
    # A string holds the axes whose sizes are multiplied.
    targets: dict[str, list[str | int]] = {
        "heads": ["0", "1", 2, 2],
        "inferred": ["0", -1],
        "swapped": ["1", "0", 4],
        "shifted": [1, "0", "1", -1],
        "merged": ["01", "2"],
        "merged_and_inferred": ["01", -1, 2],
        "same": ["0", "1", "2"],
        "last_first": ["2", -1],
    }

    def entry(part: str | int) -> Wire:
        if isinstance(part, int):
            return g.ints([part])
        sizes = [_size(g, like, int(axis) - g.seldom("counted_back", [0, 3])) for axis in part]
        return g.add("Mul", *sizes) if len(sizes) > 1 else sizes[0]

    target = g.add("Concat", *map(entry, g.choose("to", targets)), axis=0)
    return g.add("Reshape", x, target, allowzero=g.seldom("allowzero", [None, 1]) if g.opset >= 14 else None)


@recipe("idiom", 30, 1, dtypes=NUMBERS)
def computed_slice(g: Builder) -> Wire:
    x, axis = _unfixed(g, (3, 5, 5)), g.choose("axis", [1, -1, 0])
    size = _size(g, x, axis)
    op, number = g.choose(
        "end",
        {
            "half": ("Div", 2),
            "less": ("Sub", 1),
            "negative": ("Div", -2),
            "rest": ("Mod", 3),
            "under": ("Sub", 7),
            "whole": ("Mul", 1),
        },
    )
    through = g.seldom("through", [INT64, INT32, FLOAT32])
    g.require(op != "Mod" or through.is_integer)
    bound = g.add(op, g.add("Cast", size, to=through) if through is not INT64 else size, [number])
    bound = bound if through is INT64 else g.add("Cast", bound, to=INT64)
    ends = (bound, g.ints([99])) if g.flag("starts_there") else (g.ints([0]), bound)
    y = g.add("Slice", x, *ends, g.ints([axis]))
    g.require(y.size)
    return y


@recipe("idiom", 40, 1, dtypes=NUMBERS)
def filled_like(g: Builder) -> Wire:
    """A tensor of zeros or ones changes no value, but it may still change the shape."""
    x = _unfixed(g, g.choose("on", {"same": (3, 4), "row": (1, 4), "vector": (4,)}))
    like = x if g.flag("like_itself") else _unfixed(g, (3, 4))
    value = np.array([g.choose("of", [0, 1, 2])], g.dtype.numpy)
    if g.flag("expanded"):
        filled = g.add("Expand", g.value(value), g.add("Shape", like))
    else:
        filled = g.add("ConstantOfShape", g.add("Shape", like), value=value)
    op = g.choose("op", ["Add", "Mul", "Sub", "Max"])
    return g.add(op, *((filled, x) if g.flag("swapped") else (x, filled)))


@recipe("idiom", 12, 2, dtypes=NUMBERS)
def expand_as(g: Builder) -> Wire:
    """PyTorch's `expand`, in which -1 keeps a size."""
    x, other = _unfixed(g, (1, 3, 1)), _unfixed(g, (2, 3, 4))
    target = g.add("Concat", _size(g, other, 0), g.ints([-1, 4]), axis=0)
    ones = g.add("ConstantOfShape", g.add("Shape", target), value=np.ones(1, np.int64))
    y = g.add("Expand", x, g.add("Where", g.add("Equal", target, g.add("Mul", ones, -1)), ones, target))
    return g.add("Add", y, other) if g.flag("added") else y


@recipe("idiom", 30, 1, dtypes=NUMBERS)
def counted_rows(g: Builder) -> Wire:
    """A Gather of a Range is a Slice, until an index is negative."""
    x, axis = _unfixed(g, (5, 5)), g.choose("axis", [0, 1, -1])
    spans = {
        "all": (0, 5, 1),
        "inner": (1, 4, 2),
        "back": (4, -1, -1),
        "negative": (-3, 0, 1),
        "across": (-2, 2, 1),
    }
    start, end, step = g.choose("range", spans)
    dtype = g.seldom("indices", [INT64, INT32])
    limit = g.number(end, dtype, g.choose("end", {"fed": "fed", "stored": None}))
    return g.add("Gather", x, g.add("Range", g.number(start, dtype), limit, g.number(step, dtype)), axis=axis)


@recipe("idiom", 8, 2)
def causal_mask(g: Builder) -> Wire:
    x = _unfixed(g, (2, 4, 4))
    places = g.add("Range", g.ints(0), g.add("Squeeze", _size(g, x, -1), axes=[0]), g.ints(1))
    later = g.add("Greater", places, g.add("Unsqueeze", places, axes=[1]))
    if g.flag("negated"):
        return g.add("Where", g.add("Not", later), x, g.number(-9))
    return g.add("Add", x, g.add("Mul", g.add("Cast", later, to=g.dtype), -9))


@recipe("idiom", 50, 0.2, dtypes=NUMBERS)
def shape_after(g: Builder) -> list[Wire]:
    """A compiler that tracks symbolic sizes must know what each operator does to them."""
    ops = "Slice Concat Pad Tile Reshape Flatten Expand Gather Split Transpose ReduceSum Add MatMul Squeeze"
    y = one_of(g, "op", ops.split(), _unfixed(g, (3, 1, 4)))
    g.require(y.rank)
    sizes = _size(g, y, g.choose("axis", [0, -1]))
    return [g.add("Mul", y, g.add("Cast", sizes, to=y.dtype)), g.add("Size", y)]
