"""ImageDecoder, which runs on the host."""

from io import BytesIO

import numpy as np

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, from_host, full
from opcheck.spec.dtypes import UINT8

_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@operator("ImageDecoder")
def image_decoder(stream: Tensor, *, pixel_format: str) -> Tensor:
    from PIL import Image  # which only this operator needs

    gray = one_of("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale")) == "Grayscale"
    try:
        image: Image.Image = Image.open(BytesIO(stream.to_host().tobytes()), formats=_FORMATS)
        if image.mode.startswith("I"):  # 16 bits a sample, which `convert` would clip and not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        pixels = np.atleast_3d(np.asarray(image.convert("L" if gray else "RGB")))
    except (OSError, ValueError, SyntaxError):  # the spec wants an empty matrix, whatever the reason
        return full((0, 0, 1 if gray else 3), 0, UINT8)
    return from_host(pixels[..., ::-1] if pixel_format == "BGR" else pixels, UINT8)
