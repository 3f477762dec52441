"""Files to upload to a server, among them ones that cost far more to decode than to send."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image


def encoded(photo, kind="PNG", **options):
    photo.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


def png_that_claims(width, height):
    content = bytearray(encoded(Image.new("RGB", (8, 8))))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def jpeg_that_claims(width, height):
    content = bytearray(encoded(Image.new("RGB", (8, 8)), "JPEG"))
    place = content.index(b"\xff\xc0") + 5
    content[place : place + 4] = struct.pack(">HH", height, width)
    return bytes(content)


def tiff_that_claims(kind=np.uint8, bands=3, **tags):
    options = {"tile": (16, 16), "compression": "zlib", "photometric": "rgb", "planarconfig": "contig"}
    content = io.BytesIO(tiff(np.zeros((16, 16, bands), kind), metadata=None, **options))
    with tifffile.TiffFile(content) as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value, dtype=4)
    return content.getvalue()


def bad_uploads():
    """Each with the status that it deserves, under the default limits."""
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8))
    return {
        "empty": (b"", 400),
        "text": (b"<svg>no photo</svg>", 400),
        "another format": (encoded(photo, "BMP"), 400),
        "half a JPEG": (encoded(photo, "JPEG")[:1500], 400),
        "half a PNG": (encoded(photo)[:1500], 400),
        "half a TIFF": (tiff(np.asarray(photo))[:1500], 400),
        "an animation": (encoded(photo, save_all=True, append_images=[photo.rotate(9)]), 400),
        "a stack": (tiff(np.zeros((5, 40, 40), np.uint8), imagej=True, metadata={"axes": "ZYX"}), 400),
        "a blank PNG of 36 megapixels": (encoded(Image.new("1", (6000, 6000))), 413),
        "a PNG of one long row": (encoded(Image.new("L", (2_000_000, 1))), 413),
        "a PNG past Pillow's own limit": (png_that_claims(100_000, 100_000), 413),
        "a JPEG of 100 megapixels": (jpeg_that_claims(10_000, 10_000), 413),
        "a TIFF of 100 megapixels": (tiff_that_claims(ImageWidth=10_000, ImageLength=10_000), 413),
        "a TIFF of 64 bytes a pixel": (
            tiff_that_claims(np.float64, 8, ImageWidth=4000, ImageLength=4000),
            413,
        ),
        "a small TIFF in a vast tile": (tiff_that_claims(TileWidth=40_000, TileLength=40_000), 413),
    }
