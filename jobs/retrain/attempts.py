"""The record of each retraining, also of one that failed or changed nothing, and its notice."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from pydantic import Field

from scenelab.jobs.retrain.webhook import deliver
from scenelab.models.errors import ExplainedError
from scenelab.models.saved.documents import Document
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.users import in_use

KEPT = 20
HELD_STATUS = 3


def now() -> datetime:
    """Returns the time in UTC."""
    return datetime.now(UTC)


class Attempt(Document):
    """One retraining, from its start on."""

    KIND = "record of a retraining"
    model: str
    name: str = Field(default_factory=lambda: f"{now():%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}")
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    outcome: str = "running"
    """Later `failed`, or the outcome of its result."""
    reason: str = ""
    champion: int | None = None
    run: str | None = None
    dataset: str | None = None
    override: str | None = None
    unsent: bool = False
    """Its notice has yet to be delivered."""

    def path(self, folder: Location) -> Location:
        return folder / "attempts" / f"{self.name}.json"

    def fail(self, reason: str) -> None:
        self.outcome = "failed"
        self.reason = reason

    def notice(self) -> dict[str, object]:
        """Returns what the webhook gets: a line of text, and the record."""
        text = f"scenelab, {self.model}: {self.outcome}. {self.reason[:1].upper()}{self.reason[1:]}"
        text += f"\nTo override: {self.override}" if self.override else ""
        details = self.model_dump(mode="json", exclude={"format_version", "name", "unsent"})
        return {"text": text, **details}


def attempts_in(folder: Location) -> list[Attempt]:
    """Returns the recorded attempts of the model in this folder, oldest first."""
    paths: list[Location] = list((folder / "attempts").glob("*.json"))
    return sorted(filter(None, map(Attempt.read_if_sound, paths)), key=lambda attempt: attempt.name)


@contextmanager
def recorded(folder: Location, webhook: str | None) -> Iterator[Attempt]:
    """Records the attempt whose outcome the block fills in. A failure makes no folder for a new model."""
    attempt = Attempt(model=folder.name)
    with ExitStack() as stack:
        with suppress(OSError):  # the retraining will meet the cause, and explain it
            if folder.exists():
                stack.enter_context(in_use(folder))  # by which `status` tells that it is alive
                attempt.write(attempt.path(folder))
        try:
            yield attempt
        except BaseException as error:
            attempt.fail(_cause(error))
            raise
        finally:
            finish(folder, attempt, webhook)


def finish(folder: Location, attempt: Attempt, webhook: str | None) -> None:
    """Records an attempt's end, and sends its notice and any earlier unsent ones. It changes no decision."""
    attempt.ended = now()
    attempt.unsent = bool(webhook)
    earlier: list[Attempt] = []
    with suppress(OSError):  # the notice must go out on a full disk too
        earlier = [other for other in attempts_in(folder) if other.name != attempt.name]
        if folder.exists():
            attempt.write(attempt.path(folder))
        for old in earlier[:-KEPT]:
            old.path(folder).unlink()
    for waiting in [*earlier[-KEPT:], attempt]:
        if webhook and waiting.unsent and deliver(webhook, waiting.notice(), is_retried=waiting is attempt):
            waiting.unsent = False
            with suppress(OSError):
                if folder.exists():
                    waiting.write(waiting.path(folder))


def _cause(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "it was interrupted."
    return redacted(str(error) if isinstance(error, ExplainedError) else f"{type(error).__name__}: {error}")
