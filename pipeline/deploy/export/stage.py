"""The export stage: a model becomes an ONNX file, once onnxruntime gives the labels of `predict` with it."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from scenelab.models.errors import ExplainedError, InputError, require_packages
from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pixel_sizes import pixel_size_of
from scenelab.models.levels import Levels, range_text
from scenelab.models.saved.documents import write_whole
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, evenly_spaced
from scenelab.pipeline.deploy.export.photos import (
    Size,
    TrialData,
    TrialPhoto,
    middle,
    mosaic,
    resized,
    trial_photos,
)
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.workspace import writable_folder
from scenelab.pipeline.tracking.model_lookup import find_model

if TYPE_CHECKING:
    from scenelab.models.model import Model
    from scenelab.pipeline.deploy.export.trial import Trial

log = logging.getLogger(__name__)

MOSAIC = 720, 1920
MOST_SCORES = 1 << 26  # pixels times classes, of a picture that is tried
LEAST_AGREEMENT = 0.999
OTHER_ZOOMS = 0.7, 1.3  # of the pixel sizes that are tried beside the model's own
SCORED, SCORED_INT8, CALIBRATING = 8, 200, 16  # photos. In float32, the agreement already bounds the loss


class Validation(BaseModel):
    dataset: str
    split: str
    images: int
    mean_iou: float
    predict_mean_iou: float
    notes: list[str] = []
    """Of the images that were left out, or that flatter the model."""


class Latency(BaseModel):
    size: str
    threads: int
    milliseconds: float
    predict_milliseconds: float


class ExportResult(Result):
    file: str
    classes: list[str]
    agreement: dict[str, float]
    """The share of pixels with the label of `predict`, by the size of the pictures."""
    synthetic: bool = False
    """Whether those were synthetic, as the model's data was not at hand."""
    bytes: int = 0
    latency: Latency | None = None
    validation: Validation | None = None
    score_difference: float | None = None
    """Between a photo's score and that of `predict`. None if the file gives no verdicts."""

    def parts(self) -> list[str | Table]:
        worst = sorted(self.agreement.items(), key=lambda pair: pair[1])[:3]
        shares = ", ".join(f"{share:.2%} at {size}" for size, share in worst)
        lines = [f"Same label as predict: {shares}{', on synthetic pictures' if self.synthetic else ''}"]
        if scored := self.validation:
            change = 100 * (scored.mean_iou - scored.predict_mean_iou)
            images = f"{scored.images} images of {scored.split}"
            lines.append(f"Mean IoU: {100 * scored.mean_iou:.1f}, {change:+.2f} from predict, on {images}")
            lines += scored.notes
        if self.score_difference is not None:
            lines.append(f"Verdicts: a photo's score is within {self.score_difference:.0e} of predict's")
        if time := self.latency:
            threads = f"{time.threads} thread{'s' if time.threads > 1 else ''}"
            lines.append(
                f"Latency:  {time.milliseconds:,.0f} ms at {time.size} on {threads}, "
                f"where predict takes {time.predict_milliseconds:,.0f}"
            )
        return ["\n".join([*lines, f"ONNX:     {self.file} ({self.bytes / 1e6:.1f} MB)"])]


@dataclass(frozen=True)
class ExportOptions:
    crf: bool = True
    size: Size | None = None
    """Fixes the input's height and width."""
    int8: bool = False
    max_loss: float = 0.01
    """The most mean IoU that `int8` may cost."""
    probabilities: bool = True


def export(
    context: Context, model: str | Path, out: str | Path, dataset: Dataset | None, options: ExportOptions
) -> ExportResult:
    """Writes an ONNX file, once it has passed its trial on `dataset`, by default the model's own."""
    path = _checked_target(out)
    folder = find_model(context.workspace, model)
    with waiting("Loading PyTorch"):  # only now, so that a wrong argument is refused at once
        from scenelab.models.model import Model

    loaded = Model.load(folder, options.crf)
    if loaded.card.operating_point and (options.int8 or not loaded.operating_point):
        log.warning("The file gives no verdicts, as the model's threshold holds only in float32 with its CRF")
        loaded.card.operating_point = None
    data = TrialData.of(context.workspace, loaded.card, dataset)
    levels = loaded.card.levels or Levels()
    if data and levels.no_data is None and not levels.uses_band_names:  # an older card does not store it
        levels.no_data = data.no_data()
    screening = None
    if data and data.split:
        screening = screen(context, [folder], data.dataset, data.split, "if_no_others")
    elif options.int8:
        raise InputError(
            "--int8",
            "it is calibrated on training photos and judged on validation photos, and these are not at hand.",
            "give --data with a data set that has a validation split on which the model did not train.",
        )
    with waiting("Exporting"):
        content = _serialised(loaded, model, data.train if data and options.int8 else None, options)

    photos = trial_photos(data, screening, levels, SCORED_INT8 if options.int8 else SCORED)
    trial, latency = _run_trial(context, loaded, content, photos, options.size)
    result = ExportResult(
        file=str(path),
        classes=loaded.classes,
        agreement=trial.agreement(),
        synthetic=data is None,
        bytes=len(content),
        latency=latency,
        score_difference=trial.score_difference,
    )
    mean_ious = trial.mean_ious()
    if data and screening and mean_ious:
        result.validation = Validation(
            dataset=data.dataset.reference,
            split=screening.split,
            images=len(photos),
            predict_mean_iou=mean_ious[0],
            mean_iou=mean_ious[1],
            notes=screening.notes(),
        )
    if options.int8:
        _check_loss(result.validation, model, options.max_loss)
    else:
        _check_agreement(result.agreement, model)
    write_whole(path, content)
    return result


