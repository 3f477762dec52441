from services import wait_until

from scenelab.models import waiting


def test_only_a_step_that_lasts_says_what_it_waits_for(caplog, monkeypatch):
    with waiting.waiting("A quick step"):
        pass
    monkeypatch.setattr(waiting, "SILENT_SECONDS", 0)
    with waiting.waiting("Reading 100% of it"):
        wait_until(lambda: caplog.messages)
    assert caplog.messages == ["Reading 100% of it ..."]
