"""The routes of a replica."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, File, HTTPException, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from scenelab.models.errors import ExplainedError
from scenelab.models.images.labels import Colour
from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.pipeline.deploy.serve.admission import VERSION_HEADER, Admission
from scenelab.pipeline.deploy.serve.answers import (
    Areas,
    Inspected,
    Served,
    Upload,
    areas_json,
    labels_png,
    overlay_png,
    read_upload,
    verdict_json,
)
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic

FormFile = Annotated[UploadFile, File(description="A JPEG, PNG or TIFF file.")]
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "400 for a missing or damaged picture, 408 for a slow upload, 413 past a limit."},
    503: {"description": "The queue is full."},
}


class Png(Response):
    media_type = "image/png"


class About(BaseModel):
    version: str
    classes: list[str]
    palette: list[Colour]
    bands: list[str] | None
    operating_point: OperatingPoint | None
    limits: RequestLimits


def build_app(
    current: Callable[[], Served],
    limits: RequestLimits,
    threads: Executor,
    traffic: Traffic,
    all_traffic: Callable[[], Awaitable[Traffic]],
) -> FastAPI:
    """Builds one replica's app, which counts its answers in `traffic` and labels on the `threads`."""
    about = f"Labels each pixel of a photo. The header `{VERSION_HEADER}` of each answer names the model."
    app = FastAPI(title="scenelab", version=version("scenelab"), description=about, redoc_url=None)
    app.add_middleware(Admission, current, limits, traffic)

    async def answer(request: Request, image: UploadFile, form: Callable[[Served, Upload], bytes]) -> bytes:
        served: Served = request.state.served

        def work() -> bytes:
            try:
                upload = read_upload(image.file.read(), served.model, int(1e6 * limits.max_megapixels))
                return form(served, upload)
            except ExplainedError as error:
                raise HTTPException(500, str(error)) from error

        return await asyncio.get_running_loop().run_in_executor(threads, work)

    @app.post("/labels", response_class=Png, responses=REFUSALS)
    async def labels(request: Request, image: FormFile) -> Response:
        """The class index of each pixel, with the classes' colours as the PNG's palette."""
        return Png(await answer(request, image, labels_png))

    @app.post("/overlay", response_class=Png, responses=REFUSALS)
    async def overlay(request: Request, image: FormFile) -> Response:
        """The labels drawn over the photo."""
        return Png(await answer(request, image, overlay_png))

    @app.post("/areas", response_model=Areas, responses=REFUSALS)
    async def areas(request: Request, image: FormFile) -> Response:
        """How much of the photo each class covers."""
        return Response(await answer(request, image, areas_json), media_type="application/json")

    @app.post("/verdict", response_model=Inspected, responses=REFUSALS)
    async def verdict(request: Request, image: FormFile) -> Response:
        """Whether the photo is flagged, with its score and its objects. 409 if the model has no threshold."""
        return Response(await answer(request, image, verdict_json), media_type="application/json")

    @app.get("/model")
    async def model(request: Request) -> About:
        """The classes in the order of their indices, and the limits."""
        served = request.state.served
        card = served.model.card
        bands = card.bands and card.bands.names
        return About(
            version=served.version,
            classes=card.classes,
            palette=card.palette,
            bands=bands,
            operating_point=served.model.operating_point,
            limits=limits,
        )

    @app.get("/health")
    async def health(request: Request) -> dict[str, str]:
        """`ok`, or `stale` while the server cannot follow its alias. This never waits in the queue."""
        served = request.state.served
        return {"status": "stale" if served.is_stale else "ok", "version": served.version}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Of all replicas, in Prometheus's format."""
        return Response((await all_traffic()).text(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def without_a_photo(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse(
            {"detail": "Send a file in the form field `image`: curl -F image=@photo.jpg"}, 400
        )

    return app
