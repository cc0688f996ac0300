"""An ONNX interpreter and compiler, written from the spec."""