def _run_trial(
    context: Context,
    model: "Model",
    content: bytes,
    photos: list[Callable[[], TrialPhoto]],
    size: Size | None,
) -> tuple["Trial", Latency]:
    """Compares the file with `predict`: on the photos, with each optional input, and on several tiles."""
    from scenelab.models.onnx.network import takes_no_data
    from scenelab.pipeline.deploy.export.trial import Trial

    levels = model.card.levels or Levels()
    threads = this_computer.usable_threads()
    most_pixels = MOST_SCORES // max(16, len(model.classes))
    with this_computer.torch_threads(threads), this_computer.memory_reused():
        trial = Trial(model, content, threads)
        kept: list[np.ndarray] = []
        for read in context.counted("Comparing with predict", photos, len(photos)):
            image, truth = read()
            image, truth = (resized(image, size), truth) if size else middle(image, truth, most_pixels)
            trial.add(image, truth)
            if len(kept) < SCORED:
                kept.append(image)
        with waiting("Trying a large picture, and timing"):
            if takes_no_data(levels):
                trial.add_with_no_data(kept[0])
            if levels.pixel_size:
                for zoom in OTHER_ZOOMS:
                    trial.add_at_pixel_size(kept[0], zoom * levels.pixel_size)
            if not size:
                trial.add(mosaic(kept, _large_size(model, most_pixels)))
            if model.operating_point:
                trial.compare_scores(kept[0])
            predict_ms, onnx_ms = trial.milliseconds(kept[0])
    timed_size = next(iter(trial.agreement()))
    return trial, Latency(
        size=timed_size, threads=threads, milliseconds=onnx_ms, predict_milliseconds=predict_ms
    )


def _large_size(model: "Model", most_pixels: int) -> Size:
    """Returns a size that takes several tiles, if memory allows."""
    pixels = min(most_pixels, max(math.prod(MOSAIC), 1.1 * model.tile_pixels()))
    return scaled_size(MOSAIC, math.sqrt(pixels / math.prod(MOSAIC)))


def _check_agreement(agreement: dict[str, float], model: str | Path) -> None:
    least = min(agreement.values())
    if least < LEAST_AGREEMENT:
        raise ExplainedError(
            model,
            f"onnxruntime agrees on only {least:.2%} of pixels, so nothing was written.",
            "install the versions of onnx, onnxscript and onnxruntime that constraints.txt names.",
        )


def _check_loss(scored: Validation | None, model: str | Path, max_loss: float) -> None:
    if not scored:
        raise InputError("--int8", "no validation photo has a label to judge it by.", "give other --data.")
    loss = scored.predict_mean_iou - scored.mean_iou
    if loss > max_loss:
        raise ExplainedError(
            model,
            f"in 8 bits its mean IoU on {scored.split} falls from {100 * scored.predict_mean_iou:.1f} to "
            f"{100 * scored.mean_iou:.1f}, so nothing was written.",
            f"leave --int8 out, or accept that with --max-loss {math.ceil(1000 * loss) / 1000}.",
        )


def _checked_target(out: str | Path) -> Path:
    require_packages("export", "onnx", "onnx", "onnxscript", "onnxruntime")
    path = Path(out).expanduser().resolve()
    writable_folder(path.parent, "--out")
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(out, "not an .onnx file that can be written.", "give one, such as --out model.onnx.")
    return path


def _serialised(
    model: "Model", reference: str | Path, calibrating: Images | None, options: ExportOptions
) -> bytes:
    """Returns the ONNX file. With `calibrating` images, its costly layers have 8 bits."""
    from torch.onnx import OnnxExporterError

    from scenelab.models.onnx.int8 import quantised
    from scenelab.models.onnx.layers import traced_layers
    from scenelab.models.onnx.network import to_onnx

    config = model.network.config
    own = config.part_names()
    refusal = ExplainedError(
        reference,
        f"PyTorch cannot export {own or f'the backbone {config.backbone}'} with a free image size.",
        f"serve it with `scenelab serve`, or train with another {'part' if own else 'model.backbone'}.",
    )
    # timm's ports from TensorFlow pad by the image's size, on which the exporter never finishes.
    if any(type(layer).__name__.endswith("2dSame") for layer in model.network.modules()):
        raise refusal
    try:
        layers = traced_layers(model.network)
    except OnnxExporterError as error:
        raise refusal from error
    if calibrating:
        photos = (calibrating[index].picture for index in evenly_spaced(len(calibrating), CALIBRATING))
        with pixel_size_of("a training photo"):
            layers = quantised(layers, model, photos)
    levels = model.card.levels or Levels()
    if levels.deep and not levels.full_depth:
        log.warning(
            "The ONNX model takes 8 bits: scale a photo's levels %s to 0 to 255", range_text(levels.deep)
        )
    return to_onnx(model, options.size, layers, options.probabilities).SerializeToString()
