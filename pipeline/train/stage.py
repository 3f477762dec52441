"""The training stage: a data set and a recipe become a model, tracked in MLflow."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import Field

from scenelab.models.losses.class_weights import loss_weights
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.this_computer import memory_limit
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.features.store import feature_store
from scenelab.pipeline.features.teacher import teach
from scenelab.pipeline.provenance.screening import fair_validation_images
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.history import Epoch, Pause, Step
from scenelab.pipeline.tracking.model_copies import is_sound_model, repair_from_mlflow
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.training_log import TrainingLog, begin_run, open_run, send_model
from scenelab.pipeline.train.autoconfig.measures import measure_footprint
from scenelab.pipeline.train.checkpoint import Checkpoint
from scenelab.pipeline.train.estimate import log_estimate
from scenelab.pipeline.train.initialization import resumed_network
from scenelab.pipeline.train.loader import DecodedImages, TrainingData
from scenelab.pipeline.train.phases import CRF_STAGE, Phase, crf_rejection, joined_history, open_phases
from scenelab.pipeline.train.run_start import model_card, new_run, stored_record
from scenelab.pipeline.train.trained_model import save_model
from scenelab.pipeline.train.trainer import TrainingJob

log = logging.getLogger(__name__)

MAX_DECODED_BYTES = 1 << 30


class TrainResult(Result):
    run: str
    mlflow_run_id: str
    model: str
    """The model's folder."""
    losses: list[float]
    """One for each epoch."""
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
    pause_at: float = 1
    """Below 1, `train` raises `Paused` after this share of the network's training."""


class Paused(BaseException):
    """A run has reached `pause_at`, and its record holds its score. Like Ctrl-C, this is no failure."""


def train(
    context: Context, dataset: Dataset, recipe: Recipe, name: str, options: TrainOptions | None = None
) -> TrainResult:
    """Starts the run `name`, or resumes it."""
    options = options or TrainOptions()
    workspace = context.workspace
    folder = RunFolder(workspace.run(name))
    data = TrainingData.of(dataset, recipe.data)

    with (
        in_use(folder.path, dataset.folder),
        folder.locked(),
        torch.inference_mode(False),  # whatever the caller has set
        torch.enable_grad(),
    ):
        record = stored_record(folder, recipe, dataset)
        if record and record.history and _has_sound_model(workspace, folder):
            return _finished_earlier(workspace, dataset, folder, record, options)

        executor = context.executor(data.train)
        executor.check_workers()
        with waiting("Building the network"):
            if record is None:
                record, network = new_run(context, executor, dataset, data, recipe)
                record.tags = dict(options.tags or {})
                phases = open_phases(record.settled_recipe(), folder)
            else:
                phases = open_phases(record.settled_recipe(), folder)
                network = resumed_network(workspace, folder, record.settled_recipe(), data, phases[0].saved)

        run = _Run(context, executor, dataset, folder, record, network, options)
        run.register()
        data = run.prepare(data)
        if executor.is_local and not executor.on_gpus and context.resources.concurrent_jobs == 1:
            log_estimate(network, record.settled_recipe(), data, phases, options.then_evaluated)
        with run.tracking if options.tracked else nullcontext():
            record.history = run.train(phases, data)
            run.finish(data)
        return _result(folder, record, sum(len(phase.saved_epochs) for phase in phases))


