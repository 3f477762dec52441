"""What the manifests describe, on this computer: SeaweedFS as the bucket, PostgreSQL, MLflow and Ray nodes.

`make .venv/services` installs the two servers from conda-forge. All listen on loopback and report nothing.
Commands, settings and access policies are read from the files that `scenelab deployment` writes.
"""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import boto3
import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from services import BIN, SECRET, Nodes, free_port, listening, ray_cluster, wait_until

from scenelab.jobs.deployment import write_deployment

BUCKET = "team"
MOST_NODES = 16
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n(?:.*?Credential=([\w-]+))?", re.DOTALL)


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query."""
    caller: str
    """`owner`, `mlflow`, or `node-N`, where the head is `node-0`."""


@dataclass
class Bucket:
    """The bucket `team`, behind a relay that notes each request and delays it by `latency` seconds."""

    port: int = field(default_factory=free_port)
    latency: float = 0.0
    requests: list[Request] = field(default_factory=list)

    def environment(self, caller: str) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": caller,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, caller: str = "owner") -> Any:
        keys = {"aws_access_key_id": caller, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{self.port}", **keys)

    def upload(self, folder: Path, prefix: str = "photos") -> None:
        client = self.client()

        def put(file: Path) -> None:
            client.put_object(
                Bucket=BUCKET, Key=f"{prefix}/{file.relative_to(folder)}", Body=file.read_bytes()
            )

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, filter(Path.is_file, folder.rglob("*"))))


class Team(NamedTuple):
    bucket: Bucket
    nodes: Nodes
    files: Path
    """The folder of the manifests."""
    laptop: dict[str, str]
    """The environment of a person who submits jobs. It has no key to the bucket and no password."""
    pods: dict[str, str]
    """What a Ray pod gets from the manifests."""


@contextmanager
def team_services(folder: Path, workers: int = 2, **options: Any) -> Iterator[Team]:
    """Starts everything, with the servers' logs in `folder`. `options` are `ray_cluster`'s."""
    files = folder / "deployment"
    with ExitStack() as stack:
        bucket = stack.enter_context(seaweed_bucket(folder))
        sources = {
            "scenelab-settings": manifest(files / "settings.yaml", "ConfigMap")["data"],
            "scenelab-credentials": {"MLFLOW_TRACKING_PASSWORD": secrets.token_hex(24)},
            "mlflow-secrets": {
                name: secrets.token_hex(24)
                for name in ("PGPASSWORD", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
            },
        }
        database = stack.enter_context(_postgres(folder, sources))
        port = free_port()
        sources["scenelab-settings"]["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        del sources["scenelab-settings"]["SCENELAB_NODE_GROUPS"]  # no autoscaler adds nodes here
        stack.enter_context(_mlflow(folder, port, sources, database | bucket.environment("mlflow")))

        head = manifest(files / "rayjob.yaml", "RayJob")["spec"]["rayClusterSpec"]["headGroupSpec"]
        pods = _environment(_container(head), sources)
        cluster = ray_cluster(
            workers, own_environment=lambda n: bucket.environment(f"node-{n}"), **options, **pods
        )
        nodes = stack.enter_context(cluster)
        laptop = {
            "RAY_API_SERVER_ADDRESS": nodes.dashboard,
            "RAY_AUTH_TOKEN": nodes.environment["RAY_AUTH_TOKEN"],
            "XDG_CACHE_HOME": str(folder / "laptop"),
            "SCENELAB_WORKSPACE": pods["SCENELAB_WORKSPACE"],
        }
        yield Team(bucket, nodes, files, laptop, pods)


@contextmanager
def seaweed_bucket(folder: Path) -> Iterator[Bucket]:
    """Writes the manifests to `folder`, and serves a bucket that enforces their access policies."""
    write_deployment(folder / "deployment", BUCKET, "scenelab:drill")

    callers = {"nodes": [f"node-{number}" for number in range(MOST_NODES)], "mlflow": ["mlflow"]}
    set_up = [f"s3.policy -put -name {name} -file seaweed/{name}.json" for name in callers]
    account = "s3.configure -apply -user {} -access_key {} -secret_key " + SECRET
    set_up += [f"{account.format(name, key)} -policies {name}" for name in callers for key in callers[name]]
    set_up += [account.format("owner", "owner") + " -actions Admin", f"s3.bucket.create -name {BUCKET}"]
    (folder / "seaweed").mkdir()
    for name in callers:
        policy = json.loads((folder / f"deployment/iam-{name}.json").read_text())
        (folder / f"seaweed/{name}.json").write_text(json.dumps(_for_seaweed(policy)))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [_program("weed"), "server", "-ip=127.0.0.1", "-master.telemetry=false", "-dir=."]
    command += ["-s3", "-s3.port.iceberg=0", "-volume.max=100"]
    command += ["-master.volumeSizeLimitMB=1000", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    bucket = Bucket()
    with (
        (folder / "seaweed.log").open("w") as log,
        listening(command, ports["s3.port"], {}, cwd=folder / "seaweed", stdout=log),
        _relay(bucket, ports["s3.port"]),
    ):
        shell = [
            _program("weed"),
            "shell",
            f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}",
        ]
        logged = {"stdout": log, "stderr": log}
        subprocess.run(shell, input="\n".join(set_up).encode(), cwd=folder, check=True, timeout=120, **logged)
        try:
            yield bucket
        finally:
            for port in ports.values():
                for socket in Path("/tmp").glob(
                    f"seaweedfs-*-{port}.sock"
                ):  # it takes no other place for them
                    socket.unlink()


def _for_seaweed(policy: dict[str, Any]) -> dict[str, Any]:
    """Spells out two rights that AWS implies: to list below a prefix, and to write an object in parts."""
    for statement in policy["Statement"]:
        if "s3:ListBucket" in statement["Action"]:
            statement["Resource"].append(f"{statement['Resource'][0]}/*")
        if "s3:PutObject" in statement["Action"]:
            statement["Action"] += ["s3:CreateMultipartUpload", "s3:UploadPart", "s3:CompleteMultipartUpload"]
    return policy


def manifest(file: Path, kind: str) -> dict[str, Any]:
    return next(document for document in yaml.safe_load_all(file.read_text()) if document["kind"] == kind)


def _container(spec: dict[str, Any]) -> dict[str, Any]:
    return spec["template"]["spec"]["containers"][0]


def _environment(container: dict[str, Any], sources: dict[str, dict[str, str]]) -> dict[str, str]:
    """Returns the variables that Kubernetes would give it. `sources` are the ConfigMaps and the Secrets."""
    found = {}
    for source in container.get("envFrom", []):
        found |= sources[(source.get("configMapRef") or source["secretRef"])["name"]]
    for entry in container.get("env", []):
        key = entry.get("valueFrom", {}).get("secretKeyRef")
        found[entry["name"]] = sources[key["name"]][key["key"]] if key else entry["value"]
    return found


def _program(name: str) -> str:
    found = shutil.which(name, path=f"{BIN.parent / 'services/bin'}{os.pathsep}{os.environ['PATH']}")
    return found or sys.exit(f"{name} is missing. `make .venv/services` installs it from conda-forge.")


@contextmanager
def _postgres(folder: Path, sources: dict[str, dict[str, str]]) -> Iterator[dict[str, str]]:
    """Does what PostgreSQL's image does with its variables, and yields those with which it is found."""
    container = _container(manifest(folder / "deployment/postgres.yaml", "StatefulSet")["spec"])
    settings = _environment(container, sources)
    user, port = settings["POSTGRES_USER"], free_port()
    address = {"PGHOST": "127.0.0.1", "PGPORT": str(port)}
    with tempfile.TemporaryDirectory() as home, (folder / "postgres.log").open("w") as log:
        options = {
            "cwd": home,
            "stdout": log,
            "user": "nobody" if os.geteuid() == 0 else None,
        }  # it refuses root
        shutil.chown(home, options["user"] or os.geteuid())
        Path(home, "password").write_text(settings["POSTGRES_PASSWORD"])
        create = [
            _program("initdb"),
            "data",
            f"--username={user}",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ]
        subprocess.run([*create, "--encoding=UTF8", "--no-sync"], check=True, **options)
        command = [_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", home]
        with listening(command, port, {}, **options):
            client = os.environ | address | {"PGUSER": user, "PGPASSWORD": settings["POSTGRES_PASSWORD"]}
            wait_until(lambda: subprocess.run([_program("pg_isready"), "-q"], env=client).returncode == 0, 60)
            subprocess.run([_program("createdb"), user], env=client, check=True)
            yield address


@contextmanager
def _mlflow(
    folder: Path, port: int, sources: dict[str, dict[str, str]], found_at: dict[str, str]
) -> Iterator[None]:
    """Runs the commands of mlflow.yaml. Only the addresses and the place of the mounted file differ."""
    file = folder / "deployment/mlflow.yaml"
    (folder / "auth.ini").write_text(manifest(file, "ConfigMap")["data"]["auth.ini"])
    server, account = (_container(manifest(file, kind)["spec"]) for kind in ("Deployment", "Job"))
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    environment = _environment(server, sources) | found_at | path
    environment["MLFLOW_AUTH_CONFIG_PATH"] = str(folder / "auth.ini")
    command = [*server["command"], "--host=127.0.0.1", f"--port={port}"]
    with (
        (folder / "mlflow.log").open("w") as log,
        listening(command, port, environment, cwd=folder, stdout=log),
    ):
        for _ in range(2):  # as each `kubectl apply` repeats it
            subprocess.run(
                account["command"], env=os.environ | _environment(account, sources) | path, check=True
            )
        yield


@contextmanager
def _relay(bucket: Bucket, server_port: int) -> Iterator[None]:
    """Changes no byte, so signatures hold. A client awaits each answer, so a request begins a read."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while content := await reader.read(1 << 20):
                if request := REQUEST.match(content):
                    bucket.requests.append(Request(*(part.decode() for part in request.groups(b""))))
                    await asyncio.sleep(bucket.latency)
                writer.write(content)
                await writer.drain()
        writer.close()

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", server_port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(connected, "127.0.0.1", bucket.port, backlog=1024))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
