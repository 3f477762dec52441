"""The training stage: a data set and a recipe become a model, tracked in MLflow."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import Field

from scenelab.models.losses.class_weights import loss_weights
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.documents import PROVENANCE_FILE
from scenelab.models.waiting import duration, waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.compute.this_computer import own_memory
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.features.cache import feature_store
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.features.labelling import choose_least_areas, summarise_photos
from scenelab.pipeline.provenance.record import from_data_sets, seen_in
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.history import Epoch, Stage, Step, is_finished
from scenelab.pipeline.tracking.model_copies import is_sound_model, repair_from_mlflow
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.training_log import TrainingLog, begin_run, open_run, send_model
from scenelab.pipeline.train.augmentation.decoded import MOST_BYTES, DecodedImages
from scenelab.pipeline.train.card import model_card
from scenelab.pipeline.train.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.train.data_wait import WaitWatch
from scenelab.pipeline.train.estimate import Estimate
from scenelab.pipeline.train.loop import TrainingData
from scenelab.pipeline.train.phases import Phase, continued, crf_verdict, phases_left
from scenelab.pipeline.train.rehearsal import Rehearsal, is_worth_rehearsing
from scenelab.pipeline.train.run_start import stored_record
from scenelab.pipeline.train.set_up import new_run, newest_checkpoints, resumed_network
from scenelab.pipeline.train.teach import teach
from scenelab.pipeline.train.worker import Job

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


@dataclass(frozen=True)
class TrainOptions:
    tags: Mapping[str, str] | None = None
    """For its MLflow run."""
    then_evaluated: int = 0
    """The images whose evaluation the time estimate includes."""
    tracked: bool = True
    """An untracked run needs no MLflow, and is sent there when it is next started with one."""


def train(
    context: Context, dataset: Dataset, recipe: Recipe, name: str, options: TrainOptions | None = None
) -> TrainResult:
    """Starts the run `name`, or resumes it."""
    options = options or TrainOptions()
    workspace, tags, tracked = context.workspace, options.tags, options.tracked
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

        executor = context.executor(data.train)
        executor.check_workers()
        saved = newest_checkpoints(folder, record.settled_recipe()) if record else {}
        with waiting("Building the network"):
            if record is None:
                record, network = new_run(context, executor, dataset, data, recipe)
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
        data = replace(data, validation=_unseen(context, dataset, record, data.validation))
        weights = loss_weights(record.statistics, settled.loss.weighting)
        if record.teacher:
            data = replace(data, teacher=teach(context, executor.widened(), dataset, settled, record.teacher))
        history, watch = list[Epoch](), WaitWatch()
        has_own_cpus = executor.is_local and not executor.on_gpus and context.resources.concurrent_jobs == 1
        if is_forecast := has_own_cpus and is_worth_rehearsing(settled, data):
            _say_forecast(
                Rehearsal(deepcopy(network).eval(), dataset, data), settled, saved, options.then_evaluated
            )
        sender = TrainingLog(partial(begin_run, workspace, folder, record, dataset, tags))
        with sender if tracked else nullcontext(sender) as tracking:
            for phase in phases_left(settled, saved):
                last = saved.get(phase.stage)
                if last is None or not is_finished(last.state.history, phase.recipe.train.epochs):
                    job = Job(
                        phase.after(history),
                        _prepared(context, executor, dataset, data, phase, network),
                        weights,
                        phase.part_of(network),
                        Checkpoints(folder.checkpoints_of(phase.stage)),
                    )
                    estimate = None if is_forecast else Estimate(job.recipe.train, len(data.train))
                    report = partial(_report, phase.stage, history, estimate, watch, tracking, context)
                    last = _fit(executor, job, report)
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
            store = feature_store(dataset, network, settled, executor.on_gpus) if is_stored else None
            here = (
                executor
                if executor.is_local
                else LocalExecutor(Resources(device="auto" if executor.on_gpus else "cpu"))
            )
            card.training_photos = summarise_photos(here, model, data.train, store)
            if data.validation:
                card.least_areas = choose_least_areas(here, model, data.validation, store)
            from_data_sets(context, card).write(local / PROVENANCE_FILE)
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


def _unseen(context: Context, dataset: Dataset, record: RunRecord, images: Images | None) -> Images | None:
    """Leaves out the validation images that this run or its ancestors train on, or that resemble those."""
    config = record.recipe.data
    if images is None or config.val_split is None:
        return None
    trained = [*record.ancestry, *((dataset.reference, split) for split in config.train_splits)]
    seen = seen_in(context, trained).matches(photos_of(context, dataset, [config.val_split]))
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


def _prepared(
    context: Context,
    executor: Executor,
    dataset: Dataset,
    data: TrainingData,
    phase: Phase,
    network: LabelingNetwork,
) -> TrainingData:
    """Stores the features that the phase lacks, and keeps its images in memory if they fit."""
    if phase.recipe.train.frozen_features == "stored":
        store = feature_store(dataset, network, phase.cut, executor.on_gpus)
        for images, views in data.views(phase.recipe.data):
            embed(context, executor.widened(), store, network, images, views)
        data = replace(data, features=store)
    if executor.is_local and data.features:
        most_bytes = min(MOST_BYTES, own_memory() / 16) / context.resources.concurrent_jobs
        return replace(data, train=DecodedImages(data.train, most_bytes))
    return replace(data, train=executor.in_memory(data.train)) if phase.recipe.train.epochs > 1 else data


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


def _fit(executor: Executor, job: Job, report: Callable[[Step | list[Epoch]], None]) -> Checkpoint:
    place = "in this process" if executor.is_local else "on Ray Train"
    log.info("Training %s on %d images, %s", job.checkpoints.folder.parent.name, len(job.data.train), place)
    with ExitStack() as until_first_step:

        def on_event(event: Step | list[Epoch]) -> None:
            if isinstance(event, Step):
                until_first_step.close()
            report(event)

        starting = "Making the first step" if executor.is_local else "Starting the workers"
        until_first_step.enter_context(waiting(starting))
        executor.fit(job, on_event)
    return Checkpoint.read(job.checkpoints.folder / str(job.checkpoints.position()))


def _report(
    stage: Stage,
    earlier: list[Epoch],
    estimate: Estimate | None,
    watch: WaitWatch,
    tracking: TrainingLog,
    context: Context,
    event: Step | list[Epoch],
) -> None:
    if isinstance(event, Step):
        watch.on_step(event, time.monotonic())
        if estimate:
            estimate.on_step(replace(event, stage=stage), time.monotonic())
        context.progress(stage, event.done, event.total, str(event))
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
