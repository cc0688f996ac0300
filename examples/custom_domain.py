"""A plugin that adds one operator. List this file under `plugins` in opcheck.toml, and then:

opcheck run --suite matrix --ops com.example --backend numpy,c
"""

from opcheck.plugin import FLOATS, Domain, Draft, Tensor, check_shape

EXAMPLE = Domain("com.example")


@EXAMPLE.operator("ScaleNorm", inputs={"X": "T", "gain": "T"}, outputs={"Y": "T"}, types={"T": FLOATS})
def scale_norm(x: Tensor, gain: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-3) -> Tensor:
    """Divides by the length along an axis, or by epsilon if that is larger, and multiplies by the gain."""
    check_shape("gain", gain, ())
    y = x / (x * x).sum(axis, keepdims=True).sqrt().maximum(epsilon)
    return y if gain is None else y * gain


@EXAMPLE.declare("ScaleNorm")
def scale_norm_inputs(c: Draft) -> None:
    c.option("axis", [None, 0, 1])  # None leaves it out
    c.option("epsilon", [None, 5.0])
    c.tensor("X", c.shape((3, 4, 5), large=(2, 7, 71)), edge=c.edge("zeros"))
    if c.present("gain"):
        c.tensor("gain", (), 0.5, 2)
