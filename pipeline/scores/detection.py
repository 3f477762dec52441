"""Precision and recall of pixels, objects and images, for data in which one class is the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from pydantic import BaseModel

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.inference.verdicts import region_scores
from scenelab.pipeline.scores.significance import Rate

LEVELS = "pixels", "objects", "images"


class Criterion(NamedTuple):
    background: int
    threshold: float | None = None
    """Without one, every predicted object counts, and flags its image."""


class Objects(NamedTuple):
    """The true and the flagged regions of one class in an image. Those that share a pixel match."""

    true: np.ndarray
    """Each pixel's region, from 1."""
    is_found: np.ndarray
    flagged: np.ndarray
    """Each pixel's predicted region, or 0 if that scores under the threshold."""
    is_right: np.ndarray

    @classmethod
    def of(
        cls, truth: np.ndarray, prediction: np.ndarray, scores: np.ndarray, threshold: float | None
    ) -> "Objects":
        """Takes two binary masks."""
        true, count = scipy.ndimage.label(truth)
        predicted, _ = scipy.ndimage.label(prediction)
        is_kept = np.append(False, region_scores(predicted, scores) >= (threshold or 0))
        flagged = (is_kept * is_kept.cumsum())[predicted]
        both = truth & (flagged > 0)
        is_found = np.isin(np.arange(count) + 1, true[both])
        is_right = np.isin(np.arange(is_kept.sum()) + 1, flagged[both])
        return cls(true, is_found, flagged, is_right)


@dataclass(frozen=True)
class Findings:
    """What was found in one image."""

    score: float
    has_object: bool
    is_flagged: bool
    counts: np.ndarray
    """[classes, LEVELS, 4]: the found, true, right and predicted. The background's row is for anything."""

    @classmethod
    def of(
        cls, truth: LabelMap, labels: LabelMap, scores: np.ndarray, classes: int, criterion: Criterion
    ) -> "Findings":
        """Counts by the `pixel_scores`. The threshold applies to objects and images, and void is left out."""
        background, threshold = criterion
        score = image_score(scores, truth)
        truth, labels = void_as_background(truth, labels, background)
        counts = np.zeros((classes, len(LEVELS), 4), np.int64)
        for index in np.union1d(truth[truth != background], labels[labels != background]):
            counts[index] = _counts(truth == index, labels == index, scores, threshold)
        counts[background] = _counts(truth != background, labels != background, scores, threshold)
        _, has_object, _, is_flagged = map(bool, counts[background, -1])
        if threshold is not None:  # which an image may reach without an object
            is_flagged = score >= threshold
            counts[background, -1] = _image_counts(has_object, is_flagged)
        return cls(score, has_object, is_flagged, counts)


def void_as_background(truth: LabelMap, labels: LabelMap, background: int) -> tuple[LabelMap, LabelMap]:
    """Returns the truth and the labels without any object where the truth is not known."""
    is_known = truth != VOID
    return np.where(is_known, truth, background), np.where(is_known, labels, background)


def image_score(scores: np.ndarray, truth: LabelMap) -> float:
    """Returns the highest of the `pixel_scores` whose truth is known."""
    return float(scores.max(initial=0, where=truth != VOID))


def _counts(true: np.ndarray, predicted: np.ndarray, scores: np.ndarray, threshold: float | None) -> list:
    objects = Objects.of(true, predicted, scores, threshold)
    shared = (true & predicted).sum()
    return [
        [shared, true.sum(), shared, predicted.sum()],
        [objects.is_found.sum(), len(objects.is_found), objects.is_right.sum(), len(objects.is_right)],
        _image_counts(len(objects.is_found) > 0, len(objects.is_right) > 0),
    ]


def _image_counts(has_object: bool, is_flagged: bool) -> list[bool]:
    return [has_object and is_flagged, has_object, has_object and is_flagged, is_flagged]


class PrecisionRecall(BaseModel):
    precision: Rate
    recall: Rate


class ClassDetection(BaseModel):
    name: str
    pixels: PrecisionRecall
    objects: PrecisionRecall
    images: PrecisionRecall

    @classmethod
    def of(cls, name: str, counts: np.ndarray, groups: np.ndarray) -> "ClassDetection":
        """Takes a row of each image's `Findings.counts`."""
        levels = {
            level: PrecisionRecall(
                precision=Rate.of(right, predicted, groups), recall=Rate.of(found, true, groups)
            )
            for level, (found, true, right, predicted) in zip(LEVELS, counts.transpose(1, 2, 0), strict=True)
        }
        return cls(name=name, **levels)


class CurvePoint(NamedTuple):
    threshold: float
    missed: float
    false_alarms: float


def error_curve(scores: np.ndarray, has_object: np.ndarray) -> list[CurvePoint]:
    """Returns both errors at each of the images' scores. It is empty without images of both kinds."""
    if has_object.all() or not has_object.any():
        return []
    thresholds = np.unique(scores)
    missed, cleared = (
        np.searchsorted(np.sort(scores[kind]), thresholds) / kind.sum() for kind in (has_object, ~has_object)
    )
    return list(map(CurvePoint, thresholds.tolist(), missed.tolist(), (1 - cleared).tolist()))


class Detection(BaseModel):
    background: str
    threshold: float | None
    missed: Rate
    """Of the images that show an object, those that are not flagged."""
    false_alarms: Rate
    """Of the others, those that are flagged."""
    anything: ClassDetection
    """With all classes but the background as one."""
    classes: list[ClassDetection]
    curve: list[CurvePoint]

    @classmethod
    def of(
        cls, findings: Sequence[Findings], groups: np.ndarray, classes: Sequence[str], criterion: Criterion
    ) -> "Detection":
        """Takes the findings and the group of each image."""
        counts = np.array([image.counts for image in findings])
        has_object = np.array([image.has_object for image in findings])
        is_flagged = np.array([image.is_flagged for image in findings])
        rows = [ClassDetection.of(name, counts[:, index], groups) for index, name in enumerate(classes)]
        anything = rows.pop(criterion.background)
        return cls(
            background=anything.name,
            threshold=criterion.threshold,
            missed=Rate.of(has_object & ~is_flagged, has_object, groups),
            false_alarms=Rate.of(~has_object & is_flagged, ~has_object, groups),
            anything=anything.model_copy(update={"name": "anything"}),
            classes=rows,
            curve=error_curve(np.array([image.score for image in findings]), has_object),
        )
