"""Runs a server's replicas as an application of Ray Serve."""

import errno
import pickle
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.model import Model
from scenelab.models.parts import with_parts
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.shared_state import SharedState
from scenelab.pipeline.recipe import Device

MOST_REPLICAS = 4  # by default
# Ray's own limits only back up the replica's, as Ray would read the whole body of a request that it queues.
SPARE_REQUESTS = 256


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8000
    route: str = "/"

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}{self.route.rstrip('/')}"


class Deployment(NamedTuple):
    change: Callable[[str, Model], None]
    """Gives the replicas another version and its model."""
    mark_stale: Callable[[bool], None]
    """Tells the replicas whether their model may no longer be the one that the alias means."""


@contextmanager
def deployed(
    version: str, model: Model, address: Address, replicas: int | None, limits: RequestLimits, device: Device
) -> Iterator[Deployment]:
    """Starts the replicas. At the end, it leaves other applications as they were."""
    connection.connect()
    import ray
    from ray import serve
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from scenelab.pipeline.deploy.serve.replica import Replica

    capacity = Capacity.read()
    on_gpus = capacity.uses_gpus(device)
    replicas = _replica_count(capacity, replicas, on_gpus)
    name = f"scenelab{address.route.rstrip('/').replace('/', '-')}"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 1, "num_gpus": int(on_gpus)},
        max_ongoing_requests=limits.max_queue + SPARE_REQUESTS,
        max_queued_requests=SPARE_REQUESTS,
        logging_config={"enable_access_log": False},
    )
    with ExitStack() as stack:
        state = ray.remote(num_cpus=0, scheduling_strategy=here)(SharedState).remote(version, _pickled(model))
        stack.callback(ray.kill, state)
        with waiting(f"Starting {replicas} replica{'s' if replicas > 1 else ''}"):
            stack.enter_context(_listening(address))
            _check_free(name, address)
            stack.callback(serve.delete, name)
            try:
                serve.run(deployment.bind(state, limits), name=name, route_prefix=address.route)
            except RuntimeError as error:
                cause = f"its replicas did not start ({str(error).strip().splitlines()[-1]})."
                raise ExplainedError("the server", cause, "install scenelab[serve] on every node.") from error
        yield Deployment(
            change=lambda version, model: ray.get(state.put.remote(version, _pickled(model))),
            mark_stale=lambda is_stale: state.mark_stale.remote(is_stale),
        )


def _pickled(model: Model) -> bytes:
    return pickle.dumps(with_parts(model))


def _replica_count(capacity: Capacity, replicas: int | None, on_gpus: bool) -> int:
    """Refuses more replicas than the cluster can hold, as Ray would wait for them for ever."""
    capacity.check(0, on_gpus)
    resource, unit = ("GPU", "GPU") if on_gpus else ("CPU", "core")
    most = capacity.most(resource)
    if replicas and replicas > most:
        raise InputError("--replicas", f"each takes a {unit}, and there are {most:.0f}.", "ask for no more.")
    return replicas or min(MOST_REPLICAS, max(1, capacity.now(resource)))


@contextmanager
def _listening(address: Address) -> Iterator[None]:
    """Starts Ray Serve, or joins the cluster's. There is only one, and its address cannot change."""
    from ray import serve
    from ray.serve.context import _get_global_client

    if running := _get_global_client(raise_if_no_controller_running=False):
        http = running.http_config
        if (http.host, http.port) != (address.host, address.port):
            raise InputError(
                address.url,
                f"this cluster's Ray Serve already listens on {http.host}, port {http.port}.",
                f"give --host {http.host} --port {http.port}, and a --route of its own.",
            )
        yield
        return
    if connection.is_private():
        _check_bindable(address)
    try:
        serve.start(
            "HeadOnly",
            {"host": address.host, "port": address.port},
            logging_config={"enable_access_log": False},
        )
        yield
    finally:
        if not serve.status().applications:
            serve.shutdown()


def _check_bindable(address: Address) -> None:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server((address.host, address.port), family=family).close()
    except OSError as error:
        fix = "give another --port." if error.errno in (errno.EADDRINUSE, errno.EACCES) else "correct --host."
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(address.url, f"it cannot listen there ({reason}).", fix) from error


def _check_free(name: str, address: Address) -> None:
    """Refuses a name or a route that is taken, as Ray would replace another person's server."""
    from ray.serve.context import _get_global_client

    for other, about in _get_global_client().get_serve_details()["applications"].items():
        if other == name or about["route_prefix"] == address.route:
            raise InputError(
                address.url,
                f"the application {other} of Ray Serve is there already.",
                f"give another --route, or remove it with `ray.serve.delete({other!r})`.",
            )
