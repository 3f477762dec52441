import csv
import getpass
import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from scenes import write_scenes
from services import scenelab, start_scenelab, wait_until

from scenelab import api
from scenelab.jobs.studies import runner
from scenelab.jobs.studies.ablate import ablate, list_runs
from scenelab.jobs.studies.plan import load_study
from scenelab.jobs.studies.pooling import mean_difference
from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.evaluate.compare import Entry, Lineup, compare_models, write_comparison
from scenelab.pipeline.recipe import Choice
from scenelab.pipeline.scores.significance import Difference
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

GRID = """
recipe: demo
set: {train.epochs: 5, train.batch_size: 9, train.validate_every: 5, model.hidden: 8}
grid: {model.context: [enn, dag8]}
"""


@pytest.fixture(scope="module")
def grid(workspace, dataset, tmp_path_factory):
    (path := tmp_path_factory.mktemp("study") / "grid.yaml").write_text(GRID)
    study = load_study(path)
    return SimpleNamespace(study=study, result=ablate(Context(workspace), study, dataset).model_dump())


def tracked(workspace, study="grid"):
    client = connect(workspace)
    runs = client.search_runs([client.get_experiment_by_name("scenelab").experiment_id])
    return {run.info.run_id: run for run in runs if run.info.run_name.startswith(f"{study}-")}


@pytest.mark.slow
def test_a_study_that_is_killed_halfway_finishes_on_the_next_call(workspace, dataset, ray_address, tmp_path):
    (tmp_path / "killed.yaml").write_text(GRID)
    command = ["ablate", "killed.yaml", "--data", "scenes", "--workspace", workspace.root, "--json"]
    with start_scenelab(*command, cwd=tmp_path, RAY_ADDRESS=ray_address) as driver:
        wait_until(lambda: any(workspace.root.glob("runs/killed-*/checkpoints/*")), process=driver)
        driver.kill()
    runs = list_runs(workspace, load_study(tmp_path / "killed.yaml"), dataset)
    assert "finished" not in [run.state for run in runs]
    done = scenelab(*command, cwd=tmp_path, RAY_ADDRESS=ray_address)
    assert done.returncode == 0, done.stderr
    assert [variant["status"] for variant in json.loads(done.stdout)["variants"]] == ["finished"] * 2
    assert [run.info.status for run in tracked(workspace, "killed").values()] == ["FINISHED"] * 3


def test_a_grid_is_one_parent_and_two_children(workspace, dataset, grid):
    runs = tracked(workspace)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 3
    assert {run.data.tags["mlflow.user"] for run in runs.values()} == {getpass.getuser()}
    assert {run.data.tags["mlflow.source.name"] for run in runs.values()} == {sys.argv[0]}
    shown = runs.pop(parent := grid.result["mlflow_run_id"]).data
    assert (shown.params["study"], shown.params["dataset"]) == ("grid", "scenes")
    for variant in grid.result["variants"]:
        (child,) = (run.data for run in runs.values() if run.data.tags["scenelab.variant"] == variant["name"])
        assert (child.tags["mlflow.parentRunId"], child.params["dataset_version"]) == (
            parent,
            dataset.manifest.version,
        )
        assert child.metrics["test/mean_iou"] == pytest.approx(variant["mean_iou"])
        assert shown.metrics[f"test/mean_iou/{variant['name'].replace('=', '_')}"] == variant["mean_iou"]
        assert f" {variant['name']} " in shown.tags["mlflow.note.content"]
        assert child.tags["scenelab.code"].startswith(f"{version('scenelab')}+")


def test_the_progress_does_not_fall_back_while_the_evaluation_stores_features(workspace, dataset, tmp_path):
    stored = "train.freeze: backbone, train.frozen_features: stored, data.val_split: null"
    (tmp_path / "stored.yaml").write_text(GRID.replace("train.epochs: 5", f"train.epochs: 1, {stored}"))
    reports = []
    context = Context(workspace, progress=lambda *report: reports.append(report))
    ablate(context, load_study(tmp_path / "stored.yaml", only=["*enn"]), dataset)
    steps = [(done, detail) for stage, done, _, detail in reports if stage == "Study"]
    assert any("storing features" in detail for done, detail in steps if done)
    assert [done for done, _ in steps] == sorted(done for done, _ in steps)


def test_a_study_on_two_data_sets_compares_on_each_and_pools_the_differences(workspace, dataset, tmp_path):
    (tmp_path / "two.yaml").write_text(GRID)
    api.ingest(
        write_scenes(tmp_path / "other", {"train": 9, "test": 5}, seed=7), "other", workspace=workspace.root
    )
    result = api.ablate(tmp_path / "two.yaml", ["scenes", "other"], workspace=workspace.root).model_dump()
    assert [study["dataset"].partition("@")[0] for study in result["studies"]] == ["scenes", "other"]
    assert len({study["mlflow_run_id"] for study in result["studies"]}) == 2
    each = [study["variants"][1]["difference"]["mean_iou"] for study in result["studies"]]
    (pooled,) = (by_metric["mean_iou"] for by_metric in result["pooled"].values())
    assert pooled["mean"] == pytest.approx((each[0]["mean"] + each[1]["mean"]) / 2)
    assert 0 < pooled["high"] - pooled["low"] <= sum(one["high"] - one["low"] for one in each) / 2


