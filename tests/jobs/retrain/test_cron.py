from datetime import datetime

import pytest

from scenelab.jobs.retrain.cron import next_time, run_command, run_on_schedule
from scenelab.models.errors import InputError


class Clock:
    def __init__(self, start):
        self.time = datetime.fromisoformat(start).timestamp()

    def sleep(self, seconds):
        self.time += seconds


def ticks(expression, durations):
    """When each began. One that lasts None fails."""
    clock, began = Clock("2027-01-06 12:00:30"), []

    def tick():
        began.append(f"{datetime.fromtimestamp(clock.time):%a %d %H:%M:%S}")
        if len(began) > len(durations):
            raise KeyboardInterrupt
        clock.time += durations[len(began) - 1]

    with pytest.raises(KeyboardInterrupt):
        run_on_schedule(expression, tick, lambda: clock.time, clock.sleep)
    return began


def test_a_failed_tick_does_not_end_a_weekly_schedule(caplog):
    assert ticks("0 3 * * MON", [None, 0]) == ["Mon 11 03:00:00", "Mon 18 03:00:00", "Mon 25 03:00:00"]
    assert "The schedule goes on" in caplog.text


def test_times_that_pass_during_a_tick_are_skipped():
    assert ticks("*/10 * * * *", [1500, 0]) == ["Wed 06 12:10:00", "Wed 06 12:40:00", "Wed 06 12:50:00"]


@pytest.mark.parametrize("expression", ["", "weekly", "0 3 * *", "0 0 3 * * 1", "61 * * * *", "0 0 31 2 *"])
def test_what_is_no_schedule_is_refused(expression):
    with pytest.raises(InputError, match="not a schedule"):
        next_time(expression, 1.8e9)


def test_a_ticks_process_reports_its_failure(tmp_path):
    with (tmp_path / "output").open("w") as output, pytest.raises(RuntimeError, match="exit status 2"):
        run_command(["recipe", "gone"], output.fileno(), output.fileno())
    assert "neither a built-in recipe" in (tmp_path / "output").read_text()


def test_a_ticks_process_is_stopped_at_its_time_limit():
    with pytest.raises(RuntimeError, match="time limit"):
        run_command(["--version"], 1, 2, seconds=0.01)
