import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from scenelab import api
from scenelab.jobs.retrain import webhook
from scenelab.jobs.retrain.attempts import Attempt, now
from scenelab.jobs.retrain.cron import CommandError
from scenelab.jobs.retrain.schedule import SCHEDULE_FILE, Appointment, Schedule
from scenelab.pipeline.storage.users import in_use

SECRET = "T0000-the-secret-part"


@pytest.fixture
def hook(monkeypatch):
    """A webhook on loopback. It answers with its `statuses` first, and then takes notices."""
    state = SimpleNamespace(statuses=[], notices=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := state.statuses.pop(0) if state.statuses else 200) == 200:
                state.notices.append(content)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr(webhook, "PAUSES_SECONDS", (0, 0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        yield state
        server.shutdown()


def test_a_notice_that_fails_is_sent_later_and_the_address_is_kept_nowhere(team, hook, caplog):
    hook.statuses = [500, 302, 404]
    assert (team.retrain(1, notify=hook.url).outcome, hook.notices) == ("unchanged", [])
    team.source = team.source.with_name("<!channel>")
    hook.statuses = [200, 503]
    with pytest.raises(api.InputError, match="no such folder"):
        team.retrain(1, notify=hook.url)
    assert [(n["model"], n["outcome"]) for n in hook.notices] == [
        ("streets", "unchanged"),
        ("streets", "failed"),
    ]
    assert "&lt;!channel&gt;: no such folder" in hook.notices[1]["text"]
    assert ("status 404" in caplog.text, SECRET in caplog.text) == (True, False)
    assert not any(SECRET.encode() in path.read_bytes() for path in team.root.rglob("*") if path.is_file())
    status = api.status("streets", **team.place)
    assert (status.state, status.exit_status, status.champion) == ("failed", 1, 1)


def test_a_wrong_argument_of_a_scheduler_is_a_failure_with_a_notice(team, hook):
    with pytest.raises(api.InputError, match="max_class_drop: it cannot be 5"):
        team.retrain(1, max_class_drop=5, notify=hook.url)
    assert [(n["outcome"], n["reason"].split(":")[0]) for n in hook.notices] == [("failed", "max_class_drop")]
    assert api.status("streets", **team.place).state == "failed"


def test_what_is_no_web_address_is_refused_without_being_repeated(team):
    with pytest.raises(api.InputError, match="not an http or https URL") as refusal:
        team.retrain(notify=f"hooks.example/{SECRET}")
    assert SECRET not in str(refusal.value)


def test_a_schedule_tells_of_a_kill_and_of_its_time_limit_and_does_not_retry_a_hold(team, hook):
    ends, limits = [CommandError(-9), CommandError(-15, is_out_of_time=True), CommandError(3)], []

    def command(seconds):
        limits.append(seconds)
        raise ends.pop(0)

    Schedule(
        team.root / "retraining/streets", "0 3 * * *", 2, 5, hook.url, command, lambda seconds: None
    ).retrain()
    assert limits == [7200] * 3
    assert [n["reason"] for n in hook.notices] == [
        "it was killed by signal 9.",
        "it was stopped at its time limit.",
    ]


@pytest.mark.parametrize(
    ("due_in", "running_for", "max_days", "state"),
    [
        (1, None, 1, "ok"),
        (1, None, 0, "overdue"),
        (-1, None, None, "overdue"),
        (-1, 1, None, "running"),
        (-3, 3, None, "overdue"),
    ],
)
def test_status_notices_a_schedule_that_has_died(team, due_in, running_for, max_days, state):
    folder = team.root / "retraining/streets"
    Appointment(expression="0 3 * * *", next=now() + timedelta(hours=due_in), hours=2).write(
        folder / SCHEDULE_FILE
    )
    if running_for:
        attempt = Attempt(model="streets", started=now() - timedelta(hours=running_for))
        attempt.write(attempt.path(folder))
    with in_use(folder):
        status = api.status("streets", max_days=max_days, **team.place)
    assert (status.state, status.outcome, bool(status.next_run)) == (state, "promoted", not running_for)


def test_a_retraining_that_was_killed_has_failed(team):
    (attempt := Attempt(model="streets")).write(attempt.path(team.root / "retraining/streets"))
    assert api.status("streets", **team.place).exit_status == 1
