"""One replica of a server. It swaps its model in place, so a promotion needs no spare core or GPU."""

import asyncio
import logging
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import ray
import torch
from fastapi import FastAPI, HTTPException
from ray.exceptions import RayError

from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.app import build_app
from scenelab.pipeline.deploy.serve.deployment import make_ready
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 1, 30


class Replica:
    """`state` is the handle of a `SharedState`, which is an actor or a deployment."""

    async def __init__(self, state: Any, limits: RequestLimits) -> None:  # type: ignore[misc]
        _keep_rays_port_on_the_nodes_address()
        self._state = state
        self._limits = limits
        self._name = uuid.uuid4().hex
        self._traffic = Traffic()
        self._served, threads = _load(*await state.other_than.remote(None))
        self._threads = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        self._following = asyncio.create_task(self._follow())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(lambda: self._served, self._limits, self._threads, self._traffic, self._all_traffic)

    async def _all_traffic(self) -> Traffic:
        try:
            return await self._state.report.remote(self._name, deepcopy(self._traffic))
        except RayError as error:
            raise HTTPException(503, "`scenelab serve` has ended. Start it again.") from error

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._all_traffic()
                if other := await self._state.other_than.remote(self._served.version):
                    self._served, _ = await asyncio.to_thread(_load, *other)
                self._served = self._served._replace(is_stale=await self._state.is_stale.remote())
            except Exception:
                log.exception("This replica stays with %s", self._served.version)
                await asyncio.sleep(RETRY_SECONDS)


def _keep_rays_port_on_the_nodes_address() -> None:
    """Ray Serve opens one on every interface, even where the rest of Ray listens only on loopback."""
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    node_address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, address: add_port(
        server, node_address if address == "[::]:0" else address
    )


def _load(version: str, content: bytes) -> tuple[Served, int]:
    """Returns the model on its device, and how many threads should feed it."""
    torch.set_num_threads(1)
    model = pickle.loads(content)
    return Served(version, model), make_ready(model, bool(ray.get_gpu_ids()), cores=1)
