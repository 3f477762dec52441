"""Plants faults in a tenth of a data set's masks, and measures how well the audit and cleanlab rank them.

Usage: audit.py DATASET [SEED [KEY=VALUE]...], for an ingested data set. It needs the extra `bench`.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from cleanlab.segmentation.rank import get_label_quality_scores
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from scenelab.jobs.recipes import load_recipe
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.data.folds import folds_of
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.labels.audit.doubts import Cause, Evidence, UsualErrors
from scenelab.pipeline.labels.audit.probe import CrossValidation, map_images
from scenelab.pipeline.labels.audit.stage import FOLDS, audited_features
from scenelab.pipeline.storage.workspace import Workspace

CAUSES: Sequence[Cause] = (
    "an object left out",
    "two classes swapped",
    "a shifted or turned mask",
    "another photo's mask",
)
SHARE, LEAST_AREA = 0.1, 0.02  # of the images, and of an image that a dropped or swapped class covers


class Planted(Images):
    def __init__(self, images: Images, labels: dict[int, LabelMap]) -> None:
        vars(self).update(vars(copy(images)), _planted=labels)

    def __getitem__(self, index: int) -> LabelledImage:
        sample = super().__getitem__(index)
        return replace(sample, labels=self._planted.get(index, sample.labels))


def faulty(images: Images, index: int, cause: Cause, rng: np.random.Generator) -> LabelMap:
    labels = images[index].labels
    areas = np.bincount(labels.ravel() - VOID)[1:]
    large = rng.permutation(np.flatnonzero(areas >= LEAST_AREA * labels.size))
    if cause == "another photo's mask":
        other = images[int(rng.integers(len(images)))].labels
        return ndimage.zoom(other, np.divide(labels.shape, other.shape), order=0)
    if cause == "a shifted or turned mask":
        shift = np.multiply(labels.shape, rng.choice([-0.1, 0.1], 2)).round()
        return [labels[:, ::-1], labels[::-1, ::-1], ndimage.shift(labels, shift, order=0, mode="nearest")][
            rng.integers(3)
        ].copy()
    if len(large) < 2:
        return labels
    if cause == "two classes swapped":
        return np.select([labels == large[0], labels == large[1]], large[1::-1], labels).astype(np.int16)
    dropped = next(index for index in large if index != areas.argmax())  # its surroundings take its place
    nearest = ndimage.distance_transform_edt(
        (labels == dropped) | (labels == VOID), return_distances=False, return_indices=True
    )
    return np.where(labels == dropped, labels[tuple(nearest)], labels)


def plant(images: Images, rng: np.random.Generator) -> dict[int, tuple[Cause, LabelMap]]:
    """A fault that changes under `LEAST_AREA` of its image is drawn again."""
    planted: dict[int, tuple[Cause, LabelMap]] = {}
    for index in rng.permutation(len(images)).tolist():
        cause = CAUSES[len(planted) % len(CAUSES)]
        truth = images[index].labels
        labels = faulty(images, index, cause, rng)
        if ((labels != truth) & (labels != VOID) & (truth != VOID)).mean() >= LEAST_AREA:
            planted[index] = cause, labels
        if len(planted) >= SHARE * len(images):
            break
    return planted


def judged(folds: CrossValidation, index: int) -> tuple[Evidence, float]:
    """cleanlab has no void, so it gets the labelled cells alone, as one row."""
    _, probabilities, shares = folds.predict(index)
    known = shares.sum(2) > 0.5
    given, seen = shares[known].argmax(1).numpy()[None, None], probabilities[known].T.numpy()[None, :, None]
    quality = get_label_quality_scores(given, seen, verbose=False)[0][0] if known.any() else 1
    return Evidence.of(probabilities, shares), 1 - quality


if __name__ == "__main__":
    context = Context(Workspace.at())
    seed = int(sys.argv[2]) if sys.argv[2:] else 0
    dataset = Dataset.open(context.workspace, sys.argv[1])
    features = audited_features(context, dataset, load_recipe("quick", sys.argv[3:]), ["train"])
    planted = plant(features.images, np.random.default_rng(seed))
    features = replace(
        features, images=Planted(features.images, {n: fault[1] for n, fault in planted.items()})
    )
    folds = CrossValidation.of(features, folds_of(photos_of(context, dataset, ["train"]), FOLDS))
    evidence, theirs = zip(
        *map_images(lambda index: judged(folds, index), range(len(folds.folds))), strict=True
    )
    findings = list(map(UsualErrors(evidence, dataset.manifest.classes).finding, evidence))
    causes = np.array([planted.get(index, [""])[0] for index in range(len(findings))])
    print(
        "| fault | images | scenelab's AUROC | cleanlab's | cause named rightly |\n|---|---:|---:|---:|---:|"
    )
    named = Counter(cause for index, (cause, _) in planted.items() if findings[index].cause == cause)
    for name, chosen in {**{cause: [cause] for cause in CAUSES}, "all": CAUSES}.items():
        is_faulty = np.isin(causes, chosen)
        counted = is_faulty | (causes == "")
        ours, peer = (
            roc_auc_score(is_faulty[counted], np.array(s)[counted])
            for s in ([f.score for f in findings], theirs)
        )
        right = sum(named[cause] for cause in chosen) / is_faulty.sum()
        print(f"| {name} | {is_faulty.sum()} | {ours:.3f} | {peer:.3f} | {right:.0%} |")
