"""Operators that move elements without computing: reshaping, slicing, padding, joining and splitting."""

import math

import numpy as np

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.real_uses import IMAGES, TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes

RANK6 = (2, 1, 3, 2, 2, 3)


def payload_edge(c: Draft) -> str:
    """Values that a copy through another type would change. Every value of a narrow type is drawn anyway."""
    edge = c.edge("extremes") if c.cell.is_main or c.dtype is dtypes.UINT64 else ""
    c.scores_sign_of_zero = bool(edge)
    return edge


def any_shape(c: Draft) -> Shape:
    return c.shape((2, 3, 4), scalar=(), empty=(2, 0, 3), rank6=RANK6, large=(3, 5, 71), huge=(3, 149, 151))


def cube_shape(c: Draft) -> Shape:
    """Shapes of at least three axes."""
    return c.shape(
        (3, 4, 5), ones=(1, 3, 1), empty=(2, 0, 3), rank6=RANK6, large=(3, 5, 71), huge=(3, 149, 151)
    )


def axis_option(c: Draft, rank: int, *, negative_since: int = 11, required: bool = False) -> int:
    """Choose the `axis` attribute, and return it counted from the front."""
    axes = {"default": None, "middle": rank // 2, "first": 0, "last": rank - 1}
    if c.version >= negative_since:
        axes |= {"neg1": -1, "negrank": -rank}
    if required:
        del axes["default"]
    default = c.signature.defaults.get("axis", "none")
    axis = c.option("axis", {label: axis for label, axis in axes.items() if axis != default})
    c.require(-rank <= axis < rank)
    return axis % rank


@declare("Size")
@timed(TOKENS)
def size(c: Draft) -> None:
    c.tensor(0, c.shape((2, 3, 4), scalar=(), empty=(2, 0, 3), rank6=RANK6))


@declare("Shape")
@timed(TOKENS)
def shape_of(c: Draft) -> None:
    c.tensor(0, c.shape((2, 3, 1, 4), scalar=(), empty=(2, 0, 3), rank6=RANK6))
    c.option("start", [None, 1, -2, -9, 9])
    c.option("end", [None, 3, -1, 9, -9])


@declare("Reshape")
@timed((TOKENS, [-1, TOKENS[-1]]))
def reshape(c: Draft) -> None:
    forms: dict[str, tuple[Shape, list[int]]] = {
        "explicit": ((2, 3, 4), [4, 6]),
        "inferred": ((2, 3, 4), [3, -1, 2]),
        "copied": ((2, 3, 4), [4, 0, -1]),
        "scalar": ((1, 1), []),
    }
    if c.has("allowzero"):  # with the attribute ignored, this is valid and has another shape
        forms["allowzero"] = ((2, 0, 3), [0, 0, 5])
    form = c.choose("to", list(forms))
    shape, target = forms[form]
    if form == "explicit":
        shape, target = c.shape(
            forms[form],
            from_scalar=((), [1, 1]),
            empty=((0, 3, 4), [0, 2, 6]),
            rank6=(RANK6, [3, 2, 1, 6, 1, 2]),
            large=((3, 5, 71), [71, 15]),
        )
    else:
        shape = c.shape(shape)
    c.set("allowzero", 1 if form == "allowzero" else None)
    c.set("shape", target)
    c.tensor(0, shape, edge=payload_edge(c) if form == "explicit" else "")


@declare("Flatten")
@timed(IMAGES)
def flatten(c: Draft) -> None:
    shape = c.shape((2, 3, 4), vector=(5,), empty=(2, 0, 3), rank6=RANK6, large=(3, 5, 71))
    axes = {"default": None, "0": 0, "2": 2, "rank": len(shape)}
    axis = c.option("axis", axes | ({"neg1": -1, "negrank": -len(shape)} if c.version >= 11 else {}))
    c.require(axis <= len(shape))
    c.tensor(0, shape, edge=payload_edge(c))


@declare("Squeeze")
@timed((8, 256, 1, 768))
def squeeze(c: Draft) -> None:
    shape = c.shape((1, 3, 1, 4, 1), ones=(1, 1, 1, 1, 1), empty=(1, 0, 1, 2, 1), large=(1, 15, 1, 71, 1))
    c.option("axes", [[2], None, [0, 4], *([[4, 0], [-1], [0, -3]] if c.version >= 11 else [])])
    c.tensor(0, shape, edge=payload_edge(c))


@declare("Unsqueeze")
@timed(TOKENS)
def unsqueeze(c: Draft) -> None:
    shape = c.shape((3, 4), scalar=(), empty=(0, 3), large=(15, 71))
    axes = c.option("axes", [[0], [2], [1, 3], *([[3, 0, 1], [-1], [-2, 0]] if c.version >= 11 else [])])
    c.require(max(axes) < len(shape) + len(axes) and (shape or axes != [-2, 0]))
    c.tensor(0, shape, edge=payload_edge(c))


@declare("Transpose")
@timed((1024, 1536), name="2-D")
@timed(IMAGES, name="to NHWC", perm="channels_last")
@timed((8, 256, 12, 64), name="heads", perm="before_last")
def transpose(c: Draft) -> None:
    shape = c.shape(
        (2, 3, 4),
        cube=(3, 3, 3),
        matrix=(19, 37),
        image=(2, 3, 4, 5),
        vector=(5,),
        empty=(2, 0, 3),
        rank6=RANK6,
        large=(2, 19, 37),
        huge=(3, 149, 151),
        layer=layer((4, 67, 7, 9), perm="channels_last"),
        layer_heads=layer((1, 33, 4, 64), perm="before_last"),
    )
    axes = list(range(len(shape)))
    perms = {
        "default": None,
        "rotated": axes[1:] + axes[:1],
        "identity": axes,
        "last_two": axes[:-2] + axes[:-3:-1],
        "channels_last": axes[:1] + axes[2:] + axes[1:2],
        "channels_first": axes[:1] + axes[1:][-1:] + axes[1:-1],
        "before_last": axes[:-3] + axes[-3:-1][::-1] + axes[-1:],
    }
    c.option("perm", perms)
    c.tensor(0, shape, edge=payload_edge(c))


@declare("Expand")
@timed(((8, 1, 1, 256), [8, 3, 256, 256]))
def expand(c: Draft) -> None:
    forms: dict[str, tuple[Shape, list[int]]] = {
        "more_axes": ((11, 1), [2, 11, 3]),
        "both_ways": ((3, 1), [2, 1, 4]),
        "fewer_axes": ((2, 3, 1), [4]),
        "unchanged": ((2, 3), [1, 1]),
    }
    form = c.choose("to", forms)
    if form is forms["more_axes"]:
        form = c.shape(
            form,
            scalar=((), [2, 3]),
            empty=((3, 1), [2, 3, 0]),
            rank6=((2, 1, 3, 1, 2, 1), [1, 2, 1, 2, 1, 3]),
            large=((5, 1), [3, 5, 71]),
            huge=((149, 1), [3, 149, 151]),
        )
    else:
        form = c.shape(form)
    c.set("shape", form[1])
    c.tensor(0, form[0], edge=payload_edge(c))


@declare("Tile")
@timed((4, 256, 256))
def tile(c: Draft) -> None:
    if c.version == 1:
        c.set("tiles", c.choose("tiles", [2, 3, 1]))
        c.set("axis", c.choose("axis", [1, 0, 2]))
        c.tensor(0, c.shape((2, 3, 4), large=(3, 5, 37)), edge=payload_edge(c))
        return
    shape = c.shape((2, 3, 2), ones=(1, 3, 1), empty=(2, 0, 3), rank6=(2, 1, 2, 1, 2, 3), large=(3, 5, 37))
    repeats = c.choose(
        "repeats", {"mixed": [2, 1, 3], "first": [3, 1, 1], "ones": [1, 1, 1], "zero": [2, 0, 1]}
    )
    c.set("repeats", repeats + repeats[: len(shape) - 3])
    c.tensor(0, shape, edge=payload_edge(c))


@declare("Concat")
@timed((8, 32, 56, 56), axis=1)
def concat(c: Draft) -> None:
    edge, shape = payload_edge(c), cube_shape(c)
    axis = axis_option(c, len(shape), required=True) if c.version > 1 or c.flag("with_axis") else 1
    lengths: list[int | None] = c.choose(
        "inputs",
        {
            "2": [0, 1],
            "1": [0],
            "3": [1, 0, 2],
            "4": [0] * 4,
            "5": [2, 0, 1, 0, 3],
            "one_empty": [0, None, 1],
        },
    )
    parts = [
        (*shape[:axis], 0 if extra is None else shape[axis] + extra, *shape[axis + 1 :]) for extra in lengths
    ]
    c.feed(0, *(c.draw(part, edge=edge) for part in parts))


@declare("Split")
@timed(TOKENS, axis="last", lengths=[TOKENS[-1] // 3] * 3)
def split(c: Draft) -> None:
    edge, shape = payload_edge(c), list(cube_shape(c))
    axis = axis_option(c, len(shape), required=c.version == 1)
    forms = {"equal": [2, 2], "sized": [1, 3, 2], "one": [3], "five": [1] * 5, "four_sized": [2, 1, 1, 3]}
    if c.version >= 11:
        forms["one_empty"] = [2, 0, 3]
    if c.has("num_outputs"):
        forms["uneven"] = [3, 3, 1]
    if c.version == 1:
        forms["sized_by_input"] = [1, 3, 2]
    form = c.choose("parts", list(forms))
    sizes = c.fixed("lengths", forms[form])
    shape[axis] = sum(sizes)
    if form == "sized_by_input":
        c.feed("split", np.array(sizes, c.dtype.numpy))
    elif "sized" in form or form == "one_empty":
        c.set("split", sizes)
    else:
        c.set("num_outputs", len(sizes))
    c.output(next(iter(c.outputs)), *[c.dtype] * len(sizes))
    c.tensor(0, tuple(shape), edge=edge)


@declare("Slice")
@timed(TOKENS, axes=[2, 1], bounds=((32, 224), (0, 0)))
@timed(IMAGES, name="strided", axes=[2, 3], steps=[2, 2], bounds="limits")
def slice_(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape(
        (5, 4, 6), empty=(5, 0, 6), rank6=(3, 2, 4, 1, 2, 2), large=(5, 3, 71), huge=(5, 149, 151)
    )
    limit = int(c.dtype_of("starts").max) if c.version >= 10 else int(dtypes.INT64.max)
    steps = c.option("steps", [None, [2, 3], [-1, -1], [-2, 1], [1, -3]]) or [1, 1]
    c.require(0 not in shape or min(steps) > 0)
    axes = c.option("axes", [None, [2, 0], *([[-1, -2]] if c.version >= 11 else [])])
    # As (start, end) of a forward slice and of a backward one. None starts backward from below -dim.
    forms = {
        "inside": ((1, 4), (3, 0)),
        "negative": ((-3, -1), (-1, -4)),
        "clamped": ((-99 if c.version >= 11 else 0, 99), (99, -99)),
        "limits": ((0, limit), (limit, -limit - 1)),
        "nothing": ((3, 1), (1, 3)),
    }
    forward, backward = c.choose("bounds", forms)
    c.require(shape[:3] == (5, 4, 6) or not axes or min(steps) > 0 or backward[0] > 0)
    starts, ends = zip(*(forward if step > 0 else backward for step in steps), strict=True)
    c.set("starts", list(starts))
    c.set("ends", list(ends))
    c.tensor(0, shape, edge=edge)


@declare("Pad")
@timed(IMAGES, pads=[0, 1, 1, 0, 1, 1])
@timed(IMAGES, name="reflect", mode="reflect", pads=[0, 1, 1, 0, 1, 1])
def pad(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape(
        (3, 4, 5), empty=(0, 4, 5), rank6=(1, 2, 1, 3, 4, 4), large=(3, 5, 71), huge=(3, 149, 151)
    )
    modes = [None, "reflect", "edge", *(["wrap"] if c.version >= 19 else [])]
    mode = c.option("mode", modes)
    c.require(0 not in shape or mode == "constant")
    # Three axes' begins, then their ends. A reflection stays narrower than its axis.
    forms = {"uneven": [0, 1, 2, 1, 0, 3], "all": [2, 1, 1, 1, 3, 2], "zero": [0] * 6}
    if c.version >= 2:
        forms["cropping"] = [0, -1, -2, 0, -1, 0]
        if mode == "constant":
            forms["mixed"] = [1, -1, 2, 0, 2, -3]
    if mode in ("edge", "wrap"):
        forms["wider_than_axis"] = [4, 0, 0, 0, 0, 7]
    if c.version == 1:  # its text and its example order the list differently, and these read alike in both
        c.require(len(shape) == 3)
        forms = {"uneven": [2, 1, 1, 1, 1, 3], "outer": [1, 0, 0, 0, 0, 2]}
    pads = c.choose("pads", forms)
    begins, ends = pads[:3], pads[3:]
    rank = len(shape)
    if c.option("axes", {"none": None, "shuffled": [rank - 1, rank - 3], "negative": [-1, -3]}):
        begins, ends = [begins[2], begins[0]], [ends[2], ends[0]]
    else:
        begins, ends = [0] * (rank - 3) + begins, [0] * (rank - 3) + ends
    c.set("paddings" if c.version == 1 else "pads", begins + ends)
    c.tensor(0, shape, edge=edge)
    if mode != "constant":
        return
    # float8e8m0 has no zero to pad with, and an edge should reach the padding too.
    if c.dtype is dtypes.FLOAT8E8M0 or (edge and c.version >= 11) or c.flag("with_value"):
        c.set(
            *(
                ("value", -2.75)
                if c.has("value")
                else ("constant_value", c.draw((), 1, 7, edge="big" if edge else ""))
            )
        )


@declare("CenterCropPad")
@timed((3, 720, 720), change=[0, -48, 48])
def center_crop_pad(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((5, 4, 6), rank6=(1, 2, 1, 4, 4, 4), large=(5, 4, 71))
    forms = {"crop": [-2, -1, -3], "both": [-3, 3, -1], "pad": [1, 2, 3], "none": [0, 0, 0]}
    changes = c.choose("change", forms)
    c.require(c.dtype is not dtypes.STRING or max(changes) <= 0)  # the padding is zero, which no string is
    axes = c.option("axes", {"none": None, "shuffled": [len(shape) - 1, len(shape) - 3], "negative": [-2]})
    changes = [0] * (len(shape) - 3) + changes
    c.set("shape", [shape[axis] + changes[axis] for axis in axes or range(len(shape))])
    c.tensor(0, shape, edge=edge)


@declare("DepthToSpace", "SpaceToDepth")
@timed((2, 16, 112, 112))
def rearrange_blocks(c: Draft) -> None:
    edge = payload_edge(c)
    batch, channels, height, width = c.shape(
        (2, 2, 2, 3), ones=(1, 1, 1, 1), empty=(0, 2, 2, 3), large=(1, 3, 7, 13)
    )
    block = c.option("blocksize", [2, 3, 1])
    if block > 1:
        c.option("mode", [None, "CRD", "DCR"])
    deep, wide = (batch, channels * block**2, height, width), (batch, channels, height * block, width * block)
    c.tensor(0, deep if c.op == "DepthToSpace" else wide, edge=edge)


@declare("Trilu")
@timed((6, 512, 512))
def triangle(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape(
        (2, 4, 5), tall=(5, 3), row=(1, 5), empty=(2, 0, 5), rank6=RANK6, large=(29, 37), huge=(263, 257)
    )
    upper = c.option("upper", [None, 0])
    # The rest is set to zero, which no string is, so a string matrix is kept whole.
    c.option("k", [-99 if upper else 99] if c.dtype is dtypes.STRING else [None, 1, -2, 9, -9])
    c.require(c.dtype is not dtypes.STRING or math.prod(shape) < 99)
    c.tensor(0, shape, edge=edge)


@declare("ReverseSequence")
@timed((128, 32, 384))
def reverse_sequence(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((4, 4, 2), matrix=(5, 3), rank6=(3, 4, 1, 2, 1, 2), large=(37, 5, 7))
    batch_first = c.flag("batch_first")
    if batch_first:
        c.set("batch_axis", 0)
        c.set("time_axis", 1)
    batch, time = shape[:2] if batch_first else shape[1::-1]
    c.tensor(
        "sequence_lens",
        (batch,),
        *c.choose("lengths", {"mixed": (1, time), "full": (time, time), "short": (0, 2)}),
    )
    c.tensor(0, shape, edge=edge)
