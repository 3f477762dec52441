"""What `check` costs as a source grows, and how many planted copies it finds.

    python benchmarks/reading.py CAMVID [OTHER SOURCE...] [--peer FOLDER]

FOLDER holds another checkout's `scenelab` package, to compare with. Times are CPU seconds of the whole
command, user and system, so that other work on the machine hardly changes them.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image, ImageEnhance, ImageOps
from timing import Row, at_least, at_most, medians, print_table

REPEATS, PLANTED = 3, 50
COPIES = {
    "half the size": lambda picture: picture.resize((240, 180), Image.Resampling.NEAREST),
    "JPEG quality 30": lambda picture: picture,
    "flipped": ImageOps.mirror,
    "1.4 times as bright": lambda picture: picture,
    "all four": lambda picture: ImageOps.mirror(picture).resize((240, 180), Image.Resampling.NEAREST),
}


def check(source: Path, scratch: Path, code: str | None = None) -> dict:
    environment = os.environ | ({"PYTHONPATH": code} if code else {})
    command = [
        sys.executable,
        "-m",
        "scenelab.jobs",
        "check",
        source,
        "--json",
        "--workspace",
        scratch / "workspace",
    ]
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def cpu_seconds(source: Path, scratch: Path, code: str | None = None) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    check(source, scratch, code)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def tenfold(camvid: Path, folder: Path) -> Path:
    """Each frame ten times, in all splits: the worst case for the search, as every frame has twins."""
    for split in ("train", "val", "test"):
        for ending in ("", "annot"):
            for path in (camvid / f"{split}{ending}").iterdir():
                for number, other in enumerate(["train"] * 6 + ["val", "test"] * 2):
                    (folder / f"{other}{ending}").mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, folder / f"{other}{ending}" / f"{path.stem}_{number}{path.suffix}")
    return folder


def planted_copies(camvid: Path, scratch: Path) -> list[Row]:
    source = Path(shutil.copytree(camvid, scratch / "planted", copy_function=shutil.copyfile))
    frames, planted = sorted((camvid / "train").iterdir()), {}
    for kind, (name, move) in enumerate(COPIES.items()):
        for frame in frames[kind :: len(frames) // PLANTED][:PLANTED]:
            photo, copy = move(Image.open(frame)), source / "test" / f"{frame.stem}_copy.jpg"
            if name in ("1.4 times as bright", "all four"):
                photo = ImageEnhance.Brightness(photo).enhance(1.4)
            photo.save(copy, quality=30 if name in ("JPEG quality 30", "all four") else 90)
            move(Image.open(camvid / "trainannot" / f"{frame.stem}.png")).save(
                source / "testannot" / f"{copy.stem}.png"
            )
            planted[str(source / "train" / frame.name), str(copy)] = name
    found = set(map(tuple, check(source, scratch)["near_duplicates"]))
    counts = {name: sum(pair in found for pair, own in planted.items() if own == name) for name in COPIES}
    return [
        Row(
            f"copies paired with their frames: {name}",
            f"{count} of {PLANTED}",
            "",
            *at_least(count / PLANTED, 0.95),
        )
        for name, count in counts.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--peer")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, camvid = Path(name).resolve(), arguments.sources[0]
        rows = planted_copies(camvid, scratch)
        for source in arguments.sources if arguments.peer else ():
            ours, peer = medians(
                [partial(cpu_seconds, source, scratch, code) for code in (None, arguments.peer)], REPEATS
            )
            rows.append(
                Row(f"check {source.name}", f"{ours:.1f} s", f"{peer:.1f} s", *at_most(ours / peer, 1.3))
            )
        sources = tenfold(camvid, scratch / "tenfold"), camvid
        large, small = medians([partial(cpu_seconds, source, scratch) for source in sources], REPEATS)
        rows.append(
            Row("check ten times the images", f"{large:.1f} s", f"{small:.1f} s", *at_most(large / small, 11))
        )
    print_table(rows)


if __name__ == "__main__":
    main()
