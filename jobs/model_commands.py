"""The commands that take a model elsewhere: predict and export."""

from typing import Annotated

from typer import Argument, Option, Typer

from scenelab.jobs import options
from scenelab.jobs.terminal import command
from scenelab.models.views import Views

app = Typer()


@app.command()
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
        bool, Option("--confidence", help="Also write confidence/NAME.png: each label's probability × 255.")
    ] = False,
    crf: options.CrfOption = True,
    workers: options.WorkersOption = None,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
    flip: options.FlipOption = False,
    scales: options.ScaleOption = None,
) -> None:
    """Label photos. Repeat the command to resume."""
    with command(workspace, "predict") as (place, terminal):
        views = Views(flip, scales or ())
        from scenelab.pipeline.predict import predict

        def on_image(done: int, total: int) -> None:
            terminal.progress("Labelling", done, total, f"{done}/{total} images")

        result = predict(place, model, images, out, overlays, confidence, crf, workers, on_image, views)
        if json:
            return terminal.json(result.model_dump())
        earlier = f" ({result.already_done} were done before)" if result.already_done else ""
        terminal.out.print(f"Photos: {result.images}{earlier}\nLabels: {result.out}")


@app.command()
def export(
    model: options.ModelArgument,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    crf: options.CrfOption = True,
    workspace: options.WorkspaceOption = None,
    json: options.JsonOption = False,
) -> None:
    """Write a model as ONNX, for images of any size."""
    with command(workspace, "export") as (place, terminal):
        from scenelab.pipeline.export import export

        result = export(place, model, out, crf)
        if json:
            return terminal.json(result.model_dump())
        shares = ", ".join(f"{share:.2%} at {size}" for size, share in result.agreement.items())
        terminal.out.print(f"Pixels with PyTorch's label: {shares}\nONNX: {result.file}")
