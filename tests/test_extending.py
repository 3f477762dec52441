"""The user's own parts, from the manual's page on them."""

import pickle
import runpy
import shlex
import shutil
import sys

import pytest
import torch
from manual import write_examples
from PIL import Image
from scenes import TINY, interrupt, scenes_to_train_on, trainer_for
from typer.main import get_command
from untrained import make_levels, make_photo

from scenelab import api
from scenelab.jobs.cli import app
from scenelab.jobs.recipes import load_recipe, recipe_yaml
from scenelab.jobs.submit.bundle import pack
from scenelab.models import parts, user_code
from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.deploy.serve.stage import Follower
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.initialization import initial_network

IDEA = ["model.context=idea:Strips", "loss.term=idea:Focal", "data.augmentation=idea:Noise"]
MORE = """
from torch import nn
from subprocess import run

class Pixels(nn.Conv2d):
    def __init__(self, in_channels, classes=5, stride=1):
        super().__init__(in_channels, classes, stride, stride)

class HalfVoid(nn.Module):
    def forward(self, images, labels):
        labels[:, ::2] = -1
        return images, labels

class Broken(nn.Module):
    def forward(self, *inputs):
        return 1 / 0

class Auxiliary(nn.Conv2d):
    def __init__(self, classes):
        super().__init__(3, classes, 1)

    def forward(self, images):
        return (super().forward(images), images) if self.training else super().forward(images)

class Downloading(nn.Conv2d):
    def __init__(self, channels, outputs, pretrained=True):
        super().__init__(channels, outputs, 1)
        self.pretrained = pretrained
"""


def forget_modules():
    """As in a new process."""
    for name in user_code._IMPORTER.files:
        sys.modules.pop(name, None)
    user_code._IMPORTER.files.clear()
    parts._allowed.clear()
    if user_code._IMPORTER in sys.meta_path:
        sys.meta_path.remove(user_code._IMPORTER)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_examples(tmp_path))
    monkeypatch.delenv(parts.VARIABLE, raising=False)
    (tmp_path / "more.py").write_text(MORE)
    yield tmp_path
    forget_modules()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return scenes_to_train_on(tmp_path_factory.mktemp("data"), 4)


@pytest.fixture(scope="module")
def place(workspace, dataset):
    return {"workspace": workspace.root, "progress": False}


@pytest.fixture(scope="module")
def own_run(place, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(write_examples(tmp_path_factory.mktemp("own")))
        result = api.train("scenes", "own", recipe="demo", settings=[*TINY, *IDEA], **place)
    forget_modules()
    return result


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def network_of(*settings):
    return initial_network(load_recipe("demo", settings).provisional(), ["a", "b", "c"])


def losses(data, *settings):
    return [epoch.loss for epoch in trainer_for("demo", data, *TINY, *settings).train()]


def test_the_layers_learn_in_a_plain_loop(capsys):
    network = runpy.run_path("layers.py")["network"]
    assert capsys.readouterr().out == "Accuracy: 100%\n"
    for layer in (network.context, network.sweeps, network.crf):
        assert any(parameter.grad is not None and parameter.grad.any() for parameter in layer.parameters())


def test_the_study_of_the_manual_has_an_idea_and_its_baseline_for_each_seed(folder, monkeypatch, place):
    monkeypatch.chdir(folder.parent)
    runs = api.plan_study(folder / "idea.yaml", "scenes", **place).runs
    assert [run.variant for run in runs] == ["dag-rnn", "idea"] * 3
    edit(folder / "idea.py", "relu", "tanh")
    again = api.plan_study(folder / "idea.yaml", "scenes", **place).runs
    assert [old.name == new.name for old, new in zip(runs, again, strict=True)] == [True, False] * 3


def test_a_study_refuses_two_modules_of_one_name(folder, place):
    for name in ("one", "two"):
        (folder / name).mkdir()
        (folder / name / "net.py").write_text(f"name = {name!r}")
        (folder / name / "own.yaml").write_text("model: {context: net:Layer}")
    (folder / "both.yaml").write_text("variants: {a: {recipe: one/own.yaml}, b: {recipe: two/own.yaml}}")
    with pytest.raises(InputError, match="different modules of the same name"):
        api.plan_study("both.yaml", "scenes", **place)


def test_built_in_parts_train_the_same_under_their_paths(data):
    own = [
        "model.context=scenelab.models:DagRnn",
        "loss.term=torch.nn:CrossEntropyLoss",
        "loss.cross_entropy=0",
    ]
    assert losses(data, *own) == pytest.approx(losses(data), rel=1e-4)


def test_a_term_counts_by_its_weight(data):
    settings = ["train.epochs=1", "loss.term=torch.nn:CrossEntropyLoss", "loss.term_weight=2"]
    assert losses(data, *settings)[0] == pytest.approx(3 * losses(data, "train.epochs=1")[0])


def test_the_loss_is_a_mean_over_the_pixels_that_the_augmentation_leaves(data):
    halved = losses(data, "train.epochs=1", "data.augmentation=more:HalfVoid")
    whole = losses(data, "train.epochs=1")
    assert halved != whole
    assert halved == pytest.approx(whole, rel=0.1)


def test_a_resumed_training_ends_in_the_same_weights(data):
    settings = [*TINY, *IDEA, "execution.checkpoint_minutes=0"]
    unbroken, broken = (trainer_for("demo", data, *settings) for _ in range(2))
    unbroken.train()
    interrupt(broken, 2)
    resumed = trainer_for("demo", data, *settings, checkpoints=broken.checkpoints)
    resumed.train()
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0)


