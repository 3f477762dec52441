"""The evaluation stage: every image of a split is labelled once, and the tables are written."""

import io
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from scenelab.models.calibration import STEP
from scenelab.models.errors import InputError
from scenelab.models.levels import range_text
from scenelab.models.model import Model, ModelCard
from scenelab.models.operators import kernel_warnings
from scenelab.models.shared_passes import THREADS_PER_GPU
from scenelab.models.views import SINGLE_PASS, Views
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import engine_for_model, labels_on_cpus, map_with_model
from scenelab.pipeline.compute.engine import are_many_images
from scenelab.pipeline.compute.nodes import check_shared
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset, Images
from scenelab.pipeline.data.pictures import error_map
from scenelab.pipeline.labelling import stored_features, stored_maps
from scenelab.pipeline.promotion.photos import photos_of
from scenelab.pipeline.promotion.provenance import provenance
from scenelab.pipeline.recipe import Device, Engine
from scenelab.pipeline.reports.class_table import class_table
from scenelab.pipeline.reports.evaluation import Evaluation, write_evaluation
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table, shown
from scenelab.pipeline.scores.class_matching import model_indices
from scenelab.pipeline.scores.metrics import Scores, mean_of_defined
from scenelab.pipeline.scores.reliability import calibration_error, reliability
from scenelab.pipeline.scores.scoring import Comparison, ImageConfusions, Tally, compare
from scenelab.pipeline.tracker.model_lookup import find_model, model_title, weights_digest
from scenelab.pipeline.tracker.runs import Tracker, log_if_reachable
from scenelab.pipeline.training.features import FeatureStore
from scenelab.pipeline.workspace import Workspace, name_from

log = logging.getLogger(__name__)

CONFUSIONS_FILE = "per-image-confusion.json"
TIMED_IMAGES = 5  # are labelled from their photos even where features are stored
MOST_ERROR_MAPS, ERROR_MAP_SIDE = 50, 2048  # a split of more images has them only for its best and worst


class EvaluateResult(Scores, Result):
    dataset: str
    split: str
    images: int
    confusion: list[list[int]]
    report: str
    """The HTML page. The tables lie beside it."""
    mlflow_run_id: str
    table: Table = Field(exclude=True)
    views: str | None = Field(None, exclude=True)
    """In words, unless it was a single pass."""
    calibration_error: float | None = None
    """Of the confidence that `predict` gives."""
    softmax_error: float | None = None
    """The same before calibration."""
    warnings: list[str] = Field(default_factory=list)
    """Of GPU kernels that gave way to their plain versions."""

    def parts(self) -> list[str | Table]:
        """A terminal has no room for the table's last column."""
        seen = [f"Each image was seen at {self.views}."] if self.views else []
        return [
            f"{self.images} images of {self.split} in {self.dataset}",
            Table(self.table.header[:-1], [[row[:-1] for row in rows] for rows in self.table.sections]),
            f"Mean boundary IoU: {shown(mean_of_defined([entry.boundary_iou for entry in self.classes]))}",
            *seen,
            f"Report: {self.report}",
        ]


def evaluate(
    workspace: Workspace,
    model: str | Path,
    dataset: Dataset,
    split: str = "test",
    workers: int | None = None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
    crf: bool = True,
    ignore_unknown: bool = False,
    views: Views = SINGLE_PASS,
    engine: Engine = "auto",
    from_features: bool = False,
    device: Device = "auto",
) -> EvaluateResult:
    """`workers` is by default one for each GPU, or else for each core. Without `crf`, a CRF is left out.

    Classes are matched by name, and the results are in the model's order. The results of other `views` are
    stored and tracked apart from those of a single pass. With `from_features`, a model that trained on stored
    features is scored on them too, so that a study's runs share one pass of the backbone.
    """
    images, folder = dataset.images([split]), find_model(workspace, model)
    loaded, title = Model.load(folder, crf, views), model_title(workspace, folder)
    card, version = loaded.card, dataset.manifest.version
    images = images.seen_with(card.levels).relabelled(
        model_indices(dataset.manifest.classes, card.classes, dataset.name, ignore_unknown)
    )
    own = dataset.manifest.levels
    if own and own.deep and not own.bands and own.deep != (card.levels and card.levels.deep):
        log.warning(
            "The photos' levels, %s, are not those of the model's training, and are scaled as those were",
            range_text(own.deep),
        )
    _warn_if_flattered(workspace, folder, card, dataset, split, engine)

    if (settled := engine_for_model(engine, workers, lambda: are_many_images(images))) == "ray":
        check_shared(workspace)
    on_cpus = labels_on_cpus(device, settled)
    store = stored_features(loaded, dataset, images, workers, settled, on_cpus) if from_features else None
    tally = Tally.empty(len(card.classes))
    on_image(0, len(images))
    for comparison in map_with_model(
        loaded, partial(_compare, images=images, store=store), range(len(images)), workers, settled, on_cpus
    ):
        tally.add(comparison)
        on_image(len(tally.images), len(images))
    if sorted(score.index for score in tally.images) != list(range(len(images))):
        raise RuntimeError(f"not each of the {len(images)} images was scored exactly once")

    scores = Scores.from_confusion(tally.confusion, card.classes, tally.at_borders)
    left_out = not crf and loaded.network.config.crf != "none"
    ending = "-no-crf" * left_out + views.ending()
    name = (split if card.dataset_version == version else f"{dataset.name}-{version}-{split}") + ending
    output = _output(workspace, title, dataset, split, ending)
    with waiting("Writing the report"):
        report = write_evaluation(
            Evaluation(title, card, dataset.reference, split, images, tally, scores, left_out, views), output
        )
    by_image = tally.by_image(weights_digest(folder), card.classes)

    def track(tracker: Tracker) -> None:
        tracker.log_evaluation(name, scores, output)
        by_image.tracked = True

    run_id = log_if_reachable(workspace, card.mlflow_run_id, f"evaluate {title}", track)
    by_image.write(output / CONFUSIONS_FILE)
    workspace.publish(output)
    return EvaluateResult(
        **dict(scores),
        dataset=dataset.reference,
        split=split,
        images=len(tally.images),
        confusion=tally.confusion.tolist(),
        report=str(workspace.stored(report)),
        mlflow_run_id=run_id,
        table=class_table(scores, card.statistics),
        calibration_error=calibration_error(tally.reliability[0]),
        softmax_error=calibration_error(tally.reliability[1]),
        warnings=list(kernel_warnings),
        views=None if views == SINGLE_PASS else str(views),
    )


