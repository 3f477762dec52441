"""A model's view of a data set's images: from the photos, or from their stored features."""

import math

import numpy as np
import torch
from PIL import Image

from scenelab.models.images.pictures import Picture
from scenelab.models.inference.familiarity import FEWEST_PHOTOS, TrainingPhotos, exposure_and_focus
from scenelab.models.inference.predictor import Labelling
from scenelab.models.inference.regions import Matches, least_areas
from scenelab.models.inference.views import SINGLE_PASS
from scenelab.models.model import Model
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, evenly_spaced
from scenelab.pipeline.features.cache import FeatureStore, View, as_frozen_maps, feature_store
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.recipe import Recipe

SUMMARISED_PHOTOS, SUMMARISED_PIXELS = 64, 64 * 640 * 480


def stored_features(
    context: Context, executor: Executor, model: Model, dataset: Dataset, images: Images
) -> FeatureStore | None:
    """For a model that trained on stored features, it stores those that `images` lack."""
    recipe = Recipe.model_validate(model.card.recipe)
    if recipe.train.frozen_features != "stored" or model.views != SINGLE_PASS:
        return None
    store = feature_store(dataset, model.network, recipe, executor.on_gpus)
    views = [View(recipe.data.scale, for_labelling=True)]
    embed(context, executor, store, model.network, images, views)
    return store


def stored_maps(store: FeatureStore | None, model: Model, photo: Picture | Image.Image) -> FrozenMaps | None:
    """What `Model.label` takes as `frozen`."""
    found = store.read_for_labelling(photo, model.card.recipe["data"]["scale"]) if store else []
    maps = [torch.tensor(stage, device=model.network.mean.device) for stage in found]
    return as_frozen_maps(store.blocks, maps) if store and maps else None


def maps_if_stored(store: FeatureStore | None, model: Model, photo: Picture) -> FrozenMaps | None:
    view = View(model.card.recipe["data"]["scale"], for_labelling=True)
    return stored_maps(store, model, photo) if store and not store.lacking(photo, [view]) else None


def summarise_photos(
    executor: Executor, model: Model, images: Images, store: FeatureStore | None
) -> TrainingPhotos | None:
    """Describes some of the training photos, so that `predict` can tell unfamiliar ones."""

    def measure(own: Model, index: int) -> tuple[np.ndarray, np.ndarray]:
        photo = images[index].picture
        features = _labelled(own, photo, store).features
        assert features is not None
        return features, exposure_and_focus(np.asarray(photo.shown()))

    chosen = _affordable(model, images)
    with waiting("Summarising the training photos"):
        features, measures = zip(*executor.map_with_model(model, measure, chosen), strict=True)
    return TrainingPhotos.of(features, measures)


def choose_least_areas(
    executor: Executor, model: Model, images: Images, store: FeatureStore | None
) -> list[int]:
    """On validation `images`."""

    def match(own: Model, index: int) -> Matches:
        sample = images[index]
        return Matches.of(sample.labels, _labelled(own, sample.picture, store).labels)

    with waiting("Choosing the least area of an object"):
        matches = list(executor.map_with_model(model, match, _affordable(model, images)))
    return least_areas(matches, len(model.classes))


def _affordable(model: Model, images: Images) -> list[int]:
    count = int(SUMMARISED_PIXELS / (math.prod(images.largest) * model.card.recipe["data"]["scale"] ** 2))
    return evenly_spaced(len(images), min(SUMMARISED_PHOTOS, max(FEWEST_PHOTOS, count)))


def _labelled(model: Model, photo: Picture, store: FeatureStore | None) -> Labelling:
    return model.label(photo, frozen=maps_if_stored(store, model, photo))
