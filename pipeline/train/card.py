"""The card that a trained model is saved with."""

from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.card import CurvePoint, ModelCard
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.tracking.run_folder import RunRecord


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
        levels=dataset.model_levels(),
        mask_style=style.model_dump(mode="json") if (style := dataset.manifest.mask_style) else None,
        curve=[
            CurvePoint(epoch=e.number, loss=e.loss, validation_mean_iou=e.validation.get("mean_iou"))
            for e in record.history
        ],
        out_of_time=any(epoch.out_of_time for epoch in record.history),
        calibration=record.history[-1].calibration if record.history else None,
    )
