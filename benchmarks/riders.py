"""The poster's discrete experiment on synthetic scenes: does a CRF find "person above horse", and only that?

Usage: riders.py FIGURE [SEEDS]. A person sits on a horse, and a dog touches a ball on any side. In the
control, the person is on any side too. The colours are so noisy that the layout helps to tell them apart.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy.stats import ttest_1samp

from scenelab import api
from scenelab.models.nn.crf.diagnosis import Diagnosis, diagnose, relations
from scenelab.pipeline.potentials.charts import kernel_chart
from scenelab.pipeline.potentials.report import in_words

CLASSES = ("field", "person", "horse", "dog", "ball")
FIELD, PERSON, HORSE, DOG, BALL = range(5)
COLOURS = np.array([(110, 150, 100), (160, 110, 110), (140, 100, 120), (100, 110, 170), (120, 120, 160)])
SIDE = 64
SCENES = 128  # so that all pairs of turns are equally common
SOUGHT = "person above horse"
TRUE = {SOUGHT, "field above person", "horse above field"}
SETTINGS = {
    "model": {"context": "none", "potentials": {"bilateral_window": 3}},
    "data": {"flip": False},
    "train": {"epochs": 30, "batch_size": 8, "lr": 0.003},
}


def pair(upper: int, lower: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a square of labels, in which a narrow shape stands on a wide one."""
    labels = np.full((SIDE // 2, SIDE // 2), FIELD, np.uint8)
    middle = SIDE // 4
    labels[middle - rng.integers(8, 13) : middle, middle - 6 : middle + 6] = upper
    labels[middle : middle + rng.integers(8, 13), middle - 10 : middle + 10] = lower
    return labels


def write_scenes(folder: Path, is_control: bool) -> None:
    rng = np.random.default_rng(1)
    for kind in ("images", "labels"):
        (folder / kind / "train").mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for number in range(SCENES):
        riders = np.rot90(pair(PERSON, HORSE, rng), number % 4 if is_control else 0)
        players = np.rot90(pair(DOG, BALL, rng), number // 4 % 4)
        empty = np.full_like(riders, FIELD)
        first, second, third, fourth = rng.permutation([riders, players, empty, empty])
        labels = np.block([[first, second], [third, fourth]])
        colours = COLOURS + rng.normal(0, 10, COLOURS.shape)
        photo = (colours[labels] + rng.normal(0, 30, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
        for kind, pixels in (("images", photo), ("labels", labels)):
            Image.fromarray(pixels).save(folder / kind / "train" / f"{number:03}.png")


def trained(workspace: Path, scenes: str, form: str, seed: int) -> Diagnosis:
    name = f"{scenes}-{form}-{seed}"
    settings = SETTINGS | {"model.crf": form, "train.seed": seed}
    api.train(scenes, name, recipe="demo", settings=settings, workspace=workspace, progress=False)
    crf = api.load_model(name, workspace=workspace).network.crf
    assert crf is not None
    return diagnose(crf)


def summary(diagnoses: list[Diagnosis], true: set[str]) -> str:
    """Gives the sought order's preference over the seeds, the strongest false one, and what is named."""
    everything = [
        {in_words(each, CLASSES): each.preference for each in relations(found.kernels, found.borders)}
        for found in diagnoses
    ]
    sought = [each.get(SOUGHT, 0) - each.get("horse above person", 0) for each in everything]
    low, high = ttest_1samp(sought, 0).confidence_interval()
    false = max(value for each in everything for words, value in each.items() if words not in true)
    named = [{in_words(each, CLASSES) for each in found.relations} for found in diagnoses]
    return (
        f"{SOUGHT} {np.mean(sought):+.2f} ({low:+.2f} to {high:+.2f}), named in "
        f"{sum(SOUGHT in each for each in named)} of {len(named)} seeds; "
        f"strongest false relation {false:.2f}, {sum(len(each - true) for each in named)} named"
    )


def draw(diagnoses: dict[str, Diagnosis], path: Path) -> None:
    """Puts each form's kernels side by side, as in the poster's Figure 2."""
    panels = []
    for form, diagnosis in diagnoses.items():
        chart = kernel_chart(diagnosis, range(len(CLASSES)), CLASSES)
        chart.suptitle(form)
        chart.savefig(path, dpi=80)
        panels.append(np.array(Image.open(path).convert("RGB")))
    Image.fromarray(np.hstack(panels)).save(path)


def main(figure: str, seeds: str = "3") -> None:
    with TemporaryDirectory() as folder:
        workspace = Path(folder) / "workspace"
        for scenes, true in (("riders", TRUE), ("control", set())):
            write_scenes(Path(folder) / scenes, is_control=not true)
            api.ingest(Path(folder) / scenes, workspace=workspace, progress=False)
            first = {}
            for form in ("discrete", "continuous"):
                diagnoses = [trained(workspace, scenes, form, seed) for seed in range(1, int(seeds) + 1)]
                print(f"{scenes}, {form}: {summary(diagnoses, true)}", flush=True)
                first[form] = diagnoses[0]
            if true:
                draw(first, Path(figure))


if __name__ == "__main__":
    main(*sys.argv[1:])
