"""Plumbing that knows nothing of ONNX: files, the cache, settings, processes, text and errors."""
