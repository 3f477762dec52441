"""The checks that `doctor` runs on each computer, and between them."""

import platform
import socket
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import torch
import torch.distributed as dist
from pydantic import BaseModel

from scenelab.models.ops.kernel_cases import crf_cases, scan_cases, sweep_cases
from scenelab.models.ops.operators import agrees
from scenelab.pipeline.compute import connection, nodes, this_computer
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.failures import caught
from scenelab.pipeline.compute.gpu_driver import gpu_trouble, nvidia_driver, release

NODE_SECONDS = 90
MEETING_SECONDS = 15
# A task that reserves no GPU still sees them all, so the checks need not wait for a running training.
_ALL_GPUS = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


class Check(BaseModel):
    place: str
    name: str
    status: Literal["ok", "warning", "failed"]
    found: str
    fix: str | None = None


def software() -> str:
    """Returns the versions that all nodes must share. Their builds of torch may suit different drivers."""
    return f"Python {platform.python_version()}, torch {release('torch')}, timm {release('timm')}"


def computer_checks(place: str, drivers_software: str | None = None) -> list[Check]:
    """Checks this computer's devices and kernels, and that it has the driver's software."""
    checks = [_devices(place), _kernels(place)]
    if drivers_software:
        is_same = software() == drivers_software
        fix = f"install the driver's versions: {drivers_software}."
        checks.insert(0, verdict(place, "versions", software(), None if is_same else fix))
    return checks


def verdict(place: str, name: str, found: str, fix: str | None = None) -> Check:
    """Returns a check, which has failed if it needs a fix."""
    return Check(place=place, name=name, status="failed" if fix else "ok", found=found, fix=fix)


def first_line(error: BaseException) -> str:
    """Returns as much of an error as fits in a table."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _devices(place: str) -> Check:
    if trouble := gpu_trouble():
        return verdict(place, "devices", *trouble)
    gpus = [torch.cuda.get_device_name(n) for n in range(this_computer.gpu_count())]
    found = f"{len(gpus)} × {gpus[0]}, driver {nvidia_driver()}" if gpus else "no GPU"
    size = f"{this_computer.core_count()} cores, {this_computer.memory_limit() / 1e9:.0f} GB"
    return verdict(place, "devices", f"{size}, {found}")


def _kernels(place: str) -> Check:
    """Compares the kernels with their plain versions. On CPUs it skips the CRF's, which compile slowly."""
    on_gpu = this_computer.gpu_count() > 0
    with this_computer.forked_rng():
        cases = [*scan_cases(2, 19, 23, 40, corner=True, interleaved=True), *sweep_cases(2, 19, 23, 11)]
        cases += crf_cases(2, 11, 19, 40) if on_gpu else ()
    slower = " Until then, slower plain versions take their place." if on_gpu else ""
    try:
        wrong = []
        for case in cases:
            found = case.launcher(*case.on("cuda")) if on_gpu else case.operator(*case.on("cpu"))
            if not agrees(found, case.expected()):
                wrong.append(case.name)
    except Exception as error:  # whatever a compiler raises
        fix = (
            "install a C compiler and Python's headers, which Triton needs." if on_gpu else "reinstall numba."
        )
        return verdict(place, "kernels", f"they do not run: {first_line(error)}", fix + slower)
    if wrong:
        fix = f"install the versions that constraints.txt names.{slower}"
        return verdict(place, "kernels", f"{', '.join(wrong)} differ from their plain versions", fix)
    return verdict(
        place, "kernels", f"{len(cases)} match their plain versions on the {'GPU' if on_gpu else 'CPU'}"
    )


