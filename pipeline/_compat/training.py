"""Released functions around the start of a training."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from scenelab.models.labels import LabelMap
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.placement import Workers, bounds, memory_per_worker, uses_gpus
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.training.autoconfig import Room, choose, kept_fineness
from scenelab.pipeline.training.batches import Crop, Example, features_of, jitter_factors
from scenelab.pipeline.training.loop import TrainingData
from scenelab.pipeline.training.measures import measure_data, measure_footprint
from scenelab.pipeline.training.prefetch import PREFETCH_BYTES, streamed
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.training.run_start import first_record, stored_record
from scenelab.pipeline.workspace import Workspace


def prefetched(
    load: Callable[[Sequence[int]], list[Example]], indices: Sequence[int], most_bytes: float = PREFETCH_BYTES
) -> Iterator[Example]:
    def measured(some: Sequence[int]) -> tuple[list[Example], int]:
        examples = load(some)
        return examples, sum(part.nbytes for one in examples for part in (*one, *features_of(one)))

    with ThreadPoolExecutor(1) as pool:
        yield from streamed(lambda some, _: pool.submit(measured, some).result, indices, 1, most_bytes)


in_waves = prefetched


def settle_workers(workspace: Workspace, recipe: Recipe, workers: Workers | None) -> Workers:
    """It leaves Ray connected."""
    chosen = Trainers.choose(workspace, recipe.execution.model_copy(update={"engine": "ray"}), workers)
    return workers or chosen.most


def earlier_record(folder: RunFolder, recipe: Recipe, dataset: Dataset) -> tuple[RunRecord | None, Recipe]:
    record = stored_record(folder, recipe, dataset)
    return record, record.recipe if record else recipe


def set_up(
    recipe: Recipe,
    data: TrainingData,
    network: LabelingNetwork,
    start: Model | None,
    workers: Workers,
    side_by_side: int,
) -> dict[str, Choice]:
    frozen = start.card.recipe["data"] if start and recipe.train.freeze == "network" else {}
    kept = kept_fineness(recipe, frozen.get("fineness"))
    if not recipe.open_keys():
        return kept
    capacity, (least, most) = Capacity.read(), bounds(workers)
    memory = memory_per_worker(capacity, least, uses_gpus(capacity, recipe.execution.device), side_by_side)
    room = Room(memory, least, measure_footprint(network, recipe), most)
    return kept | choose(recipe, measure_data(data.train, data.validation), room, frozen.get("scale"))


def new_record(
    recipe: Recipe,
    choices: dict[str, Choice],
    dataset: Dataset,
    workers: int,
    ancestry: list[tuple[str, str]],
) -> RunRecord:
    statistics = class_statistics(dataset, recipe.data.train_splits, recipe.loss)
    return first_record(recipe, choices, dataset, statistics, workers, ancestry)


def jittered(photo: Image.Image, most: float, rng: np.random.Generator) -> Image.Image:
    size = photo.height, photo.width
    crop = Crop(size, (0, 0), size, jitter_factors(most, rng))
    return Image.fromarray(crop.of(photo, np.zeros(size, np.int16)).images[0])


def resized_part(
    photo: Image.Image,
    labels: LabelMap,
    size: tuple[int, int],
    corner: tuple[int, int],
    part: tuple[int, int],
) -> tuple[Image.Image, LabelMap]:
    example = Crop(size, corner, part, ()).of(photo, labels)
    return Image.fromarray(example.images[0]), example.labels[0]
