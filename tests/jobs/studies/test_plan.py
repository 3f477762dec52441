from dataclasses import replace

import pytest
import torch
from scenes import CLASSES, make_trainer, stored, write_scenes
from untrained import SMALL_VIT, make_model

from scenelab.jobs.studies.file import BUILT_IN
from scenelab.jobs.studies.plan import load_study, planned_runs, study_title
from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData


@pytest.fixture
def study(tmp_path):
    def load(text, *arguments, encoding="utf-8", **options):
        (tmp_path / "mine.yaml").write_text(text, encoding=encoding)
        return load_study(tmp_path / "mine.yaml", *arguments, **options)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_grid_is_every_cell_with_every_seed(study, encoding):
    grid = "grid:\n  model: {context: [enn, dag8]}\n  loss.k: [2, 3]\n  train.lr: [1e-3]"
    text = f"recipe: demo\n{grid}\nseeds: [4, 5]".replace("\n", "\r\n")
    loaded = study(text, ["train.epochs=1"], encoding=encoding)
    assert loaded.variants == [
        "context=enn, k=2",
        "context=enn, k=3",
        "context=dag8, k=2",
        "context=dag8, k=3",
    ]
    cells = {
        (r.model.context, r.loss.k, r.train.seed, r.train.epochs, r.train.lr)
        for r in (a.recipe for a in loaded.arms)
    }
    assert cells == {(c, k, seed, 1, 0.001) for c in ("enn", "dag8") for k in (2, 3) for seed in (4, 5)}


def test_a_variant_starts_from_the_run_with_its_own_seed(study):
    runs = planned_runs(study("variants: {late: {from: early, loss.k: 3}, early: }\nseeds: [0, 1]"), "t")
    assert [run.variant for run in runs] == ["early", "late"] * 2
    assert [run.recipe.train.init_from for run in runs] == [None, runs[0].name, None, runs[2].name]


def test_editing_a_variant_renames_only_its_run_and_those_that_start_from_it(study):
    text = "variants: {a: {loss.k: %d}, b: {from: a}, c: }"
    before, after = (planned_runs(study(text % k), "t") for k in (3, 4))
    assert [old.name == new.name for old, new in zip(before, after, strict=True)] == [False, False, True]


def test_another_spelling_a_renamed_variant_or_vggs_weights_train_nothing_again(study):
    def names(loaded, existing=()):
        return [run.name for run in planned_runs(loaded, study_title(loaded, "d", "0"), existing)]

    first = names(load_study("paper", ["data.scale=0.50"]))
    assert names(load_study("paper", ["data.scale=.5", "model.weights=vgg.pt"]))[:4] == first[:4]
    assert names(load_study("paper", ["data.scale=0.25"]))[0] != first[0]
    assert names(load_study("paper", ["data.scale=0.5"], seeds=[0, 1]))[: len(first)] == first
    before = names(study("variants: {a: , b: {from: a}}"))
    assert names(study("variants: {x: , y: {from: x}}"), before) == before


def test_set_and_only_can_aim_at_some_variants(study):
    paper = load_study("paper", ["cnn65:data.patches=8", "*-dag?:model.hidden=4"], only=["cnn65-dag8"])
    assert [
        (a.variant, a.recipe.data.patches, a.recipe.model.hidden)
        for a in paper.arms
        if a.variant in paper.chosen
    ] == [
        ("cnn65", 8, 64),
        ("cnn65-dag8", None, 4),
    ]
    grid = study("grid: {loss.k: [2, 3]}", ["k=3:train.epochs=1", "train.init_from=models:/a@champion"])
    assert [(a.recipe.train.epochs, a.recipe.train.init_from) for a in grid.arms] == [
        (24, "models:/a@champion"),
        (1, "models:/a@champion"),
    ]


BUDGETED = """
set: {loss.k: 3}
variants: {a: , b1: {from: a, train.lr: 0.1}, b2: {from: a, train.lr: 0.2}}
budgets:
  small:
    "*": {train: {epochs: 2}}
    b*: {train.epochs: 3, loss.k: 4}
    b2: {from: b1}
"""


def test_a_budget_changes_the_variants_that_match_and_the_command_line_goes_before_it(study):
    def lengths(loaded):
        return [(arm.recipe.train.epochs, arm.recipe.loss.k, arm.start) for arm in loaded.arms]

    whole, small = study(BUDGETED), study(BUDGETED, budget="small")
    assert lengths(whole) == [(24, 3, None), (24, 3, 0), (24, 3, 0)]
    assert lengths(small) == [(2, 3, None), (3, 4, 0), (3, 4, 1)]
    assert lengths(study(BUDGETED, ["b1:train.epochs=5"], budget="small"))[1] == (5, 4, 0)
    assert study_title(whole, "d", "0") != study_title(small, "d", "0")


