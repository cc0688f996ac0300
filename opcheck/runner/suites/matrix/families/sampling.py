"""Sampling grids, regions of interest and non-maximum suppression."""

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes

# As x1, y1, x2, y2. No bin's side is close to a whole number, which would leave the count of samples open.
_REGIONS = np.array([[1.25, 0.75, 8.75, 6.25], [3.5, 2.25, 6.0, 7.5], [0.75, 4.5, 9.25, 7.0]])
_SMALL_REGIONS = np.array([[0.5, 0.5, 3.0, 2.0], [1.25, 0.75, 2.75, 2.0], [0.5, 0.5, 1.75, 1.75]])


@declare("GridSample")
@timed(((2, 32, 96, 96), (96, 96)))
def grid_sample(c: Draft) -> None:
    halves = "nearest even" in c.cell.schema.attributes["mode"].description
    edge = c.edge(*["halfway"] * halves, *["extremes"] * c.dtype.is_integer)
    if edge == "halfway":
        c.set("mode", "nearest")
        c.tensor("X", (1, 2, 4, 8))
        c.set("grid", np.stack(np.meshgrid(np.arange(-3, 4) / 4, np.arange(-1, 2) / 2), -1)[None])
        return
    shapes: dict[str, tuple[Shape, Shape]] = {
        "large": ((1, 3, 13, 17), (19, 11)),
        "ones": ((1, 1, 1, 3), (2, 3)),
    }
    if c.version >= 20:
        shapes |= {"line": ((2, 3, 7), (9,)), "volume": ((1, 2, 3, 4, 5), (2, 3, 4))}
    shape, points = c.shape(((2, 3, 4, 6), (5, 7)), **shapes)
    prefix = "bi" if c.version < 20 else ""
    modes: list[str | None] = [None, "nearest", f"{prefix}cubic"] if c.dtype.is_float else ["nearest"]
    if c.dtype.is_integer and not edge and "cast to integer" in c.cell.schema.outputs[0].description:
        modes.append(None)
    mode = c.option("mode", modes)
    paddings = ["border", "reflection"]
    padding = c.option("padding_mode", paddings if c.dtype is dtypes.STRING else [None, *paddings])
    c.option("align_corners", [None, 1])
    # Whether a cubic sample beyond the border moves to the border, or each of its taps does, is not said.
    reach = 1 if "cubic" in mode and padding == "border" else 3.75 if padding == "reflection" else 1.375
    if c.floor is not None:  # coordinates in a coarse type are good enough only while they are small
        shape, reach = (*shape[:2], *(min(size, 3) for size in shape[2:])), min(reach, 1.375)
    c.tensor("X", shape, edge=edge)
    c.tensor("grid", (shape[0], *points, len(points)), -reach, reach)


@declare("AffineGrid")
@timed((8, 3, 256, 256))
def affine_grid(c: Draft) -> None:
    size = c.shape((2, 3, 4, 5), volume=(2, 3, 2, 4, 3), ones=(1, 1, 1, 3), large=(1, 2, 19, 23))
    aligned = c.option("align_corners", [None, 1], crossed=True)
    c.require(not aligned or min(size[2:]) > 1)  # a lone pixel's centre cannot be both -1 and 1
    c.tensor("theta", (size[0], len(size) - 2, len(size) - 1))
    c.set("size", size)


