"""Using a trained model."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scenelab.api import options
from scenelab.api.declarations import Argument, Option, checked
from scenelab.api.process import left_as_found
from scenelab.api.session import load_torch, open_session
from scenelab.models.errors import InputError, require_packages
from scenelab.models.images.pixel_sizes import parse_length
from scenelab.models.inference.views import Views
from scenelab.pipeline.compute.resources import Resources

if TYPE_CHECKING:
    from scenelab.api import results


@checked
def load_model(
    model: options.Model,
    *,
    crf: options.Crf = True,
    flip: options.Flip = False,
    scales: options.Scales = (),
    workspace: options.WorkspaceLocation = None,
) -> "results.Model":
    """Returns the model itself, whose `predict` labels PIL images, arrays, paths and lists of them."""
    with left_as_found():
        views = Views(flip, scales)
        from scenelab.pipeline.tracking.model_lookup import load_model

        loaded = load_model(model, workspace, crf)
        loaded.views = views
        return loaded


@checked
def evaluate(
    model: Annotated[
        str | Path,
        Argument(
            "A run's name, a model folder, models:/NAME@ALIAS, or a folder of predicted masks.", "MODEL"
        ),
    ],
    data: options.Dataset,
    *,
    split: Annotated[
        str | None, Option("The split to evaluate on. Default: test, or else val.", "SPLIT")
    ] = None,
    crf: options.Crf = True,
    flip: options.Flip = False,
    scales: options.Scales = (),
    ignore_unknown: Annotated[bool, Option("Leave out the pixels of classes that the model lacks.")] = False,
    keep_seen: options.KeepSeen = False,
    workers: options.Workers = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.EvaluateResult":
    """Scores a model, or another tool's masks, on a split, and writes its tables and report."""
    with open_session(workspace, progress) as session:
        views = Views(flip, scales)
        dataset = session.dataset(data)
        context = session.context(Resources(engine, workers, device))
        from scenelab.pipeline.evaluate.mask_folder import is_mask_folder

        are_masks = is_mask_folder(session.workspace, model)
        if not are_masks:
            session.check_model(model)
        load_torch()
        from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate, evaluate_masks

        split = split or dataset.default_split()
        scoring = EvaluateOptions(split, "always" if keep_seen else "never", crf, views, ignore_unknown)
        if are_masks:
            return evaluate_masks(context, Path(model).expanduser(), dataset, scoring)
        return evaluate(context, model, dataset, scoring)


