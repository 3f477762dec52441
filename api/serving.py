"""Serving a model over HTTP."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    checked,
    resources,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.models.errors import InputError, require_packages
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.recipe import Device

if TYPE_CHECKING:
    from scenelab.pipeline.deploy.serve.stage import ServeResult


@contextmanager
def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    route: str = "/",
    replicas: int | None = None,
    max_megabytes: float = 32,
    max_megapixels: float = 25,
    max_queue: int = 16,
    crf: bool = True,
    device: Device = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> Iterator[ServeResult]:
    """Serves a model with Ray Serve until the block ends: `with api.serve(model) as server: ...`.

    It follows `models:/NAME@ALIAS` as the alias moves. There is by default a replica for each GPU, or else
    for each core, up to four. Each holds `max_queue` requests, and refuses more.
    """
    with call(workspace, progress) as this:
        limits = checked(
            RequestLimits, max_megabytes=max_megabytes, max_megapixels=max_megapixels, max_queue=max_queue
        )
        context = this.context(resources(workers=replicas, device=device))
        if type(port) is not int or not 0 < port < 65536:
            raise InputError("--port", f"it cannot be {port!r}.", "give a number from 1 to 65535.")
        if not host:
            raise InputError("--host", "it is empty.", "give an address, or 0.0.0.0 for all of them.")
        if not re.fullmatch(r"/|(/[\w-]+)+/?", route, re.ASCII):
            raise InputError("--route", f"it cannot be {route!r}.", "give a path such as /streets.")
        require_packages("serve", "serve", "python_multipart", "mmh3", "grpc_reflection")
        this.check_model(model)
        load_torch()
        from scenelab.pipeline.deploy.serve.ray_serve import Address
        from scenelab.pipeline.deploy.serve.stage import serve

        address = Address(host, port, route.rstrip("/") or "/")
        with serve(context, model, address, limits, crf) as server:
            yield server
