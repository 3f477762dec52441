"""The connection to Ray. Call `connect` before importing Ray, which reads some settings as it is imported."""

import atexit
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from scenelab.models.errors import ExplainedError, InputError

WORKER_ENVIRONMENT = {
    # glibc would return each large tensor to the system and fault it in again, a fifth of a step's time.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    # Idle OpenMP threads would spin on the cores that Ray Data's tasks share with them.
    "OMP_WAIT_POLICY": "passive",
}
# But to sleep between any two of a step's operations costs a twentieth of its time.
BRIEF_SPIN = {"GOMP_SPINCOUNT": "30000"}
# How to reach a bucket. Credentials are never among them: Ray shows a job's environment in its dashboard.
STORAGE_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")


def connect() -> None:
    """Uses the Ray that is already connected, or the one at RAY_ADDRESS, or starts a private one."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds to loopback, on Linux too
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    import ray.data

    if not ray.is_initialized():
        if address == "local":
            _start_private()
        else:
            try:
                ray.init(address, runtime_env={"env_vars": _cluster_environment()})
            except (ConnectionError, ValueError) as error:
                raise InputError(
                    f"RAY_ADDRESS={address}",
                    "no Ray answers there.",
                    "correct it, or unset it to work locally.",
                ) from error
    ray.data.DataContext.get_current().enable_progress_bars = False


def _worker_environment() -> dict[str, str]:
    """Whoever shares the cores with other work sets OMP_WAIT_POLICY=passive, and then nothing spins."""
    return WORKER_ENVIRONMENT | (
        {} if os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive" else BRIEF_SPIN
    )


def _cluster_environment() -> dict[str, str]:
    """Ray refuses a variable that the submitted job already sets."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    taken = (job.get("runtime_env") or {}).get("env_vars", {})
    wanted = _worker_environment() | {
        name: os.environ[name] for name in STORAGE_SETTINGS if name in os.environ
    }
    return {name: value for name, value in wanted.items() if name not in taken}


def _start_private() -> None:
    import ray

    # A head asks the cloud providers' metadata addresses where it runs, unless its home has this file.
    home = tempfile.mkdtemp(prefix="scenelab-ray-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # its file would move with the home
    # After its usual second, Ray Data's idle workers would end, and be started again for every epoch.
    os.environ.setdefault("RAY_idle_worker_killing_time_threshold_ms", "300000")
    loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
    workers = _worker_environment() | {
        "HOME": str(Path.home()),
        "GLOO_SOCKET_IFNAME": loopback,
        "SCENELAB_PRIVATE_RAY": "1",
    }
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # a process less, and no spot node here
    with patch.dict(os.environ, HOME=home):
        ray.init("local", include_dashboard=False, runtime_env={"env_vars": workers})


def is_private() -> bool:
    """Whether `connect` started this Ray, which is then one computer and stays so."""
    import ray

    return "SCENELAB_PRIVATE_RAY" in ray.get_runtime_context().runtime_env.get("env_vars", {})


def own_node_cpus() -> int:
    import ray

    own = ray.get_runtime_context().get_node_id()
    return int(next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == own))


def node_cpus() -> list[float]:
    import ray

    return [cpus for node in ray.nodes() if node["Alive"] and (cpus := node["Resources"].get("CPU", 0))]


def gpus() -> int:
    import ray

    return int(ray.cluster_resources().get("GPU", 0))


def check_workers(workers: int) -> None:
    """Refuses more workers than the cluster can ever give."""
    from scenelab.pipeline.cluster import Capacity

    capacity = Capacity.read()
    capacity.check(workers, on_gpus=capacity.most("GPU") > 0)


def explained_cause(error: BaseException) -> ExplainedError | None:
    """A task's own explained error, from within Ray's wrappers around it."""
    pending: list[BaseException | None] = [error]
    while pending:
        if (inner := pending.pop()) is None:
            continue
        if isinstance(inner, ExplainedError) and not hasattr(inner, "traceback_str"):
            return inner
        pending += [
            inner.__cause__,
            getattr(inner, "cause", None) if hasattr(inner, "traceback_str") else None,
            getattr(inner, "controller_failure", None),
            *getattr(inner, "worker_failures", {}).values(),
        ]
    return None


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """Raises a task's own explained error in place of Ray's wrappers around it."""
    try:
        yield
    except Exception as error:
        if cause := explained_cause(error):
            raise cause from None
        raise
