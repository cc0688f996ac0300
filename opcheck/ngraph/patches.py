"""ExtractImagePatches."""

from collections.abc import Sequence

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import NUMBERS, Draft, Tensor, check_shape, dtypes, one_of, per_axis, slides_over, windows


@NGRAPH.operator(
    "ExtractImagePatches",
    inputs={"data": "T"},
    outputs={"patches": "T"},
    types={"T": (*NUMBERS, dtypes.BOOL)},
)
def extract_image_patches(
    data: Tensor, *, sizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], auto_pad: str
) -> Tensor:
    """Each window of an image, laid along the channel axis by row, then column, then channel."""
    one_of("auto_pad", auto_pad, ("valid", "same_upper", "same_lower"))
    check_shape("data", data, (None,) * 4)
    for name, values in (("sizes", sizes), ("strides", strides), ("rates", rates)):
        per_axis(name, values, 2, 1)
    if auto_pad == "valid":
        patches = data.window(sizes, strides, rates)
    else:
        patches = windows(data, slides_over(data.shape[2:], sizes, strides, rates, auto_pad=auto_pad.upper()))
    batch, depth, rows, columns = patches.shape[:4]
    return patches.permute((0, 4, 5, 1, 2, 3)).reshape((batch, sizes[0] * sizes[1] * depth, rows, columns))


@NGRAPH.declare("ExtractImagePatches")
def images(c: Draft) -> None:
    c.option("auto_pad", ["valid", "same_upper", "same_lower"], crossed=True)
    c.option("sizes", [[2, 3], [1, 1], [4, 2]])
    c.option("strides", [[1, 1], [2, 3], [5, 4]])
    c.option("rates", [[1, 1], [2, 1], [1, 3]])
    shape = c.shape((2, 3, 7, 8), one_channel=(1, 1, 8, 7), large=(1, 3, 17, 21))
    c.tensor("data", shape, edge=c.edge("extremes"))
