"""The evaluation stage: a model labels the images of a split that it has not seen, and is scored on them."""

import io
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.inference.calibration import STEP
from scenelab.models.inference.predictor import Labelling
from scenelab.models.inference.shared_passes import THREADS_PER_GPU
from scenelab.models.inference.verdicts import pixel_scores
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.levels import range_text
from scenelab.models.model import Model
from scenelab.models.ops.operators import kernel_warnings
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.data.folds import clusters_of
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.data.pictures import error_map
from scenelab.pipeline.evaluate.criteria import criterion_notes, model_criterion, plain_criterion
from scenelab.pipeline.evaluate.mask_folder import UNKNOWN_TRAINING, MaskFolder, assumed_statistics
from scenelab.pipeline.evaluate.report import Confidence, Evaluation, write_evaluation
from scenelab.pipeline.evaluate.tally import ScoredImage, Tally
from scenelab.pipeline.features.embed import stored_features, stored_maps
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.provenance.screening import (
    AllSeenError,
    KeepSeen,
    calibration_images,
    is_training_split,
    screen,
)
from scenelab.pipeline.reports.class_table import class_table
from scenelab.pipeline.reports.detection_tables import verdict_lines
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table, shown
from scenelab.pipeline.scores.class_matching import model_indices
from scenelab.pipeline.scores.coverage import Coverage, Screening, named
from scenelab.pipeline.scores.detection import Criterion, Detection
from scenelab.pipeline.scores.metrics import Scores, calibration_error, mean_of_defined
from scenelab.pipeline.scores.scoring import ImageConfusions
from scenelab.pipeline.storage.workspace import name_from
from scenelab.pipeline.tracking.model_lookup import find_model, model_title, weights_digest
from scenelab.pipeline.tracking.runs import Tracker, log_if_reachable

log = logging.getLogger(__name__)

CONFUSIONS_FILE = "per-image-confusion.json"
FLATTERED = "-flattered"  # ends the name of an evaluation that includes seen images
TIMED_IMAGES = 5  # are labelled from their photos even where features are stored
MOST_ERROR_MAPS, ERROR_MAP_SIDE = 50, 2048  # a split of more images has them only for its best and worst


class EvaluateResult(Coverage, Scores, Result):
    dataset: str
    split: str
    confusion: list[list[int]]
    """A row for each true class."""
    report: str
    """The HTML page. The tables lie beside it."""
    mlflow_run_id: str
    table: Table = Field(exclude=True)
    views: str | None = Field(None, exclude=True)
    """In words, unless it was a single pass."""
    calibration_error: float | None = None
    """Of the confidence that `predict` gives, on the images that its calibration was not fitted on."""
    softmax_error: float | None = None
    """The same before calibration. On all images, if there is no `calibration_error`."""
    detection: Detection | None = None
    """Misses, false alarms, precision and recall. None for data without a background class."""
    warnings: list[str] = Field(default_factory=list)
    """Of GPU kernels that gave way to their plain versions."""

    def parts(self) -> list[str | Table]:
        """Leaves out the table's last column, which is too wide for a terminal."""
        seen = [f"Each image was seen at {self.views}."] if self.views else []
        return [
            f"{self.images} images of {self.split} in {self.dataset}",
            Table(self.table.header[:-1], [[row[:-1] for row in rows] for rows in self.table.sections]),
            f"Mean boundary IoU: {shown(mean_of_defined([entry.boundary_iou for entry in self.classes]))}",
            *(["\n".join(verdict_lines(self.detection))] if self.detection else []),
            *seen,
            *self.notes,
            f"Report: {self.report}",
        ]


@dataclass(frozen=True)
class EvaluateOptions:
    split: str = "test"
    keep_seen: KeepSeen = "never"
    crf: bool = True
    views: Views = SINGLE_PASS
    """Their results are stored and tracked apart from those of a single pass."""
    ignore_unknown: bool = False
    """Leave out the pixels of classes that the model lacks."""
    from_features: bool = False
    """Score a model that trained on stored features on such, so that a study's runs share them."""


