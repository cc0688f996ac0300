"""Resize and Upsample."""

import math

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape

# Powers of two put coordinates exactly on ties. The fractions are exact in float32, and keep clear of ties.
_SCALES = {
    "up": (2, 4, 2),
    "down": (0.5, 0.25, 0.5),
    "fractional": (433 / 256, 157 / 256, 433 / 256),
}
_RATIOS = {"up": (1.6, 2.1, 1.3), "down": (0.6, 0.4, 0.7)}
_REGIONS = {"inside": (33 / 256, 209 / 256), "outside": (-67 / 256, 337 / 256)}


def _tie_free_size(old: int, ratio: float, coordinates: str) -> int:
    """A size at which no inner coordinate is a multiple of a half, so that rounding picks no pixel."""

    def has_tie(new: int) -> bool:
        if coordinates == "align_corners":
            return any(2 * x * (old - 1) % (new - 1) == 0 for x in range(1, new - 1))
        first = 2 if coordinates == "asymmetric" else 1
        return any(doubled * old % new == 0 for doubled in range(first, 2 * new, 2))

    least = max(round(old * ratio), 2)
    return next(new for new in range(least, least + 4 * old) if not has_tie(new))


def _whole_number_scaling(c: Draft) -> None:
    """The old versions give no coordinates. Repeating each pixel is what every reading agrees on."""
    edge = c.edge("extremes")
    shapes: dict[str, Shape] = {"empty": (0, 2, 3, 4), "large": (1, 3, 13, 17)}
    if not c.has("width_scale"):
        shapes |= {"line": (5,), "volume": (1, 2, 2, 3, 2)}
    shape = c.shape((2, 3, 3, 4), **shapes)
    c.option("mode", [None, "nearest"])
    height, width = c.choose("factors", [(2, 3), (4, 1), (1, 1)])
    if c.has("width_scale"):
        c.set("height_scale", height)
        c.set("width_scale", width)
    else:
        c.set("scales", [1, 1, 1, c.choose("outer_factor", [1, 2]), height, width][-len(shape) :])
    c.tensor("X", shape, edge=edge)


def _interpolation(c: Draft) -> str:
    """Choose the mode with the attributes that it alone reads, as one choice."""
    methods: dict[str, dict[str, object]] = {"nearest": {}}
    methods |= {name: {"nearest_mode": name} for name in ("round_prefer_ceil", "floor", "ceil")}
    if c.dtype.is_float:
        linear, cubic = {"mode": "linear"}, {"mode": "cubic"}
        methods |= {
            "linear": {**linear},
            "cubic": {**cubic},
            "cubic_coeff_a": {**cubic, "cubic_coeff_a": -0.5},
            "cubic_exclude_outside": {**cubic, "exclude_outside": 1},
        }
        if c.has("antialias"):
            methods |= {
                "linear_antialias": {**linear, "antialias": 1},
                "linear_antialias_exclude_outside": {**linear, "antialias": 1, "exclude_outside": 1},
                "cubic_antialias": {**cubic, "antialias": 1},
            }
    method = c.choose("mode", methods)
    for name, value in method.items():
        c.set(name, value)
    return str(method.get("mode", "nearest"))


