"""`run --recipe quick` from a folder, and from a bucket that answers each request 20 ms late.

python benchmarks/bucket_latency.py PHOTOS [--repeats N] [--set KEY=VALUE ...]

In the second case both the photos and the workspace are in SeaweedFS, and the node's cache starts empty.
The server shares this computer's cores. `make .venv/services` installs it.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from team_services import BUCKET, Request, seaweed_bucket

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from services import scenelab

LATENCY_SECONDS = 0.02
GOAL = 1.25


def subject(request: Request) -> str:
    """Returns what a request is about, such as `photos`, `datasets` or `runs`."""
    listed = re.search(r"prefix=([^&]*)", request.target)
    key = listed[1].replace("%2F", "/") if listed else request.target.partition("?")[0][len(BUCKET) + 2 :]
    if re.search(r"%40(user|remover)%40|\.lock", key):
        return "leases, which are renewed in the background"
    top, *below = key.strip("/").split("/")
    return (below[1] if top == "scenelab" and below[1:] else top) or "the bucket"


def main(photos: Path, repeats: int, settings: list[str], folder: Path) -> None:
    def timed(
        name: str, source: str | Path, workspace: str | Path, **environment: str
    ) -> tuple[float, float]:
        command = ["run", "--data", source, "--recipe", "quick", "--workspace", workspace, "--json"]
        command += [f"--set={setting}" for setting in settings]
        started = time.perf_counter()
        done = scenelab(*command, cwd=folder, XDG_CACHE_HOME=str(folder / name), **environment)
        seconds = time.perf_counter() - started
        assert done.returncode == 0, done.stderr
        return seconds, json.loads(done.stdout)["evaluate"]["mean_iou"]

    os.environ.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
    )
    with seaweed_bucket(folder) as bucket:
        bucket.upload(photos)
        bucket.latency = LATENCY_SECONDS
        ratios = []
        for repeat in range(repeats):
            bucket.requests.clear()
            places = f"s3://{BUCKET}/photos", f"s3://{BUCKET}/scenelab/{repeat}"
            far, far_score = timed(f"far-{repeat}", *places, **bucket.environment("node-0"))
            near, near_score = timed(f"near-{repeat}", photos, folder / f"workspace-{repeat}")
            ratios.append(far / near)
            print(f"Folder: {near:.1f} s, mean IoU {near_score:.4f}. Bucket: {far:.1f} s, {far_score:.4f}.")
        print(f"{len(bucket.requests)} requests: {dict(Counter(r.method for r in bucket.requests))}")
        for name, count in Counter(map(subject, bucket.requests)).most_common():
            print(f"{count:6}  {name}")
    print(f"Bucket over folder: {statistics.median(ratios):.2f}, and the goal is at most {GOAL}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.photos.resolve(), given.repeats, given.set, Path(scratch))