def test_four_like_data_sets_halve_the_interval():
    pooled = mean_difference([Difference(mean=mean, low=mean - 2, high=mean + 4) for mean in (0, 1, 2, 5)])
    assert pooled == Difference(mean=2, low=1, high=4)


def test_a_study_that_would_flatter_only_some_variants_is_refused(workspace, dataset, tmp_path):
    (path := tmp_path / "unfair.yaml").write_text(
        "recipe: demo\ngrid: {data.train_splits: [[train], [train, val]]}"
    )
    with pytest.raises(InputError, match="only some variants train on val"):
        list_runs(workspace, load_study(path), dataset, "val")
    assert len(list_runs(workspace, load_study(path), dataset, "val", keep_seen=True)) == 2


@pytest.fixture
def unequal_choices(workspace, grid):
    """As if the two runs had chosen their scale, their rate and their validations, and one its fineness."""
    paths = [RunFolder(workspace.run(variant["runs"][0])).record for variant in grid.result["variants"]]
    records = [RunRecord.read(path) for path in paths]
    for number, (path, record) in enumerate(zip(paths, records, strict=True), 1):
        values = {"data.scale": number, "train.lr": 0.1, "train.validate_every": number}
        values |= {"data.fineness": 2} if number == 2 else {}
        choices = {key: Choice(value=value, reason="") for key, value in values.items()}
        record.model_copy(update={"choices": choices}).write(path)
    yield
    for path, record in zip(paths, records, strict=True):
        record.write(path)


def test_another_call_adds_no_run_gives_the_same_tables_and_names_unequal_choices(
    workspace, dataset, grid, unequal_choices, caplog
):
    folder = Path(grid.result["page"]).parent
    runs, tables = set(tracked(workspace)), {p.name: p.read_bytes() for p in folder.glob("*.[cmt][sde]*")}
    assert ablate(Context(workspace), grid.study, dataset).model_dump() == grid.result
    assert (set(tracked(workspace)), len(tables)) == (runs, 9)
    assert tables == {name: (folder / name).read_bytes() for name in tables}
    assert [message for message in caplog.messages if "also differ" in message] == [
        "The runs also differ in data.fineness, which is unset for context=enn; 2 for context=dag8",
        "The runs also differ in data.scale, which is 1 for context=enn; 2 for context=dag8",
    ]


def test_a_claim_is_a_difference_between_two_variants_and_waits_for_both(workspace, dataset, grid):
    first, second = (variant["runs"] for variant in grid.result["variants"])
    entries = [Entry("enn", first), Entry("dag", second), Entry("lost", [], "failed", "it broke")]
    claims = {"<b>ENN wins": ("enn", "dag"), "DAG wins": ("dag", "enn"), "unknown": ("lost", "enn")}
    output = workspace.root / "comparisons/claims"
    result = write_comparison(
        Context(workspace), Lineup("T", entries, "enn", claims), dataset, "test", output
    )
    backward, forward = result.claims.values()
    assert forward["mean_iou"] == result.variants[1].difference["mean_iou"]
    assert backward["mean_iou"].high == pytest.approx(-forward["mean_iou"].low)
    _, enn, dag = csv.DictReader((output / "per-class.csv").open())
    for kind in ("frequent", "rare"):
        assert forward[f"{kind}_accuracy"].mean == pytest.approx(
            float(dag[kind]) - float(enn[kind]), abs=2e-4
        )
    page = Path(result.page).read_text()
    assert "&lt;b&gt;ENN wins: enn against dag" in page
    assert "DAG wins" in str(result)
    assert "unknown" not in (output / "claims.md").read_text()
    assert (output / "frequencies.pdf").read_bytes().startswith(b"%PDF")


def test_compare_gives_the_studys_figures_for_its_runs(workspace, grid):
    compared = compare_models(Context(workspace), [variant["runs"][0] for variant in grid.result["variants"]])
    for ours, theirs in zip(compared.model_dump()["variants"], grid.result["variants"], strict=True):
        assert ours | {"name": theirs["name"]} == theirs


@pytest.fixture(scope="module")
def awkward(workspace, dataset, grid, tmp_path_factory):
    first, second = (variant["runs"][0] for variant in grid.result["variants"])
    entries = [
        Entry("lost", [], "failed", "<script>it broke"),
        Entry("a_b & 5% $x^2$ <i> η≥λΔ", [first, second]),
        Entry("=cmd", [second]),
    ]
    output = workspace.root / "comparisons/awkward"
    return write_comparison(Context(workspace), Lineup("T", entries, "lost"), dataset, "test", output)