def test_the_backbone_sees_an_augmentation_even_if_it_is_frozen():
    assert load_recipe("quick").can_store_features()
    assert not load_recipe("quick", ["data.augmentation=idea:Noise"]).can_store_features()


def test_a_pickle_for_a_worker_needs_no_files(folder):
    (folder / "outer.py").write_text("from idea import Strips\nclass Outer(Strips): pass")
    sent = pickle.dumps(parts.with_parts(network_of("model.context=outer:Outer")))
    forget_modules()
    for file in folder.glob("*.py"):
        file.unlink()
    assert type(pickle.loads(sent).context).__mro__[1].__name__ == "Strips"


def test_submit_sends_the_modules_of_the_recipe_and_of_the_variable(folder, monkeypatch):
    monkeypatch.setenv(parts.VARIABLE, str(folder / "more.py"))
    bundle = pack(get_command(app), shlex.split("train --data d --name n --set loss.term=idea:Focal"))
    assert bundle.environment[parts.VARIABLE] == "idea,more"
    sent = {name: text for name, text in bundle.files.items() if name.startswith("sent/")}
    assert sent == {f"sent/parts/{name}": (folder / name).read_bytes() for name in ("idea.py", "more.py")}


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize("bands", [3, 5])
def test_a_whole_network_takes_all_bands_at_any_size_under_a_crf(stride, bands):
    own = ["model.network=more:Pixels", f"model.network_args.stride={stride}"]
    config = load_recipe("default", own).model
    network = LabelingNetwork(config, 4, make_levels(bands).bands if bands > 3 else None)
    assert network(torch.rand(1, bands, 21, 37)).shape == (1, 4, 21, 37)
    assert network.backbone.layers.in_channels == bands
    assert {name.partition(".")[0] for name in network.state_dict()} <= {
        *("backbone", "deconvolution", "crf", "mean", "std")
    }


@pytest.mark.parametrize("upsampling", ["deconvolution", "skips", "guided"])
def test_a_backbone_suits_every_upsampling(upsampling):
    own = ["model.backbone=more:Pixels", "model.backbone_args.stride=8", "model.detail_backbone=light"]
    network = network_of(*own, f"model.upsampling={upsampling}")
    assert network(torch.rand(1, 3, 21, 37)).shape == (1, 3, 21, 37)


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_context_layer_is_told_whether_to_download(pretrained):
    network = network_of("model.context=more:Downloading", f"model.pretrained={pretrained}")
    assert network.context.pretrained is pretrained


def test_a_backbone_that_its_module_registers_with_timm(folder):
    (folder / "nets.py").write_text(
        "import timm\n@timm.models.register_model\n"
        "def my_net(pretrained=False, **options):\n"
        "    return timm.models.model_entrypoint('test_resnet')(False, **options)"
    )
    assert network_of("model.backbone=nets:my_net", "model.pretrained=false").backbone.fine


def test_the_unet_of_the_manual_trains_and_loads(place, monkeypatch, recwarn):
    short = ["model.pretrained=false", "train.epochs=1", "train.crf_epochs=1"]
    result = api.train("scenes", "unet", recipe="unet.yaml", settings=short, **place)
    assert len(result.losses) in (1, 2)  # a CRF that does not help is dropped
    assert not [each.message for each in recwarn if "type hints" in str(each.message)]  # MLflow's advice
    forget_modules()
    monkeypatch.setenv(parts.VARIABLE, "segmentation_models_pytorch")
    assert api.load_model(result.model).predict(make_photo(20, 30)).shape == (20, 30)


def test_arguments_follow_their_part(folder):
    (folder / "own.yaml").write_text("model: {context: idea:Strips, context_args: {width: 4, rate: 1e-3}}")
    recipe = load_recipe("own.yaml", ["model.context_args.width=5"])
    assert recipe.model.context_args == {"width": 5, "rate": 0.001}
    assert load_recipe("own.yaml", ["model.context=dag8"]) == load_recipe("resnet18")
    (folder / "printed.yaml").write_text(recipe_yaml(recipe))
    assert load_recipe("printed.yaml") == recipe


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.context=nowhere:Layer", "put nowhere.py in"),
        ("model.context=__main__:Layer", "a file of its own"),
        ("model.context=idea:Missing", "no subclass of torch.nn.Module that is named Missing"),
        ("model.context=more:run", "no subclass of torch.nn.Module that is named run"),
        ("model.context=idea:Strips model.context_args.widht=3", "unexpected keyword argument 'widht'"),
        ("model.context_args.width=3", "only for a context that is written as module:Class"),
        ("model.context=torch.nn:Identity", r"\[1, 3, 8, 12\] is needed"),
        ("model.context=more:Broken", r"more.py, line 16 \(ZeroDivisionError"),
        ("model.backbone=more:Pixels", "divide both sides by one of 2"),
        ("model.network=more:Pixels model.network_args.classes=7", "7 scores .* 3 classes"),
        ("model.network=more:Auxiliary", "just that, in training too"),
        ("model.network=more:Pixels train.freeze=encoder", "no attribute `encoder`"),
        ("loss.term=more:Broken", "computing the loss failed in .*more.py, line 16"),
        ("loss.term=torch.nn:PReLU", "it has parameters"),
        ("loss.term=torch.nn:CrossEntropyLoss loss.term_args.reduction=none", "must return one number"),
        ("loss.cross_entropy=0", "the loss needs"),
        ("data.augmentation=torch.nn:CrossEntropyLoss", "must return images"),
        ("data.augmentation=idea:Noise train.teacher=first", "may move pixels"),
    ],
)
def test_a_wrong_part_is_explained(data, settings, message):
    with pytest.raises(InputError, match=message):
        losses(data, *settings.split())


