"""The training stage: a data set and a recipe become a model, tracked in MLflow."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from pydantic import Field

from scenelab.models.class_weights import loss_weights
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.models.stored import PROVENANCE_FILE
from scenelab.models.waiting import duration, waiting
from scenelab.pipeline.compute.engine import are_many_images
from scenelab.pipeline.compute.placement import Workers
from scenelab.pipeline.compute.rehearsal import Rehearsal, is_worth_rehearsing
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.embed import embed
from scenelab.pipeline.labelling import choose_least_areas, summarise_photos
from scenelab.pipeline.promotion.photos import photos_of
from scenelab.pipeline.promotion.provenance import from_data_sets, seen_in
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.set_up import new_run, newest_checkpoints, resumed_network
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.teach import teach
from scenelab.pipeline.tracker.connection import reachable
from scenelab.pipeline.tracker.model_copies import is_sound_model, repair_from_mlflow
from scenelab.pipeline.tracker.training_log import TrainingLog, begin_run, open_run, send_model
from scenelab.pipeline.training.card import model_card
from scenelab.pipeline.training.checkpoint import Checkpoint
from scenelab.pipeline.training.data_wait import WaitWatch
from scenelab.pipeline.training.estimate import Estimate
from scenelab.pipeline.training.features import feature_store
from scenelab.pipeline.training.loop import TrainingData
from scenelab.pipeline.training.phases import Phase, continued, crf_verdict, phases_left
from scenelab.pipeline.training.progress import Epoch, Stage, Step, is_finished
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.training.run_start import stored_record
from scenelab.pipeline.training.worker import Job
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)


class TrainResult(Result):
    run: str
    mlflow_run_id: str
    model: str
    losses: list[float]
    resumed_from_epoch: int
    warnings: list[str] = Field(default_factory=list)
    """Of GPU kernels that gave way to their plain versions, or ran unchecked."""

    def parts(self) -> list[str | Table]:
        return [
            f"Loss:   {self.losses[-1]:.4f} after epoch {len(self.losses)}\n"
            f"Model:  {self.model}\nMLflow: {self.mlflow_run_id}"
        ]


def train(
    workspace: Workspace,
    dataset: Dataset,
    recipe: Recipe,
    name: str,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    tags: Mapping[str, str] | None = None,
    side_by_side: int = 1,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
    then_evaluated: int = 0,
    tracked: bool = True,
    on_taught: Callable[[int, int], None] = lambda done, total: None,
) -> TrainResult:
    """Starts the run `name`, or resumes it. `workers` is by default one for each GPU, or else one.

    `tags` go to its MLflow run. `side_by_side` trainings, this one among them, share the cluster.
    The time estimate includes the evaluation of `then_evaluated` images. A run that is not `tracked` needs no
    MLflow, and is sent there when it is next started with one.
    """
    folder, data = RunFolder(workspace.run(name)), training_data(dataset, recipe)
    with (
        in_use(folder.path, dataset.folder),
        folder.locked(),
        torch.inference_mode(False),  # whatever the caller has set
        torch.enable_grad(),
    ):
        record = stored_record(folder, recipe, dataset)
        if record and record.history and _is_or_gets_sound(workspace, folder):
            log.info("The run %s has already finished", name)
            if record.unsent and tracked:
                with TrainingLog(partial(begin_run, workspace, folder, record, dataset, tags)) as tracking:
                    send_model(workspace, folder, record, tracking)
            return _result(folder, record, len(record.history))

        trainers = Trainers.choose(
            workspace, recipe.execution, workers, lambda: are_many_images(data.train), side_by_side
        )
        saved = newest_checkpoints(folder, record.settled_recipe()) if record else {}
        with waiting("Building the network"):
            if record is None:
                record, network = new_run(workspace, dataset, data, recipe, trainers)
                record.tags = dict(tags or {})
            else:
                network = resumed_network(workspace, record.settled_recipe(), data.classes, saved, data.bands)
        for key, choice in (record.choices or {}).items():
            say = log.warning if choice.short_of_memory else log.info
            say("Chose %s=%s: %s", key, choice.text(), choice.reason)
        record.write(folder.record)
        if tracked and not record.mlflow_run_id:  # a new run waits for no outage: the address may be wrong
            with reachable(workspace):
                open_run(workspace, folder, record, tags)

        settled, resumed = record.settled_recipe(), sum(len(last.state.history) for last in saved.values())
        data = replace(data, validation=_unseen(workspace, dataset, record, data.validation))
        weights = loss_weights(record.statistics, settled.loss.weighting)
        if record.teacher:
            data = replace(
                data, teacher=teach(workspace, dataset, settled, record.teacher, trainers, on_taught)
            )
        history, watch = list[Epoch](), WaitWatch()
        if is_forecast := trainers.has_own_cpus() and is_worth_rehearsing(settled, data):
            _say_forecast(Rehearsal(deepcopy(network).eval(), dataset, data), settled, saved, then_evaluated)
        sender = TrainingLog(partial(begin_run, workspace, folder, record, dataset, tags))
        with sender if tracked else nullcontext(sender) as tracking:
            for phase in phases_left(settled, saved):
                last = saved.get(phase.stage)
                if last is None or not is_finished(last.state.history, phase.recipe.train.epochs):
                    own = _with_features(dataset, data, phase, network, trainers, on_embedded)
                    job = Job(phase.after(history), own, weights)
                    estimate = None if is_forecast else Estimate(job.recipe.train, len(data.train))
                    report = partial(_report, phase.stage, history, estimate, watch, tracking, on_step)
                    last = _fit(
                        job, phase.part_of(network), trainers, folder.checkpoints_of(phase.stage), report
                    )
                if phase.stage == "Training the CRF" and (
                    verdict := crf_verdict(history, last.state.history)
                ):
                    log.info("Chose model.crf=none: %s", verdict.reason)
                    record.choices = (record.choices or {}) | {"model.crf": verdict}
                    network.drop_crf()
                else:
                    network.load_state_dict(network.state_dict() | last.weights)
                    history = continued(history, last.state.history)
            record.history, record.unsent = history, True
            local = workspace.root / "runs" / name / "model"
            model = Model(network.eval(), card := model_card(record, dataset, network))
            card.tile_pixels = model.tile_pixels()
            is_stored = settled.train.frozen_features == "stored"
            store = feature_store(dataset, network, settled, trainers.on_gpus) if is_stored else None
            card.training_photos = summarise_photos(model, data.train, store, not trainers.on_gpus)
            if data.validation:
                card.least_areas = choose_least_areas(model, data.validation, store, not trainers.on_gpus)
            from_data_sets(workspace, card, recipe.execution.engine).write(local / PROVENANCE_FILE)
            network.cpu()
            model.save(local)
            workspace.publish(local)
            record.write(folder.record)
            folder.drop_checkpoints()
            if tracked:
                send_model(workspace, folder, record, tracking)
        return _result(folder, record, resumed)


def training_data(dataset: Dataset, recipe: Recipe) -> TrainingData:
    splits, held_out = recipe.data.train_splits, recipe.data.val_split
    validation = None
    if held_out is not None and held_out in dataset.manifest.splits and held_out not in splits:
        validation = dataset.images([held_out]).resampled()
    return TrainingData(dataset.manifest.classes, dataset.images(splits).resampled(), validation)


def _unseen(
    workspace: Workspace, dataset: Dataset, record: RunRecord, images: Images | None
) -> Images | None:
    """Leaves out the validation images that this run or its ancestors train on, or that resemble those."""
    config, engine = record.recipe.data, record.recipe.execution.engine
    if images is None or config.val_split is None:
        return None
    trained = [*record.ancestry, *((dataset.reference, split) for split in config.train_splits)]
    seen = seen_in(workspace, trained, engine).matches(photos_of(dataset, [config.val_split], engine))
    if len(seen) == len(images):
        log.warning("The model sees all of %s in training, so its validation is flattered", config.val_split)
        return images
    if seen:
        log.info("Validation leaves out %d images that the model sees in training", len(seen))
    return images.without(seen)


def _is_or_gets_sound(workspace: Workspace, folder: RunFolder) -> bool:
    if is_sound_model(folder.model):
        return True
    is_repaired = repair_from_mlflow(workspace, folder)
    remedy = "MLflow's copy has taken its place" if is_repaired else "It is trained again"
    log.warning("The model of %s was missing or damaged. %s", folder.path.name, remedy)
    return is_repaired


def _with_features(
    dataset: Dataset,
    data: TrainingData,
    phase: Phase,
    network: LabelingNetwork,
    trainers: Trainers,
    on_image: Callable[[int, int], None],
) -> TrainingData:
    if phase.recipe.train.frozen_features == "computed":
        return data
    store = feature_store(dataset, network, phase.cut, trainers.on_gpus)
    for images, views in data.views(phase.recipe.data):
        embed(
            store,
            network,
            images,
            views,
            trainers.engine,
            None if trainers.grows_on_gpus() else trainers.pool_size(),
            on_image,
            not trainers.on_gpus,
        )
    return replace(data, features=store)


def _say_forecast(
    rehearsal: Rehearsal, recipe: Recipe, saved: dict[Stage, Checkpoint], evaluated: int
) -> None:
    done = {stage: last.state.history for stage, last in saved.items()}
    with waiting("Timing a few steps"):
        parts = {
            work: seconds for work, seconds in rehearsal.forecast(recipe, done, evaluated).items() if seconds
        }
    listed = ", ".join(f"{work} {duration(seconds)}" for work, seconds in parts.items())
    log.info("Estimated time: %s%s", duration(sum(parts.values())), f" ({listed})" * (len(parts) > 1))


def _fit(
    job: Job,
    network: LabelingNetwork,
    trainers: Trainers,
    checkpoints: Location,
    report: Callable[[Step | list[Epoch]], None],
) -> Checkpoint:
    with ExitStack() as until_first_step:

        def on_event(event: Step | list[Epoch]) -> None:
            if isinstance(event, Step):
                until_first_step.close()
            report(event)

        starting = "Starting the workers" if trainers.engine == "ray" else "Making the first step"
        until_first_step.enter_context(waiting(starting))
        return Checkpoint.read(trainers.fit(job, network, checkpoints, on_event))


def _report(
    stage: Stage,
    earlier: list[Epoch],
    estimate: Estimate | None,
    watch: WaitWatch,
    tracking: TrainingLog,
    on_step: Callable[[Step], None],
    event: Step | list[Epoch],
) -> None:
    if isinstance(event, Step):
        watch.on_step(event, time.monotonic())
        if estimate:
            estimate.on_step(replace(event, stage=stage), time.monotonic())
        on_step(replace(event, stage=stage))
    else:
        tracking.update(continued(earlier, event))


def _result(folder: RunFolder, record: RunRecord, resumed_from_epoch: int) -> TrainResult:
    return TrainResult(
        run=folder.path.name,
        mlflow_run_id=record.mlflow_run_id,
        model=str(folder.model),
        losses=[epoch.loss for epoch in record.history],
        resumed_from_epoch=resumed_from_epoch,
        warnings=sorted({text for epoch in record.history for text in epoch.kernel_warnings}),
    )
