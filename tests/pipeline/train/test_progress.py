import pytest
import torch
from scenes import scenes_to_train_on, trainer_for

from scenelab.pipeline.compute.executor import Notice
from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.tracking.history import PartialEpoch
from scenelab.pipeline.train.progress import Reporter
from scenelab.pipeline.train.schedule import Schedule


@pytest.fixture
def clock(monkeypatch):
    """Its last entry is the time."""
    times = [0.0]
    for module in ("progress", "schedule"):
        monkeypatch.setattr(f"scenelab.pipeline.train.{module}.monotonic", lambda: times[-1])
    return times


def notices(clock, config, data_waits, start_up=0):
    """Those of an epoch of 1,000 steps, which take two seconds each."""
    events = []
    reporter, schedule = Reporter(events.append), Schedule(config, 1000, 0, torch.device("cpu"))
    clock.append(clock[-1] + start_up)
    for steps, data_wait in enumerate(data_waits, 1):
        clock.append(clock[-1] + 2)
        schedule.read_clock()
        reporter.step(0, PartialEpoch(steps=steps, seconds=1, waited_seconds=data_wait), schedule)
    return [event.text for event in events if isinstance(event, Notice)]


def test_the_wait_for_data_is_measured(tmp_path, clock):
    def slow(function, seconds):
        return lambda *arguments: clock.append(clock[-1] + seconds) or function(*arguments)

    def feed(load, items):
        return map(slow(load, 1), items)

    trainer = trainer_for(
        "demo", scenes_to_train_on(tmp_path, 3), "train.epochs=1", "train.batch_size=1", feed=feed
    )
    trainer.train_step = slow(trainer.train_step, 3)
    (epoch,) = trainer.train()
    assert epoch.data_wait == 0.25


def test_only_a_lasting_wait_is_warned_of_and_only_once(clock):
    config = TrainConfig(epochs=1, batch_size=1)
    assert not notices(clock, config, [0.9] * 25 + [0.1] + [0.19] * 100)
    (text,) = notices(clock, config, [0.3] * 100)
    assert "waits for its images 30%" in text


def test_a_budget_that_shortens_the_training_is_told_once(clock):
    (text,) = notices(clock, TrainConfig(epochs=1, batch_size=1, max_minutes=5), [0] * 60)
    assert "about 33 min. It is shortened to 5 min," in text
    assert not notices(clock, TrainConfig(epochs=1, batch_size=1, max_minutes=40), [0] * 60)


def test_a_slow_first_step_is_not_taken_for_the_pace(clock):
    assert not notices(clock, TrainConfig(epochs=1, batch_size=1, max_minutes=40), [0] * 60, start_up=60)