@pytest.fixture
def trap(own_run, folder, monkeypatch):
    """Returns the file that an import of `idea` leaves. That module and `other` are on Python's path."""
    (folder / "other.py").write_text("open('imported', 'w').close()")
    edit(folder / "idea.py", "# idea.py", "open('imported', 'w').close()")
    monkeypatch.syspath_prepend(folder)
    yield folder / "imported"
    sys.modules.pop("idea", None)


def starting(key):
    return lambda place: api.train("scenes", "next", recipe="demo", settings={key: "own"}, **place)


USES = {
    "load_model": lambda place: api.load_model("own", workspace=place["workspace"]),
    "evaluate": lambda place: api.evaluate("own", "scenes", **place),
    "export": lambda place: api.export("own", "own.onnx", **place),
    "promote": lambda place: api.promote("own", "ideas", **place),
    "predict": lambda place: api.predict("own", "photo.png", "labels", **place),
    "serve": lambda place: Follower(Workspace.at(place["workspace"]), "own"),
    "resume": lambda place: api.train("scenes", "own", **place),
    "distill": lambda place: api.distill("own", "scenes", "own", **place),
    "init_from": starting("train.init_from"),
    "teacher": starting("train.teacher"),
}


@pytest.mark.parametrize("use", USES)
def test_a_stored_model_or_run_imports_nothing(trap, place, use):
    Image.new("RGB", (8, 8)).save("photo.png")
    with pytest.raises(InputError, match="set SCENELAB_PARTS=idea"):
        USES[use](place)
    assert not trap.exists()


@pytest.mark.parametrize("key", ["network", "backbone", "context"])
@pytest.mark.parametrize("module", ["other", "idea.other"])
def test_a_card_that_names_another_module_imports_nothing(own_run, trap, folder, monkeypatch, key, module):
    model = shutil.copytree(own_run.model, folder / "model")
    card = ModelCard.read(model / CARD_FILE)
    card.recipe = card.recipe.changed({"model.context": "none", f"model.{key}": f"{module}:Strips"})
    card.write(model / CARD_FILE)
    monkeypatch.setenv(parts.VARIABLE, "idea")
    with pytest.raises(InputError, match=f"needs the module {module},"):
        Model.load(model)
    assert not trap.exists()


@pytest.mark.parametrize("way", ["name", "file", "recipe", "entry point"])
def test_a_model_loads_once_its_module_is_allowed(own_run, trap, folder, monkeypatch, way):
    if way == "recipe":
        load_recipe("demo", ["loss.term=idea:Focal"])
    elif way == "entry point":
        (folder / "idea-1.dist-info").mkdir()
        (folder / "idea-1.dist-info/METADATA").write_text("Name: idea\nVersion: 1")
        (folder / "idea-1.dist-info/entry_points.txt").write_text("[scenelab.parts]\nstrips = idea:Strips")
    else:
        monkeypatch.setenv(parts.VARIABLE, "idea" if way == "name" else f"{folder}/idea.py")
    assert type(Model.load(own_run.model).network.context).__name__ == "Strips"
    assert trap.exists()


@pytest.mark.parametrize("change", [("cells.mean", "cells.amax"), ("width=32", "width=8")])
def test_a_model_is_refused_only_if_an_edit_changes_its_network(own_run, folder, monkeypatch, change):
    monkeypatch.setenv(parts.VARIABLE, "idea")
    edit(folder / "idea.py", "gamma=2.0", "gamma=3.0")
    Model.load(own_run.model)
    forget_modules()
    edit(folder / "idea.py", *change)
    with pytest.raises(InputError, match="idea:Strips has changed"):
        Model.load(own_run.model)


def test_after_an_edit_a_run_resumes_only_by_its_name(own_run, folder, place, monkeypatch, caplog):
    edit(folder / "idea.py", "gamma=2.0", "gamma=3.0")
    with pytest.raises(InputError, match=r"loss\.code was"):
        api.train("scenes", "own", recipe="demo", settings=[*TINY, *IDEA], **place)
    assert api.train("scenes", "own", **place).losses == own_run.losses
    assert "has changed since this run began" in caplog.text
