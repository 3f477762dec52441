"""What the rows of commands.py work on. Each size has a folder, in which they run."""

import shutil
from pathlib import Path

from PIL import Image
from sources import copies, pairs

from scenelab import api
from scenelab.jobs.recipes import recipe_yaml

BRIEFLY = {"data.scale": 1, "data.crop": 96, "train.epochs": 2}
RECIPES = {
    "quick": ("quick", BRIEFLY | {"model.token": 16, "train.frozen_features": "stored"}),
    "resnet": ("resnet18", BRIEFLY),
    "tiny": ("demo", {"train.epochs": 1}),
}
SOURCES = {"many": (220, 30), "few": (12, 8), "fewest": (4, 2)}  # the images in train and in test
STUDY = "recipe: tiny.yaml\nvariants: {narrow: {model.hidden: 16}, wide: {model.hidden: 32}}\n"
PREPARED = "prepared"  # the workspace, of which each measurement gets a new copy


def train_models(sift_flow: Path) -> None:
    """Fills the current folder with the models that both sizes use. They train only briefly."""
    api.ingest(copies(sift_flow, Path("fewest"), *SOURCES["fewest"]), "fewest")
    for name, recipe in RECIPES.items():
        shutil.copytree(api.train("fewest", name, recipe=api.load_recipe(*recipe)).model, name)
    Path(PREPARED).touch()


def prepare(sift_flow: Path, times: int) -> None:
    """Fills the current folder with inputs of so many times the small size."""
    for name, (train, test) in SOURCES.items():
        copies(sift_flow, Path(name), train * times, test * times)
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(recipe_yaml(api.load_recipe(*recipe)))
    Path("study.yaml").write_text(STUDY)
    Path("held-out.yaml").write_text("validation: 0.4")  # on which `retrain` decides
    # `threshold` needs a background, and as many validation images as its floor has test images.
    Path("objects.yaml").write_text(f"background: building\nvalidation: {30 / 220}")
    _write_photos(times)
    _fill_workspace(times)


def _write_photos(times: int) -> None:
    photos = [photo for photo, _ in pairs(Path("many"))]
    for name, count, size in (("frames", times, (480, 360)), ("photos", 20 * times, (256, 256))):
        Path(name).mkdir()
        for photo in photos[:count]:
            Image.open(photo).resize(size).save(f"{name}/{photo.name}")
    zoom = (times / 10) ** 0.5
    Image.open(photos[0]).resize((round(6000 * zoom), round(4000 * zoom))).save("large.jpg")


def _fill_workspace(times: int) -> None:
    """Gives it the data sets, the evaluated runs `a` and `b` with copies, and the registered model `m`."""
    for name in SOURCES:
        api.ingest(name, name)
    api.ingest("many", "objects", dataset_yaml="objects.yaml")
    for seed, run in enumerate("ab"):
        api.train("few", run, recipe="tiny.yaml", settings={"train.seed": seed})
        api.evaluate(run, "few")
    for number in range(4 * times - 2):
        shutil.copytree("workspace/runs/a", f"workspace/runs/copy-{number}")
    for run in "ab" * times:
        api.promote(run, "m")
    shutil.copytree("workspace", PREPARED)
