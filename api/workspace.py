"""Looking after a workspace, and the machines that work on it."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scenelab.api import options
from scenelab.api.declarations import Argument, Option, checked
from scenelab.api.recipes import load_recipe
from scenelab.api.session import load_torch, open_session
from scenelab.pipeline.compute.resources import Resources

if TYPE_CHECKING:
    from scenelab.api import results

DryRun = Annotated[bool, Option("Show what would be removed, and remove nothing.")]


@checked
def inventory(
    *, workspace: options.Workspace = None, progress: options.Progress = True
) -> "results.Inventory":
    """Lists the workspace's data sets, runs and registered models."""
    with open_session(workspace, progress) as session:
        from scenelab.jobs.tidy.inventory import take_inventory

        return take_inventory(session.workspace)


@checked
def du(*, workspace: options.Workspace = None, progress: options.Progress = True) -> "results.UsageResult":
    """Gives the size of each data set, run and other part of the workspace."""
    with open_session(workspace, progress) as session:
        from scenelab.jobs.tidy.usage import usage

        return usage(session.workspace)


@checked
def rm(
    name: Annotated[str, Argument("A run, or a data version as NAME@VERSION.", "NAME")],
    *,
    dry_run: DryRun = False,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RemovalResult":
    """Removes a run or a data version, unless a champion, a rollback or a job needs it."""
    with open_session(workspace, progress) as session:
        from scenelab.jobs.tidy.remove import remove

        return remove(session.workspace, name, dry_run)


@checked
def gc(
    *,
    keep: Annotated[
        int, Field(ge=0), Option("Earlier champions, and earlier data versions, to keep of each.", "N")
    ] = 1,
    keep_days: Annotated[float, Field(ge=0), Option("Also keep whatever is younger.", "DAYS")] = 0,
    features: Annotated[bool, Option("Remove all stored features too.")] = False,
    dry_run: DryRun = False,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RemovalResult":
    """Removes old challengers, old data versions and leftovers. Runs that you named stay, with their data."""
    with open_session(workspace, progress) as session:
        from scenelab.jobs.tidy.collect import collect

        return collect(session.workspace, keep, keep_days, features, dry_run)


@checked
def verify(
    *,
    repair: Annotated[bool, Option("Mend what has a copy, or can be made again.")] = False,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.VerifyResult":
    """Checks every stored file against its checksum.

    Damage raises nothing: the result's `is_sound` is then false.
    """
    with open_session(workspace, progress) as session:
        load_torch()
        from scenelab.jobs.tidy.verify import verify

        return verify(session.context(), repair)


@checked
def doctor(
    *,
    recipe: Annotated[
        options.RecipeReference, Option("The recipe whose weights are checked.", "RECIPE")
    ] = "default",
    engine: options.Engine = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.DoctorResult":
    """Checks that this computer, or every node of a cluster, can train.

    A failed check raises nothing: the result's `is_healthy` is then false.
    """
    with open_session(workspace, progress) as session:
        loaded = load_recipe(recipe)
        load_torch()
        from scenelab.pipeline.doctor.stage import doctor

        return doctor(session.context(Resources(engine)), loaded)
