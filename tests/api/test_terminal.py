import io

import pytest

from scenelab.api import terminal


@pytest.mark.parametrize(
    ("steps", "left"), [(42, "40 s"), (602, "10 min"), (3600, "1 h 00 min"), (12_620, "3 h 30 min")]
)
def test_the_time_left_is_given_with_its_units(monkeypatch, steps, left):
    shown, clock = io.StringIO(), iter([0, 1])
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(terminal, "monotonic", lambda: next(clock))
    screen = terminal.Terminal(shown, shown)
    for done in (1, 2):
        screen.progress("Training", done, steps, "epoch 1")
    assert shown.getvalue().splitlines() == ["Training  epoch 1", f"Training  epoch 1  {left} left"]
