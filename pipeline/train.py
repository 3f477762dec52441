"""The training stage: a data set and a recipe become a model, on Ray Train and tracked in MLflow."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from pydantic import BaseModel

from scenelab.models.class_weights import loss_weights
from scenelab.models.model import Model, ModelCard
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline import cluster
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.mlflow_store import reachable
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.run_start import earlier_record, new_record, set_up
from scenelab.pipeline.runs import RunFolder, RunRecord, find_model, trained_on
from scenelab.pipeline.tracking import Tracker
from scenelab.pipeline.training.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.training.estimate import Estimate
from scenelab.pipeline.training.loop import TrainingData
from scenelab.pipeline.training.placement import Workers, bounds, uses_gpus
from scenelab.pipeline.training.progress import Epoch, Step, is_finished
from scenelab.pipeline.training.setup import initial_network
from scenelab.pipeline.training_log import TrainingLog
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)


class TrainResult(BaseModel):
    run: str
    mlflow_run_id: str
    model: str
    losses: list[float]
    resumed_from_epoch: int


def train(
    workspace: Workspace,
    dataset: Dataset,
    recipe: Recipe,
    name: str,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    tags: Mapping[str, str] | None = None,
    side_by_side: int = 1,
) -> TrainResult:
    """Starts the run `name`, or resumes it. `workers` is by default one for each GPU, or else one.

    `tags` go to its MLflow run. `side_by_side` trainings, this one among them, share the cluster.
    """
    folder, data = RunFolder(workspace.run(name)), training_data(dataset, recipe)
    with folder.locked():
        record, recipe = earlier_record(folder, recipe, dataset)
        if record and record.history and folder.has_model():
            log.info("The run %s has already finished", name)
            if record.unsent:
                with TrainingLog(partial(_begin, workspace, folder, record, dataset, tags)) as tracking:
                    _send_model(workspace, folder, record, tracking)
            return _result(folder, record, len(record.history))
        last = Checkpoints(folder.checkpoints).newest() if record else None
        start = None if last else _starting_model(workspace, recipe)
        if start and (suited := recipe.starting_from(start.network.config)) != recipe:
            log.info("To suit %s, the settings go on top of `resnet18`", recipe.train.init_from)
            recipe = suited
        network = (
            _network_at(last, recipe, data.classes) if last else initial_network(recipe, data.classes, start)
        )
        workers = settle_workers(workspace, recipe, workers)
        if record is None:
            choices = set_up(recipe, data, network, start, workers, side_by_side)
            ancestry = trained_on(workspace, start.card) if start else []
            record = new_record(recipe, choices, dataset, bounds(workers)[1], ancestry)
        for key, choice in (record.choices or {}).items():
            say = log.warning if choice.short_of_memory else log.info
            say("Chose %s=%g: %s", key, choice.value, choice.reason)
        record.recipe = recipe  # its `execution` may differ
        record.write(folder.record)
        if not record.mlflow_run_id:  # a new run does not start untracked: the address may just be wrong
            with reachable(workspace):
                _open_run(workspace, folder, record, tags)
        resumed = len(last.state.history) if last else 0
        with TrainingLog(partial(_begin, workspace, folder, record, dataset, tags)) as tracking:
            if last is None or not is_finished(last.state.history, record.settled_recipe().train.epochs):
                last = _fit(record, data, network, workers, folder, tracking, on_step, side_by_side)
            network.load_state_dict(last.weights)
            local = workspace.root / "runs" / name / "model"
            Model(network, _card(record, dataset, network)).save(local)
            workspace.publish(local)
            record.history, record.unsent = last.state.history, True
            record.write(folder.record)
            _send_model(workspace, folder, record, tracking)
        return _result(folder, record, resumed)


def training_data(dataset: Dataset, recipe: Recipe) -> TrainingData:
    splits, held_out = recipe.data.train_splits, recipe.data.val_split
    validation = None
    if held_out is not None and held_out in dataset.manifest.splits and held_out not in splits:
        validation = dataset.images([held_out])
    return TrainingData(dataset.manifest.classes, dataset.images(splits), validation)


def settle_workers(workspace: Workspace, recipe: Recipe, workers: Workers | None) -> Workers:
    """Connects, and refuses a workspace or a number of workers that this cluster cannot serve."""
    cluster.check_shared(workspace)
    capacity = cluster.Capacity.read()
    on_gpus = uses_gpus(capacity, recipe.execution.device)
    workers = workers or (on_gpus and capacity.now("GPU")) or 1
    capacity.check(bounds(workers)[0], on_gpus)
    return workers


def _starting_model(workspace: Workspace, recipe: Recipe) -> Model | None:
    return Model.load(find_model(workspace, recipe.train.init_from)) if recipe.train.init_from else None


def _network_at(checkpoint: Checkpoint, recipe: Recipe, classes: list[str]) -> LabelingNetwork:
    """It needs neither published weights nor the model that the run once started from."""
    (network := LabelingNetwork(recipe.model.offline(), len(classes))).load_state_dict(checkpoint.weights)
    return network


def _open_run(
    workspace: Workspace, folder: RunFolder, record: RunRecord, tags: Mapping[str, str] | None
) -> Tracker:
    tracker = Tracker.open(workspace, record.mlflow_run_id)
    if tracker is None:
        tracker = Tracker.create(workspace, folder.path.name, tags, record.key)
        record.mlflow_run_id = tracker.run_id
        record.write(folder.record)
    return tracker


def _begin(
    workspace: Workspace,
    folder: RunFolder,
    record: RunRecord,
    dataset: Dataset,
    tags: Mapping[str, str] | None,
) -> Tracker:
    tracker = _open_run(workspace, folder, record, tags)
    tracker.client.update_run(tracker.run_id, "RUNNING")
    tracker.log_setup(record, dataset)
    return tracker


def _fit(
    record: RunRecord,
    data: TrainingData,
    network: LabelingNetwork,
    workers: Workers,
    folder: RunFolder,
    tracking: TrainingLog,
    on_step: Callable[[Step], None],
    side_by_side: int,
) -> Checkpoint:
    # This imports Ray, so only once it is connected.
    from scenelab.pipeline.training.workers import Job, fit

    recipe, (least, most) = record.settled_recipe(), bounds(workers)
    estimate = Estimate(recipe.train, len(data.train))

    def on_event(event: Step | list[Epoch]) -> None:
        if isinstance(event, Step):
            estimate.on_step(event, time.monotonic())
            on_step(event)
        else:
            tracking.update(event)

    if most > record.batch_size:
        log.warning("This run's batch holds %d images, so only that many workers train", record.batch_size)
        least, most = min(least, record.batch_size), record.batch_size
    count = most if least == most else f"{least} to {most}"
    log.info("Training %s on %d images (workers: %s)", folder.path.name, len(data.train), count)
    job = Job(recipe, data, loss_weights(record.statistics, recipe.loss.weighting))
    return Checkpoint.read(fit(job, network, (least, most), folder.checkpoints, on_event, side_by_side))


def _send_model(workspace: Workspace, folder: RunFolder, record: RunRecord, tracking: TrainingLog) -> None:
    record.logged_model = tracking.finish(record.history, find_model(workspace, folder.path.name))
    if record.logged_model is None:
        log.warning("The model is saved, but MLflow is still away. Repeat the command to send it the rest")
    else:
        record.unsent = False
        record.write(folder.record)


def _card(record: RunRecord, dataset: Dataset, network: LabelingNetwork) -> ModelCard:
    return ModelCard(
        recipe=record.settled_recipe().model_dump(mode="json", exclude={"execution"}),
        classes=dataset.manifest.classes,
        palette=dataset.manifest.palette,
        normalisation={"mean": list(network.backbone.mean), "std": list(network.backbone.std)},
        statistics=record.statistics,
        dataset=record.dataset,
        dataset_version=record.dataset_version,
        mlflow_run_id=record.mlflow_run_id,
        ancestry=record.ancestry,
    )


def _result(folder: RunFolder, record: RunRecord, resumed_from_epoch: int) -> TrainResult:
    return TrainResult(
        run=folder.path.name,
        mlflow_run_id=record.mlflow_run_id,
        model=str(folder.model),
        losses=[epoch.loss for epoch in record.history],
        resumed_from_epoch=resumed_from_epoch,
    )