def cluster_checks() -> list[Check]:
    """Checks every node that is up, and the links between them."""
    import ray

    alive = sorted((node for node in ray.nodes() if node["Alive"]), key=lambda node: node["NodeID"])
    drivers_software = None if connection.is_private() else software()
    tasks = [_start(node, computer_checks, nodes.node_name(node), drivers_software) for node in alive]
    ray.wait(tasks, num_returns=len(tasks), timeout=NODE_SECONDS)
    checks: list[Check] = []
    for node, task in zip(alive, tasks, strict=True):
        found, error = _ended(task)
        fix = "install scenelab and its dependencies there, in the Python that runs Ray."
        if isinstance(error, TimeoutError):
            fix = "repeat this when the node is less busy. Its first check also compiles the kernels."
        checks += [verdict(nodes.node_name(node), "tasks", first_line(error), fix)] if error else found
    capacity = Capacity.read()
    if capacity.most("GPU") and not capacity.now("GPU"):
        found = "none is up, so none was checked"
        fix = "repeat this while a training runs."
        checks.append(Check(place="GPU nodes", name="devices", status="warning", found=found, fix=fix))
    return [*checks, _collectives(alive)]


def _collectives(alive: list[dict[str, Any]]) -> Check:
    """Sums a tensor over a worker for each GPU, or else over one for each node and at least two."""
    import ray

    members: list[tuple[dict[str, Any], int | None]] = [
        (node, gpu) for node in alive for gpu in range(int(node["Resources"].get("GPU", 0)))
    ]
    on_gpus = bool(members)
    if not on_gpus:
        workers = [node for node in alive if node["Resources"].get("CPU")] or alive
        members = [(node, None) for node in (workers if len(workers) > 1 else 2 * workers)]
    with tempfile.TemporaryDirectory() as folder:
        address = Path(folder, "store").as_uri()
        error = None
        if not connection.is_private():
            port, error = _ended(_start(members[0][0], _free_port), MEETING_SECONDS)
            address = f"tcp://{members[0][0]['NodeManagerAddress']}:{port}"
        if not error:
            tasks = [
                _start(node, _sum, address, rank, len(members), gpu)
                for rank, (node, gpu) in enumerate(members)
            ]
            ray.wait(tasks, num_returns=len(tasks), timeout=3 * MEETING_SECONDS)
            error = next(filter(None, [_ended(task)[1] for task in tasks]), None)
    if error:
        variable = "NCCL_SOCKET_IFNAME" if on_gpus else "GLOO_SOCKET_IFNAME"
        fix = f"open all TCP ports between the nodes, and name their shared interface in {variable}."
        return verdict("all nodes", "collectives", first_line(error), fix)
    return verdict(
        "all nodes",
        "collectives",
        f"{len(members)} workers agree on a sum over {'NCCL' if on_gpus else 'Gloo'}",
    )


def _start(node: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Starts the function as a task on this node."""
    import ray

    has_gpus = bool(node["Resources"].get("GPU"))
    options = {"runtime_env": _ALL_GPUS, "max_calls": 1} if has_gpus else {}  # CUDA ends with its process
    task = ray.remote(num_cpus=0, max_retries=0, label_selector={nodes.NODE_LABEL: node["NodeID"]}, **options)
    return task(caught).remote(function, *arguments)


def _ended(task: Any, seconds: float = 0.1) -> tuple[Any, BaseException | None]:
    """Returns a task's result or its error. A task that has not ended in time is cancelled."""
    import ray

    try:
        return ray.get(task, timeout=seconds)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(task, force=True)
        return None, TimeoutError("no answer came in time")
    except ray.exceptions.RayError as error:
        return None, getattr(error, "cause", error)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _sum(address: str, rank: int, members: int, gpu: int | None) -> None:
    device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
    timeout = timedelta(seconds=2 * MEETING_SECONDS)
    if gpu is not None:
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if gpu is None else "nccl", address, timeout, members, rank)
    try:
        total = torch.full((1 << 20,), rank + 1.0, device=device)
        dist.all_reduce(total)
        if (total != members * (members + 1) / 2).any():
            raise RuntimeError("the sum is wrong")
    finally:
        dist.destroy_process_group()
