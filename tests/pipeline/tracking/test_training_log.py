import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from services import wait_until
from untrained import make_model

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking import training_log
from scenelab.pipeline.tracking.downloads import download_model
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.tracking.runs import Tracker
from scenelab.pipeline.tracking.training_log import TrainingLog

HISTORY = [Epoch(number=n, loss=1 / n, lr=0.1, images_per_second=1) for n in (1, 2, 3)]


@contextmanager
def cable(server):
    """A way to the server that can be unplugged. Yields its address, and the event that it is plugged in."""
    plugged = threading.Event()

    def copy(source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and plugged.is_set():
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(server).port)) as upstream:
                threading.Thread(target=copy, args=(upstream, self.request), daemon=True).start()
                copy(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}", plugged
        relay.shutdown()


@pytest.fixture
def plugged(mlflow_address, monkeypatch):
    with cable(mlflow_address) as (address, plugged):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setattr(training_log, "SECONDS_BETWEEN_TRIES", 0.1)
        yield plugged


def test_metrics_arrive_once_each_after_an_outage(plugged, tmp_path, caplog):
    plugged.set()
    tracker = Tracker.create(Workspace.at(tmp_path), "a")
    make_model().save(tmp_path / "model")

    def steps():
        return sorted(point.step for point in tracker.client.get_metric_history(tracker.run_id, "train/loss"))

    with TrainingLog(lambda: tracker, patience_seconds=0) as log:
        log.update(HISTORY[:1])
        wait_until(lambda: steps() == [1])
        plugged.clear()
        log.update(HISTORY[:2])
        wait_until(lambda: "MLflow fails" in caplog.text)
        plugged.set()
        wait_until(lambda: steps() == [1, 2])
        plugged.clear()
        assert log.finish(HISTORY, tmp_path / "model") is None
    plugged.set()
    with TrainingLog(lambda: tracker) as log:
        assert log.finish(HISTORY, tmp_path / "model").startswith("models:/")
    assert (steps(), tracker.client.get_run(tracker.run_id).info.status) == ([1, 2, 3], "FINISHED")


def test_an_absent_server_is_explained_and_not_taken_for_a_missing_model(plugged, tmp_path):
    with pytest.raises(ExplainedError, match=r"^MLflow at http://127\.0\.0\.1:\d+: it does not answer"):
        download_model(Workspace.at(tmp_path), "models:/a@champion")


def test_a_key_never_makes_a_second_run(plugged, tmp_path):
    plugged.set()
    runs = [Tracker.create(Workspace.at(tmp_path), "a", key=key).run_id for key in ("x", "x", "y")]
    assert runs[0] == runs[1] != runs[2]