@checked
def threshold(
    model: Annotated[str | Path, Argument("A run's name, or a model folder.", "MODEL")],
    *,
    miss_at_most: options.MissAtMost = None,
    false_alarms_at_most: options.FalseAlarmsAtMost = None,
    data: Annotated[
        str | None, Option("The data set to choose it on. Default: the one that it trained on.", "DATASET")
    ] = None,
    split: Annotated[str | None, Option("Default: the model's validation split.", "SPLIT")] = None,
    workers: options.Workers = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.ThresholdResult":
    """Chooses the score from which a model flags a photo, and stores it with the model."""
    with open_session(workspace, progress) as session:
        goal = options.goal_of(miss_at_most, false_alarms_at_most)
        if goal is None:
            fix = "give one, such as --miss-at-most 5% or --false-alarms-at-most 10%."
            raise InputError("threshold", "it needs a goal.", fix)
        dataset = session.dataset(data) if data else None
        context = session.context(Resources(engine, workers, device))
        session.check_model(model)
        load_torch()
        from scenelab.pipeline.evaluate.threshold import choose_threshold

        return choose_threshold(context, model, dataset, split, goal)


@checked
def predict(
    model: options.Model,
    images: Annotated[
        str | Path | Iterable[str | Path],
        options.LISTED,
        Argument("Photos, or folders, archives or URIs of them.", "IMAGES..."),
    ],
    out: Annotated[
        str | Path, Option("A folder or s3:// URI for NAME.png, whose values are classes.", "FOLDER")
    ],
    *,
    overlays: Annotated[
        bool, Option("Also write overlays/NAME.png: the labels over the photo.", flag="--overlay")
    ] = False,
    confidence: Annotated[
        bool, Option("Also write confidence/NAME.png: each label's confidence × 255.")
    ] = False,
    crf: options.Crf = True,
    flip: options.Flip = False,
    scales: options.Scales = (),
    workers: options.Workers = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
    format: options.Drafts = None,
    objects: Annotated[
        bool, Option("Also write predicted-objects.csv: each region's class, area and place.")
    ] = False,
    least_area: Annotated[
        int | None, Field(ge=0), Option("List only regions of this size or more.", "PIXELS")
    ] = None,
    pixel_size: Annotated[
        str | None, Option("Such as 0.1um. Default: what each photo states.", "LENGTH")
    ] = None,
    clear: Annotated[str | None, Option("Write overlays that leave this class unpainted.", "CLASS")] = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.PredictResult":
    """Labels photos. Repeat it to resume."""
    with open_session(workspace, progress) as session:
        views = Views(flip, scales)
        context = session.context(Resources(engine, workers, device))
        metres = None if pixel_size is None else _parse_pixel_size(pixel_size)
        if not images:
            raise InputError("images", "the list is empty.", "give photos, or folders or URIs of them.")
        session.check_model(model)
        load_torch()
        from scenelab.pipeline.predict.stage import PredictOptions, predict

        outputs = PredictOptions(
            crf=crf,
            views=views,
            overlays=overlays or clear is not None,
            clear=clear,
            confidence=confidence,
            format=format,
            objects=objects or least_area is not None,
            least_area=least_area,
            pixel_size=metres,
        )
        return predict(context, model, options.listed(images), out, outputs)


@checked
def export(
    model: options.Model,
    out: Annotated[str | Path, Option("The file to write.", "FILE.onnx")],
    *,
    crf: options.Crf = True,
    data: Annotated[
        str | None, Option("The data set to try it on. Default: the one that it trained on.", "DATASET")
    ] = None,
    size: Annotated[
        str | None, Option("Take one image of this size. Default: any images.", "WIDTHxHEIGHT")
    ] = None,
    int8: Annotated[bool, Option("Compute in 8 bits, calibrated on training photos.")] = False,
    max_loss: Annotated[
        float,
        Field(ge=0, lt=1),
        Option("The most mean IoU that --int8 may lose on validation data.", "FRACTION"),
    ] = 0.01,
    probabilities: Annotated[
        bool, Option("Labels alone take less time and memory.", flag="--probabilities/--labels-only")
    ] = True,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.ExportResult":
    """Writes a model as ONNX, and checks it against predict."""
    with open_session(workspace, progress) as session:
        shape = None if size is None else _parse_size(size)
        dataset = session.dataset(data) if data else None
        from scenelab.pipeline.deploy.export.stage import ExportOptions, export

        exporting = ExportOptions(crf, shape, int8, max_loss, probabilities)
        return export(session.context(), model, out, dataset, exporting)


@contextmanager
@checked
def serve(
    model: options.Model,
    *,
    host: Annotated[
        str,
        Field(min_length=1),
        Option("To listen on. 0.0.0.0 lets in anyone who can reach the computer.", "ADDRESS"),
    ] = "127.0.0.1",
    port: Annotated[int, Field(ge=1, le=65535), Option("To listen on.", "N")] = 8000,
    route: Annotated[str, Option("Put before each route, as on a shared cluster.", "PATH")] = "/",
    replicas: Annotated[
        int | None,
        Field(ge=1),
        Option("Each takes a GPU or a core. By default one process uses all cores, or the only GPU.", "N"),
    ] = None,
    max_megabytes: Annotated[float, Field(gt=0, le=2000), Option("A larger upload gets 413.", "MB")] = 32,
    max_megapixels: Annotated[float, Field(ge=0.1, le=178), Option("A larger picture gets 413.", "MP")] = 25,
    max_queue: Annotated[
        int, Field(ge=1, le=1000), Option("Requests that a replica holds. More get 503.", "N")
    ] = 16,
    crf: options.Crf = True,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> Iterator["results.ServeResult"]:
    """Labels uploaded photos over HTTP. It follows an alias as that moves.

    It serves until the block ends: `with api.serve(model) as server: ...`.
    """
    with open_session(workspace, progress) as session:
        if engine == "local" and (replicas or 1) > 1:
            raise InputError("--replicas", "several need Ray, and the engine is `local`.", "leave one out.")
        context = session.context(Resources(engine, replicas, device))
        if not re.fullmatch(r"/|(/[\w-]+)+/?", route, re.ASCII):
            raise InputError("--route", f"it cannot be {route!r}.", "give a path such as /streets.")
        require_packages("serve", "serve", "python_multipart", "mmh3", "grpc_reflection")
        session.check_model(model)
        load_torch()
        from scenelab.pipeline.deploy.serve.deployment import Address
        from scenelab.pipeline.deploy.serve.limits import RequestLimits
        from scenelab.pipeline.deploy.serve.stage import serve

        address = Address(host, port, route.rstrip("/") or "/")
        limits = RequestLimits(
            max_megabytes=max_megabytes, max_megapixels=max_megapixels, max_queue=max_queue
        )
        with serve(context, model, address, limits, crf) as server:
            yield server


@checked
def show_potentials(
    model: options.Model, *, workspace: options.Workspace = None, progress: options.Progress = True
) -> "results.ShowResult":
    """Writes a page of what a model's CRF has learned."""
    with open_session(workspace, progress) as session:
        session.check_model(model)
        load_torch()
        from scenelab.pipeline.potentials.stage import show_potentials

        return show_potentials(session.context(), model)


@checked
def fit_potential(
    target: Annotated[str | Path, Argument("gaussian, or an image file.", "TARGET")],
    *,
    window: Annotated[int, Field(ge=1, le=32), Option("Side of the discrete table.", "N")] = 7,
    steps: Annotated[int, Field(ge=1), Option("The most steps of the continuous fit.", "N")] = 4000,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.FitResult":
    """Fits the discrete and the continuous form to a known potential."""
    with open_session(workspace, progress) as session:
        load_torch()
        from scenelab.pipeline.potentials.stage import fit_potential

        return fit_potential(session.context(), target, window, steps)


def _parse_pixel_size(text: str) -> float:
    """Returns the length in metres."""
    metres = parse_length(text)
    if not metres:
        raise InputError("--pixel-size", f"{text!r} is no length.", "give its unit too, as in 0.1um or 0.6m.")
    return metres


def _parse_size(text: str) -> tuple[int, int]:
    """Returns the height and the width of WIDTHxHEIGHT."""
    match = re.fullmatch(r"\s*([1-9]\d{0,3})\s*[x×X]\s*([1-9]\d{0,3})\s*", text)
    if not match:
        raise InputError("--size", f"{text!r} is no size.", "give the width and the height, as in 480x360.")
    return int(match[2]), int(match[1])
