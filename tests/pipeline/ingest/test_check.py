import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
from layouts import DRAWN, photo, save, write_pairs

from scenelab.pipeline.context import Context
from scenelab.pipeline.ingest.check import check


def claim_size(path, side):
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def test_every_planted_fault_is_found_in_one_pass(workspace, tmp_path):
    names = ["<img src=x>", "cut", "alone", "twice", "small", "stray", "lossy", "clear", "huge", "void"]
    write_pairs(tmp_path, dict.fromkeys(names, DRAWN), "images/train/{}.png", "labels/train/{}.png")
    save(tmp_path, "classes.txt", "<script>\nb\nc\nunused")
    images, labels = tmp_path / "images/train", tmp_path / "labels/train"
    (images / "cut.png").write_bytes((images / "cut.png").read_bytes()[:99])
    (labels / "alone.png").unlink()
    save(images, "twice.jpg", photo(50))
    save(labels, "small.png", DRAWN[:5])
    save(labels, "stray.png", DRAWN + 7)
    save(labels, "lossy.png", DRAWN, format="JPEG")
    save(labels, "clear.png", np.dstack([0 * DRAWN, 100 * DRAWN]))
    claim_size(images / "huge.png", 50_000)
    save(labels, "void.png", np.full_like(DRAWN, 255))
    save(tmp_path, "labels/test/twin.png", DRAWN)
    (tmp_path / "images/test").mkdir()
    shutil.copy(images / "<img src=x>.png", tmp_path / "images/test/twin.png")

    result = check(Context(workspace), tmp_path)
    assert {f.kind: [Path(case.file).stem for case in f.cases] for f in result.errors} == {
        "unreadable files": ["cut"],
        "unpaired files": ["alone"],
        "files with one name": ["twice"],
        "sizes that differ": ["small"],
        "unknown values": ["stray"],
        "masks saved as JPEG": ["lossy"],
        "ambiguous masks": ["clear"],
        "too many pixels": ["huge"],
    }
    assert {finding.kind: finding.count for finding in result.warnings} == {
        "classes with no pixels": 1,
        "wholly void images": 1,
        "the same image in two splits": 1,
    }
    page = Path(result.page).read_text(encoding="utf-8")
    assert (
        page.count("<img") == page.count('src="data:') == sum(result.splits.values()) + 1 == 4
    )  # with the twins
    assert "<script>" not in page


def test_camvid_is_clean(workspace, real_data):
    result = check(Context(workspace), real_data / "camvid")
    assert (result.errors, result.splits) == ([], {"train": 367, "val": 101, "test": 233})
