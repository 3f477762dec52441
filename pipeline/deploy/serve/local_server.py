"""Runs a server in this process, as one replica whose threads share the model."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import uvicorn
from starlette.routing import Mount, Router

from scenelab.models.model import Model
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.compute.this_computer import memory_reused, torch_threads, usable_threads
from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.app import build_app
from scenelab.pipeline.deploy.serve.deployment import Address, Deployment, make_ready
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic

CLOSING_SECONDS = 20  # for the requests that are under way at the end


@contextmanager
def deployed(
    version: str, model: Model, address: Address, limits: RequestLimits, resources: Resources
) -> Iterator[Deployment]:
    on_gpu = LocalExecutor(resources).on_gpus
    cores = 1 if resources.workers else usable_threads()
    served = Served(version, model)
    traffic = Traffic()

    def change(version: str, model: Model) -> None:
        nonlocal served
        threads.submit(make_ready, model, on_gpu, cores).result()
        served = Served(version, model)

    def mark_stale(is_stale: bool) -> None:
        nonlocal served
        served = served._replace(is_stale=is_stale)

    async def all_traffic() -> Traffic:
        return traffic

    with torch_threads(1):
        count = make_ready(model, on_gpu, cores)
    with (
        address.listen() as listener,
        memory_reused(),
        torch_threads(torch.get_num_threads()),  # as the pool's threads change the default
        ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,)) as threads,
    ):
        app = build_app(lambda: served, limits, threads, traffic, all_traffic)
        router = Router([Mount(address.route, app)])
        server = uvicorn.Server(
            uvicorn.Config(router, log_config=None, timeout_graceful_shutdown=CLOSING_SECONDS)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Deployment(change, mark_stale)
        finally:
            server.should_exit = True
            thread.join()
