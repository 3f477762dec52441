"""Sends a bundle through the Ray Jobs API, and follows its log."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch
from urllib.parse import urlsplit

from pydantic import BaseModel

from scenelab.jobs.submit import RESULT
from scenelab.jobs.submit.bundle import Bundle
from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.storage.credentials import with_quoted_user, without_secrets
from scenelab.pipeline.storage.workspace import cache_folder, name_from

log = logging.getLogger(__name__)

SECONDS_BETWEEN_POLLS = 1.0
RETRY_SECONDS = 120.0
PROBE_SECONDS = 10.0
DEFAULT_PORTS = {"http": 80, "https": 443}
ACTIVE = ("PENDING", "RUNNING")

Answer = TypeVar("Answer")


class JobState(BaseModel):
    id: str
    status: str
    """Ray's: PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED."""
    exit_status: int | None
    """None while it is active."""
    message: str


def _exit_status(status: str, driver_exit_code: int | None) -> int | None:
    if status in ACTIVE:
        return None
    if status == "FAILED" and driver_exit_code and driver_exit_code > 0:
        return driver_exit_code
    return 0 if status == "SUCCEEDED" else 1


class Jobs:
    """The jobs of the cluster whose dashboard is at `address`."""

    def __init__(self, address: str) -> None:
        from ray.job_submission import JobSubmissionClient

        for logger in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(logger).setLevel(logging.WARNING)
        self.address = with_quoted_user(address if "://" in address else f"http://{address}")
        if not self.address.startswith(("http://", "https://")):
            raise InputError(
                without_secrets(address),
                "not a dashboard's address.",
                "give one such as http://127.0.0.1:8265.",
            )
        with patch.dict(os.environ), self._explained():
            for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # they would override the address
                os.environ.pop(name, None)
            self.client = JobSubmissionClient(self.address.rstrip("/"))

    def submit(self, bundle: Bundle, id: str | None = None, python: str = "python") -> tuple[str, bool]:
        """Returns the job's id, and whether it is new. Ray takes an id once, so no retry starts a second.

        Without an `id`, an equal submission is the same job while that is active, and until `mark_reported`.
        """
        known = {job.submission_id: job for job in self.all()}
        name = bundle.name()
        if id in known and (known[id].metadata or {}).get("scenelab") != name:
            raise InputError(f"--id {id}", "a job with another command has this id.", "choose another.")
        if id is None:
            note = self._unreported_note(bundle)
            unreported = note.read_text() if note.exists() else None
            numbered = (f"{name}-{n}" for n in count(1))
            id = next(
                n for n in numbered if n == unreported or n not in known or known[n].status.value in ACTIVE
            )
            write_whole(note, id.encode())
        if id in known:
            return id, False
        with tempfile.TemporaryDirectory() as folder:
            bundle.write(Path(folder))

            def send() -> None:
                try:
                    self.client.submit_job(
                        entrypoint=bundle.entrypoint(python),
                        submission_id=id,
                        metadata={"scenelab": name},
                        runtime_env={"working_dir": folder, "env_vars": bundle.environment},
                    )
                except RuntimeError as error:
                    if "already exists" not in str(error):
                        raise

            self._retrying(send)
        return id, True

    def mark_reported(self, bundle: Bundle) -> None:
        """Records that the user has the outcome, so that the same command starts a new job."""
        self._unreported_note(bundle).unlink(missing_ok=True)

    def _unreported_note(self, bundle: Bundle) -> Path:
        """The file that holds the id of a submission until its outcome is reported."""
        return cache_folder() / "submissions" / f"{name_from(without_secrets(self.address))}-{bundle.name()}"

    def state(self, id: str) -> JobState:
        job = self._retrying(lambda: self.client.get_job_info(id), id)
        status = job.status.value
        message = (job.message or "").partition(", last available logs")[0].strip()
        exit_status = _exit_status(status, job.driver_exit_code)
        return JobState(id=id, status=status, exit_status=exit_status, message=message)

    def lines(self, id: str, follow: bool) -> Iterator[tuple[bool, str]]:
        """Yields each line of the log, and whether the command wrote it to stdout."""
        shown = 0
        while True:
            is_last = not follow or self.state(id).status not in ACTIVE
            *whole, rest = self._retrying(lambda: self.client.get_job_logs(id), id).split("\n")
            for line in [*whole[shown:], *([rest] if is_last and rest else [])]:
                yield line.startswith(RESULT), line.removeprefix(RESULT)
            shown = max(shown, len(whole))
            if is_last:
                return
            time.sleep(SECONDS_BETWEEN_POLLS)

    def stop(self, id: str) -> JobState:
        self._retrying(lambda: self.client.stop_job(id), id)
        while (state := self.state(id)).status in ACTIVE:
            time.sleep(SECONDS_BETWEEN_POLLS)
        return state

    def all(self) -> list[Any]:
        """Returns the submitted jobs, oldest first."""
        jobs = [job for job in self._retrying(self.client.list_jobs) if job.submission_id]
        return sorted(jobs, key=lambda job: job.start_time or 0)

    def _retrying(self, call: Callable[[], Answer], id: str | None = None) -> Answer:
        """Repeats a call while the connection or its tunnel is down."""
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                with self._explained(id, connection=False):
                    return call()
            except (OSError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and not any(
                    f"code {n}" in str(error) for n in (502, 503, 504)
                ):
                    raise
                if time.monotonic() > deadline:
                    raise ExplainedError(
                        without_secrets(self.address),
                        "the connection was lost. A job that had started goes on.",
                        "once it is back, `scenelab job status` lists the jobs.",
                    ) from error
                time.sleep(SECONDS_BETWEEN_POLLS)

    @contextmanager
    def _explained(self, id: str | None = None, connection: bool = True) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        address = without_secrets(self.address)
        try:
            yield
        except AuthenticationError as error:
            if not _is_listening(self.address):  # Ray misses a token before it connects
                raise _no_dashboard(address) from error
            raise InputError(
                address,
                "the cluster refused this computer's token, or its lack of one.",
                "set RAY_AUTH_TOKEN to the cluster's. For a cluster without one, set RAY_AUTH_MODE=disabled.",
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            if id and "status code 404" in str(error):
                raise InputError(
                    id, f"{address} has no such job.", "`scenelab job status` lists them."
                ) from error
            if connection:
                raise _no_dashboard(address) from error
            raise


def _is_listening(address: str) -> bool:
    parts = urlsplit(address)
    try:
        with socket.create_connection(
            (parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]), PROBE_SECONDS
        ):
            return True
    except OSError:
        return False


def _no_dashboard(address: str) -> InputError:
    return InputError(
        address,
        "no Ray dashboard answers there.",
        "check the address. `ray dashboard cluster.yaml` brings a cloud's to http://127.0.0.1:8265.",
    )
