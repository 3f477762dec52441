"""`scenelab status`: whether a model's retraining needs a person. It reads the workspace, and not MLflow."""

from datetime import datetime, timedelta
from typing import Literal

from scenelab.jobs.retrain.attempts import HELD_STATUS, Attempt, attempts_in, now
from scenelab.jobs.retrain.gate.decisions import decisions_in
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
    last_run: str | None
    """When the last retraining ended, in ISO 8601."""
    outcome: str | None
    reason: str | None
    override: str | None
    running_since: str | None
    next_run: str | None
    """If `retrain --cron` keeps the schedule."""
    page: str | None

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.state]

    def parts(self) -> list[str | Table]:
        lines = {
            "Champion:": f"version {self.champion}" if self.champion else "none",
            "Last run:": f"{_local(self.last_run)}, {self.outcome}: {self.reason}"
            if self.last_run
            else "none",
            "Override:": self.override,
            "Running:": self.running_since and f"since {_local(self.running_since)}",
            "Next run:": _local(self.next_run)
            if self.next_run
            else None
            if self.running_since
            else "not scheduled by scenelab",
            "History:": self.page,
        }
        text = "".join(f"\n{label:<10}{value}" for label, value in lines.items() if value)
        return [f"{self.model}: {self.state}{text}"]


def status(workspace: Workspace, model: str, max_days: float | None = None) -> StatusResult:
    """It is overdue if its schedule has died, or if no retraining has ended in `max_days`."""
    folder = workspace.model(model)
    history, attempts = decisions_in(folder), _attempts(folder)
    promise = Appointment.read_if_sound(folder / SCHEDULE_FILE)
    if not (history or attempts or promise):
        known = ", ".join(workspace.names("retraining"))
        raise InputError(
            model,
            f"no model of this name has been retrained in {workspace.store}.",
            f"choose from {known}." if known else "start with `scenelab retrain`.",
        )
    # A later decision, as by `promote`, settles a hold.
    decided = [
        Attempt(**d.model_dump(exclude={"format_version"}), model=model, ended=d.time) for d in history[-1:]
    ]
    last = max(
        (a for a in (*attempts, *decided) if a.ended), key=lambda a: a.ended or a.started, default=None
    )
    ended = last.ended if last else None
    running = attempts[-1].started if attempts and not attempts[-1].ended else None
    state: State = "running" if running else "ok"
    if last and last.outcome in ("held", "failed"):
        state = "held" if last.outcome == "held" else "failed"
    due = promise and (running + timedelta(hours=promise.hours) if running else promise.next)
    is_stale = max_days is not None and ended and now() - ended > timedelta(days=max_days)
    if is_stale or (due and now() > due + GRACE):
        state = "overdue"
    if history and not (folder / HISTORY_PAGE).exists():
        write_history(folder)
    return StatusResult(
        model=model,
        state=state,
        champion=next((decision.champion for decision in reversed(history) if decision.champion), None),
        last_run=_iso(ended),
        outcome=last.outcome if last else None,
        reason=last.reason if last else None,
        override=last.override if last else None,
        running_since=_iso(running),
        next_run=_iso(promise.next if promise and not running else None),
        page=str(folder / HISTORY_PAGE) if history else None,
    )


def _attempts(folder: Location) -> list[Attempt]:
    """The last one has failed if it has not ended and no process is at work."""
    if not (attempts := attempts_in(folder)) or attempts[-1].ended:
        return attempts
    with unused(folder) as is_idle:
        if (last := (attempts := attempts_in(folder))[-1]).ended is None and is_idle:
            last.outcome, last.reason, last.ended = "failed", "it was killed before it ended.", last.started
    return attempts


def _iso(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M %Z}"
