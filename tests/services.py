"""Real servers on loopback, for the tests and the drills: S3, MLflow, and a Ray cluster of several nodes."""

import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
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
def listening(command, port, environment, **options):
    """Runs a server, from when it accepts connections. `options` are `Popen`'s."""

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
    server = subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, start_new_session=True, **options
    )
    try:
        wait_until(answers, process=server)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def _server(arguments, port, **environment):
    return listening(
        [sys.executable, "-m", *arguments, "--host", "127.0.0.1", "--port", port], port, environment
    )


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
    """A head without CPUs, as on a cloud, and the nodes that are added. The head is number 0.

    Each has its HOME and TMPDIR on one of the `disks`. Where the system allows it, it sees no other disk.
    """

    def __init__(self, process, environment, folder, own_environment):
        self.process = process
        self.folder = folder
        self.disks = []
        self._own_environment = own_environment
        started = self.add(cpus=0)
        self.head_disk = self.disks[0]
        self.dashboard = started["dashboard"]
        self.environment = environment | {
            "RAY_ADDRESS": started["gcs"],
            "XDG_CACHE_HOME": str(self.head_disk),
        }

    def add(self, cpus=1):
        disk = self.folder / "disks" / str(len(self.disks))
        (disk / "tmp").mkdir(parents=True)
        # Without this file, the head would ask the clouds where it runs.
        (disk / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": str(disk), "XDG_CACHE_HOME": str(disk), "TMPDIR": str(disk / "tmp")}
        own |= self._own_environment(len(self.disks))
        self.disks.append(disk)
        return self._ask({"cpus": cpus, "environment": own})

    def kill_newest(self):
        self._ask("kill")

    def training_workers(self):
        return descendants(self.process.pid, "ray::RayTrainWorker")

    def _ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        while not (line := self.process.stdout.readline()).startswith("{"):
            assert line, "the cluster ended"
        return json.loads(line)


@contextmanager
def ray_cluster(workers, cpus=1, store_bytes=150 << 20, own_environment=lambda number: {}, **environment):
    """It lives in a process of its own, as a process can hold only one Ray."""
    with tempfile.TemporaryDirectory(prefix="rc", dir="/tmp") as name:  # sockets need a short path
        folder = Path(name)
        shared = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": name,
        }
        only_for_nodes = {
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
            nodes = Nodes(process, shared, folder, own_environment)
            for _ in range(workers):
                nodes.add(cpus)
            yield nodes


def _serve_cluster(folder, store_bytes):
    from ray._private import services
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), []
    if can_hide_folders():
        script = (
            f'cd "$HOME" && mount -t tmpfs none {folder}/disks && mkdir "$HOME" && '
            f'mount --no-canonicalize --bind . "$HOME" && cd "$HOME" && '
            f'exec {services.RAYLET_EXECUTABLE} "$@"'
        )
        (folder / "raylet").write_text(f'#!/bin/sh\nexec unshare --mount sh -c {shlex.quote(script)} - "$@"')
        (folder / "raylet").chmod(0o755)
        services.RAYLET_EXECUTABLE = str(folder / "raylet")
    head = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": free_port()}
    head["dashboard_agent_listen_port"] = free_port()
    for request in map(json.loads, sys.stdin):
        if request != "kill":
            os.environ.update(request["environment"])
            options = {} if nodes else head
            nodes.append(
                cluster.add_node(num_cpus=request["cpus"], object_store_memory=store_bytes, **options)
            )
        else:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
        print(json.dumps({"gcs": cluster.address, "dashboard": f"http://{cluster.webui_url}"}), flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    _serve_cluster(Path(sys.argv[1]), int(sys.argv[2]))
