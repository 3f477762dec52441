"""The learning rate, and `train.max_minutes` on a clock that gives each step one second."""

from dataclasses import replace

import pytest
import torch
from scenes import interrupt, scenes_to_train_on, trainer_for

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.tracking.history import Step
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.schedule import Schedule


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns a training's epochs, learning rates and reported steps."""
    data, rates = scenes_to_train_on(tmp_path, 4), []
    data = replace(data, validation=data.train)
    monkeypatch.setattr("scenelab.pipeline.train.schedule.monotonic", lambda: len(rates))
    monkeypatch.setattr("scenelab.pipeline.train.progress.SECONDS_BETWEEN_REPORTS", 0)

    def run(*settings, interrupted_after=None, **options):
        events = []
        trainer = trainer_for("demo", data, "train.batch_size=1", *settings, send=events.append, **options)
        train_step = trainer.train_step
        trainer.train_step = lambda examples, lr, _: rates.append(lr) or train_step(examples, lr)
        rates.clear()
        epochs = interrupt(trainer, interrupted_after) if interrupted_after else trainer.train()
        return epochs, list(rates), [event for event in events if isinstance(event, Step)]

    return run


def test_the_papers_rate_falls_after_the_tenth_epoch():
    config = load_recipe("vgg-dag8").train
    schedule = Schedule(config, 5 * config.batch_size, 0, torch.device("cpu"))
    rates = [schedule.learning_rate(step) for step in (0, 49, 50, 55)]
    assert rates == pytest.approx([1e-3, 1e-3, 9e-4, 8.1e-4])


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


def test_a_resumed_run_gets_only_the_rest_of_the_time(run, tmp_path):
    settings, checkpoints = ("train.epochs=1000", "train.max_minutes=0.5"), Checkpoints(tmp_path / "saved")
    run(*settings, "execution.checkpoint_minutes=0", checkpoints=checkpoints, interrupted_after=20)
    assert run(*settings, checkpoints=checkpoints)[1] == run(*settings)[1][20:]


@pytest.mark.parametrize(("minutes", "validated"), [("null", [5, 10, 15, 20]), (40 / 60, [3, 5, 8, 10])])
def test_validations_keep_their_places_in_the_schedule(run, minutes, validated):
    epochs, _, _ = run("train.epochs=20", "train.validate_every=5", f"train.max_minutes={minutes}")
    assert [epoch.number for epoch in epochs if epoch.validation] == validated
