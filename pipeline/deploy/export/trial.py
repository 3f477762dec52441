"""Runs an ONNX model beside `Model.predict`, and notes how they differ."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from scenelab.models.images.labels import LabelMap, resized_labels
from scenelab.models.images.pixel_sizes import length_text
from scenelab.models.images.rasters import Raster
from scenelab.models.model import Model
from scenelab.pipeline.deploy.export.photos import with_gap
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix

TIMED_RUNS, TIMED_SECONDS = 5, 3


class Trial:
    def __init__(self, model: Model, content: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # it would warn of each input that has a default
        options.add_session_config_entry("session.force_spinning_stop", "1")  # which would slow PyTorch
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.score_difference: float | None = None
        self._model = model
        self._shares = defaultdict[str, list[float]](list)
        self._confusions = np.zeros((2, len(model.classes), len(model.classes)), np.int64)

    def add(self, image: np.ndarray, truth: LabelMap | None = None) -> None:
        """Tries an array with the defaults of the other inputs."""
        both = self._model.predict(image), self._onnx(image)
        self._shares[_size_text(image)].append(float((both[0] == both[1]).mean()))
        if truth is not None:
            for confusion, labels in zip(self._confusions, both, strict=True):
                labels = resized_labels(labels, (truth.shape[0], truth.shape[1]))
                has_data = (labels >= 0) & (labels < len(confusion))
                confusion += confusion_matrix(truth[has_data], labels[has_data], len(confusion))

    def add_with_no_data(self, image: np.ndarray) -> None:
        """Tries the photo with a gap, as a file that states the gap's value."""
        value = 255 if image.dtype == np.uint8 else 65535
        image = with_gap(image, value)
        expected = self._model.predict(replace(Raster.of_array(image), no_data=value))
        labels = self._onnx(image, no_data=np.array(value, np.float32))
        self._shares[f"{_size_text(image)} with no-data"].append(float((expected == labels).mean()))

    def add_at_pixel_size(self, image: np.ndarray, size: float) -> None:
        """Tries the photo as a file that states this pixel size."""
        no_data = self._model.card.levels.no_data if self._model.card.levels else None
        expected = self._model.predict(replace(Raster.of_array(image), no_data=no_data, pixel_size=size))
        labels = self._onnx(image, pixel_size=np.array(size, np.float64))
        name = f"{_size_text(image)} with pixels of {length_text(size)}"
        self._shares[name].append(float((expected == labels).mean()))

    def compare_scores(self, image: np.ndarray) -> None:
        """Notes how far the photo's score lies from that of `Model.inspect`."""
        score = self._session.run(["score"], {"image": image[None]})[0].item()
        self.score_difference = abs(score - self._model.inspect(image).score)

    def agreement(self) -> dict[str, float]:
        """Returns the share of pixels with the same label, by the pictures' size."""
        return {size: statistics.mean(shares) for size, shares in self._shares.items()}

    def mean_ious(self) -> tuple[float, float] | None:
        """Returns those of `predict` and of ONNX, or None if no picture had a label."""
        if not self._confusions.any():
            return None
        reference, exported = (
            Scores.from_confusion(one, self._model.classes).mean_iou for one in self._confusions
        )
        return reference or 0, exported or 0

    def milliseconds(self, image: np.ndarray) -> tuple[float, float]:
        """Times `predict` and ONNX. Both should have seen a picture of this size before."""
        return _median_time(lambda: self._model.predict(image)), _median_time(lambda: self._onnx(image))

    def _onnx(self, image: np.ndarray, **inputs: np.ndarray) -> LabelMap:
        return self._session.run(["labels"], {"image": image[None], **inputs})[0][0].astype(np.int16)


def _size_text(image: np.ndarray) -> str:
    return f"{image.shape[1]}×{image.shape[0]}"


def _median_time(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < TIMED_RUNS and sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
