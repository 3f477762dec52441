"""The benchmarks of Shuai, Zuo, Wang and Wang, with their Tables 1 to 3 and footnote 3 in percent."""

from dataclasses import dataclass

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

    def reported(self, recipe: SettledRecipe) -> tuple[float, float] | None:
        """Global and class accuracy as fractions, if the paper has a row for this network and loss."""
        model = recipe.model
        is_vgg = model.backbone == "vgg-conv5"
        is_baseline = model.context == "none"
        row = model.backbone, model.context, "none" if is_vgg else recipe.train.freeze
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
        if not as_printed or row not in ROWS[: len(self.class_accuracy)]:
            return None
        return self.global_accuracy[ROWS.index(row)] / 100, self.class_accuracy[ROWS.index(row)] / 100


BENCHMARKS = (
    Benchmark(
        "SIFT Flow",
        classes=33,
        train_images=2488,
        test_images=200,
        width=256,
        global_accuracy=(76.1, 76.1, 80.5, 81.1, 84.0, 85.3, 80.1),
        class_accuracy=(32.5, 37.0, 42.6, 48.2, 48.8, 55.7, 42.7),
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
