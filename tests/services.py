"""Real servers on loopback, for the tests and the drills: S3, MLflow, and a Ray cluster of several nodes."""

import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
SECRET = "a/secret+that-no-log-may-hold"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=600, process=None, interval=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        assert process is None or process.poll() is None, "the process ended first"
        time.sleep(interval)
    return result


def scenelab(*arguments, cwd, **environment):
    return subprocess.run(
        [BIN / "scenelab", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )


def start_scenelab(*arguments, cwd, **environment):
    """Its stderr goes to the file `progress` in `cwd`."""
    with Path(cwd, "progress").open("w") as progress:
        return subprocess.Popen(
            [BIN / "scenelab", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=progress,
            text=True,
        )


def write_users_modules(folder):
    for name in ("api", "models", "pipeline", "jobs"):
        (folder / f"{name}.py").write_text("raise ImportError('the user has a module of this name')")


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(pid, title=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found


@contextmanager
def _server(arguments, port, **environment):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments), "--host", "127.0.0.1", "--port", str(port)],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        wait_until(answers, process=server)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def s3_server():
    """Yields the environment in which it is found. It has the bucket `team`."""
    from pyarrow.fs import S3FileSystem

    with _server(["moto.server"], free_port()) as address:
        keys = {"access_key": "tester", "secret_key": SECRET, "region": "us-east-1"}
        S3FileSystem(**keys, endpoint_override=address, allow_bucket_creation=True).create_dir("team")
        yield {
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def mlflow_server(folder, port=None, admin_password=None):
    """With a password, it has the user `admin`, and new users may see nothing."""
    options = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    if admin_password:
        (folder / "auth.ini").write_text(
            f"[mlflow]\ndefault_permission = NO_PERMISSIONS\ndatabase_uri = sqlite:///{folder}/auth.db\n"
            f"admin_username = admin\nadmin_password = {admin_password}\nauth_cache_ttl_seconds = 60\n"
        )
        options += ["--app-name", "basic-auth"]
        settings["MLFLOW_AUTH_CONFIG_PATH"] = str(folder / "auth.ini")
        settings["MLFLOW_FLASK_SERVER_SECRET_KEY"] = SECRET
    return _server(["mlflow", "server", "--workers", 1, *options], port or free_port(), **settings)


def can_hide_folders():
    with suppress(FileNotFoundError), tempfile.TemporaryDirectory() as folder:
        command = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", folder]
        return subprocess.run(command, capture_output=True).returncode == 0
    return False


class Nodes:
    """A head without CPUs, as on a cloud. Where the system allows it, other nodes do not see `head_disk`."""

    def __init__(self, process, environment, folder):
        self.process = process
        self.folder = folder
        self.head_disk = folder / "head"
        started = self._ask("head")
        self.dashboard = started["dashboard"]
        self.environment = environment | {"RAY_ADDRESS": started["gcs"]}

    def add(self, cpus=1):
        self._ask(f"add {cpus}")

    def kill_newest(self):
        self._ask("kill")

    def training_workers(self):
        return descendants(self.process.pid, "ray::RayTrainWorker")

    def _ask(self, request):
        print(request, file=self.process.stdin, flush=True)
        while not (line := self.process.stdout.readline()).startswith("{"):
            assert line, "the cluster ended"
        return json.loads(line)


@contextmanager
def ray_cluster(workers, cpus=1, store_bytes=150 << 20, **environment):
    """It lives in a process of its own, as a process can hold only one Ray."""
    with tempfile.TemporaryDirectory(prefix="rc", dir="/tmp") as name:  # sockets need a short path
        folder = Path(name)
        (folder / "head").mkdir()
        # Without this file, the head would ask the clouds where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        shared = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": name,
            "XDG_CACHE_HOME": str(folder / "head"),
        }
        only_for_nodes = {
            "HOME": name,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",
        }
        with subprocess.Popen(
            [sys.executable, __file__, name, str(store_bytes)],
            env=os.environ | environment | shared | only_for_nodes,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            nodes = Nodes(process, shared, folder)
            for _ in range(workers):
                nodes.add(cpus)
            yield nodes


def _serve_cluster(folder, store_bytes):
    from ray._private import services
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), []
    add_node = partial(cluster.add_node, object_store_memory=store_bytes)
    for request in map(str.strip, sys.stdin):
        if request == "head":
            ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
            add_node(num_cpus=0, include_dashboard=True, dashboard_host="127.0.0.1", **ports)
            if can_hide_folders():
                hide = f'mount -t tmpfs none {folder}/head && exec {services.RAYLET_EXECUTABLE} "$@"'
                (folder / "raylet").write_text(
                    f'#!/bin/sh\nexec unshare --mount sh -c {shlex.quote(hide)} - "$@"'
                )
                (folder / "raylet").chmod(0o755)
                services.RAYLET_EXECUTABLE = str(folder / "raylet")
        elif request.startswith("add"):
            nodes.append(add_node(num_cpus=int(request.split()[1])))
        else:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
        print(json.dumps({"gcs": cluster.address, "dashboard": f"http://{cluster.webui_url}"}), flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    _serve_cluster(Path(sys.argv[1]), int(sys.argv[2]))
