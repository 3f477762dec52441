"""A model as an ONNX graph. Needs the extra `onnx`."""
