"""Random damages to the labels of synthetic scenes, and a champion that is retrained on them."""

import shutil
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from scenelab import api
from scenelab.jobs.retrain.gate.rule import Rule
from scenelab.pipeline.scores.metrics import confusion_matrix
from scenelab.pipeline.scores.significance import Counts

CLASSES = ["background", "sky", "car", "person"]
COLOURS = np.array([(120, 110, 100), (90, 140, 240), (200, 50, 50), (40, 180, 70)])
SIDE, SPLITS, TEST_SCENES = 32, {"train": 16, "val": 24}, 120
SETTINGS = {
    "model.context": "none",
    "train.batch_size": 4,
    "train.validate_every": 99,
}
CHALLENGER_EPOCHS = 6


def scene(rng):
    """A photo and its labels: a horizon, a box and a disc."""
    labels = Image.new("L", (SIDE, SIDE))
    draw = ImageDraw.Draw(labels)
    draw.rectangle((0, 0, SIDE, int(rng.integers(6, 13))), 1)
    left, top = rng.integers(0, 18, 2).tolist()
    draw.rectangle((left, top + 4, left + 14, top + 14), 2)
    draw.circle(rng.integers(6, SIDE - 6, 2).tolist(), int(rng.integers(5, 8)), 3)
    labels = np.asarray(labels)
    photo = (COLOURS + rng.normal(0, 6, COLOURS.shape))[labels] + rng.normal(0, 10, (SIDE, SIDE, 3))
    return photo.clip(0, 255).astype(np.uint8), labels


def add_scenes(source, splits, rng, batch="first"):
    for split, count in splits.items():
        for number in range(count):
            for kind, values in zip(("images", "labels"), scene(rng), strict=True):
                (source / kind / split).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(source / kind / split / f"{batch}{number:02}.png")
    (source / "classes.txt").write_text("\n".join(CLASSES))


@dataclass(frozen=True)
class Damage:
    kind: str
    """`swap`, `merge` or `drop` of classes, `shift` of the masks, or `renumber`, which shifts the indices."""
    one: int
    other: int
    masks: str = "*/*"
    """A pattern of the masks that may be hit. `*/added*` is a new batch, larger than the first."""
    share: float = 1
    is_saved_again: bool = False

    @classmethod
    def drawn(cls, rng):
        return cls(
            str(rng.choice(["swap", "merge", "drop", "shift", "renumber"])),
            *rng.choice(len(CLASSES), 2, replace=False).tolist(),
            str(rng.choice(["*/*", "*/*", "*/added*", "train/*", "val/*"])),
            float(rng.choice([1, 1, 0.5, 0.25, 0.1])),
            bool(rng.integers(2)),
        )

    def apply(self, source, rng):
        if "added" in self.masks:
            add_scenes(source, {split: count + 4 for split, count in SPLITS.items()}, rng, "added")
        masks = sorted(source.glob(f"labels/{self.masks}"))
        for path in rng.permutation(masks)[: round(self.share * len(masks))]:
            Image.fromarray(self._damaged(np.asarray(Image.open(path)))).save(path)
        for path in list(source.glob("images/*/*")) if self.is_saved_again else []:
            Image.open(path).save(path.with_suffix(".jpg"), quality=95, subsampling=0)
            path.unlink()

    def _damaged(self, labels):
        if self.kind == "shift":
            return np.roll(labels, 1 + self.one, axis=self.other % 2)
        table = np.arange(len(CLASSES), dtype=np.uint8)
        if self.kind == "renumber":
            return np.roll(table, 1)[labels]
        table[self.one] = 255 if self.kind == "drop" else self.other
        if self.kind == "swap":
            table[self.other] = self.one
        return table[labels]


class Drill:
    """A champion of sound labels, which has trained for so many `epochs`."""

    def __init__(self, folder, epochs):
        self.folder, rng = folder, np.random.default_rng(0)
        self.test_scenes = [scene(rng) for _ in range(TEST_SCENES)]
        add_scenes(folder / "champion/source", SPLITS, rng)
        self.first = retrain(folder / "champion", epochs)
        self.champion = self.test(folder / "champion/workspace/runs" / self.first.run / "model")

    def copy(self, name):
        """A folder with a source and a workspace."""
        return shutil.copytree(self.folder / "champion", self.folder / name)

    def retrain(self, seed):
        """Returns the damage, the retraining's result, and the test counts of its challenger, if any."""
        folder, rng = self.copy(f"draw{seed}"), np.random.default_rng([1, seed])
        (damage := Damage.drawn(rng)).apply(folder / "source", rng)
        result = retrain(folder, seed=seed)
        challenger = result.run and self.test(folder / "workspace/runs" / result.run / "model")
        shutil.rmtree(folder)
        return damage, result, challenger

    def test(self, folder):
        model = api.load_model(folder)
        return Counts.from_confusions(
            confusion_matrix(labels.astype(np.int16), model.predict(photo), len(CLASSES))
            for photo, labels in self.test_scenes
        )


def retrain(folder, epochs=CHALLENGER_EPOCHS, seed=0, **options):
    settings = SETTINGS | {"train.epochs": epochs, "train.seed": seed}
    place = {"workspace": folder / "workspace", "progress": False}
    return api.retrain(folder / "source", "streets", recipe="demo", settings=settings, **place, **options)


def is_worse(challenger, champion):
    """In the mean, or by more than the allowed drop in a class."""
    changes = challenger.by_class("mean_iou") - champion.by_class("mean_iou")
    return changes.mean() < 0 or changes.min() < -Rule().max_class_drop
