"""What ONNX and the plugins define: schemas, dtypes, domains, and how graphs are walked and cut."""
