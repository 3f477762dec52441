"""What the DAG-RNN, the decoder and the CRF of `quick` cost: in a step, in a frame, and in ONNX."""

from collections.abc import Callable, Iterator

import onnxruntime
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from timing import Row, at_most, in_new_process, milliseconds
from torch import Tensor

from scenelab.jobs.recipes import load_recipe
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.onnx import crf
from scenelab.models.onnx.graph import Graph, as_model
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.train.initialization import frozen_modules, initial_network
from scenelab.pipeline.train.optimizer import build_optimizer

CLASSES = list("abcdefghijk")
CROPS, FRAME = (12, 3, 96, 96), (1, 3, 360, 480)
SETTINGS = "model.backbone=dinov2-small", "model.pretrained=false", "model.token=12"
REPEATS = 15


def training_step(*settings: str) -> Callable[[], None]:
    """Returns a function that updates the head from the stored features of a fixed batch of noise."""
    recipe = load_recipe("quick", [*SETTINGS, "model.crf=none", *settings]).provisional()
    network = initial_network(recipe, CLASSES)
    for module in frozen_modules(network, recipe):
        module.requires_grad_(False)
    optimizer = build_optimizer(network, recipe.train)
    dtype = compute_dtype(recipe.train, torch.device("cpu"))
    images = noise(CROPS)
    with torch.no_grad():
        frozen = network.backbone.frozen_maps(network.padded(images), None)
    labels = torch.randint(len(CLASSES), images[:, 0, ::2, ::2].shape)

    def step() -> None:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            scores = network.pixel_scores(network.padded(images), frozen, step=2)
        optimizer.zero_grad()
        F.cross_entropy(scores.float(), labels).backward()
        optimizer.step()

    return step


def noise(shape: tuple[int, ...]) -> Tensor:
    return (255 * torch.rand(shape)).to(memory_format=torch.channels_last)


def exported_crf(network: LabelingNetwork) -> onnxruntime.InferenceSession:
    g = Graph()
    g.rename(crf.refine(g, network.crf, "logits", "image"), "scores")
    names = "logits", "image", "scores"
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = as_model(g.finished("crf", inputs, [output]))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def measure() -> list[float]:
    torch.set_num_threads(1)
    steps = [training_step(), training_step("model.context=conv", "model.sweeps=false")]
    times = milliseconds(steps, REPEATS)
    with torch.no_grad():
        network = initial_network(load_recipe("quick", SETTINGS).provisional(), CLASSES).eval()
        frame = noise(FRAME)
        frozen = network.backbone.frozen_maps(network.padded(frame), None)
        logits = network.pixel_scores(network.padded(frame), frozen).contiguous()
        session = exported_crf(network)
        feeds = {"logits": logits.numpy(), "image": frame.contiguous().numpy()}
        passes = [
            lambda: network(frame, frozen=frozen),
            lambda: network(frame),
            lambda: session.run(None, feeds),
            lambda: network.crf(logits, frame),
        ]
        return times + milliseconds(passes, REPEATS // 2)


def rows() -> Iterator[Row]:
    dag, convolutions, head, frame, exported, in_pytorch = in_new_process(measure)
    for what, ours, peer, theirs, limit in [
        ("a step of `quick`", dag, "with convolutions", convolutions, 1.1),
        ("a frame of `quick`, without its backbone", head, "with it", frame, 0.2),
        ("its CRF in onnxruntime", exported, "in PyTorch", in_pytorch, 1),
    ]:
        yield Row(what, f"{ours:.0f} ms", f"{peer}, {theirs:.0f} ms", *at_most(ours / theirs, limit))
