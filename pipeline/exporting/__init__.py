"""The trials that an ONNX model passes before it is written."""
