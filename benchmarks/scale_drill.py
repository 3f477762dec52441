"""Small synthetic images go from a bucket through ingest, statistics and an epoch, on a head and three nodes.

python benchmarks/scale_drill.py 10000 100000

It prints each stage's time and each node's peak memory, and checks that the nodes share the ingest.
It needs PostgreSQL and SeaweedFS, which `make drills` installs.
"""

import io
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from peak_memory import PeakMemory
from PIL import Image
from pyarrow.fs import S3FileSystem
from team_drill import submit
from team_services import BUCKET, Team, team_services

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from services import SECRET, descendants

SIDE = 32
NODES = 3
CLASSES = "dark", "middle", "bright"
SETTINGS = "model.context=none", "train.epochs=1", "train.batch_size=192", "train.lr=0.005"
MOST_EXAMPLES = len(CLASSES)  # the head reads a mask of each class, to note their style


def upload(team: Team, prefix: str, count: int) -> None:
    """Each image is smooth noise, so that none is another's near duplicate. Its brightness is its label."""
    address = f"http://127.0.0.1:{team.bucket.port}"
    storage = S3FileSystem(
        access_key="owner", secret_key=SECRET, endpoint_override=address, allow_delayed_open=True
    )

    def put(name: str, content: bytes) -> None:
        with storage.open_output_stream(f"{BUCKET}/{prefix}/{name}") as stream:
            stream.write(content)

    def put_pair(number: int) -> None:
        noise = np.random.default_rng(number).integers(256, size=(8, 8), dtype=np.uint8)
        photo = Image.fromarray(noise).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        split = "val" if number < 100 else "train"
        for kind, picture in (("images", photo.convert("RGB")), ("labels", photo.point(lambda v: v // 86))):
            picture.save(encoded := io.BytesIO(), "PNG")
            put(f"{kind}/{split}/{number:07}.png", encoded.getvalue())

    put("classes.txt", "\n".join(CLASSES).encode())
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(put_pair, range(count)))


def measured(team: Team, *words: str) -> list[str]:
    """Submits a command. Returns its seconds, and the peak gigabytes of the head and of the fullest node."""
    raylets = [each for each in descendants(team.nodes.process.pid) if each.name() == "raylet"]
    raylets.sort(key=lambda raylet: raylet.environ()["HOME"])
    started = time.monotonic()
    with ExitStack() as stack:
        head, *nodes = (stack.enter_context(PeakMemory(raylet.pid, pause=2)) for raylet in raylets)
        submit(team, *words)
    peaks = head.bytes, max(node.bytes for node in nodes)
    return [f"{time.monotonic() - started:.0f}", *(f"{peak / 1e9:.2f}" for peak in peaks)]


def check_shares(team: Team, prefix: str, count: int) -> str:
    """Returns how many photos each node fetched, and how many shards it wrote."""
    requests = team.bucket.requests
    pictures = [r for r in requests if r.method == "GET" and r.target.endswith(".png") and prefix in r.target]
    assert sum(request.caller == "node-0" for request in pictures) <= MOST_EXAMPLES
    photos = Counter(request.caller for request in pictures if "/images/" in request.target)
    shards = Counter(r.caller for r in requests if r.method == "PUT" and "/staging/" in r.target)
    nodes = [f"node-{number}" for number in range(1, NODES + 1)]
    assert all(photos[node] > count / NODES / 2 and shards[node] for node in nodes), (photos, shards)
    shares = ", ".join(f"{photos[node]:,} photos and {shards[node]} shards" for node in nodes)
    return f"The nodes took {shares}, and the head {photos['node-0']} photos, in {len(requests):,} requests."


def main(folder: Path, counts: list[int]) -> None:
    print("| images | stage | seconds | head, GB | fullest node, GB |")
    with team_services(folder, workers=NODES) as team:
        for count in counts:
            name, prefix = f"set-{count}", f"photos/{count}"
            upload(team, prefix, count)
            training = ["--name", name, "--recipe", "demo", f"--workers={NODES}"]
            stages = [
                ["ingest", f"s3://{BUCKET}/{prefix}", "--name", name],
                ["stats", name],
                ["train", "--data", name, *training, *(f"--set={setting}" for setting in SETTINGS)],
            ]
            for words in stages:
                team.bucket.requests.clear()
                print(f"| {count:,} | `{words[0]}` | {' | '.join(measured(team, *words))} |", flush=True)
                if words[0] == "ingest":
                    print(check_shares(team, prefix, count), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), list(map(int, sys.argv[1:])))
