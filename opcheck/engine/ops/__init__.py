"""ONNX operators by family, written on the tensor API alone."""