def evaluate(
    context: Context, model: str | Path, dataset: Dataset, options: EvaluateOptions
) -> EvaluateResult:
    """Scores a model on the images that would not flatter it, and writes the tables and the report.

    Classes are matched by name, and the results are in the model's order.
    """
    split = options.split
    images = dataset.images([split])
    folder = find_model(context.workspace, model)
    loaded = Model.load(folder, options.crf, options.views)
    class_indices = model_indices(
        dataset.manifest.classes, loaded.classes, dataset.name, options.ignore_unknown
    )
    images = images.seen_with(loaded.card.levels).relabelled(class_indices)
    _warn_of_other_levels(dataset, loaded)
    screening = screen(context, [folder], dataset, split, options.keep_seen)
    for note in screening.notes():
        log.warning("%s", note)
    fitted = calibration_images(context, folder, dataset, split) if loaded.calibration else set()
    held_out = set() if fitted is None else set(screening.indices) - fitted

    criterion = model_criterion(loaded, dataset)
    tally = Tally(len(loaded.classes))
    indices = screening.indices
    for image in _score_images(context, loaded, dataset, images, indices, criterion, options.from_features):
        tally.add(image, with_reliability=not held_out or image.score.index in held_out)
    if sorted(score.index for score in tally.images) != screening.indices:
        raise RuntimeError(f"not each of the {len(screening.indices)} images was scored exactly once")

    scores = Scores.from_confusion(tally.confusion, loaded.classes, tally.at_borders)
    confidence = Confidence(
        calibrated=tally.reliability[0] if loaded.calibration and held_out else None,
        softmax=tally.reliability[1],
        note=_calibration_note(fitted, screening.indices),
    )
    coverage = Coverage.of(screening, loaded.classes, [entry.pixels for entry in scores.classes])
    coverage.notes += filter(None, [_ignored_note(dataset, class_indices), confidence.note])
    coverage.notes += criterion_notes(criterion, loaded.classes, dataset, split, loaded.card.operating_point)
    evaluation = Evaluation(
        model=model_title(context.workspace, folder),
        card=loaded.card,
        statistics=loaded.card.statistics,
        palette=loaded.card.palette,
        dataset=dataset.reference,
        images=images,
        screening=screening,
        coverage=coverage,
        tally=tally,
        scores=scores,
        confidence=confidence,
        detection=_detection(context, dataset, split, tally, loaded.classes, criterion),
        crf_left_out=not options.crf and loaded.network.config.crf != "none",
        views=options.views,
    )
    result = _publish(context, evaluation, dataset, weights_digest(folder), _name_ending(evaluation, folder))
    result.calibration_error = calibration_error(tally.reliability[0]) if held_out else None
    return result


def evaluate_masks(
    context: Context, folder: Path, dataset: Dataset, options: EvaluateOptions
) -> EvaluateResult:
    """Scores the masks that another tool predicted for a split, and writes the tables and the report."""
    if options != EvaluateOptions(options.split, options.keep_seen):
        fix = "leave out --no-crf, --flip, --scales and --ignore-unknown."
        raise InputError(folder, "it holds masks, and an option is only for models.", fix)
    classes, palette = dataset.manifest.classes, dataset.manifest.palette
    images = dataset.images([options.split])
    screening = screen(context, [], dataset, options.split, options.keep_seen)
    masks = MaskFolder.open(folder, dataset, screening, classes)
    statistics = assumed_statistics(context, dataset, options.split)
    criterion = plain_criterion(statistics, dataset)
    tally = tally_masks(context, masks, images, screening.indices, palette, criterion)
    scores = Scores.from_confusion(tally.confusion, classes, tally.at_borders)
    coverage = Coverage.of(screening, classes, [entry.pixels for entry in scores.classes])
    coverage.notes += [UNKNOWN_TRAINING, *criterion_notes(criterion, classes, dataset, options.split)]
    evaluation = Evaluation(
        model=f"{name_from(folder.resolve().name)}-{masks.digest[:8]}",
        card=None,
        statistics=statistics,
        palette=palette,
        dataset=dataset.reference,
        images=images,
        screening=screening,
        coverage=coverage,
        tally=tally,
        scores=scores,
        confidence=Confidence(tally.reliability[1], calibrated=None),
        detection=_detection(context, dataset, options.split, tally, classes, criterion),
    )
    return _publish(context, evaluation, dataset, masks.digest, FLATTERED if screening.is_flattered else "")


