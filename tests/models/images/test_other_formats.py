import io

import pytest
from PIL import Image

from scenelab.models.errors import InputError
from scenelab.models.images.other_formats import other_format
from scenelab.models.photos import read_picture
from scenelab.pipeline.formats.decoding import open_raster


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "video"),
        (b"\0\0\0\x20ftypisom\0\0\x02\0isomiso2avc1mp41", "video"),
        (b"RIFF\x10\n\0\0AVI LIST", "video"),
        (b"\x1a\x45\xdf\xa3\x01", "video"),
        ((b"G@" + bytes(186)) * 2, "video"),
        (b"\0\0\0\x18ftypcrx \0\0\0\x01crx isom", "raw file"),
        (bytes(128) + b"DICM", "DICOM"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_known_format_is_named_whatever_its_suffix(tmp_path, head, name):
    content = head + bytes(64)
    (path := tmp_path / "a.jpg").write_bytes(content)
    for read in (
        lambda: read_picture(path),
        lambda: read_picture(content),
        lambda: open_raster(path, content),
    ):
        with pytest.raises(InputError, match=name) as caught:
            read()
        assert "whole" not in caught.value.fix


@pytest.mark.parametrize("format", ["AVIF", "JPEG", "JPEG2000", "GIF", "WEBP", "TIFF"])
def test_a_picture_that_is_cut_short_is_no_other_format(format):
    Image.new("RGB", (16, 16), "green").save(file := io.BytesIO(), format)
    assert other_format(file.getvalue()[:60]) is None
