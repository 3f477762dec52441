"""Saves a trained network as a model, with what `predict` needs to know of its data."""

import math

import numpy as np

from scenelab.models.images.pictures import Picture
from scenelab.models.inference.familiarity import FEWEST_PHOTOS, TrainingPhotos, exposure_and_focus
from scenelab.models.inference.predictor import Labelling
from scenelab.models.inference.regions import Matches, least_areas
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import PROVENANCE_FILE
from scenelab.models.saved.sample_scores import sample_scores
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Images, evenly_spaced
from scenelab.pipeline.features.embed import maps_if_stored
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.provenance.record import from_data_sets
from scenelab.pipeline.train.loader import TrainingData

MAX_SAMPLED_PHOTOS = 64
MAX_SAMPLED_PIXELS = 64 * 640 * 480


def save_model(
    context: Context,
    executor: Executor,
    run: str,
    network: LabelingNetwork,
    card: ModelCard,
    data: TrainingData,
) -> None:
    """Completes the card, and writes the model and its provenance to the run's folder."""
    model = Model(network.eval(), card)
    if not executor.is_local:  # so few photos are labelled before Ray's actors would have started
        executor = LocalExecutor(Resources(device="auto" if executor.on_gpus else "cpu"))
    card.tile_pixels = model.tile_pixels()
    card.training_photos = _summarise_photos(executor, model, data.train, data.features)
    if data.validation:
        card.least_areas = _choose_least_areas(executor, model, data.validation, data.features)

    local_folder = context.workspace.root / "runs" / run / "model"
    from_data_sets(context, card).write(local_folder / PROVENANCE_FILE)
    network.cpu()
    if network.config.parts():
        card.sample_scores = sample_scores(network)
    model.save(local_folder)
    context.workspace.publish(local_folder)


def _summarise_photos(
    executor: Executor, model: Model, images: Images, store: FeatureStore | None
) -> TrainingPhotos | None:
    """Describes a sample of the training photos, so that `predict` can tell unfamiliar ones."""

    def measure(model: Model, index: int) -> tuple[np.ndarray, np.ndarray]:
        photo = images[index].picture
        features = _label(model, photo, store).features
        assert features is not None
        return features, exposure_and_focus(np.asarray(photo.shown()))

    with waiting("Summarising the training photos"):
        features, measures = zip(
            *executor.map_with_model(model, measure, _sample(model, images)), strict=True
        )
    return TrainingPhotos.of(features, measures)


def _choose_least_areas(
    executor: Executor, model: Model, images: Images, store: FeatureStore | None
) -> list[int]:
    """Chooses for each class, on validation images, the least area of a region that counts as an object."""

    def match(model: Model, index: int) -> Matches:
        sample = images[index]
        return Matches.of(sample.labels, _label(model, sample.picture, store).labels)

    with waiting("Choosing the least area of an object"):
        matches = list(executor.map_with_model(model, match, _sample(model, images)))
    return least_areas(matches, len(model.classes))


def _sample(model: Model, images: Images) -> list[int]:
    """Returns the indices of as many images as are labelled in a moment."""
    count = int(MAX_SAMPLED_PIXELS / (math.prod(images.largest) * model.card.recipe.data.scale**2))
    return evenly_spaced(len(images), min(MAX_SAMPLED_PHOTOS, max(FEWEST_PHOTOS, count)))


def _label(model: Model, photo: Picture, store: FeatureStore | None) -> Labelling:
    return model.label(photo, frozen=maps_if_stored(store, model, photo))
