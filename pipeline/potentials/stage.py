"""The `potentials` stages: the diagnosis of a model's CRF, and Algorithm 1 on a known potential."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.nn.crf import fitting
from scenelab.models.nn.crf.diagnosis import diagnose
from scenelab.models.photos import read_picture
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.this_computer import memory_reused
from scenelab.pipeline.context import Context
from scenelab.pipeline.potentials.charts import fit_chart
from scenelab.pipeline.potentials.report import in_words, write_diagnosis
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import name_from
from scenelab.pipeline.tracking.model_lookup import find_model, model_title
from scenelab.pipeline.tracking.runs import log_if_reachable

PRINTED_RELATIONS = 8


class ShowResult(Result):
    relations: list[str]
    """The strongest first, such as "sky above building"."""
    gaussian_share: float | None
    """How much of the spatial kernels their best Gaussians explain. None if they are zero."""
    bilateral_gaussian_share: float
    page: str
    mlflow_run_id: str

    def parts(self) -> list[str | Table]:
        lines = ["Strongest relations:", *(f"  {r}" for r in self.relations[:PRINTED_RELATIONS] or ["none"])]
        if self.gaussian_share is not None:
            lines.append(
                f"Gaussians explain {self.gaussian_share:.0%} of the spatial kernels "
                f"and {self.bilateral_gaussian_share:.0%} of the bilateral term."
            )
        return ["\n".join([*lines, f"Page:   {self.page}"])]


class FitResult(Result):
    discrete_mse: float
    continuous_mse: float
    steps: int
    figure: str

    def parts(self) -> list[str | Table]:
        return [
            f"Mean squared error\n  discrete:   {self.discrete_mse:.2g}\n"
            f"  continuous: {self.continuous_mse:.2g} after {self.steps} steps\nFigure: {self.figure}"
        ]


def show_potentials(context: Context, model: str | Path) -> ShowResult:
    """Writes a page on what a model's CRF has learned."""
    workspace = context.workspace
    folder = find_model(workspace, model)
    loaded = Model.load(folder)
    title = model_title(workspace, folder)
    if loaded.network.crf is None:
        raise InputError(
            model,
            "this model has no CRF.",
            "train one with --set model.crf=discrete. With train.init_from it is added to this model.",
        )
    with waiting("Drawing the potentials"):
        diagnosis = diagnose(loaded.network.crf)
        page = write_diagnosis(diagnosis, title, loaded.card, workspace.root / "potentials" / title)
    workspace.publish(page.parent)
    run_id = log_if_reachable(
        workspace,
        loaded.card.mlflow_run_id,
        f"potentials {title}",
        lambda tracker: tracker.log_folder(page.parent, "potentials"),
    )
    return ShowResult(
        relations=[in_words(relation, loaded.card.classes) for relation in diagnosis.relations],
        gaussian_share=diagnosis.explained,
        bilateral_gaussian_share=diagnosis.bilateral.explained,
        page=str(workspace.stored(page)),
        mlflow_run_id=run_id,
    )


def fit_potential(context: Context, target: str | Path, window: int = 7, steps: int = 4000) -> FitResult:
    """Fits a table and an MLP to `target`: "gaussian", or an image whose brightness is the potential."""
    workspace = context.workspace
    potential, name = (fitting.gaussian, "gaussian") if target == "gaussian" else _read_target(Path(target))
    with memory_reused():
        fit = fitting.fit_both(
            potential, window, steps, lambda done, limit: context.report("Fitting", done, limit, "steps")
        )
    figure = workspace.root / "fits" / f"{name}-{window}.png"
    figure.parent.mkdir(parents=True, exist_ok=True)
    fit_chart(fit, window).savefig(figure, dpi=100)
    workspace.publish(figure)
    return FitResult(
        discrete_mse=fit.discrete_mse,
        continuous_mse=fit.continuous_mse,
        steps=fit.steps,
        figure=str(workspace.stored(figure)),
    )


def _read_target(path: Path) -> tuple[fitting.Potential, str]:
    if not path.is_file():
        raise InputError(path, "no such file.", "give an image file, or the word gaussian.")
    photo = read_picture(path).shown()
    grey = np.asarray(photo.convert("L").resize((fitting.SIDE, fitting.SIDE), Image.Resampling.BILINEAR))
    name = f"{name_from(path.stem)}-{digest(grey.tolist())[:6]}"
    return fitting.from_picture(torch.tensor(grey)[..., None] / 255), name
