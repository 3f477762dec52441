"""A step of `default` on stored features, as a GPU makes it.

The device `meta` takes a GPU's path through the code. It has no values, so reading one raises an error.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from scenes import CLASSES, make_trainer, scenes_to_train_on, trainer_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.features.store import FeatureStore, training_views
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train import distributed, held_features
from scenelab.pipeline.train.autoconfig.measures import Footprint
from scenelab.pipeline.train.initialization import initial_network

SMALL = [
    "model={backbone: test_vit, any_size: true, pretrained: false, crf: none}",
    "data={scale: 3, crop: 32, views: 2, splice: 1}",
    "train={frozen_features: stored, freeze: encoder, precision: float32, batch_size: 4, epochs: 1}",
]
CRF_PHASE = {"model.crf": "discrete", "train.freeze": "network", "train.init_from": "first"}


class Counted(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        inputs = [each for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        if not operator.is_view and any(
            getattr(each, "is_meta", False) for each in tree_leaves(result) + inputs
        ):
            self.counts["launches"] += 1
            is_copy = operator.overloadpacket.__name__ in ("_to_copy", "copy_")
            sent = [each for each in inputs if each.is_cpu and (each.ndim or is_copy)]
            if operator.namespace == "scenelab":  # its kernels keep the CRF's offsets on the device
                return result
            self.counts["sent bytes"] += sum(each.nbytes for each in sent)
            self.counts["waits"] += bool(sent) and not (kwargs or {}).get("non_blocking")
        return result


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, recipe = tmp_path_factory.mktemp("stored"), load_recipe("default", SMALL).provisional()
    data, network = scenes_to_train_on(folder, 4), initial_network(recipe, CLASSES)
    store = FeatureStore.of(folder / "features", network, recipe, torch.float32)
    context = Context(Workspace.at(folder), Resources(device="cpu"))
    embed(context, context.executor(), store, network, data.train, training_views(recipe.data))
    return replace(data, features=store)


@pytest.fixture(autouse=True)
def ample_memory(monkeypatch):
    monkeypatch.setattr(held_features, "memory_limit", lambda: 10e9)


def step_counts(data, monkeypatch, is_held=True, changes=None):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which `meta` lacks
    recipe = load_recipe("default", SMALL).changed(changes or {})
    network = initial_network(recipe.provisional(), CLASSES)
    trainer = make_trainer(recipe, data, network, device="meta", footprint=Footprint() if is_held else None)
    trainer.hold_features(epochs=100)
    share = next(trainer.loader.shares(0, 0))
    for mode in (nullcontext(), Counted()):  # the first step also makes the optimiser's state
        torch.manual_seed(0)
        with mode:
            trainer.train_step(share.examples, 1e-3, share.previous)
    return mode.counts


@pytest.mark.parametrize(("changes", "launches"), [({}, 950), (CRF_PHASE, 1170)])
def test_a_step_has_few_launches_and_never_waits(data, monkeypatch, changes, launches):
    counts = step_counts(data, monkeypatch, changes=changes)
    assert (counts["waits"], counts["launches"]) == (0, pytest.approx(launches, rel=0.05))


def test_nor_does_it_wait_for_what_workers_share(data, monkeypatch):
    sums = []
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setattr(dist, "all_reduce", sums.append)
    monkeypatch.setattr("scenelab.pipeline.train.trainer.DistributedDataParallel", lambda module, **_: module)
    counts = step_counts(data, monkeypatch)
    assert (counts["waits"], counts["launches"]) == (0, pytest.approx(1293, rel=0.05))
    assert len(sums) / 2 == 2 * 11 + 3  # batch normalisations both ways; the pixels, the IoU and the loss


def test_ddp_asks_only_once_which_parameters_are_unused(data, monkeypatch):
    """Its answer is a tensor of integers, which it would copy from the GPU."""

    class Copies(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.count += operator is torch.ops.aten.copy_.default and args[0].dtype == torch.int32
            return operator(*args, **kwargs or {})

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    dist.init_process_group("gloo", store=dist.HashStore(), world_size=1, rank=0)
    try:
        unused = "model={upsampling: skips, finest: 2, detail_backbone: plain}", "loss.on_cells=true"
        trainer = trainer_for("demo", replace(data, features=None), *unused)
        steps = [Copies() for _ in range(4)]
        for mode in steps:
            with mode:
                trainer.train_step(list(trainer.loader.load([0])), 1e-3)
    finally:
        dist.destroy_process_group()
    assert trainer.network.deconvolution.weight.grad is None
    assert steps[0].count > steps[-1].count == 0


def test_features_that_the_device_holds_are_not_sent_again(data, monkeypatch):
    held, sent = (step_counts(data, monkeypatch, is_held)["sent bytes"] for is_held in (True, False))
    crops, depths, tokens, channels = 4, 2, 2 * 2 + 1, 64
    assert sent - held == crops * depths * tokens * channels * 2


def test_crops_that_are_cut_on_the_device_train_the_same_weights(data):
    recipe = load_recipe("default", SMALL)
    held, streamed = (make_trainer(recipe, data, footprint=footprint) for footprint in (Footprint(), None))
    held.hold_features(epochs=100)
    assert [epoch.loss for epoch in held.train()] == [epoch.loss for epoch in streamed.train()]
    assert held.held_maps
    torch.testing.assert_close(held.network.state_dict(), streamed.network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("footprint", "epochs"), [(Footprint(), 5), (Footprint(7e9), 100), (Footprint(0, 7e9 / 4 / 32**2), 100)]
)
def test_they_are_not_held_for_a_short_training_or_in_memory_that_a_step_needs(data, footprint, epochs):
    trainer = make_trainer(load_recipe("default", SMALL), data, footprint=footprint)
    trainer.hold_features(epochs)
    assert trainer.held_maps is None
    assert next(trainer.loader.load([0])).features
