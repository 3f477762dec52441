"""Runs an ONNX model beside `Model.predict`, and notes how they differ."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from scenelab.models.labels import LabelMap, resized_labels
from scenelab.models.model import Model
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix

TIMED_RUNS, TIMED_SECONDS = 5, 3


class Trial:
    def __init__(self, model: Model, content: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # which would slow PyTorch
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._model, self._shares = model, defaultdict[str, list[float]](list)
        self._confusions = np.zeros((2, len(model.classes), len(model.classes)), np.int64)

    def add(self, image: np.ndarray, truth: LabelMap | None = None) -> None:
        both = self._model.predict(image), self._onnx(image)
        self._shares[f"{image.shape[1]}×{image.shape[0]}"].append(float((both[0] == both[1]).mean()))
        if truth is not None:
            for confusion, labels in zip(self._confusions, both, strict=True):
                labels = resized_labels(labels, (truth.shape[0], truth.shape[1]))
                confusion += confusion_matrix(truth, labels, len(confusion))

    def agreement(self) -> dict[str, float]:
        """The share of pixels with the same label, by the pictures' size."""
        return {size: statistics.mean(shares) for size, shares in self._shares.items()}

    def mean_ious(self) -> tuple[float, float] | None:
        """Of `predict` and of ONNX. None if no picture had a label."""
        if not self._confusions.any():
            return None
        own, exported = (Scores.from_confusion(one, self._model.classes).mean_iou for one in self._confusions)
        return own or 0, exported or 0

    def milliseconds(self, image: np.ndarray) -> tuple[float, float]:
        """Of `predict` and of ONNX, once both have seen a picture of this size."""
        return _median_time(lambda: self._model.predict(image)), _median_time(lambda: self._onnx(image))

    def _onnx(self, image: np.ndarray) -> LabelMap:
        return self._session.run(["labels"], {"image": image[None]})[0][0].astype(np.int16)


def _median_time(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < TIMED_RUNS and sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
