"""Knows by their first bytes the files that pass for photos and cannot be read, so none is called damaged."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

HEAD_BYTES = 512


class OtherFormat(NamedTuple):
    cause: str
    fix: str


# The first pattern that fits decides.
_SIGNATURES = {
    rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)": OtherFormat(
        "it is a HEIC photo, which scenelab cannot read.",
        "convert it to JPEG, with your photo program or with `heif-convert`.",
    ),
    rb".{4}ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\x00": OtherFormat(
        "it is a camera's raw file, which scenelab cannot read.", "develop it to TIFF or JPEG."
    ),
    # MP4 and QuickTime; AVI; Matroska and WebM; Windows Media; Flash; MPEG's program and transport streams
    rb".{4}(ftyp|moov|mdat|wide)|RIFF.{4}AVI |\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|FLV\x01"
    rb"|\x00\x00\x01[\xb3\xba]|G@.{186}G|.{4}G@.{190}G": OtherFormat(
        "it is a video, and scenelab reads only photos.",
        "save its frames as photos, as with `ffmpeg -i VIDEO frame%06d.png`.",
    ),
    rb"\xff\x0a|.{4}JXL ": OtherFormat("it is JPEG XL, which scenelab cannot read.", "convert it to PNG."),
    rb"\x76\x2f\x31\x01": OtherFormat("it is OpenEXR, which scenelab cannot read.", "convert it to TIFF."),
    rb".{128}DICM": OtherFormat("it is DICOM, which scenelab cannot read.", "export each slice as TIFF."),
    rb"%PDF-": OtherFormat("it is a PDF document.", "export each page as PNG."),
    rb"version https://git-lfs": OtherFormat(
        "it is only Git LFS's pointer to the file.", "run `git lfs pull` in its repository."
    ),
}
_AVIF = re.compile(rb".{4}ftyp(.{4}){0,6}avi[fs]", re.DOTALL)  # HEIC's container, which Pillow does read


def other_format(file: bytes | str | os.PathLike[str]) -> OtherFormat | None:
    """Names the format of a file, given by its content or its path, if it is one that cannot be read."""
    head = file[:HEAD_BYTES] if isinstance(file, bytes) else _head(file)
    fitting = (known for signature, known in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    return None if _AVIF.match(head) else next(fitting, None)


def _head(path: str | os.PathLike[str]) -> bytes:
    if os.path.isfile(path):  # opening a pipe would wait for ever
        with suppress(OSError), open(path, "rb") as file:
            return file.read(HEAD_BYTES)
    return b""
