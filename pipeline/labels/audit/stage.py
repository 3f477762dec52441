"""The audit stage: a data set's images, ranked by how surely their labels are wrong. It changes no label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import BaseModel

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.folds import folds_of
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.data.pictures import paint, photo_suffix, shrunk
from scenelab.pipeline.features.cache import feature_room
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.features.store import View, feature_bytes, feature_store
from scenelab.pipeline.labels.audit.doubts import Cause, Evidence, UsualErrors, disagreement
from scenelab.pipeline.labels.audit.probe import CrossValidation, Features, map_images
from scenelab.pipeline.predict.drafts.base import Draft, DraftFormat
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.pages import css_colour, render
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.storage.stored_files import replacing_report
from scenelab.pipeline.storage.workspace import Workspace, name_from, writable_folder
from scenelab.pipeline.train.autoconfig.measures import measure_data
from scenelab.pipeline.train.autoconfig.rules import settle
from scenelab.pipeline.train.initialization import initial_network

FOLDS = 5
PRINTED = 10
DOUBTFUL = 0.5  # a cell's doubt, past which it is marked and redrafted


class AuditedImage(BaseModel):
    id: str
    split: str
    score: float
    """The share of its labelled area that is surely wrong, less what the probe often gets wrong."""
    cause: Cause | None
    detail: str


class ConfusedPair(BaseModel):
    labelled: str
    seen: str
    share: float
    """Of the area that has the first label."""
    images: int


class AuditResult(Result):
    dataset: str
    images: list[AuditedImage]
    """The most doubtful first."""
    confused: list[ConfusedPair]
    page: str
    """`scores.csv` lies beside it."""
    drafts: str | None = None

    def parts(self) -> list[str | Table]:
        rows: list[list[Cell]] = [
            [f"{image.split}/{image.id}", Formatted(f"{image.score:.3f}"), image.cause or ""]
            for image in self.images[:PRINTED]
        ]
        places = [f"Page:   {self.page}"]
        if self.drafts:
            places.append(f"Drafts: {self.drafts} (model-labelled)")
        return [
            f"The most doubtful of {len(self.images):,} images in {self.dataset}",
            Table(["image", "score", "likely cause"], [rows]),
            "\n".join(places),
        ]


@dataclass(frozen=True)
class AuditOptions:
    splits: Sequence[str] = ()
    """By default all."""
    top: int = 30
    """The number of images on the page."""
    format: DraftFormat | None = None
    """With one, those images also go to `out` as drafts of a correction."""
    out: str | Path = "."


def audit(context: Context, dataset: Dataset, recipe: Recipe, options: AuditOptions) -> AuditResult:
    """Ranks the images by how surely their labels are wrong, on the features that `recipe` would store."""
    splits = list(dict.fromkeys(options.splits or dataset.manifest.splits))
    drafts = _checked_drafts(context.workspace, dataset, options)
    features = audited_features(context, dataset, recipe, splits)
    with waiting("Training a probe in folds"):
        folds = CrossValidation.of(features, folds_of(photos_of(context, dataset, splits), FOLDS))
    with waiting("Comparing the labels with the probe's"):
        images, confused = _judge(folds, dataset, splits)
    order = sorted(range(len(images)), key=lambda index: -images[index].score)
    worst = [index for index in order[: options.top] if images[index].score]
    folder = _report_folder(context.workspace, dataset, splits)
    result = AuditResult(
        dataset=dataset.reference,
        images=[images[index] for index in order],
        confused=confused,
        page=str(context.workspace.stored(folder / "audit.html")),
        drafts=str(drafts.folder) if drafts else None,
    )
    with waiting("Writing the page"):
        _write_report(folder, result, dataset, folds, worst)
        context.workspace.publish(folder)
        if drafts:
            corrections = (_draft(folds, index, images[index]) for index in worst)
            drafts.write(filter(None, corrections), has_void=True)
    return result


def _checked_drafts(workspace: Workspace, dataset: Dataset, options: AuditOptions) -> Drafts | None:
    """Returns the writer of the drafts, if any are wanted. It refuses bad options before the work begins."""
    if not options.format:
        return None
    manifest = dataset.manifest
    out = writable_folder(options.out, "--out")
    drafts = Drafts.checked(
        workspace, out, options.format, manifest.classes, manifest.palette, dataset.reference
    )
    if options.format == "source" and manifest.mask_style and manifest.mask_style.merges:
        raise InputError(
            "--format source",
            "several of the masks' values make one class, and a draft would lose the difference.",
            "correct the masks themselves, or choose another --format.",
        )
    return drafts


def _judge(
    folds: CrossValidation, dataset: Dataset, splits: Sequence[str]
) -> tuple[list[AuditedImage], list[ConfusedPair]]:
    """Scores each image against the probe's usual errors, and lists the classes that it often confuses."""

    def examine(index: int) -> tuple[str, Evidence]:
        sample, probabilities, shares = folds.predict(index)
        return sample.id, Evidence.of(probabilities, shares)

    classes = dataset.manifest.classes
    ids, evidence = zip(*map_images(examine, range(len(folds.folds))), strict=True)
    usual = UsualErrors(evidence, classes)
    split_of = [split for split in splits for _ in range(dataset.sizes()[split])]
    images = [
        AuditedImage(id=id, split=split, score=round(score, 5), cause=cause if score else None, detail=detail)
        for id, split, (score, cause, detail) in zip(ids, split_of, map(usual.finding, evidence), strict=True)
    ]
    confused = [
        ConfusedPair(labelled=classes[given], seen=classes[seen], share=share, images=count)
        for given, seen, share, count in usual.confusions()
    ]
    return images, confused


