"""`scenelab predict`."""

from typing import Annotated

from typer import Argument, Option

from scenelab import api
from scenelab.jobs.cli import options
from scenelab.jobs.cli.output import command


def predict(
    model: options.ModelArgument,
    images: Annotated[
        list[str], Argument(metavar="IMAGES...", help="Photos, or folders, archives or URIs of them.")
    ],
    out: Annotated[str, Option(metavar="FOLDER", help="Where to write NAME.png, whose values are classes.")],
    overlays: Annotated[
        bool, Option("--overlay", help="Also write overlays/NAME.png: the labels over the photo.")
    ] = False,
    confidence: Annotated[
        bool, Option("--confidence", help="Also write confidence/NAME.png: each label's confidence × 255.")
    ] = False,
    crf: options.CrfOption = True,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    flip: options.FlipOption = False,
    scales: options.ScaleOption = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    format: options.DraftFormatOption = None,
    objects: Annotated[
        bool,
        Option("--objects", help="Also write predicted-objects.csv: each region's class, area and place."),
    ] = False,
    least_area: Annotated[
        int | None,
        Option(min=1, metavar="PIXELS", help="List only regions of this size or more. Default: all."),
    ] = None,
    pixel_size: Annotated[
        str | None, Option(metavar="LENGTH", help="Such as 0.1um. Default: what each photo states.")
    ] = None,
    clear: Annotated[
        str | None, Option(metavar="CLASS", help="Write overlays that leave this class unpainted.")
    ] = None,
) -> None:
    """Label photos. Repeat the command to resume."""
    with command(workspace, "predict") as (place, terminal):
        result = api.predict(
            model,
            images,
            out,
            overlays=overlays,
            confidence=confidence,
            crf=crf,
            flip=flip,
            scales=scales or (),
            workers=workers,
            engine=engine,
            device=device,
            format=format,
            objects=objects,
            least_area=least_area,
            pixel_size=pixel_size,
            clear=clear,
            workspace=place,
            progress=terminal.progress,
        )
        terminal.show(result, json)
