"""The teaching stage: a teacher's soft labels for each training photo are cached, once. It resumes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, resized_labels
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import pixel_size_of
from scenelab.models.inference.soft_labels import SoftLabels, bytes_per_pixel, soft_labels, sure_labels
from scenelab.models.model import Model
from scenelab.models.saved.card import recipe_as_stored
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.features.cache import (
    FORMAT_VERSION,
    ArrayCache,
    cache_folder,
    feature_room,
    fill,
    find_missing,
)
from scenelab.pipeline.features.embed import maps_if_stored, store_of_model
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.scores.class_matching import teacher_indices
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model, weights_digest


@dataclass(frozen=True)
class Teacher:
    model: Model
    classes: list[int]
    """The teacher's index for each of the data set's classes."""
    key: str
    """A digest of all that its soft labels depend on, apart from the photo."""

    @classmethod
    def of(cls, workspace: Workspace, reference: str, dataset: Dataset) -> "Teacher":
        folder = find_model(workspace, reference)
        model = Model.load(folder)
        classes = teacher_indices(dataset.manifest.classes, model.classes, reference)
        recipe = recipe_as_stored(folder)  # a migration must not change the key
        settings = {"recipe": {"model": recipe["model"], "data": recipe["data"]}}
        settings |= model.card.model_dump(mode="json", include={"levels"})
        return cls(model, classes, digest([FORMAT_VERSION, weights_digest(folder), settings, classes])[:16])


@dataclass(frozen=True)
class SoftLabelStore:
    """One teacher's soft labels, by the photo as the student sees it."""

    cache: ArrayCache
    band_names: str = ""
    """The data set's, by which the teacher finds its bands."""

    def has(self, photo: Picture) -> bool:
        return self.cache.has(photo, self._variant(photo))

    def write(self, photo: Picture, soft: SoftLabels) -> None:
        self.cache.write(photo, self._variant(photo), [soft])

    def with_soft_labels(self, sample: LabelledImage) -> LabelledImage:
        """Adds them to a sample. One without any label also gets the labels that the teacher is sure of."""
        (soft,) = self.cache.read(sample.picture, self._variant(sample.picture))
        labels = sample.labels
        if labels.max() == VOID:
            labels = resized_labels(sure_labels(soft), (labels.shape[0], labels.shape[1]))
        return replace(sample, labels=labels, soft=soft)

    def _variant(self, photo: Picture) -> str:
        """A file's name covers only the photo's colours, so this covers all else that the teacher sees."""
        rest = hashlib.sha256(f"{photo.pixel_size!r}{self.band_names}".encode())
        for plane in photo.planes[len(photo.colours().planes) :]:
            rest.update(plane.tobytes())
        return f"soft-{rest.hexdigest()[:16]}"


def teach(
    context: Context, executor: Executor, dataset: Dataset, recipe: SettledRecipe, key: str
) -> SoftLabelStore:
    """Stores the missing soft labels of the teacher with this `key`. Only then is the teacher loaded."""
    bands = dataset.manifest.levels.bands if dataset.manifest.levels else None
    store = SoftLabelStore(ArrayCache(cache_folder(dataset) / key), bands.listed() if bands else "")
    images = dataset.images(recipe.data.train_splits)
    with waiting("Looking for stored soft labels"):
        missing = find_missing(executor, partial(_has_soft_labels, store, images), len(images))
    if not missing:
        return store

    teacher = Teacher.of(context.workspace, str(recipe.train.teacher), dataset)
    if teacher.key != key:
        raise InputError(
            recipe.train.teacher,
            "this is no longer the teacher that the run started with.",
            "choose another --name, to learn from it as it is now.",
        )
    _check_disk_space(dataset, recipe, teacher, images)
    features = store_of_model(teacher.model, dataset, executor.on_gpus)
    label = partial(_label, store, images, teacher.classes, features)
    fill(context, executor, "Labelling", teacher.model, label, missing)
    return store


def _check_disk_space(dataset: Dataset, recipe: SettledRecipe, teacher: Teacher, images: Images) -> None:
    scale = min(1, teacher.model.card.recipe.data.scale)
    needed = images.estimate_pixels() * scale**2 * bytes_per_pixel(len(teacher.classes))
    allowed = feature_room(dataset, recipe.execution)
    if needed > allowed:
        raise InputError(
            recipe.train.teacher,
            f"its soft labels would take {needed / 1e9:.1f} GB, and {allowed / 1e9:.1f} are allowed.",
            "raise execution.max_feature_gb, and keep twice that much of the disk free.",
        )


def _has_soft_labels(store: SoftLabelStore, images: Images, index: int) -> bool:
    return store.has(images.resampled()[index].picture)


def _label(
    store: SoftLabelStore,
    images: Images,
    classes: list[int],
    features: FeatureStore | None,
    teacher: Model,
    indices: Sequence[int],
) -> None:
    for index in indices:
        sample = images.seen_with(teacher.card.levels)[index]
        frozen = maps_if_stored(features, teacher, sample.picture)
        with pixel_size_of(f"the image {sample.id}, for the teacher"):
            soft = soft_labels(teacher, sample.picture, classes, frozen)
        store.write(images.resampled()[index].picture, soft)
