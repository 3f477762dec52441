"""`train.max_minutes` and the estimate, on a clock that gives each step one second."""

import pytest
from scenes import CLASSES, learner_for, stored, write_scenes

from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.tracking.history import Step
from scenelab.pipeline.train.estimate import Estimate
from scenelab.pipeline.train.loop import TrainingData, train_epochs


@pytest.fixture
def run(tmp_path, monkeypatch):
    images = stored(write_scenes(tmp_path / "source", {"train": 4}), tmp_path / "shards")

    def run(*settings, **options):
        learner, rates, steps = learner_for("demo", "train.batch_size=1", *settings), [], []
        step = learner.step
        learner.step = lambda share, rate: (rates.append(rate), step(share, rate))[1]
        monkeypatch.setattr("scenelab.pipeline.train.pace.monotonic", lambda: len(rates))
        data = TrainingData(CLASSES, images, images)
        return list(train_epochs(learner, data, on_step=steps.append, **options)), rates, steps

    return run


@pytest.mark.parametrize("schedule", ["linear", "exponential"])
def test_the_whole_schedule_is_fitted_into_the_time(run, schedule):
    epochs, rates, steps = run("train.epochs=1000", "train.max_minutes=0.5", f"train.schedule={schedule}")
    assert (len(rates), epochs[-1].elapsed_seconds) == (30, 30)
    assert [(epoch.images, epoch.out_of_time) for epoch in epochs] == [(4, False)] * 7 + [(2, True)]
    assert epochs[-1].validation
    assert max(rates) > 0.004 > 20 * rates[-1] > 0
    assert {(step.total, step.epochs) for step in steps} == {(30, 8)}


def test_time_to_spare_changes_nothing(run):
    (_, free, _), (epochs, limited, _) = run("train.epochs=3"), run("train.epochs=3", "train.max_minutes=1")
    assert limited == free
    assert [epoch.out_of_time for epoch in epochs] == [False] * 3


def test_a_resumed_run_gets_only_the_rest_of_the_time(run):
    settings = "train.epochs=1000", "train.max_minutes=0.5"
    epochs, rates, _ = run(*settings)
    assert run(*settings, done=5, spent=epochs[4].elapsed_seconds)[1] == rates[20:]


@pytest.mark.parametrize(
    ("minutes", "said"),
    [(None, "time left: 20 min,"), (5, "about 20 min. It is shortened to 5 min,")],
)
def test_the_time_is_estimated_once(caplog, minutes, said):
    estimate = Estimate(TrainConfig(epochs=6, batch_size=2, max_minutes=minutes), images=200)
    for done in range(1, 60):
        estimate.on_step(Step(done, 600, 1, 6, 0.0, 1.0), now=100 + 2 * done)
    (message,) = caplog.messages
    assert said in message


@pytest.mark.parametrize(("minutes", "validated"), [("null", [5, 10, 15, 20]), (40 / 60, [3, 5, 8, 10])])
def test_validations_keep_their_places_in_the_schedule(run, minutes, validated):
    epochs, _, _ = run("train.epochs=20", "train.validate_every=5", f"train.max_minutes={minutes}")
    assert [epoch.number for epoch in epochs if epoch.validation] == validated
