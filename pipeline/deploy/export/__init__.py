"""Writes a model as an ONNX file, once it has passed its trials."""
