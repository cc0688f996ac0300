"""Atan2."""

import math

import numpy as np

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import FLOATS, Draft, InvalidModelError, Tensor, one_of


@NGRAPH.operator("Atan2", inputs={"y": "T", "x": "T"}, outputs={"angle": "T"}, types={"T": FLOATS})
def atan2(y: Tensor, x: Tensor, *, auto_broadcast: str = "numpy") -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    one_of("auto_broadcast", auto_broadcast, ("none", "numpy", "pdpd"))
    if auto_broadcast == "none" and y.shape != x.shape:
        raise InvalidModelError(f"shapes {y.shape} and {x.shape} differ, and auto_broadcast is none")
    return y.atan2(x.broadcast_to(y.shape) if auto_broadcast == "pdpd" else x)


@NGRAPH.declare("Atan2")
def points(c: Draft) -> None:
    c.scores_sign_of_zero = True
    rule = c.option("auto_broadcast", [None, "none", "pdpd"])
    edge = c.edge("axes", "nan", "tiny", "vast")
    if edge == "axes":  # where the signs of zeros and infinities choose the quadrant
        marks = [0.0, -0.0, 1.5, -1.5, math.inf, -math.inf]
        for name, values in zip("yx", np.meshgrid(marks, marks), strict=True):
            c.set(name, values)
        return
    y, x = c.shape(
        ((3, 4, 5), (3, 4, 5)),
        scalar=((), ()),
        empty=((2, 0), (2, 0)),
        broadcast_x=((2, 3, 4), (3, 1)),
        broadcast_both=((4, 1, 3), (5, 1)),
        large=((7, 149), (7, 149)),
    )
    c.require(y == x or rule == "numpy" or (rule == "pdpd" and np.broadcast_shapes(y, x) == y))
    c.tensor("y", y, edge=edge)
    c.tensor("x", x, edge=edge)