def tally_masks(
    context: Context,
    masks: MaskFolder,
    images: Images,
    indices: list[int],
    palette: list[Colour] | None = None,
    criterion: Criterion | None = None,
) -> Tally:
    """Scores the masks of these images. With a `palette`, it also draws their errors."""
    tally = Tally(len(masks.legend.classes))
    for index in context.counted("Evaluating", indices, len(indices)):
        sample = images[index]
        labels = masks.labels(sample)
        labelling = Labelling(labels)
        if criterion:
            is_background = (labels == criterion.background) | (sample.labels == VOID)
            scores = pixel_scores(is_background.astype(np.float32), criterion.background, None)
            labelling = Labelling(labels, pixel_scores=scores)
        scored = ScoredImage.of(index, sample.id, sample.labels, labelling, masks.legend.classes, criterion)
        errors = _error_png(sample, labels, palette) if palette and len(images) <= MOST_ERROR_MAPS else None
        tally.add(replace(scored, error_map=errors))
    return tally


def stored_evaluation(
    context: Context, model: Path, dataset: Dataset, split: str, screening: Screening | None = None
) -> ImageConfusions | None:
    """Returns what `evaluate` last found with these weights, on exactly the images that `screening` chooses.

    By default those are the ones that `evaluate` scores.
    """
    try:
        screening = screening or screen(context, [model], dataset, split)
    except AllSeenError:
        return None
    title = model_title(context.workspace, model)
    for ending in ("", FLATTERED):
        path = _output(context, title, dataset, split, ending) / CONFUSIONS_FILE
        try:
            stored = ImageConfusions.read(context.workspace.stored(path))
        except InputError:
            continue
        restricted = stored.restricted_to(screening.indices)
        if restricted and stored.weights == weights_digest(model):
            return restricted
    return None


def evaluation_on(context: Context, model: Path, dataset: Dataset, screening: Screening) -> ImageConfusions:
    """Returns a model's counts on the images that `screening` chose for several. Evaluates it if need be."""
    split = screening.split
    if stored := stored_evaluation(context, model, dataset, split, screening):
        return stored
    keep: KeepSeen = "always" if screening.is_flattered else "never"
    evaluate(context, model, dataset, EvaluateOptions(split, keep))
    if stored := stored_evaluation(context, model, dataset, split, screening):
        return stored
    raise InputError(model, "it changed while it was being scored.", "repeat the command.")


def is_evaluated(context: Context, run: str, dataset: Dataset, split: str) -> bool:
    """Whether an evaluation of the run is stored, and MLflow has it."""
    stored = stored_evaluation(context, find_model(context.workspace, run), dataset, split)
    return stored is not None and stored.tracked


def _score_images(
    context: Context,
    model: Model,
    dataset: Dataset,
    images: Images,
    indices: list[int],
    criterion: Criterion | None,
    from_features: bool,
) -> Iterator[ScoredImage]:
    executor = context.executor(images)
    store = stored_features(context, executor, model, dataset, images) if from_features else None
    task = partial(
        _score_image, images=images, store=store, timed=indices[:TIMED_IMAGES], criterion=criterion
    )
    return context.counted("Evaluating", executor.map_with_model(model, task, indices), len(indices))


def _score_image(
    model: Model,
    index: int,
    images: Images,
    store: FeatureStore | None,
    timed: list[int],
    criterion: Criterion | None,
) -> ScoredImage:
    sample = images[index]
    started = time.perf_counter()
    frozen = stored_maps(store, model, sample.picture) if index not in timed else None
    background = criterion.background if criterion else None
    labelling = model.label(
        sample.picture, with_confidence=True, frozen=frozen, confidence_step=STEP, background=background
    )
    threads = THREADS_PER_GPU if model.network.mean.is_cuda else 1  # which have all waited for its passes
    seconds = None if frozen else (time.perf_counter() - started) / threads
    errors = None
    if len(images) <= MOST_ERROR_MAPS:
        errors = _error_png(sample, labelling.labels, model.card.palette)
    scored = ScoredImage.of(index, sample.id, sample.labels, labelling, model.classes, criterion)
    return replace(scored, seconds=seconds, error_map=errors)


