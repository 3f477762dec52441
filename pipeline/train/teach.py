"""The teaching stage: a teacher's soft labels for each training photo are stored, once. It resumes."""

from dataclasses import dataclass
from functools import partial

from scenelab.models.errors import InputError
from scenelab.models.images.pixel_sizes import pixel_size_of
from scenelab.models.inference.soft_labels import bytes_per_pixel, soft_labels
from scenelab.models.model import Model
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.features.cache import FeatureStore, feature_store
from scenelab.pipeline.features.embed import feature_room
from scenelab.pipeline.features.labelling import maps_if_stored
from scenelab.pipeline.features.map_files import FORMAT_VERSION
from scenelab.pipeline.features.soft_label_store import SoftLabelStore
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.scores.class_matching import teacher_indices
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model, weights_digest


@dataclass(frozen=True)
class Teacher:
    model: Model
    classes: list[int]
    """Its own index for each of the data set's classes."""
    key: str
    """A digest of all that its soft labels depend on, apart from the photo."""

    @classmethod
    def of(cls, workspace: Workspace, reference: str, dataset: Dataset) -> "Teacher":
        model = Model.load(folder := find_model(workspace, reference))
        classes = teacher_indices(dataset.manifest.classes, model.classes, reference)
        seeing = model.card.model_dump(mode="json", include={"levels": True, "recipe": {"model", "data"}})
        return cls(model, classes, digest([FORMAT_VERSION, weights_digest(folder), seeing, classes])[:16])


def teach(context: Context, executor: Executor, dataset: Dataset, recipe: Recipe, key: str) -> SoftLabelStore:
    """Of the teacher with this `key`, which is needed only if some of its soft labels are missing."""
    bands = dataset.manifest.levels.bands if dataset.manifest.levels else None
    store, images = (
        SoftLabelStore(dataset.folder / "features" / key, bands.listed() if bands else ""),
        dataset.images(recipe.data.train_splits),
    )
    with waiting("Looking for stored soft labels"):
        found = executor.map(partial(_has, store, images), range(len(images)))
    if not (missing := [index for index, has in enumerate(found) if not has]):
        return store
    if (teacher := Teacher.of(context.workspace, str(recipe.train.teacher), dataset)).key != key:
        raise InputError(
            recipe.train.teacher,
            "this is no longer the teacher that the run started with.",
            "choose another --name, to learn from it as it is now.",
        )
    _check_room(dataset, recipe, teacher, images)
    own, features = Recipe.model_validate(teacher.model.card.recipe), None
    if own.train.frozen_features == "stored":
        features = feature_store(dataset, teacher.model.network, own, executor.on_gpus)
    label = partial(_label, store, images, teacher.classes, features)
    list(context.counted("Labelling", executor.map_with_model(teacher.model, label, missing), len(missing)))
    return store


def _check_room(dataset: Dataset, recipe: Recipe, teacher: Teacher, images: Images) -> None:
    scale = min(1, teacher.model.card.recipe["data"]["scale"])
    size = images.estimate_pixels() * scale**2 * bytes_per_pixel(len(teacher.classes))
    if size > (room := feature_room(dataset, recipe.execution)):
        raise InputError(
            recipe.train.teacher,
            f"its soft labels would take {size / 1e9:.1f} GB, and {room / 1e9:.1f} are allowed.",
            "raise execution.max_feature_gb, and keep twice that much of the disk free.",
        )


def _has(store: SoftLabelStore, images: Images, index: int) -> bool:
    return store.has(images.resampled()[index].picture)


def _label(
    store: SoftLabelStore,
    images: Images,
    classes: list[int],
    features: FeatureStore | None,
    teacher: Model,
    index: int,
) -> None:
    sample = images.seen_with(teacher.card.levels)[index]
    with pixel_size_of(f"the image {sample.id}, for the teacher"):
        soft = soft_labels(
            teacher, sample.picture, classes, maps_if_stored(features, teacher, sample.picture)
        )
    store.write(images.resampled()[index].picture, soft)