@declare("RoiAlign")
@timed((64, 128), output_height=7, output_width=7, sampling_ratio=2, enlarged=5)
def roi_align(c: Draft) -> None:
    """Every sample lies inside the image, since the spec is silent on the others."""
    channels, regions = c.shape((2, 3), empty=(2, 0), large=(91, 3))
    mode = c.option("mode", [None, "max"], crossed=True)
    shifted = c.option("coordinate_transformation_mode", [None, "output_half_pixel"]) == "half_pixel"
    height, width = c.option("output_height", [None, 2]), c.option("output_width", [None, 3])
    ratio, scale = c.option("sampling_ratio", [None, 1, 2]), c.option("spatial_scale", [None, 0.5])
    # Coordinates in bfloat16 are good enough only while they are small.
    small = c.dtype is dtypes.BFLOAT16 and mode != "max"
    corners, image = (_SMALL_REGIONS, (3, 4)) if small else (_REGIONS, (9, 11))
    enlarged = c.fixed("enlarged", 1)
    corners, image = corners * enlarged, (image[0] * enlarged, image[1] * enlarged)
    if mode == "max":
        # The text takes the maximum of the samples, and the official case that of their weighted corners.
        # The two agree on positive pixels that are sampled at their centres.
        c.require(ratio)
        starts = np.array([[1, 0], [3, 2], [0, 3]]) + (1 if shifted else 0.5)
        corners = np.hstack([starts, starts + np.array([width, height]) * ratio])
    c.tensor("X", (3, channels, *image), 0.25 if mode == "max" else None)
    c.set("rois", np.resize(corners, (regions, 4)) / scale)
    c.set("batch_indices", np.resize([2, 0, 1], regions))


@declare("MaxRoiPool")
@timed(256, pooled_shape=(6, 6), enlarged=4, copies=20)
def max_roi_pool(c: Draft) -> None:
    """Bins are made of blocks that peak in their middle, since the spec does not say where a bin ends."""
    edge = c.edge("negative")
    channels = c.shape(2, large=19)
    height, width = c.choose("pooled_shape", [(2, 3), (1, 1), (2, 1)])
    c.set("pooled_shape", [height, width])
    scale = c.option("spatial_scale", [None, 0.5])
    blocks = c.draw((2, channels, 3, 4, 4, 4), -8, -5)
    blocks[:, :, :, 1:3, :, 1:3] = c.draw((2, channels, 3, 2, 4, 2), edge=edge)
    enlarged = c.fixed("enlarged", 1)
    c.set("X", blocks.reshape(2, channels, 12, 16).repeat(enlarged, 2).repeat(enlarged, 3))
    corners = (np.array([[0, 0, 12, 8], [4, 4, 16, 12], [4, 0, 16, 8]]) * enlarged - [0, 0, 1, 1]) / scale
    c.set("rois", np.tile(np.hstack([[[1], [0], [1]], corners]), (c.fixed("copies", 1), 1)))


@declare("NonMaxSuppression")
@timed((1, 1, 4000), field=20, max_output_boxes_per_class=300, iou_threshold="high")
def non_max_suppression(c: Draft) -> None:
    edge = c.edge("negative", "close_scores", "overlap_at_threshold")
    if edge == "overlap_at_threshold":
        c.require("strictly greater" in str(c.cell.schema.doc))
        c.set("boxes", [[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]])
        c.set("scores", [[[0.75, 0.5, 0.25]]])
        c.set("max_output_boxes_per_class", [3])
        c.set("iou_threshold", [0.5])
        return
    batches, classes, count = c.shape((2, 3, 12), ones=(1, 1, 1), empty=(1, 2, 0), large=(1, 2, 101))
    field = c.fixed("field", 2)
    centres, sides = c.draw((batches, count, 2), -field, field), c.draw((batches, count, 2), 1, 4)
    if c.option("center_point_box", [None, 1]):
        boxes = [centres, sides]
    else:
        if c.flag("any_diagonal"):
            sides = sides * samples.from_pool(c.rng, c.dtype, sides.shape, [1, -1])
        boxes = [centres - sides / 2, centres + sides / 2]
    c.set("boxes", np.concatenate(boxes, -1))
    low, high = {"negative": (-4, -1), "close_scores": (0.4999, 0.5001)}.get(edge, (0, 1))
    c.tensor("scores", (batches, classes, count), low, high)
    c.option("max_output_boxes_per_class", {"all": 1 << 40, "few": 3, "zero": 0, "absent": None})
    c.option("iou_threshold", {"low": 0.25, "high": 0.5, "one": 1, "absent": None})
    c.option("score_threshold", {"absent": None, "middle": (low + high) / 2, "above_all": 2})
