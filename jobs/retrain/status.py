"""`scenelab status`: whether a model's retraining needs a person. It reads the workspace, and not MLflow."""

from datetime import datetime, timedelta
from typing import Literal

from scenelab.jobs.retrain.attempts import HELD_STATUS, Attempt, attempts_in, now
from scenelab.jobs.retrain.gate.decisions import Decision, decisions_in, last_champion
from scenelab.jobs.retrain.gate.history import HISTORY_PAGE, write_history
from scenelab.jobs.retrain.schedule import SCHEDULE_FILE, Appointment
from scenelab.models.errors import InputError
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.users import unused
from scenelab.pipeline.storage.workspace import Workspace

GRACE = timedelta(minutes=10)
State = Literal["ok", "running", "held", "failed", "overdue"]
EXIT_STATUS: dict[State, int] = {"ok": 0, "running": 0, "failed": 1, "held": HELD_STATUS, "overdue": 4}


class StatusResult(Result):
    model: str
    state: State
    champion: int | None
    """Its version."""
    last_run: str | None
    """When the last retraining ended, in ISO 8601."""
    outcome: str | None
    reason: str | None
    override: str | None
    """For a hold, the command that overrides it."""
    running_since: str | None
    next_run: str | None
    """When the next retraining starts, if `retrain --cron` keeps the schedule."""
    page: str | None
    """The page with the model's history."""

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.state]

    def parts(self) -> list[str | Table]:
        lines = {"Champion:": f"version {self.champion}" if self.champion else "none", "Last run:": "none"}
        if self.last_run:
            lines["Last run:"] = f"{_local(self.last_run)}, {self.outcome}: {self.reason}"
        if self.override:
            lines["Override:"] = self.override
        if self.running_since:
            lines["Running:"] = f"since {_local(self.running_since)}"
        else:
            lines["Next run:"] = _local(self.next_run) if self.next_run else "not scheduled by scenelab"
        if self.page:
            lines["History:"] = self.page
        text = "".join(f"\n{label:<10}{value}" for label, value in lines.items())
        return [f"{self.model}: {self.state}{text}"]


def status(workspace: Workspace, model: str, max_days: float | None = None) -> StatusResult:
    """Tells how a model's retraining stands.

    It is overdue if its schedule has died, or if no retraining has ended in `max_days`.
    """
    folder = workspace.model(model)
    history = decisions_in(folder)
    attempts = _attempts(folder)
    appointment = Appointment.read_if_sound(folder / SCHEDULE_FILE)
    if not (history or attempts or appointment):
        known = ", ".join(workspace.names("retraining"))
        raise InputError(
            model,
            f"no model of this name has been retrained in {workspace.store}.",
            f"choose from {known}." if known else "start with `scenelab retrain`.",
        )
    last = _last_ended(model, attempts, history)
    ended = last.ended if last else None
    running_since = attempts[-1].started if attempts and not attempts[-1].ended else None

    is_stale = max_days is not None and ended and now() - ended > timedelta(days=max_days)
    state: State = "running" if running_since else "ok"
    if is_stale or (appointment and _is_missed(appointment, running_since)):
        state = "overdue"
    elif last and last.outcome in ("held", "failed"):
        state = "held" if last.outcome == "held" else "failed"

    if history and not (folder / HISTORY_PAGE).exists():
        write_history(folder)
    return StatusResult(
        model=model,
        state=state,
        champion=last_champion(history),
        last_run=_iso(ended),
        outcome=last.outcome if last else None,
        reason=last.reason if last else None,
        override=last.override if last else None,
        running_since=_iso(running_since),
        next_run=_iso(appointment.next if appointment and not running_since else None),
        page=str(folder / HISTORY_PAGE) if history else None,
    )


def _attempts(folder: Location) -> list[Attempt]:
    """Returns the model's attempts. The last one has failed if it has not ended and no process is at work."""
    attempts = attempts_in(folder)
    if not attempts or attempts[-1].ended:
        return attempts
    with unused(folder) as is_idle:
        attempts = attempts_in(folder)  # it may have ended meanwhile
        last = attempts[-1]
        if is_idle and last.ended is None:
            last.fail("it was killed before it ended.")
            last.ended = last.started
    return attempts


def _last_ended(model: str, attempts: list[Attempt], history: list[Decision]) -> Attempt | None:
    """Returns the attempt that ended last. A later decision counts as one, as `promote` settles a hold."""
    ended = [attempt for attempt in attempts if attempt.ended]
    if history:
        decided = history[-1].model_dump(exclude={"format_version"})
        ended.append(Attempt(**decided, model=model, ended=history[-1].time))
    return max(ended, key=lambda attempt: attempt.ended or attempt.started, default=None)


def _is_missed(appointment: Appointment, running_since: datetime | None) -> bool:
    """Whether the schedule should by now have started a retraining, or have stopped the running one."""
    due = running_since + timedelta(hours=appointment.hours) if running_since else appointment.next
    return now() > due + GRACE


def _iso(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M %Z}"