class _Run:
    """The driver's steps for a run that has yet to finish."""

    def __init__(
        self,
        context: Context,
        executor: Executor,
        dataset: Dataset,
        folder: RunFolder,
        record: RunRecord,
        network: LabelingNetwork,
        options: TrainOptions,
    ) -> None:
        self.context = context
        self.executor = executor
        self.dataset = dataset
        self.folder = folder
        self.record = record
        self.recipe = record.settled_recipe()
        self.network = network
        self.options = options
        self.tracking = _training_log(context.workspace, dataset, folder, record, options)

    def register(self) -> None:
        """Logs what was chosen, writes the record, and makes the run in MLflow."""
        for key, choice in (self.record.choices or {}).items():
            level = logging.WARNING if choice.short_of_memory else logging.INFO
            log.log(level, "Chose %s=%s: %s", key, choice.text(), choice.reason)
        self.record.write(self.folder.record)
        if self.options.tracked and not self.record.mlflow_run_id:
            with reachable(self.context.workspace):  # a new run waits for no outage: the address may be wrong
                open_run(self.context.workspace, self.folder, self.record, self.options.tags)

    def prepare(self, data: TrainingData) -> TrainingData:
        """Leaves seen photos out of the validation, and adds any soft labels and the feature store."""
        dataset = self.dataset
        recipe = self.recipe
        if data.validation and recipe.data.val_split:
            trained = [*self.record.ancestry, *((dataset.reference, s) for s in recipe.data.train_splits)]
            validation = fair_validation_images(self.context, dataset, recipe.data.val_split, trained)
            data = replace(data, validation=validation.resampled())
        if self.record.teacher:
            soft_labels = teach(self.context, self.executor.widened(), dataset, recipe, self.record.teacher)
            data = replace(data, teacher=soft_labels)
        if recipe.train.frozen_features == "stored":
            data = replace(data, features=feature_store(dataset, self.network, recipe, self.executor.on_gpus))
        return data

    def train(self, phases: list[Phase], data: TrainingData) -> list[Epoch]:
        """Trains the network and then any CRF, which stays only if it helps. Returns the epochs of both."""
        history: list[Epoch] = []
        for phase in phases:
            last = phase.saved if phase.saved and phase.is_finished() else self._fit(phase, data, history)
            rejection = crf_rejection(history, last.state.history) if phase.stage == CRF_STAGE else None
            if rejection:
                log.info("Chose model.crf=none: %s", rejection.reason)
                self.record.choices = (self.record.choices or {}) | {"model.crf": rejection}
                self.network.drop_crf()
            else:
                last.load_weights(self.network)
                history = joined_history(history, last.state.history)
        return history

    def finish(self, data: TrainingData) -> None:
        """Saves the model, marks the run as finished, and sends it to MLflow."""
        card = model_card(self.record, self.dataset, self.network)
        save_model(self.context, self.executor, self.folder.path.name, self.network, card, data)
        self.record.unsent = True
        self.record.write(self.folder.record)
        self.folder.drop_checkpoints()
        if self.options.tracked:
            send_model(self.context.workspace, self.folder, self.record, self.tracking)

    def _fit(self, phase: Phase, data: TrainingData, earlier: list[Epoch]) -> Checkpoint:
        """Runs one phase on the executor, after the `earlier` epochs, and returns its last checkpoint."""
        may_hold_features = self.executor.on_gpus and phase.recipe.train.frozen_features == "stored"
        job = TrainingJob(
            phase.recipe_after(earlier),
            self._data_for(phase, data),
            loss_weights(self.record.statistics, self.recipe.loss.weighting),
            phase.part_of(self.network),
            phase.checkpoints,
            1 if phase.stage == CRF_STAGE else self.options.pause_at,
            measure_footprint(self.network, self.record.recipe) if may_hold_features else None,
        )
        is_local = self.executor.is_local
        place = "in this process" if is_local else "on Ray Train"
        log.info("Training %s on %d images, %s", self.folder.path.name, len(data.train), place)
        pauses: list[Pause] = []
        with ExitStack() as until_first_step:
            until_first_step.enter_context(
                waiting("Making the first step" if is_local else "Starting the workers")
            )

            def on_event(event: Step | Pause | list[Epoch]) -> None:
                if isinstance(event, Step):
                    until_first_step.close()
                    self.context.progress(phase.stage, event.done, event.total, str(event))
                elif isinstance(event, Pause):
                    pauses.append(event)
                else:
                    self.tracking.update(joined_history(earlier, event))

            self.executor.fit(job, on_event)
        if pauses:
            self.record.pauses[job.pause_at] = pauses[-1].validation.get("mean_iou", 0)
            self.record.write(self.folder.record)
            raise Paused
        return Checkpoint.read(phase.checkpoints.folder / str(phase.checkpoints.position()))

    def _data_for(self, phase: Phase, data: TrainingData) -> TrainingData:
        """Stores the features that the phase lacks, and keeps its images in memory if they fit."""
        if phase.recipe.train.frozen_features != "stored":
            data = replace(data, features=None)
        if data.features:
            for images, views in data.views(phase.recipe.data):
                embed(self.context, self.executor.widened(), data.features, self.network, images, views)
        if data.features and self.executor.is_local:
            max_bytes = min(MAX_DECODED_BYTES, memory_limit() / 16) / self.context.resources.concurrent_jobs
            return replace(data, train=DecodedImages(data.train, max_bytes))
        if phase.recipe.train.epochs > 1:
            return replace(data, train=self.executor.in_memory(data.train))
        return data


def _has_sound_model(workspace: Workspace, folder: RunFolder) -> bool:
    """Checks a finished run's model, and replaces a damaged one with MLflow's copy if it can."""
    if is_sound_model(folder.model):
        return True
    is_repaired = repair_from_mlflow(workspace, folder)
    remedy = "MLflow's copy has taken its place" if is_repaired else "It is trained again"
    log.warning("The model of %s was missing or damaged. %s", folder.path.name, remedy)
    return is_repaired


def _finished_earlier(
    workspace: Workspace, dataset: Dataset, folder: RunFolder, record: RunRecord, options: TrainOptions
) -> TrainResult:
    """Returns a finished run's result, after sending MLflow whatever it lacks."""
    log.info("The run %s has already finished", folder.path.name)
    if record.unsent and options.tracked:
        with _training_log(workspace, dataset, folder, record, options) as tracking:
            send_model(workspace, folder, record, tracking)
    return _result(folder, record, len(record.history))


def _training_log(
    workspace: Workspace, dataset: Dataset, folder: RunFolder, record: RunRecord, options: TrainOptions
) -> TrainingLog:
    return TrainingLog(partial(begin_run, workspace, folder, record, dataset, options.tags))


def _result(folder: RunFolder, record: RunRecord, resumed_from_epoch: int) -> TrainResult:
    return TrainResult(
        run=folder.path.name,
        mlflow_run_id=record.mlflow_run_id,
        model=str(folder.model),
        losses=[epoch.loss for epoch in record.history],
        resumed_from_epoch=resumed_from_epoch,
        warnings=sorted({text for epoch in record.history for text in epoch.kernel_warnings}),
    )