def stored_evaluation(
    workspace: Workspace, model: Path, dataset: Dataset, split: str
) -> ImageConfusions | None:
    """What `evaluate` last found for this model folder, if it has run with these very weights."""
    path = _output(workspace, model_title(workspace, model), dataset, split) / CONFUSIONS_FILE
    try:
        stored = ImageConfusions.read(workspace.stored(path))
    except InputError:
        return None
    return stored if stored.weights == weights_digest(model) else None


def is_evaluated(workspace: Workspace, run: str, dataset: Dataset, split: str) -> bool:
    """And MLflow knows of it."""
    stored = stored_evaluation(workspace, find_model(workspace, run), dataset, split)
    return stored is not None and stored.tracked


def _warn_if_flattered(
    workspace: Workspace, model: Path, card: ModelCard, dataset: Dataset, split: str, engine: Engine
) -> None:
    trained, is_own = card.recipe["data"]["train_splits"], card.dataset_version == dataset.manifest.version
    if made := len(dataset.manifest.model_labelled.get(split, ())):
        log.warning("%d images of %s are model-labelled, so these figures flatter a model", made, split)
    if is_own and split in trained:
        log.warning("The model was trained on %s, so these figures flatter it", split)
    elif card.ancestry or (SELF_LABELLED in trained and not is_own):  # such photos tend to be labelled later
        seen = provenance(workspace, model, engine).seen.recognises(photos_of(dataset, [split], engine))
        if any(seen):
            log.warning(
                "The model%s was trained on %d photos of %s, so these figures flatter it",
                ", or one that it learned from," if card.ancestry else "",
                sum(seen),
                split,
            )


def _output(workspace: Workspace, title: str, dataset: Dataset, split: str, ending: str = "") -> Path:
    name = f"{dataset.name}-{dataset.manifest.version}-{name_from(split)}{ending}"
    return workspace.root / "evaluations" / title / name


def _compare(model: Model, index: int, images: Images, store: FeatureStore | None = None) -> Comparison:
    sample, started = images[index], time.perf_counter()
    frozen = stored_maps(store, model, sample.picture) if index >= TIMED_IMAGES else None
    found = model.label(sample.picture, with_confidence=True, frozen=frozen, confidence_step=STEP)
    sharing = THREADS_PER_GPU if model.network.mean.is_cuda else 1  # which have all waited for its passes
    seconds = 0 if frozen else (time.perf_counter() - started) / sharing
    counted = found.labels[::STEP, ::STEP], sample.labels[::STEP, ::STEP]
    counts = [reliability(own, *counted) for own in (found.confidence, found.probability) if own is not None]
    comparison = compare(index, sample.id, sample.labels, found.labels, model.classes)
    errors = io.BytesIO()
    if len(images) <= MOST_ERROR_MAPS:
        picture = error_map(sample.image, sample.labels, found.labels, model.card.palette)
        picture.thumbnail((ERROR_MAP_SIDE, ERROR_MAP_SIDE))
        picture.save(errors, "PNG", compress_level=1)
    return replace(comparison, seconds=seconds, reliability=np.array(counts), errors=errors.getvalue())
