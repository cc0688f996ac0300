"""Turns recorded primitives into fused kernels. Knows no ONNX operator."""
