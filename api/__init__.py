"""scenelab from Python, for notebooks and schedulers. Each command is a function here.

    from scenelab import api

    result = api.run("photos.zip", recipe="fast")
    labels = api.load_model(result.train.model).predict("street.jpg")

The functions take strings and paths, and return typed results. They raise `InputError` for wrong input, and
`ExplainedError` for other failures that have a known fix. Their signatures say what each argument means.
`progress` is True for stderr, False, or a function of the stage, the work done, the total and a detail.

Importing this module loads neither PyTorch, Ray nor MLflow.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from scenelab.api.data import audit, check, ingest, stats
from scenelab.api.datasets import open_dataset
from scenelab.api.models import (
    evaluate,
    export,
    fit_potential,
    load_model,
    predict,
    serve,
    show_potentials,
    threshold,
)
from scenelab.api.process import left_as_found
from scenelab.api.recipes import load_recipe
from scenelab.api.registry import promote, restore, retrain, rollback, status
from scenelab.api.studies import ablate, compare, plan_study
from scenelab.api.training import cross_validate, distill, run, train
from scenelab.api.workspace import doctor, du, gc, inventory, rm, verify
from scenelab.models.errors import ExplainedError, InputError, NotFiniteError, NoWeightsError
from scenelab.pipeline.recipe import Recipe

if TYPE_CHECKING:
    from scenelab.api.results import *  # noqa: F403

__version__ = version("scenelab")
__all__ = [
    "ExplainedError",
    "InputError",
    "NoWeightsError",
    "NotFiniteError",
    "Recipe",
    "ablate",
    "audit",
    "check",
    "compare",
    "cross_validate",
    "distill",
    "doctor",
    "du",
    "evaluate",
    "export",
    "fit_potential",
    "gc",
    "ingest",
    "inventory",
    "load_model",
    "load_recipe",
    "open_dataset",
    "plan_study",
    "predict",
    "promote",
    "restore",
    "retrain",
    "rm",
    "rollback",
    "run",
    "serve",
    "show_potentials",
    "stats",
    "status",
    "threshold",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The types of results load PyTorch, so they are imported when one is first named."""
    if name[0].isupper():
        with left_as_found():  # which applies the thread policy
            results = import_module(f"{__name__}.results")
        if name in results.__all__:
            return getattr(results, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