def test_seeds_are_averaged_a_failure_is_shown_and_names_stay_text(grid, awkward):
    scores = [variant["mean_iou"] for variant in grid.result["variants"]]
    lost, both, one = awkward.variants
    assert (lost.mean_iou, awkward.baseline) == (None, both.name)
    assert (both.mean_iou, both.spread["mean_iou"]) == pytest.approx(
        (sum(scores) / 2, abs(scores[0] - scores[1]) / 2**0.5)
    )
    assert one.difference["mean_iou"].mean == pytest.approx(one.mean_iou - both.mean_iou)
    page = Path(awkward.page).read_text()
    assert "lost (failed)" in page
    assert "Shuai" not in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<b>"))
    rows = list(csv.DictReader(Path(awkward.page).with_name("summary.csv").open()))
    assert [(row["variant"], row["status"]) for row in rows][::2] == [
        ("lost", "failed"),
        ("'=cmd", "finished"),
    ]


def test_the_boundary_iou_is_the_evaluations_and_is_blank_for_an_earlier_release(workspace, dataset, awkward):
    _, both, one = awkward.variants
    (folder,) = (workspace.root / "evaluations" / one.runs[0]).glob("*-test")
    *_, means, _ = csv.DictReader((folder / "per-class.csv").open())
    assert one.boundary_iou == pytest.approx(float(means["boundary IoU"]), abs=1e-4)
    assert one.difference["boundary_iou"].mean == pytest.approx(one.boundary_iou - both.boundary_iou)

    stored = (path := folder / "per-image-confusion.json").read_text()
    path.write_text(
        json.dumps(
            {key: value for key, value in json.loads(stored).items() if key not in ("at_borders", "checksum")}
        )
    )
    try:
        earlier = compare_models(Context(workspace), both.runs, dataset).variants[1]
    finally:
        path.write_text(stored)
    assert (earlier.boundary_iou, earlier.mean_iou) == (None, one.mean_iou)
    assert "boundary_iou" not in earlier.difference


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(awkward, tmp_path):
    folder = shutil.copytree(Path(awkward.page).parent, tmp_path / "tables")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "tables.tex"], cwd=folder, capture_output=True, text=True
    )
    assert "(3 pages" in done.stdout


def test_a_failed_variant_takes_only_its_dependants_with_it(workspace, dataset, grid, tmp_path):
    """The variant that works is the grid's own, so only the failing ones start."""
    base = GRID.partition("grid:")[0]
    wrong = "{model.backbone: cnn65, train.init_from: %s}" % grid.result["variants"][0]["runs"][0]  # noqa: UP031
    variants = (
        f"context=enn: {{model.context: enn}}, wrong: {wrong}, after: {{from: wrong, model.backbone: cnn65}}"
    )
    (tmp_path / "grid.yaml").write_text(f"{base}variants: {{{variants}}}")
    result = ablate(Context(workspace), load_study(tmp_path / "grid.yaml"), dataset)
    assert [variant.status for variant in result.variants] == ["finished", "failed", "failed"]
    assert "its backbone is tiny" in result.variants[1].cause
    assert result.mlflow_run_id == grid.result["mlflow_run_id"]


@pytest.mark.parametrize("engine_in_task", ["auto", pytest.param("ray", marks=pytest.mark.slow)])
def test_ray_trains_variants_side_by_side_to_the_same_figures(
    workspace, dataset, grid, ray_address, tmp_path, monkeypatch, engine_in_task
):
    """A variant trains in its task, or with the engine `ray` drives Ray Train from there. One fails."""
    monkeypatch.setattr(runner, "SMALL_STUDY", 0)
    monkeypatch.setattr(runner, "train_and_evaluate", None)  # in this process only
    name = f"spread-{engine_in_task}"
    variants = {
        "enn": {"model.context": "enn"},
        "dag8": {"execution.engine": engine_in_task},
        "wrong": {"model.backbone": "cnn65", "train.init_from": grid.result["variants"][0]["runs"][0]},
        "after": {"from": "wrong", "model.backbone": "cnn65"},
    }
    (tmp_path / f"{name}.yaml").write_text(f"{GRID.partition('grid:')[0]}variants: {json.dumps(variants)}")
    result = ablate(Context(workspace), load_study(tmp_path / f"{name}.yaml"), dataset)
    assert [variant.status for variant in result.variants] == ["finished", "finished", "failed", "failed"]
    assert "its backbone is tiny" in result.variants[2].cause
    expected = [variant["mean_iou"] for variant in grid.result["variants"]]
    assert [variant.mean_iou for variant in result.variants[:2]] == pytest.approx(expected, abs=0.005)
    parents = [run.data.tags.get("mlflow.parentRunId") for run in tracked(workspace, name).values()]
    assert parents.count(result.mlflow_run_id) == 2
    assert {run.data.tags["mlflow.source.name"] for run in tracked(workspace, name).values()} == {sys.argv[0]}