def _error_png(sample: LabelledImage, labels: LabelMap, palette: list[Colour]) -> bytes:
    picture = error_map(sample.image, sample.labels, labels, palette)
    picture.thumbnail((ERROR_MAP_SIDE, ERROR_MAP_SIDE))
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=1)
    return png.getvalue()


def _detection(
    context: Context,
    dataset: Dataset,
    split: str,
    tally: Tally,
    classes: list[str],
    criterion: Criterion | None,
) -> Detection | None:
    if not (criterion and tally.findings):
        return None
    groups = clusters_of(photos_of(context, dataset, [split]))[list(tally.findings)]
    return Detection.of(list(tally.findings.values()), groups, classes, criterion)


def _publish(
    context: Context, evaluation: Evaluation, dataset: Dataset, weights: str, ending: str
) -> EvaluateResult:
    """Stores and tracks the evaluation. `weights` is the digest of what was scored."""
    card, split, tally = evaluation.card, evaluation.screening.split, evaluation.tally
    output = _output(context, evaluation.model, dataset, split, ending)
    with waiting("Writing the report"):
        report = write_evaluation(evaluation, output)
    by_image = tally.by_image(weights, evaluation.classes)
    version = dataset.manifest.version
    name = split if not card or card.dataset_version == version else f"{dataset.name}-{version}-{split}"

    def track(tracker: Tracker) -> None:
        tracker.log_evaluation(name + ending, evaluation.scores, output)
        by_image.tracked = True

    training_run = card.mlflow_run_id if card else None
    run_id = log_if_reachable(context.workspace, training_run, f"evaluate {evaluation.model}", track)
    by_image.write(output / CONFUSIONS_FILE)
    context.workspace.publish(output)
    return EvaluateResult(
        **dict(evaluation.scores),
        **dict(evaluation.coverage),
        dataset=dataset.reference,
        split=split,
        confusion=tally.confusion.tolist(),
        report=str(context.workspace.stored(report)),
        mlflow_run_id=run_id,
        table=class_table(evaluation.scores, evaluation.statistics),
        detection=evaluation.detection,
        softmax_error=calibration_error(tally.reliability[1]),
        warnings=list(kernel_warnings),
        views=None if evaluation.views == SINGLE_PASS else str(evaluation.views),
    )


def _name_ending(evaluation: Evaluation, model: Path) -> str:
    """Returns what keeps an unusual evaluation apart from the plain one of its split."""
    screening = evaluation.screening
    ending = ("-no-crf" if evaluation.crf_left_out else "") + evaluation.views.ending()
    is_all_seen = len(screening.seen) == len(evaluation.images)
    is_training_data = is_all_seen and is_training_split(model, screening.split)  # its name says enough
    return ending + FLATTERED if screening.is_flattered and not is_training_data else ending


def _warn_of_other_levels(dataset: Dataset, model: Model) -> None:
    levels, trained = dataset.manifest.levels, model.card.levels
    if levels and levels.deep and not levels.bands and levels.deep != (trained and trained.deep):
        log.warning(
            "The photos' levels, %s, are not those of the model's training, and are scaled as those were",
            range_text(levels.deep),
        )


def _ignored_note(dataset: Dataset, class_indices: Sequence[int]) -> str | None:
    pairs = zip(dataset.manifest.classes, class_indices, strict=True)
    ignored = [name for name, index in pairs if index == VOID]
    return f"The pixels of {named(ignored)} are not scored: the model has no such class." if ignored else None


def _calibration_note(fitted: set[int] | None, indices: Sequence[int]) -> str | None:
    """Says why the calibration error covers fewer images than the other figures, or none."""
    if fitted is None:
        return "The calibration error is not measured, as the calibration's photos are not known."
    count = len(fitted.intersection(indices))
    if count == len(indices):
        return "The calibration error is not measured, as the calibration was fitted on these images."
    if count:
        return f"The calibration was fitted on {count:,} of these images, which its error leaves out."
    return None


def _output(context: Context, title: str, dataset: Dataset, split: str, ending: str = "") -> Path:
    name = f"{dataset.name}-{dataset.manifest.version}-{name_from(split)}{ending}"
    return context.workspace.root / "evaluations" / title / name
