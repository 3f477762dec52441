import csv
from dataclasses import replace
from pathlib import Path

import pytest
from scenes import CLASSES, write_scenes

from scenelab import api
from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.studies.plan import load_study
from scenelab.pipeline.data import paper_results
from scenelab.pipeline.data.datasets import Dataset, Manifest, Shard
from scenelab.pipeline.data.paper_results import recognise_benchmark


def dataset(classes, **splits):
    shards = {name: [Shard(file="", images=n, height=1, width=1)] for name, n in splits.items()}
    return Dataset(
        "mine", Path(), Manifest(version="", format="", classes=["c"] * classes, palette=[], splits=shards)
    )


def rows(benchmark, study, budget=None):
    return [benchmark.reported(arm.recipe.provisional()) for arm in load_study(study, budget=budget).arms]


def test_the_papers_rows_stand_beside_its_own_networks_on_its_own_test_images():
    camvid = dataset(11, train=367, val=101, test=233)
    assert recognise_benchmark(camvid, "val") is None
    assert recognise_benchmark(dataset(11, train=300, test=233), "test") is None
    benchmark = recognise_benchmark(camvid, "test")
    assert recognise_benchmark(dataset(11, train=701), "test") is None
    assert [row and row[1] for row in rows(benchmark, "paper")] == pytest.approx(
        [0.532, 0.581, 0.663, 0.683, 0.765, 0.781, None, None, None, None]
    )
    assert sorted(filter(None, rows(benchmark, "paper", "cpu"))) == sorted(rows(benchmark, "paper")[:6])
    frozen = load_recipe("vgg-dag8", ["train.freeze=encoder", "loss.pixel_step=8"])
    assert benchmark.reported(frozen.provisional()) == pytest.approx((0.916, 0.781))
    assert not any(rows(benchmark, "context"))
    assert rows(benchmark, "joint")[1] is None
    siftflow = recognise_benchmark(dataset(33, train=2488, test=200), "test")
    assert rows(siftflow, "joint")[1] == pytest.approx((0.801, 0.427))


@pytest.mark.parametrize("recipe", ["cnn65-enn", "cnn65-dag8", "vgg-enn", "vgg-dag8"])
def test_table_4_averages_to_table_1(recipe):
    siftflow = recognise_benchmark(dataset(33, train=2488, test=200), "test")
    settled = load_recipe(recipe).provisional()
    by_class = siftflow.reported_by_class(settled)
    assert len(by_class) == 30
    assert sum(by_class.values()) / 30 == pytest.approx(siftflow.reported(settled)[1], abs=0.002)
    assert not siftflow.reported_by_class(settled.changed({"model.context": "dag4"}))


def test_a_copy_of_a_benchmark_gets_the_papers_size_and_its_table_4(tmp_path, monkeypatch):
    by_class = {CLASSES[0].casefold(): (10, 20, 30, 40)}
    counts = {"classes": 3, "train_images": 2, "test_images": 3}
    known = replace(paper_results.BENCHMARKS[0], **counts, width=64, by_class=by_class)
    monkeypatch.setattr(paper_results, "BENCHMARKS", [known])
    here = {"workspace": tmp_path / "workspace"}
    api.ingest(write_scenes(tmp_path / "mine", {"train": 2, "test": 3}), **here)
    for recipe in ("vgg-enn", "cnn65-dag8"):
        settings = {"train.epochs": 1, "model.pretrained": False}
        api.train("mine", recipe, recipe=recipe, settings=settings, **here)
    assert api.load_model("vgg-enn", **here).card.recipe.data.scale == 2

    page = Path(api.compare(["vgg-enn", "cnn65-dag8"], keep_seen=True, **here).page)
    *_, ours, papers = csv.DictReader(page.with_name("per-class.csv").open(encoding="utf-8"))
    assert (ours["variant"], papers["variant"]) == ("cnn65-dag8", "paper: cnn65-dag8")
    assert (float(papers[CLASSES[0]]), float(papers["class"])) == pytest.approx((0.2, 0.482))
    assert papers[CLASSES[1]] == ""
