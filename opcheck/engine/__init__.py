"""An ONNX interpreter and compiler, written from the spec."""

from opcheck.engine import narrow as narrow  # which completes `Tensor.cast`
