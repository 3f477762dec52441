"""Small synthetic data sets, and ways to read, store and train on them without Ray."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.formats.listing import list_source
from scenelab.pipeline.formats.problems import Doubt
from scenelab.pipeline.ingest.contents import Contents
from scenelab.pipeline.ingest.findings import findings
from scenelab.pipeline.ingest.sharding import ShardWriter, inspect_samples
from scenelab.pipeline.ingest.validation_split import settle_splits
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.trainer import Trainer, TrainingJob

CLASSES = ["sky", "tree, (old) & <b>", "=road"]
COLOURS = np.array([(90, 140, 240), (30, 160, 40), (120, 110, 100)])
TINY = ["train.epochs=3", "train.batch_size=4", "train.optimizer=sgd", "train.lr=0.05", "model.hidden=8"]


def write_scenes(root, splits, seed=0):
    """Bands of colour in the layout `folder`, in three sizes and with very different shares of void."""
    rng = np.random.default_rng(seed)
    root.mkdir(parents=True, exist_ok=True)
    (root / "classes.txt").write_text("\n".join(CLASSES), encoding="utf-8")
    for split, count in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            height, width = [(24, 32), (24, 32), (29, 19), (17, 41)][number % 4]
            labels = np.digitize(np.arange(height), [rng.integers(5, 10), 12])[:, None].repeat(width, 1)
            photo = (COLOURS[labels] + rng.normal(0, 10, (height, width, 3))).clip(0, 255)
            labels[:, : width * (number % 5) // 4] = 255
            Image.fromarray(photo.astype(np.uint8)).save(root / "images" / split / f"{number:02}.png")
            Image.fromarray(labels.astype(np.uint8)).save(root / "labels" / split / f"{number:02}.png")
    return root


def relabel(source, table, split="*"):
    """Gives each class of these masks the value that `table` has for it."""
    values = np.array([*table, *range(len(table), 256)], np.uint8)
    for path in source.glob(f"labels/{split}/*"):
        Image.fromarray(values[np.asarray(Image.open(path))]).save(path)


def flip_a_bit(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 4
    path.write_bytes(content)


def one_by_one(function, items):
    return list(map(function, items))


def listed(source, **options):
    """Raises the first error, as ingest does."""
    listing = list_source(source, one_by_one, **options).listing
    for problem in listing.problems:
        if not isinstance(problem, Doubt):
            raise problem
    return listing


def named_labels(source, **options):
    """Each image's labels by its id, as class names with None for void."""
    listing = listed(source, **options)
    names = np.array([*listing.classes, None])
    return {sample.id: names[sample.read_label(sample.label)].tolist() for sample in listing.samples}


def found(source):
    """What `check` finds, by kind."""
    result = list_source(source, one_by_one)
    packed = inspect_samples(one_by_one, result.listing.samples, len(result.listing.classes))
    _, twins = settle_splits(result, Contents(result, packed).summaries)
    return {f.kind: f for f in findings(Contents(result, packed, twins), str)}


def stored(source, folder, split="train"):
    """One split as training reads it. Raises the first problem, as ingest does."""
    listing = listed(source)
    folder.mkdir(exist_ok=True)
    samples = [sample for sample in listing.samples if sample.split == split]
    packed = ShardWriter(one_by_one, len(listing.classes), folder, folder).write(samples)
    for result in packed:
        if result.problems:
            raise result.problems[0]
    return Images(folder, [result.shard for result in packed])


def make_trainer(
    recipe, data, network=None, class_weights=None, checkpoints=None, device="cpu", footprint=None, **options
):
    """By default its checkpoints go to a new folder beside the shards."""
    job = TrainingJob(
        recipe.provisional(),
        data,
        class_weights or [1.0] * len(data.classes),
        network or initial_network(recipe.provisional(), data.classes),
        checkpoints or Checkpoints(Path(tempfile.mkdtemp(dir=data.train.paths[0].parent))),
        footprint=footprint,
    )
    return Trainer(job, torch.device(device), **options)


def trainer_for(recipe, data, *overrides, **options):
    return make_trainer(load_recipe(recipe, ["model.pretrained=false", *overrides]), data, **options)


def scenes_to_train_on(folder, count):
    source = write_scenes(folder / "source", {"train": count})
    return TrainingData(CLASSES, stored(source, folder / "shards"), None)


def interrupt(trainer, after_steps):
    """Trains until that many steps are made and, with `execution.checkpoint_minutes=0`, saved."""
    train_step, steps = trainer.train_step, iter(range(after_steps))

    def step_or_stop(*arguments):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return train_step(*arguments)

    trainer.train_step = step_or_stop
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
