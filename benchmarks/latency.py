"""Each built-in recipe's time for a CamVid frame under onnxruntime, beside a U-Net's, and a plot of them.

Usage: latency.py FRAME PLOT [RECIPE[@SCALE[/FINENESS]]=MEAN_IOU]..., with the figures of trained runs.
The weights are random, as they do not change the time. All take turns on one thread.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime
import segmentation_models_pytorch as smp
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter
from PIL import Image
from timing import milliseconds

from scenelab.jobs.recipes import BUILT_IN, load_recipe
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.onnx.network import to_onnx
from scenelab.models.saved.card import ModelCard

CLASSES, REPEATS, UNET = 11, 5, "U-Net, ResNet-18"


def untrained(name: str, scale: float = 1, fineness: float = 1) -> Model:
    settings = {"data.scale": scale, "data.fineness": fineness, "data.crop": 256}
    recipe = load_recipe(name).provisional().changed(settings)
    card = ModelCard.model_construct(recipe=recipe, classes=[""] * CLASSES, palette=[])
    return Model(LabelingNetwork(recipe.model.offline(), CLASSES).eval(), card)


def runner(model: onnx.ModelProto, given: np.ndarray) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {session.get_inputs()[0].name: given})


def unet(frame: np.ndarray) -> tuple[Callable[[], object], int]:
    """At a fixed size, and without the normalisation, the softmax and the labels that the others compute."""
    network = smp.Unet("resnet18", encoder_weights=None, classes=CLASSES).eval()
    padded = torch.rand(1, 3, *(side + -side % 32 for side in frame.shape[:2]))
    exported = torch.onnx.export(network, (padded,), dynamo=True, verbose=False).model_proto
    return runner(exported, padded.numpy()), sum(p.numel() for p in network.parameters())


def plot(times: dict[str, float], scores: dict[str, float]) -> Figure:
    figure = Figure((8, 5.2), layout="constrained")
    scored, unscored = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for rank, name in enumerate(sorted(scores, key=scores.__getitem__)):
        place, (offset, side) = (times[name], scores[name]), ((7, "left"), (-7, "right"))[rank % 2]
        scored.plot(*place, "o", color="#3b6ea5")
        scored.annotate(name, place, (offset, 0), textcoords="offset points", ha=side, va="center")
    others = sorted(set(times) - set(scores), key=times.__getitem__)
    unscored.plot([times[name] for name in others], others, "|", color="#777", markeredgewidth=3)
    scored.set(ylabel="mean IoU on CamVid's test frames", xscale="log")
    scored.margins(0.12)
    unscored.margins(0.12, 0.15)
    unscored.set(xlabel="milliseconds for a frame of 480×360, on one thread of onnxruntime")
    unscored.set_title("not scored", loc="left", fontsize=10)
    unscored.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    for axes in (scored, unscored):
        axes.grid(alpha=0.25, which="both")
    return figure


if __name__ == "__main__":
    frame, scales, scores = np.asarray(Image.open(sys.argv[1])), {}, {}
    for given, score in (argument.split("=") for argument in sys.argv[3:]):
        name, _, scale = given.partition("@")
        scales[name], scores[name] = [float(part) for part in (scale or "1").split("/")], float(score)
    rows = {UNET: unet(frame)}
    for name in BUILT_IN:
        model = untrained(name, *scales.get(name, []))
        rows[name] = runner(to_onnx(model), frame[None]), sum(p.numel() for p in model.network.parameters())
    times = dict(zip(rows, milliseconds([run for run, _ in rows.values()], REPEATS), strict=True))
    print("| network | parameters | milliseconds | times the student's |\n|---|---:|---:|---:|")
    for name in sorted(times, key=times.__getitem__):
        millions, ratio = rows[name][1] / 1e6, times[name] / times["student"]
        print(f"| {name} | {millions:.1f} M | {times[name]:,.0f} | {ratio:.1f} |")
    plot(times, scores).savefig(sys.argv[2], dpi=110)
