"""A trained model outside scenelab: as an ONNX file, or behind HTTP."""