def _report_folder(workspace: Workspace, dataset: Dataset, splits: Sequence[str]) -> Path:
    ending = "" if set(splits) == set(dataset.manifest.splits) else f"-{name_from('-'.join(splits))}"
    return workspace.root / "audits" / f"{dataset.name}-{dataset.manifest.version}{ending}"


def audited_features(context: Context, dataset: Dataset, recipe: Recipe, splits: Sequence[str]) -> Features:
    """Returns the images with the features that `recipe` would store, and computes the missing ones."""
    images = dataset.images(splits)
    if recipe.train.parents():
        raise InputError(
            "train.init_from" if recipe.train.init_from else "train.teacher",
            "a trained model may have seen these labels.",
            "leave the key out.",
        )
    # As a training would settle them, so that both share the features.
    trained = dataset.images([s for s in recipe.data.train_splits if s in dataset.manifest.splits] or splits)
    frozen = recipe.changed({"train.freeze": "encoder", "train.frozen_features": "stored"})
    settled, _ = settle(frozen, measure_data(trained.resampled()))
    executor = context.executor(images)
    network = initial_network(settled, dataset.manifest.classes)
    size = feature_bytes(network, settled, images)
    allowed = feature_room(dataset, settled.execution)
    if size > allowed:
        cause = f"its features would take {size / 1e9:.1f} GB, and {allowed / 1e9:.1f} are allowed."
        raise InputError(
            dataset.name, cause, "audit one --split, or raise execution.max_feature_gb and make room."
        )
    store = feature_store(dataset, network, settled, executor.on_gpus)
    embed(context, executor, store, network, images, [View(settled.data.scale)])
    return Features(images, store, settled.data.scale, network.backbone.stride, network.classes)


def _at_size(
    probabilities: torch.Tensor, shares: torch.Tensor, size: tuple[int, ...]
) -> tuple[LabelMap, np.ndarray]:
    """Returns the probe's labels at this size, and where the given labels are in doubt."""
    doubt, _, seen = disagreement(probabilities, shares)
    shown = seen.unique()
    maps = torch.cat([doubt[None], probabilities[..., shown].permute(2, 0, 1)])
    doubt, *scores = F.interpolate(maps[None], size, mode="bilinear")[0]
    return shown[torch.stack(scores).max(0).indices].numpy().astype(np.int16), (doubt > DOUBTFUL).numpy()


def _pictures(folds: CrossValidation, palette: list[Colour], index: int) -> dict[str, Any]:
    sample, probabilities, shares = folds.predict(index)
    labels = shrunk(sample.labels)
    seen, is_doubtful = _at_size(probabilities, shares, labels.shape)
    photo = sample.image.resize(labels.shape[::-1], Image.Resampling.BILINEAR)
    dimmed = photo.convert("L").point(lambda level: level // 4).convert("RGB")
    lit = Image.blend(photo, Image.new("RGB", photo.size, "red"), 0.3)
    return {
        "pictures": (
            photo,
            paint(labels, palette),
            paint(seen, palette),
            Image.composite(lit, dimmed, Image.fromarray(is_doubtful)),
        ),
        "classes": np.setdiff1d([labels, seen], [VOID]).tolist(),
    }


def _draft(folds: CrossValidation, index: int, image: AuditedImage) -> Draft | None:
    """Returns the labels with the probe's in place of the doubtful ones, or None if that changes nothing."""
    sample, probabilities, shares = folds.predict(index)
    seen, is_doubtful = _at_size(probabilities, shares, sample.labels.shape)
    photo = folds.features.images.row(index)[1]["image"]
    labels = np.where(is_doubtful & (sample.labels != VOID), seen, sample.labels)
    if np.array_equal(labels, sample.labels):
        return None
    parts = [part if part.strip(".") else "_" for part in f"{image.split}/{image.id}".split("/")]
    return Draft("/".join(parts), photo, photo_suffix(photo), labels, folds.features.images.levels)


def _write_report(
    folder: Path, result: AuditResult, dataset: Dataset, folds: CrossValidation, worst: Sequence[int]
) -> None:
    examples = map_images(partial(_pictures, folds, dataset.manifest.palette), worst)
    rows: list[list[Cell]] = [[i.split, i.id, i.score, i.cause, i.detail] for i in result.images]
    legend = list(zip(dataset.manifest.classes, map(css_colour, dataset.manifest.palette), strict=True))
    page = render(
        "audit.html",
        result=result,
        examples=list(zip(result.images, examples, strict=False)),
        legend=legend,
        folds=int(folds.folds.max()) + 1,
    )
    with replacing_report(folder) as partial_folder:
        (partial_folder / "scores.csv").write_bytes(
            Table(["split", "id", "score", "cause", "detail"], [rows]).csv().encode()
        )
        (partial_folder / "audit.html").write_text(page, encoding="utf-8")
