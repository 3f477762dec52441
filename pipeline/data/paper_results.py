"""The benchmarks of Shuai, Zuo, Wang and Wang, with their Tables 1 to 4 and footnote 3 in percent."""

from dataclasses import dataclass, field

from scenelab.models.nn.config import LossConfig
from scenelab.models.recipe import SettledRecipe
from scenelab.pipeline.data.datasets import Dataset

ROWS = (
    ("cnn65", "none", "none"),
    ("cnn65", "enn", "none"),
    ("cnn65", "dag4", "none"),
    ("cnn65", "dag8", "none"),
    ("vgg-conv5", "enn", "none"),
    ("vgg-conv5", "dag8", "none"),
    ("cnn65", "dag8", "backbone"),
)
"""Backbone, context and what is frozen. A VGG counts as the paper's, however much of it is frozen."""

TABLE_4_ROWS = ROWS[1], ROWS[3], ROWS[4], ROWS[5]
TABLE_4: dict[str, tuple[float, ...]] = {
    "sky": (94.1, 95.9, 96.0, 96.3),
    "building": (84.9, 87.3, 91.1, 90.8),
    "tree": (77.6, 82.5, 84.4, 82.1),
    "mountain": (74.2, 77.9, 82.9, 85.1),
    "road": (80.9, 85.8, 90.4, 89.2),
    "sea": (61.1, 70.2, 83.5, 84.8),
    "field": (30.7, 43.5, 48.8, 55.4),
    "car": (71.0, 80.1, 77.5, 84.2),
    "sand": (27.7, 52.9, 63.5, 67.9),
    "river": (34.7, 65.4, 57.6, 75.3),
    "plant": (21.8, 37.2, 32.6, 51.5),
    "grass": (63.5, 57.8, 60.2, 64.8),
    "window": (27.8, 40.4, 34.9, 45.2),
    "sidewalk": (47.0, 59.1, 66.0, 63.5),
    "rock": (21.0, 27.6, 25.8, 45.7),
    "bridge": (8.8, 31.4, 20.0, 37.3),
    "door": (35.7, 51.8, 51.9, 56.8),
    "fence": (33.7, 38.0, 44.0, 44.7),
    "person": (29.3, 35.6, 38.6, 36.2),
    "staircase": (6.8, 50.9, 45.9, 58.7),
    "awning": (0.37, 7.8, 26.5, 18.3),
    "sign": (16.3, 31.0, 33.7, 40.0),
    "boat": (1.4, 5.14, 14.9, 63.3),
    "crosswalk": (48.1, 82.8, 50.2, 65.2),
    "pole": (0.0, 0.0, 1.1, 18.4),
    "bus": (0.43, 0.0, 0.0, 1.4),
    "balcony": (34.5, 54.9, 32.7, 45.8),
    "streetlight": (6.0, 8.59, 9.1, 5.4),
    "sun": (71.4, 85.5, 99.9, 97.9),
    "bird": (0.0, 0.0, 0.0, 0.0),
}


@dataclass(frozen=True)
class Benchmark:
    name: str
    classes: int
    train_images: int
    test_images: int
    width: int | None
    """Of its images, if all have one size."""
    global_accuracy: tuple[float, ...]
    class_accuracy: tuple[float, ...]
    by_class: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Each class's accuracy in the `TABLE_4_ROWS`."""

    def reported(self, recipe: SettledRecipe) -> tuple[float, float] | None:
        """Global and class accuracy as fractions, if the paper has a row for this network and loss."""
        row = _row(recipe)
        if row not in ROWS[: len(self.class_accuracy)]:
            return None
        return self.global_accuracy[ROWS.index(row)] / 100, self.class_accuracy[ROWS.index(row)] / 100

    def reported_by_class(self, recipe: SettledRecipe) -> dict[str, float]:
        """Each class's accuracy as a fraction, by its name in lower case, where the paper gives it."""
        row = _row(recipe)
        if row not in TABLE_4_ROWS:
            return {}
        return {name: scores[TABLE_4_ROWS.index(row)] / 100 for name, scores in self.by_class.items()}


def _row(recipe: SettledRecipe) -> tuple[str, str, str] | None:
    """Returns it in the form of `ROWS`, unless its network or its loss differs from the paper's otherwise."""
    model = recipe.model
    is_vgg = model.backbone == "vgg-conv5"
    is_baseline = model.context == "none"
    as_printed = (
        model.crf == "none"
        and model.recurrence == "shared"
        and model.upsampling == "deconvolution"
        and not (model.shortcut or recipe.data.augmentation)
        and model.hidden == (128 if is_vgg else 64)
        and (not is_vgg or model.pretrained or model.weights)
        and bool(recipe.data.patches) == is_baseline
        and recipe.loss.model_copy(update={"pixel_step": 1})
        == LossConfig(weighting="none" if is_baseline else "rare")
    )
    return (model.backbone, model.context, "none" if is_vgg else recipe.train.freeze) if as_printed else None


BENCHMARKS = (
    Benchmark(
        "SIFT Flow",
        classes=33,
        train_images=2488,
        test_images=200,
        width=256,
        global_accuracy=(76.1, 76.1, 80.5, 81.1, 84.0, 85.3, 80.1),
        class_accuracy=(32.5, 37.0, 42.6, 48.2, 48.8, 55.7, 42.7),
        by_class=TABLE_4,
    ),
    Benchmark(
        "CamVid",
        classes=11,
        train_images=468,
        test_images=233,
        width=960,
        global_accuracy=(84.3, 84.1, 88.2, 88.7, 91.0, 91.6),
        class_accuracy=(53.2, 58.1, 66.3, 68.3, 76.5, 78.1),
    ),
    Benchmark(
        "Barcelona",
        classes=170,
        train_images=14871,
        test_images=279,
        width=None,
        global_accuracy=(69.0, 69.0, 71.3, 72.4, 73.3, 74.6),
        class_accuracy=(10.5, 11.0, 12.9, 14.5, 21.1, 24.6),
    ),
)


def recognise_benchmark(dataset: Dataset, split: str) -> Benchmark | None:
    """By its numbers of classes and of images, whatever its name and layout."""
    sizes = dataset.sizes()
    shape = len(dataset.manifest.classes), sum(sizes.values()), sizes.get(split)
    known = (b for b in BENCHMARKS if shape == (b.classes, b.train_images + b.test_images, b.test_images))
    return next(known, None)
