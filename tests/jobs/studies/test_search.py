import pytest

from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.studies import runner
from scenelab.jobs.studies.ablate import ablate, list_runs
from scenelab.jobs.studies.plan import load_study
from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.stage import Paused, TrainOptions, train

SHORT = {"train.epochs": 3, "train.batch_size": 3, "model.hidden": 8, "model.context": "enn"}


def search(folder, text, name="tuned", **options):
    (folder / f"{name}.yaml").write_text(f"recipe: demo\nset: {SHORT}\n{text}")
    return load_study(folder / f"{name}.yaml", **options)


def test_sixteen_trials_cover_each_range_evenly_and_more_begin_with_them(tmp_path):
    text = """search:
      train.lr: {min: 1e-5, max: 1e-1, log: true}
      data.splice: {min: 0, max: 1}
      model: {hidden: {min: 1, max: 4}, context: [enn, dag8]}"""
    tried = list(search(tmp_path, text).searched.values())
    rates, splices, sizes, contexts = map(sorted, zip(*(each.values() for each in tried), strict=True))
    assert [sum(rate < limit for rate in rates) for limit in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)] == [
        0,
        4,
        8,
        12,
        16,
    ]
    assert [int(16 * splice) for splice in splices] == list(range(16))
    assert (sizes, contexts) == (sorted([1, 2, 3, 4] * 4), ["dag8"] * 8 + ["enn"] * 8)
    assert list(search(tmp_path, f"{text}\ntrials: 21").searched.values())[:16] == tried


def test_a_range_gives_fractions_by_the_keys_type_and_for_a_parts_argument_as_it_is_written(tmp_path):
    text = """search:
      train.lr_scale: {min: 1, max: 2}
      loss.term: [torch.nn:CrossEntropyLoss]
      loss.term_args: {label_smoothing: {min: 0.0, max: 1}, max: [7]}
      loss.term_args.width: {min: 1, max: 3, log: true}"""
    recipes = [arm.recipe for arm in search(tmp_path, text).arms]
    arguments = [recipe.loss.term_args for recipe in recipes]
    assert len({recipe.train.lr_scale for recipe in recipes}) == 16
    assert sorted(int(16 * each["label_smoothing"]) for each in arguments) == list(range(16))
    assert {(each["width"], each["max"]) for each in arguments} == {(1, 7), (2, 7), (3, 7)}


def test_a_small_space_is_tried_once(tmp_path):
    assert len(search(tmp_path, "search: {loss.k: [1, 2, 4], data.flip: [true, false]}").searched) == 6


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("search: {train.lr: {min: 0, max: 1, log: true}}", {}, "needs A above 0"),
        ("search: {train.lr: {low: 1, high: 2}}", {}, "train.lr cannot be searched"),
        ("search: {train.lr: 0.1}", {}, "train.lr cannot be searched"),
        ("search: {data.splice: {min: 1.5, max: 2}}", {}, "data.splice cannot be 1"),
        ("search: {loss.k: [1, 2]}\ntrials: 0", {}, "trials cannot be 0"),
        ("search: {loss.k: [1, 2]}\nearly_stopping: asha", {}, "true or false"),
        ("grid: {loss.k: [1, 2]}\ntrials: 4", {}, "`trials` has no meaning"),
        ("search: {loss.k: [1, 2]}", {"seeds": [0, 1]}, "each with one seed"),
        ("search: {loss.k: [1, 2]}", {"overrides": ["data.train_splits=[train,val]"]}, "validation images"),
        ("search: {loss.k: [1, 2], loss.iou: [1, 2]}", {"overrides": ["loss.k=3"]}, "searches loss.k"),
        ("search: {data.val_split: [val, test]}", {}, "different splits"),
    ],
)
def test_a_wrong_search_is_refused(workspace, dataset, tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        list_runs(workspace, search(tmp_path, text, **options), dataset)


def test_pauses_change_no_weight(workspace, dataset):
    context, recipe = Context(workspace), load_recipe("demo", changes=SHORT)
    for share in (1 / 8, 1 / 8, 1 / 3):  # within an epoch, there again, and between two epochs
        with pytest.raises(Paused):
            train(context, dataset, recipe, "paused", TrainOptions(pause_at=share, tracked=False))
    folder = RunFolder(workspace.run("paused"))
    assert {path.name for path in folder.checkpoints.iterdir()} == {"epoch-0000-step-0000002", "epoch-0001"}
    for name in ("paused", "unpaused"):
        train(context, dataset, recipe, name, TrainOptions(tracked=False))
    paused, unpaused = (workspace.run(name) / "model/model.safetensors" for name in ("paused", "unpaused"))
    assert paused.read_bytes() == unpaused.read_bytes()
    assert list(folder.scores()) == [1 / 8, 1 / 3, 1]


def test_a_search_stops_weak_trials_and_tests_only_its_winner(
    workspace, dataset, ray_address, tmp_path, monkeypatch
):
    """The first trial was left at its first pause, as by a kill. Only its rate is high enough to learn."""
    study = search(tmp_path, "search: {train.lr: [1.0e-9, 1.0e-8, 1.0e-7, 0.02]}")
    monkeypatch.setattr(runner, "SMALL_STUDY", 0)
    context = Context(workspace)
    first = list_runs(workspace, study, dataset)[0].name
    with pytest.raises(Paused):
        train(context, dataset, study.arms[0].recipe, first, TrainOptions(pause_at=0.1))
    earlier = RunRecord.read(RunFolder(workspace.run(first)).record).mlflow_run_id

    result = ablate(context, study, dataset)
    winner = result.trials[0]
    assert (winner.settings, winner.status) == ({"train.lr": 0.02}, "finished")
    assert [(t.status, t.trained) for t in result.trials[1:]] == [
        ("stopped", share) for share in (0.3, 0.1, 0.1)
    ]
    assert (result.split, [variant.runs for variant in result.variants]) == ("test", [[winner.run]])

    client = connect(workspace)
    records = {t.run: RunRecord.read(RunFolder(workspace.run(t.run)).record) for t in result.trials}
    assert records[first].mlflow_run_id == earlier
    assert ablate(context, study, dataset).model_dump() == result.model_dump()
    for trial in result.trials:
        run = client.get_run(records[trial.run].mlflow_run_id)
        assert run.info.status == {"finished": "FINISHED", "stopped": "KILLED"}[trial.status]
        assert len(client.get_metric_history(run.info.run_id, "test/mean_iou")) == (trial is winner)
        if trial.run != first:
            assert run.data.metrics["search/mean_iou"] == trial.mean_iou
            assert run.data.tags["mlflow.parentRunId"] == result.mlflow_run_id
