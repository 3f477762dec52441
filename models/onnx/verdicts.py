"""`inference.verdicts` as ONNX nodes."""

import numpy as np
from onnx import TensorProto

from scenelab.models.inference.calibration import LARGEST_LOGIT, Calibration
from scenelab.models.inference.verdicts import SCORE_WINDOW
from scenelab.models.onnx.graph import Graph, Value


def pixel_scores(g: Graph, probabilities: Value, background: int, calibration: Calibration | None) -> Value:
    """From the softmax [N, classes, H, W] to [N, 1, H, W]."""
    margins = [0, 0, SCORE_WINDOW // 2, SCORE_WINDOW // 2] * 2
    averaged = g("Pad", g("Gather", probabilities, [background], axis=1), margins, mode="edge")
    for window in ([SCORE_WINDOW, 1], [1, SCORE_WINDOW]):
        averaged = g("AveragePool", averaged, kernel_shape=window)
    averaged = g("Clip", averaged, 0.0, 1.0)
    if calibration is None:
        return g("Sub", 1.0, averaged)
    logits = g("Clip", g("Log", g("Div", averaged, g("Sub", 1.0, averaged))), -LARGEST_LOGIT, LARGEST_LOGIT)
    calibrated = g("Add", g("Mul", logits, calibration.slope), calibration.offsets[background])
    return g("Reciprocal", g("Add", g("Exp", calibrated), 1.0))  # onnxruntime's Sigmoid is coarse near 0


def verdicts(g: Graph, scores: Value, threshold: float) -> tuple[Value, Value]:
    """From pixel scores [N, H, W] to each image's score, and whether it is flagged."""
    highest = g("ReduceMax", scores, [1, 2], keepdims=0)
    return highest, g("GreaterOrEqual", g("Cast", highest, to=TensorProto.DOUBLE), np.float64(threshold))
