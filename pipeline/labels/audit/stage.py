"""The audit stage: a data set's images, ranked by how surely their labels are wrong. It changes no label."""

import math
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
from scenelab.pipeline.features.cache import View, feature_store
from scenelab.pipeline.features.embed import embed, feature_bytes, feature_room
from scenelab.pipeline.labels.audit.cross_validation import CrossValidation, Features, on_each
from scenelab.pipeline.labels.audit.doubts import Cause, Evidence, Usual, disagreement
from scenelab.pipeline.predict.drafts.base import Draft, DraftFormat
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.pages import css_colour, render
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.storage.stored_files import replacing_report
from scenelab.pipeline.storage.workspace import name_from, writable_folder
from scenelab.pipeline.train.autoconfig.measures import Footprint, measure_data
from scenelab.pipeline.train.autoconfig.rules import Room, choose
from scenelab.pipeline.train.initialization import initial_network

FOLDS, SHOWN, PRINTED = 5, 30, 10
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
        return [
            f"The most doubtful of {len(self.images):,} images in {self.dataset}",
            Table(["image", "score", "likely cause"], [rows]),
            f"Page:   {self.page}" + f"\nDrafts: {self.drafts} (model-labelled)" * bool(self.drafts),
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
    workspace, format = context.workspace, options.format
    splits, classes, palette = (
        list(dict.fromkeys(options.splits or dataset.manifest.splits)),
        dataset.manifest.classes,
        dataset.manifest.palette,
    )
    drafts = format and Drafts.checked(
        workspace, writable_folder(options.out, "--out"), format, classes, palette, dataset.reference
    )
    if format == "source" and (style := dataset.manifest.mask_style) and style.merges:
        cause = "several of the masks' values make one class, and a draft would lose the difference."
        raise InputError(
            "--format source", cause, "correct the masks themselves, or choose another --format."
        )
    features = audited_features(context, dataset, recipe, splits)
    with waiting("Training a probe in folds"):
        folds = CrossValidation.of(features, folds_of(photos_of(context, dataset, splits), FOLDS))

    def examine(index: int) -> tuple[str, Evidence]:
        sample, *seen = folds.seen(index)
        return sample.id, Evidence.of(*seen)

    with waiting("Comparing the labels with the probe's"):
        ids, evidence = zip(*on_each(examine, range(len(folds.folds))), strict=True)
    usual, names = (
        Usual(evidence, classes),
        [split for split in splits for _ in range(dataset.sizes()[split])],
    )
    images = [
        AuditedImage(id=id, split=split, score=round(score, 5), cause=cause if score else None, detail=detail)
        for id, split, (score, cause, detail) in zip(ids, names, map(usual.finding, evidence), strict=True)
    ]
    order = sorted(range(len(images)), key=lambda index: -images[index].score)
    worst = [index for index in order[: options.top] if images[index].score]
    ending = "" if set(splits) == set(dataset.manifest.splits) else f"-{name_from('-'.join(splits))}"
    folder = workspace.root / "audits" / f"{dataset.name}-{dataset.manifest.version}{ending}"
    result = AuditResult(
        dataset=dataset.reference,
        images=[images[index] for index in order],
        confused=[
            ConfusedPair(labelled=classes[a], seen=classes[b], share=s, images=n)
            for a, b, s, n in usual.confusions()
        ],
        page=str(workspace.stored(folder / "audit.html")),
        drafts=str(drafts.folder) if drafts else None,
    )
    with waiting("Writing the page"):
        _write(
            result,
            on_each(partial(_pictures, folds, palette), worst),
            dataset,
            int(folds.folds.max()) + 1,
            folder,
        )
        workspace.publish(folder)
        if drafts:
            drafts.write(
                filter(None, (_draft(folds, index, images[index]) for index in worst)), has_void=True
            )
    return result


def audited_features(context: Context, dataset: Dataset, recipe: Recipe, splits: Sequence[str]) -> Features:
    """It stores those that are missing."""
    images = dataset.images(splits)
    if recipe.train.parents():
        raise InputError(
            "train.init_from" if recipe.train.init_from else "train.teacher",
            "a trained model may have seen these labels.",
            "leave the key out.",
        )
    # As a training would settle them, so that both share the features.
    trained = dataset.images([s for s in recipe.data.train_splits if s in dataset.manifest.splits] or splits)
    recipe = recipe.changed({"train.freeze": "encoder", "train.frozen_features": "stored"})
    choices = choose(recipe, measure_data(trained.resampled()), Room(math.inf, 1, Footprint(0, 1)))
    recipe = recipe.changed({key: choice.value for key, choice in choices.items()})
    executor = context.executor(images)
    network = initial_network(recipe, dataset.manifest.classes)
    if (size := feature_bytes(network, recipe, images)) > (room := feature_room(dataset, recipe.execution)):
        cause = f"its features would take {size / 1e9:.1f} GB, and {room / 1e9:.1f} are allowed."
        raise InputError(
            dataset.name, cause, "audit one --split, or raise execution.max_feature_gb and make room."
        )
    store = feature_store(dataset, network, recipe, executor.on_gpus)
    embed(context, executor, store, network, images, [View(recipe.data.scale)])
    return Features(images, store, recipe.data.scale, network.backbone.stride, network.classes)


def _at_size(
    probabilities: torch.Tensor, shares: torch.Tensor, size: tuple[int, ...]
) -> tuple[LabelMap, np.ndarray]:
    """The probe's labels, and where the image's own are in doubt."""
    doubt, _, seen = disagreement(probabilities, shares)
    shown = seen.unique()
    maps = torch.cat([doubt[None], probabilities[..., shown].permute(2, 0, 1)])
    doubt, *scores = F.interpolate(maps[None], size, mode="bilinear")[0]
    return shown[torch.stack(scores).max(0).indices].numpy().astype(np.int16), (doubt > DOUBTFUL).numpy()


def _pictures(folds: CrossValidation, palette: list[Colour], index: int) -> dict[str, Any]:
    sample, probabilities, shares = folds.seen(index)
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
    """Its own labels, with the probe's where they are in doubt. None if that changes nothing."""
    sample, probabilities, shares = folds.seen(index)
    seen, is_doubtful = _at_size(probabilities, shares, sample.labels.shape)
    photo, labels = (
        folds.features.images.row(index)[1]["image"],
        np.where(is_doubtful & (sample.labels != VOID), seen, sample.labels),
    )
    if np.array_equal(labels, sample.labels):
        return None
    parts = [part if part.strip(".") else "_" for part in f"{image.split}/{image.id}".split("/")]
    return Draft("/".join(parts), photo, photo_suffix(photo), labels, folds.features.images.levels)


def _write(
    result: AuditResult, examples: list[dict[str, Any]], dataset: Dataset, folds: int, folder: Path
) -> None:
    rows: list[list[Cell]] = [[i.split, i.id, i.score, i.cause, i.detail] for i in result.images]
    legend = list(zip(dataset.manifest.classes, map(css_colour, dataset.manifest.palette), strict=True))
    page = render(
        "audit.html",
        result=result,
        examples=list(zip(result.images, examples, strict=False)),
        legend=legend,
        folds=folds,
    )
    with replacing_report(folder) as partial_folder:
        (partial_folder / "scores.csv").write_bytes(
            Table(["split", "id", "score", "cause", "detail"], [rows]).csv().encode()
        )
        (partial_folder / "audit.html").write_text(page, encoding="utf-8")
