"""Using a trained model. `model` is a run's name, a model folder or `models:/NAME@ALIAS`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    checked_draft_format,
    listed,
    resources,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.api.process import left_as_found
from scenelab.models.errors import InputError
from scenelab.models.images.pixel_sizes import parse_length
from scenelab.models.inference.views import Views
from scenelab.pipeline.predict.drafts.base import DraftFormat
from scenelab.pipeline.recipe import Device, Engine

if TYPE_CHECKING:
    from scenelab.models.model import Model
    from scenelab.pipeline.deploy.export.stage import ExportResult
    from scenelab.pipeline.evaluate.stage import EvaluateResult
    from scenelab.pipeline.potentials.stage import FitResult, ShowResult
    from scenelab.pipeline.predict.stage import PredictResult


def load_model(
    model: str | Path,
    *,
    crf: bool = True,
    flip: bool = False,
    scales: Iterable[float] = (),
    workspace: str | Path | None = None,
) -> Model:
    """The model itself, whose `predict` labels PIL images, arrays, paths and lists of them."""
    with left_as_found():
        from scenelab.pipeline.tracking.model_lookup import load_model

        views, loaded = Views(flip, scales), load_model(model, workspace, crf)
        loaded.views = views
        return loaded


def evaluate(
    model: str | Path,
    data: str,
    *,
    split: str = "test",
    crf: bool = True,
    flip: bool = False,
    scales: Iterable[float] = (),
    ignore_unknown: bool = False,
    keep_seen: bool = False,
    workers: int | None = None,
    engine: Engine = "auto",
    device: Device = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> EvaluateResult:
    """Scores a model on a split of an ingested data set, and writes the per-class tables and the report.

    Images that the model has seen in training are left out, unless `keep_seen` asks for the whole split.
    """
    with call(workspace, progress) as this:
        views, dataset = Views(flip, scales), this.dataset(data)
        context = this.context(resources(engine, workers, device))
        this.check_model(model)
        load_torch()
        from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate

        options = EvaluateOptions(split, "always" if keep_seen else "never", crf, views, ignore_unknown)
        return evaluate(context, model, dataset, options)


def predict(
    model: str | Path,
    images: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    overlays: bool = False,
    confidence: bool = False,
    crf: bool = True,
    flip: bool = False,
    scales: Iterable[float] = (),
    workers: int | None = None,
    engine: Engine = "auto",
    device: Device = "auto",
    format: DraftFormat | None = None,
    objects: bool = False,
    least_area: int | None = None,
    pixel_size: str | None = None,
    clear: str | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> PredictResult:
    """Writes a PNG of class indices to `out` for each photo in these files, folders, archives or URIs.

    With a `format`, it also writes drafts for a labelling tool, or masks like those of the training data.
    With `objects`, it lists every connected region, or those of at least `least_area` pixels.
    `pixel_size` is a text such as "0.1 um". Overlays leave the class `clear` unpainted.
    """
    with call(workspace, progress) as this:
        views = Views(flip, scales)
        context = this.context(resources(engine, workers, device))
        inputs: list[str | Path] = listed(images)
        format = checked_draft_format(format)
        metres = None if pixel_size is None else parse_length(str(pixel_size))
        if pixel_size is not None and not metres:
            raise InputError(
                "--pixel-size", f"{pixel_size!r} is no length.", "give its unit too, as in 0.1um or 0.6m."
            )
        if not inputs:
            raise InputError("images", "the list is empty.", "give photos, or folders or URIs of them.")
        this.check_model(model)
        load_torch()
        from scenelab.pipeline.predict.stage import PredictOptions, predict

        options = PredictOptions(
            crf=crf,
            views=views,
            overlays=overlays or clear is not None,
            clear=clear,
            confidence=confidence,
            format=format,
            objects=objects or least_area is not None,
            least_area=least_area,
            pixel_size=metres,
        )
        return predict(context, model, inputs, out, options)


def export(
    model: str | Path,
    out: str | Path,
    *,
    crf: bool = True,
    data: str | None = None,
    size: str | None = None,
    int8: bool = False,
    max_loss: float = 0.01,
    probabilities: bool = True,
    workspace: Place = None,
    progress: Progress = True,
) -> ExportResult:
    """Writes a model as an ONNX file, once onnxruntime has given the labels of `predict` with it.

    It is tried on the ingested data set `data`, by default the model's own. A `size` such as "480x360" fixes
    the input's width and height. With `int8`, it may lose `max_loss` of mean IoU on the validation split.
    Without `probabilities`, its only output is `labels`.
    """
    with call(workspace, progress) as this:
        sides = (
            None
            if size is None
            else re.fullmatch(r"\s*([1-9]\d{0,3})\s*[x×X]\s*([1-9]\d{0,3})\s*", str(size))
        )
        if size is not None and not sides:
            raise InputError(
                "--size", f"{size!r} is no size.", "give the width and the height, as in 480x360."
            )
        if not 0 <= max_loss < 1:
            raise InputError(
                "--max-loss", f"it cannot be {max_loss!r}.", "give a fraction: 0.01 is one point."
            )
        fixed, dataset = (
            (int(sides[2]), int(sides[1])) if sides else None,
            this.dataset(data) if data else None,
        )
        from scenelab.pipeline.deploy.export.stage import ExportOptions, export

        return export(
            this.context(), model, out, dataset, ExportOptions(crf, fixed, int8, max_loss, probabilities)
        )


def show_potentials(model: str | Path, *, workspace: Place = None, progress: Progress = True) -> ShowResult:
    """Writes a page of what a model's CRF has learned."""
    with call(workspace, progress) as this:
        this.check_model(model)
        load_torch()
        from scenelab.pipeline.potentials.stage import show_potentials

        return show_potentials(this.context(), model)


def fit_potential(
    target: str | Path,
    *,
    window: int = 7,
    steps: int = 4000,
    workspace: Place = None,
    progress: Progress = True,
) -> FitResult:
    """Fits the discrete and the continuous form of potential to "gaussian" or to an image file."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.pipeline.potentials.stage import fit_potential

        return fit_potential(this.context(), target, window, steps)
