"""The card that a trained model is saved with."""

from scenelab.models.model import ModelCard
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.training.run_folder import RunRecord


def model_card(record: RunRecord, dataset: Dataset, network: LabelingNetwork) -> ModelCard:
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
        levels=dataset.manifest.levels,
    )