def _coordinates(c: Draft) -> str:
    names = [None, "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    names += ["tf_half_pixel_for_nn"] * (c.version == 11) + ["half_pixel_symmetric"] * (c.version >= 19)
    chosen = c.choose("coordinates", names)
    c.set("coordinate_transformation_mode", chosen)
    return chosen or "half_pixel"


def _target(c: Draft, image: Shape, coordinates: str, mode: str) -> tuple[str, list[float]]:
    """Choose the new size of the resized axes. Returns the input that gives it, and its values."""
    scales = {f"scales_{name}": ("scales", list(values[: len(image)])) for name, values in _SCALES.items()}
    targets: dict[str, tuple[str, list[float]]] = {}
    for name, ratios in _RATIOS.items():
        sizes = [_tie_free_size(old, ratio, coordinates) for old, ratio in zip(image, ratios, strict=False)]
        targets[f"sizes_{name}"] = "sizes", [*sizes]
    if coordinates != "align_corners":  # which would divide by zero
        targets["sizes_one"] = "sizes", [1, *targets["sizes_up"][1][1:]]
    if coordinates != "tf_crop_and_resize":  # where the text and shape inference disagree on scales
        targets = scales | targets
    if c.attributes.get("antialias"):
        first = "sizes_down" if coordinates == "tf_crop_and_resize" else "scales_down"
        targets = {first: targets[first]} | targets
    if coordinates == "half_pixel_symmetric":  # it differs from half_pixel only where a size is rounded
        targets = {"scales_fractional": targets["scales_fractional"]} | targets
    name, values = c.choose("to", targets)
    new = [math.floor(old * v) for old, v in zip(image, values, strict=True)] if name == "scales" else values
    c.require(min(new) >= (2 if coordinates == "align_corners" else 1))
    if mode == "nearest" and coordinates == "half_pixel_symmetric" and values[0] == _SCALES["fractional"][0]:
        c.require(not any(size % 2 for size in new))  # the middle pixel would sit on a tie
    return name, values


def _keep_aspect_ratio(c: Draft, image: Shape, policy: str) -> list[float]:
    """Sizes from which the policy takes a factor of 1/2 or 2."""
    first, *others = image
    c.require(others and first % 2 == 0)
    return [first // 2, *others] if policy == "not_larger" else [2 * first, *(size + 1 for size in others)]


def _integer_interpolation(c: Draft) -> None:
    """The spec does not say how integers round, so these blend to whole numbers."""
    c.set("mode", "linear")
    c.set("scales", [1, 1, 2, 2])
    c.set("roi", [] if c.version == 11 else None)
    c.set("X", c.draw((1, 2, 3, 4), -7, 7 if c.dtype.kind == "int" else 15) * 16)


@declare("Resize", "Upsample")
@timed((4, 64, 40, 40), only="Upsample", factors=(2, 2))
@timed(((4, 64), (40, 40)), name="nearest", only="Resize", to=("scales", [2, 2]))
@timed(((4, 64), (40, 40)), name="linear", only="Resize", mode="linear", to=("scales", [2, 2]))
@timed(((2, 3), (480, 640)), name="cubic", only="Resize", mode="cubic", to=("sizes", [224, 224]))
def resize(c: Draft) -> None:
    if c.version < 11:
        _whole_number_scaling(c)
        return
    edge = c.edge("extremes", *["blended"] * c.dtype.is_integer)
    if edge == "blended":
        _integer_interpolation(c)
        return
    if edge:
        c.set("scales", [1, 1, 2, 2])
        c.set("roi", [] if c.version == 11 else None)
        c.tensor("X", (1, 2, 3, 5), edge=edge)
        return
    lead, image = c.shape(
        ((2, 2), (6, 11)),
        matrix=((), (6, 11)),
        volume=((1, 2), (6, 9, 5)),
        large=((1, 2), (22, 29)),
        layer=layer(((1, 67), (6, 7)), mode="linear"),
    )
    mode, coordinates = _interpolation(c), _coordinates(c)
    if coordinates == "tf_half_pixel_for_nn":  # whose formula shifts even an axis that keeps its size
        lead = (1,) * len(lead)
    crops, numeric = coordinates == "tf_crop_and_resize", c.dtype.is_float or c.dtype.is_integer
    c.require(numeric or not crops)  # the extrapolation value is a number
    # Whether a crop changes the antialiasing filter's scale, the spec does not say.
    c.require(not (crops and c.attributes.get("antialias")))
    policies = [None, "not_larger", "not_smaller"] if numeric else [None]
    policy = c.option("keep_aspect_ratio_policy", policies) or "stretch"
    if policy == "stretch":
        name, values = _target(c, image, coordinates, mode)
    else:
        c.require(coordinates != "half_pixel_symmetric")  # which speaks only of widths that come from scales
        name, values = "sizes", _keep_aspect_ratio(c, image, policy)

    rank = len(lead) + len(image)
    resized = list(range(len(lead), rank))
    orders = {"all": None, "reversed": resized[::-1], "negative": [axis - rank for axis in resized]}
    if policy != "stretch":
        del orders["all"]
    axes = c.option("axes", orders if numeric else [None]) or range(rank)
    every = [*(lead if name == "sizes" else [1] * len(lead)), *values]
    c.set(name, [every[axis] for axis in axes])
    if crops:
        start, end = c.choose("roi", _REGIONS)
        if end > 1:
            c.option("extrapolation_value", [None, 7.0])
        starts = [0.0] * len(lead) + [start + axis / 16 for axis in range(len(image))]
        ends = [1.0] * len(lead) + [end - axis / 32 for axis in range(len(image))]
        c.set("roi", [side[axis] for side in (starts, ends) for axis in axes])
    if c.version == 11:
        for required in sorted({"roi", "scales"} - c.inputs.keys()):
            c.set(required, [])
    c.tensor("X", lead + image)
