"""Runs a server's replicas as an application of Ray Serve."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.model import Model
from scenelab.models.parts import with_parts
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.resources import Resources, Workers, bounds
from scenelab.pipeline.deploy.serve.deployment import Address, Deployment
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.shared_state import SharedState

MOST_REPLICAS = 4  # by default
# Ray's own limits only back up the replica's, as Ray would read the whole body of a request that it queues.
SPARE_REQUESTS = 256


@contextmanager
def deployed(
    version: str, model: Model, address: Address, limits: RequestLimits, resources: Resources
) -> Iterator[Deployment]:
    """Starts the replicas. At the end, it leaves other applications as they were."""
    connection.connect()
    import ray
    from ray import serve
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    capacity = Capacity.read()
    on_gpus = capacity.uses_gpus(resources.device)
    replicas = _replica_count(capacity, resources.workers, on_gpus)
    name = f"scenelab{address.route.rstrip('/').replace('/', '-')}"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    with ExitStack() as stack:
        state = ray.remote(num_cpus=0, scheduling_strategy=here)(SharedState).remote(version, pickled(model))
        stack.callback(ray.kill, state)
        with waiting(f"Starting {replicas} replica{'s' if replicas > 1 else ''}"):
            stack.enter_context(_listening(address))
            _check_free(name, address)
            stack.callback(serve.delete, name)
            try:
                serve.run(
                    replicas_of(state, limits, replicas, on_gpus), name=name, route_prefix=address.route
                )
            except RuntimeError as error:
                cause = f"its replicas did not start ({str(error).strip().splitlines()[-1]})."
                raise ExplainedError("the server", cause, "install scenelab[serve] on every node.") from error
        yield Deployment(
            change=lambda version, model: ray.get(state.put.remote(version, pickled(model))),
            mark_stale=lambda is_stale: state.mark_stale.remote(is_stale),
        )


def replicas_of(state: Any, limits: RequestLimits, count: int, on_gpus: bool) -> Any:
    """Returns Ray Serve's application whose replicas serve the model of a `SharedState`."""
    from ray import serve

    from scenelab.pipeline.deploy.serve.replica import Replica

    deployment = serve.deployment(
        serve.ingress()(Replica),
        num_replicas=count,
        ray_actor_options={"num_cpus": 1, "num_gpus": int(on_gpus)},
        max_ongoing_requests=limits.max_queue + SPARE_REQUESTS,
        max_queued_requests=SPARE_REQUESTS,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(state, limits)


def pickled(model: Model) -> bytes:
    return pickle.dumps(with_parts(model))


def _replica_count(capacity: Capacity, workers: Workers | None, on_gpus: bool) -> int:
    """Refuses more replicas than the cluster can hold, as Ray would wait for them for ever."""
    capacity.check(0, on_gpus)
    resource, unit = ("GPU", "GPU") if on_gpus else ("CPU", "core")
    most = capacity.most(resource)
    replicas = bounds(workers)[0] if workers else None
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
        address.listen().close()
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
