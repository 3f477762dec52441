"""A workspace's size and soundness."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.models.errors import InputError

if TYPE_CHECKING:
    from scenelab.jobs.tidy.removals import RemovalResult
    from scenelab.jobs.tidy.usage import UsageResult
    from scenelab.jobs.tidy.verify import VerifyResult


def du(*, workspace: Place = None, progress: Progress = True) -> UsageResult:
    """The bytes that each data set, run and other part of the workspace takes."""
    with call(workspace, progress) as this:
        from scenelab.jobs.tidy.usage import usage

        return usage(this.workspace)


def rm(
    name: str, *, dry_run: bool = False, workspace: Place = None, progress: Progress = True
) -> RemovalResult:
    """Removes a run, or the data version NAME@VERSION, unless a champion, a rollback or a job needs it."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.tidy.remove import remove

        return remove(this.workspace, name, dry_run)


def gc(
    *,
    keep: int = 1,
    keep_days: float = 0,
    features: bool = False,
    dry_run: bool = False,
    workspace: Place = None,
    progress: Progress = True,
) -> RemovalResult:
    """Removes old challengers, old data versions and leftovers, and with `features` all stored features.

    It keeps `keep` earlier champions of each model and earlier versions of each data set, whatever is younger
    than `keep_days`, and the runs that you named, with their data.
    """
    for name, value in (("keep", keep), ("keep_days", keep_days)):
        if not value >= 0:
            raise InputError(name, f"it cannot be {value!r}.", "give 0 or more.")
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.tidy.collect import collect

        return collect(this.workspace, keep, keep_days, features, dry_run)


def verify(*, repair: bool = False, workspace: Place = None, progress: Progress = True) -> VerifyResult:
    """Checks every stored file. With `repair`, it mends those that have a copy or can be made again."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.tidy.verify import verify

        return verify(this.context(), repair)