@pytest.mark.parametrize(
    ("budgets", "message"),
    [
        ("", "no budget 'cpu'.*\n.*leave --budget out"),
        ("budgets: {gpu: }", "choose from gpu"),
        ("budgets: [cpu]", "budgets is no mapping"),
        ("budgets: {cpu: {b*: {loss.k: 3}}}", r"in the budget: no variant is named b\*"),
        ("budgets: {cpu: {train.epochs: 3}}", "put its keys under a pattern"),
        ("budgets: {cpu: {set: {train.epochs: 3}}}", "put its keys under a pattern"),
        ("budgets: {cpu: {*: {train.epochs: 3}}}", r"starts with \* in quotes"),
        ("budgets: {cpu: {a: {from: null}}}", "cannot take a `from` away"),
        ("budgets: {cpu: {a: {train.epoch: 3}}}", r"did you mean train\.epochs"),
        ("budgets: {cpu: {a: {from: b}}}", "no variant 'b'"),
    ],
)
def test_a_wrong_budget_is_explained(study, budgets, message):
    with pytest.raises(InputError, match=message):
        study(f"variants: {{a: }}\n{budgets}", budget="cpu")


@pytest.mark.parametrize("kind", ["grid", "search"])
def test_a_budget_cannot_set_a_key_that_names_the_variants(study, kind):
    with pytest.raises(InputError, match=r"itself varies loss\.k"):
        study(f"{kind}: {{loss.k: [2, 3]}}\nbudgets: {{cpu: {{'*': {{loss.k: 9}}}}}}", budget="cpu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no keys"),
        ("grids: {}", "did you mean grid"),
        ("recipe: demo", "`grid`, `variants` or `search`"),
        ("grid: {model.contxt: [enn]}", "did you mean model.context"),
        ("grid: {model.context: enn}", "no list of values"),
        ("grid: {model.context: [enn, dag9]}", "in the variant context=dag9: model.context cannot be"),
        ("grid: {model.context: [enn, enn]}", "the same name"),
        ("variants: [a, b]", "without dashes"),
        ("variants: {a: {from: b}}", "no variant 'b'"),
        ("variants: {a: {from: b}, b: {from: a}}", "start from each other"),
        ("variants: {a: , b: {loss.k: 2}}", "a and b would train the very same model"),
        ("variants: {a: {recipe: cnn65}, b: {from: a, model.backbone: tiny}}", "another backbone"),
        ("variants: {a: {recipe: gone.yaml}}", "gone.yaml"),
        ("variants: {off: , on: {loss.k: 3}}", "put the name in quotes"),
        (
            "variants: {a: {model.shortcut: false}, b: {from: a, train.freeze: network}}",
            "give it model.shortcut: False too",
        ),
        ("variants: {a: }\nseeds: 3", "list them"),
        ("variants: {a: }\nbaseline: c", "no variant 'c'"),
        ("variants: {a: }\nclaims: {It helps: [a, c]}", "no variant 'c'"),
        ("variants: {a: }\nclaims: {It helps: a}", "does not name two variants"),
        ("variants: {a: }\nclaims: {It helps: [a, a]}", "does not name two variants"),
    ],
)
def test_a_wrong_study_is_explained(study, text, message):
    with pytest.raises(InputError, match=message):
        study(text)


def test_variants_of_default_differ_only_in_what_they_set_and_in_what_follows_from_it(study):
    text = "variants: {a: , b: {model.backbone: resnet50}, c: {from: b, loss.k: 3}}"
    a, b, c = (arm.recipe.defining() for arm in study(text).arms)
    assert {key: (a[key], b[key]) for key in a if a[key] != b[key]} == {
        "model.backbone": ("dinov2-base", "resnet50"),
        "train.freeze": ("encoder", "none"),
        "train.weight_decay": (0.5, 0.01),
        "train.backbone_lr_scale": (0.02, 0.5),
        "train.frozen_blocks": (8, 0),
    }
    assert [key for key in b if b[key] != c[key]] == ["loss.k", "train.init_from"]


def test_a_crf_on_a_frozen_default_follows_its_scale():
    arms = {arm.variant: arm.recipe for arm in load_study("crf", ["none:data.scale=0.5"]).arms}
    assert {recipe.model.backbone for recipe in arms.values()} == {"dinov2-base"}
    assert "data.scale" in arms["on-cells"].open_keys()


@pytest.mark.parametrize(("name", "budget"), [*((name, None) for name in BUILT_IN), ("paper", "cpu")])
def test_every_variant_of_a_built_in_study_trains(name, budget, tmp_path):
    data = TrainingData(
        CLASSES, stored(write_scenes(tmp_path / "s", {"train": 2}), tmp_path / "shards"), None
    )
    settings, trained = ["train.epochs=1", "model.pretrained=false", "train.precision=float32"], []
    settings += ["cnn65:data.patches=2"] if name in ("paper", "joint") else []
    loaded = load_study(name, settings, budget=budget)
    for arm in loaded.arms:
        if arm.recipe.model.backbone.startswith("dinov2-"):  # a smaller transformer is built much sooner
            arm = replace(arm, recipe=arm.recipe.changed({f"model.{k}": v for k, v in SMALL_VIT.items()}))
        recipe = arm.recipe.provisional()
        network = initial_network(recipe, CLASSES, None if arm.start is None else trained[arm.start])
        before = torch.nn.utils.parameters_to_vector(p.contiguous() for p in network.parameters()).detach()
        make_trainer(arm.recipe, data, network).train()
        assert not torch.equal(
            torch.nn.utils.parameters_to_vector(p.contiguous() for p in network.parameters()), before
        )
        trained.append(
            Model(network, make_model().card.model_copy(update={"classes": CLASSES, "recipe": recipe}))
        )
