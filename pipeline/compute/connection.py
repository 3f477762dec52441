"""The connection to Ray. Call `connect` before importing Ray, which reads some settings as it is imported."""

import atexit
import json
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

from scenelab.models.errors import InputError
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.this_computer import thread_policy

# As `this_computer.memory_reused` does for the calling process.
MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
# How to reach a bucket. Credentials are never among them: Ray shows a job's environment in its dashboard.
STORAGE_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")


def cluster_address() -> str | None:
    """Returns the Ray that RAY_ADDRESS names, if it names one."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def has_cluster() -> bool:
    """Whether the user has named a Ray, or has connected this process to one."""
    return bool(cluster_address()) or (_is_connected() and not is_private())


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def connect() -> None:
    """Uses the Ray that is already connected, or the one at RAY_ADDRESS, or starts a private one."""
    address = cluster_address()
    if not address:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds to loopback, on Linux too
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with waiting("Connecting to Ray" if address else "Starting Ray"):
        import ray
        import ray.data

        if not ray.is_initialized():
            handler = signal.getsignal(signal.SIGTERM)
            if address:
                _join(address)
            else:
                _start_private()
            if callable(handler) and signal.getsignal(signal.SIGTERM) != handler:
                signal.signal(signal.SIGTERM, handler)  # Ray had replaced it with an exit
    ray.data.DataContext.get_current().enable_progress_bars = False


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, runtime_env={"env_vars": _cluster_environment()})
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"RAY_ADDRESS={address}", "no Ray answers there.", "correct it, or unset it to work locally."
        ) from error


def _cluster_environment() -> dict[str, str]:
    """Returns the workers' variables, without those that a submitted job sets, which Ray would refuse."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    taken = (job.get("runtime_env") or {}).get("env_vars", {})
    wanted = (
        MALLOC_SETTINGS
        | thread_policy()
        | {name: os.environ[name] for name in STORAGE_SETTINGS if name in os.environ}
    )
    return {name: value for name, value in wanted.items() if name not in taken}


def _start_private() -> None:
    import ray

    # A head asks the cloud providers' metadata addresses where it runs, unless its home has this file.
    home = tempfile.mkdtemp(prefix="scenelab-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", _private_token())  # its file would move with the home
    # After its usual second, idle workers would end, and be started again for the next task.
    os.environ.setdefault("RAY_idle_worker_killing_time_threshold_ms", "300000")
    loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
    workers = (
        MALLOC_SETTINGS
        | thread_policy()
        | {
            "HOME": str(Path.home()),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "SCENELAB_PRIVATE_RAY": "1",
        }
    )
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # a process less, and no spot node here
    with patch.dict(os.environ, HOME=home):
        ray.init("local", include_dashboard=False, runtime_env={"env_vars": workers})


@cache
def _private_token() -> str:
    """There is one for each process, as Ray keeps the first token that it reads."""
    return secrets.token_hex(32)


@contextmanager
def disconnecting() -> Iterator[None]:
    """Ends a Ray connection that was made in this block, and with it a private Ray."""
    was_connected = _is_connected()
    try:
        yield
    finally:
        if _is_connected() and not was_connected:
            sys.modules["ray"].shutdown()


def is_private() -> bool:
    """Whether `connect` started this Ray, which is then one computer and stays so."""
    import ray

    return "SCENELAB_PRIVATE_RAY" in ray.get_runtime_context().runtime_env.get("env_vars", {})


def node_cpus() -> int:
    """Returns the CPUs of the node on which this process runs."""
    import ray

    node_id = ray.get_runtime_context().get_node_id()
    return int(next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == node_id))
