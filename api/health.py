"""Whether a computer or a cluster is ready."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import resources
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.api.training import load_recipe
from scenelab.pipeline.recipe import Engine, Recipe

if TYPE_CHECKING:
    from scenelab.pipeline.doctor.stage import DoctorResult


def doctor(
    *,
    recipe: str | Path | Recipe = "default",
    engine: Engine = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> DoctorResult:
    """Checks the devices, kernels, storage, MLflow and the recipe's weights, here or on every node.

    A failed check raises nothing: see the result's `is_healthy`.
    """
    with call(workspace, progress) as this:
        loaded = load_recipe(recipe)
        context = this.context(resources(engine))
        load_torch()
        from scenelab.pipeline.doctor.stage import doctor

        return doctor(context, loaded)
