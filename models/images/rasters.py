"""Decoding a picture file to the values that it stores, whatever its format, depth and number of bands."""

import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps

from scenelab.models.images.band_names import band_keys, tiff_band_names
from scenelab.models.images.georeference import Place, opened_raster, read_place, sidecars
from scenelab.models.images.map_scale import MapPixel, map_pixel
from scenelab.models.images.pixel_sizes import tiff_pixel_aspect, tiff_pixel_size

MOST_PIXELS = 178_956_970  # where Pillow refuses a picture, from its header
MOST_BANDS_IN_ROWS = 15  # a wider page is a picture of its own
JP2_IN_CMYK = b"colr\1\0\0\0\0\0\x0c"
UPRIGHT = 1  # the EXIF orientation of a picture that needs no turn


class SeveralPicturesError(ValueError):
    """The file is a stack, or an animation."""


@dataclass(frozen=True)
class Raster:
    """A decoded picture, with its EXIF orientation applied."""

    content: Image.Image | np.ndarray
    """The grey band, or the first three. With more than 8 bits it is an array [H, W] or [H, W, 3]."""
    further: np.ndarray | None = None
    """The other bands [H, W, N], such as alpha or near infrared."""
    has_alpha: bool = False
    """Whether the file calls its last band alpha."""
    orientation: int = UPRIGHT
    is_lossy: bool = False
    white_is_zero: bool = False
    """A TIFF may ask viewers to invert its values. `content` is not inverted."""
    no_data: float | None = None
    """The value that a GeoTIFF has where nothing was measured."""
    is_georeferenced: bool = False
    pixel_size: float | None = None
    """In metres on the ground, where the file states it."""
    masked: np.ndarray | None = None
    """[H, W]: where GDAL's mask says that there is no data."""
    place: Place | None = None
    map_pixel: MapPixel | None = None
    """Of a picture that has a `place`."""
    band_names: tuple[str, ...] = ()
    """Of every band, if the file names any."""
    pixel_aspect: float = 1
    """A pixel's area over the square of `pixel_size`."""

    @classmethod
    def of_picture(cls, picture: Image.Image, in_place: bool = False) -> "Raster":
        """Applies the picture's orientation. With `in_place` it changes `picture`, and spares a copy."""
        orientation = picture.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
        if in_place:
            ImageOps.exif_transpose(picture, in_place=True)
        else:
            picture = ImageOps.exif_transpose(picture)
        alpha = None
        if picture.has_transparency_data:
            alpha = np.asarray(picture.convert("RGBA").getchannel("A"))[..., None]
        content = np.asarray(picture) if picture.mode[0] in "IF" else picture
        return cls(content, alpha, alpha is not None, orientation if orientation in range(9) else UPRIGHT)

    @classmethod
    def of_array(cls, values: np.ndarray, orientation: int = UPRIGHT, mode: str | None = None) -> "Raster":
        """Wraps [H, W] or [H, W, bands]. `mode` is Pillow's name for colours other than RGB."""
        if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or not values.size:
            raise ValueError(f"it holds an array of {values.dtype} with the shape {values.shape}")
        values = np.atleast_3d(turn(values, orientation))
        bands = Image.getmodebands(mode) if mode else 3 if values.shape[2] >= 3 else 1
        shown = np.ascontiguousarray(values[..., 0] if bands == 1 else values[..., :bands])
        content: Image.Image | np.ndarray = shown
        if mode:
            content = Image.frombytes(mode, shown.shape[1::-1], shown.tobytes()).convert("RGB")
        elif shown.dtype == np.uint8 or (shown.dtype == bool and bands == 1):
            content = Image.fromarray(shown)
        return cls(content, values[..., bands:] if values.shape[2] > bands else None, orientation=orientation)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        content = self.content
        return content.size if isinstance(content, Image.Image) else (content.shape[1], content.shape[0])

    @property
    def is_grey(self) -> bool:
        content = self.content
        return content.ndim == 2 if isinstance(content, np.ndarray) else content.mode in ("L", "LA", "1")

    @property
    def bands(self) -> int:
        return (1 if self.is_grey else 3) + (0 if self.further is None else self.further.shape[2])

    @property
    def stated_no_data(self) -> float | None:
        """`no_data`, unless it is NaN or infinite. Those mean no data in any photo."""
        return self.no_data if self.no_data is not None and math.isfinite(self.no_data) else None

    def at(self, place: Place | None) -> "Raster":
        """Returns it at this place on the map, which then gives its pixel size."""
        if not place:
            return self
        pixel = map_pixel(place)
        placed = replace(self, is_georeferenced=True, place=place, map_pixel=pixel)
        return replace(placed, pixel_size=pixel.ground, pixel_aspect=1) if pixel.ground else placed

    def cropped(self, rows: slice, columns: slice) -> "Raster":
        content = self.content
        box = columns.start, rows.start, columns.stop, rows.stop
        return replace(
            self,
            content=content.crop(box) if isinstance(content, Image.Image) else content[rows, columns],
            further=None if self.further is None else self.further[rows, columns],
            masked=None if self.masked is None else self.masked[rows, columns],
        )

    def values(self) -> np.ndarray:
        """Returns [H, W, bands], as they are stored."""
        content = self.content
        if isinstance(content, Image.Image):
            content = np.asarray(content.convert("L" if self.is_grey else "RGB"))
        return np.atleast_3d(content) if self.further is None else np.dstack([content, self.further])


def decode_raster(encoded: bytes, most_pixels: int = MOST_PIXELS, most_bytes: float = math.inf) -> Raster:
    """Decodes TIFF with tifffile, JPEG 2000 and deep colour with imagecodecs, and all else with Pillow.

    Past `most_pixels`, or for TIFF and JPEG 2000 past `most_bytes`, its header raises Pillow's
    `DecompressionBombError`.
    """
    if len(encoded) > 8 and imagecodecs.tiff_check(encoded):
        return _decode_tiff(encoded, most_pixels, most_bytes)
    if imagecodecs.jpeg2k_check(encoded):
        return _decode_jpeg2000(encoded, most_pixels, most_bytes)
    return _decode_with_pillow(encoded, most_pixels)


def with_gdal_sidecars(raster: Raster, path: Path) -> Raster:
    """Adds what files beside `path` state: its place, its no-data value, its mask and its bands' names."""
    if not (beside := {sidecar.suffix for sidecar in sidecars(path)}):
        return raster
    with opened_raster(path) as file:
        raster = raster.at(Place.of(file))
        if ".msk" in beside:
            raster = replace(raster, masked=turn(file.read_masks(1) == 0, raster.orientation))
        has_no_data = ".xml" in beside and file.nodata is not None
        if has_no_data and raster.is_grey and file.count == 1:  # a PNG stores it as a transparent level
            raster = replace(raster, further=None, has_alpha=False)
        if has_no_data and not raster.has_alpha:
            raster = replace(raster, no_data=_no_data(str(file.nodata), np.dtype(file.dtypes[0])))
        names = tuple(name or f"band {number}" for number, name in enumerate(file.descriptions, 1))
    has_names = any(band_keys(names)) and len(names) == raster.bands
    return replace(raster, band_names=names) if has_names else raster


def _decode_with_pillow(encoded: bytes, most_pixels: int) -> Raster:
    picture = Image.open(io.BytesIO(encoded))
    _check_size(picture.width * picture.height, most_pixels)
    if picture.format in ("GIF", "PNG", "WEBP") and getattr(picture, "is_animated", False):
        raise SeveralPicturesError
    if (deep := _deep_colour(picture, encoded)) is not None:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
        return replace(Raster.of_array(deep, orientation), has_alpha=deep.shape[2] in (2, 4))
    # Pillow does not report WebP's lossless chunk.
    is_lossy = picture.format in ("JPEG", "MPO", "AVIF") or (
        picture.format == "WEBP" and b"VP8L" not in encoded
    )
    return replace(Raster.of_picture(picture, in_place=True), is_lossy=is_lossy)


def _check_size(pixels: float, most_pixels: int) -> None:
    if pixels > most_pixels:
        raise Image.DecompressionBombError(f"it has more than {most_pixels:,} pixels")


def _check_bytes(size: int, most_bytes: float) -> None:
    if size > most_bytes:
        raise Image.DecompressionBombError(f"its values take more than {most_bytes:,} bytes")


def turn(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turns stored rows and columns as a viewer shows them under this EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _deep_colour(picture: Any, encoded: bytes) -> np.ndarray | None:
    """Decodes colour of more than 8 bits, of which Pillow would keep only the high byte. Else None."""
    if picture.mode not in ("RGB", "RGBA", "LA"):
        return None
    if picture.format == "PNG" and picture.tile[0].args.endswith(";16B"):
        return imagecodecs.png_decode(encoded)
    if picture.format == "PPM" and (tile := picture.tile[0]).codec_name == "ppm" and tile.args[-1] > 255:
        shape = picture.height, picture.width, 3
        return np.frombuffer(encoded, ">u2", np.prod(shape), tile.offset).reshape(shape).astype(np.uint16)
    return None


def _decode_jpeg2000(encoded: bytes, most_pixels: int, most_bytes: float) -> Raster:
    """Pillow serves grey and CMYK. It refuses more than four bands, and three that are not called colours."""
    with opened_raster(encoded) as file:
        place = Place.of(file)
        pixels = math.prod(file.shape)
        bands = file.count
        _check_size(max(pixels, pixels * bands / 8), most_pixels)
        _check_bytes(pixels * bands * np.dtype(file.dtypes[0]).itemsize, most_bytes)
    if bands == 1 or JP2_IN_CMYK in encoded[:1024]:
        return _decode_with_pillow(encoded, most_pixels).at(place)
    return replace(Raster.of_array(imagecodecs.jpeg2k_decode(encoded)), has_alpha=bands in (2, 4)).at(place)


def _decode_tiff(encoded: bytes, most_pixels: int, most_bytes: float) -> Raster:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(encoded)) as file:
        if not file.pages:
            raise ValueError("the TIFF file is cut short")
        series, *others = file.series
        page = series.keyframe
        axes = series.get_axes(False)
        size = page.imagelength, page.imagewidth
        # A tile may be larger than its picture.
        _check_bytes(max(series.size, math.prod(page.chunks)) * series.dtype.itemsize, most_bytes)
        # tifffile and scikit-image save [H, W, bands] with a page for each row, and note the array's shape.
        has_rows = series.kind == "shaped" and series.axes == "QYX" and series.size <= most_pixels
        if has_rows and 1 < size[1] <= MOST_BANDS_IN_ROWS and size[1] < min(series.shape[:2]):
            return Raster.of_array(series.asarray(maxworkers=1))
        _check_size(max(size[0] * size[1], series.size / 8), most_pixels)
        lengths = zip(axes, series.get_shape(False), strict=True)
        stacked = [axis for axis, length in lengths if length > 1 and axis not in "YX"]
        pages = [other.keyframe for other in others]  # a smaller one is a preview
        if stacked not in ([], ["S"], ["C"]) or any(
            (other.imagelength, other.imagewidth) == size and not other.is_mask for other in pages
        ):
            raise SeveralPicturesError
        values = series.asarray(maxworkers=1).reshape(series.get_shape(False))
        values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1)).reshape(*size, -1)
        raster = _interpret_tiff(values, page).at(read_place(encoded) if _is_on_map(page) else None)
        masks = [p for p in file.pages[1:3] if p.aspage().is_mask and p.shape == size]
        return replace(raster, masked=turn(masks[0].asarray() == 0, raster.orientation)) if masks else raster


def _is_on_map(page: Any) -> bool:
    """Whether a tifffile page has GeoTIFF's tags. Without a reference system, it lacks their directory."""
    return page.is_geotiff or "ModelTiepointTag" in page.tags or "ModelTransformationTag" in page.tags


def ends_in_alpha(page: Any) -> bool:
    """Whether a tifffile page calls its last band alpha."""
    return page.extrasamples[-1:] in ((1,), (2,))  # premultiplied, or not


def _interpret_tiff(values: np.ndarray, page: Any) -> Raster:
    from tifffile import COMPRESSION, PHOTOMETRIC

    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY)
    modes = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}
    mode = "YCbCr" if page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg else modes.get(page.photometric)
    if mode and values.dtype != np.uint8:
        raise ValueError(f"its colours are {mode}, with more than 8 bits")
    raster = Raster.of_array(values, int(page.tags.valueof("Orientation", UPRIGHT)), mode)
    content = raster.content
    palette = None
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    elif page.bitspersample in (2, 4) and values.shape[2] == 1:
        palette = np.linspace(0, 255, 1 << page.bitspersample).repeat(3)
    if palette is not None and isinstance(content, Image.Image):
        content = Image.fromarray(np.asarray(content.convert("L")) // 255) if content.mode == "1" else content
        content.putpalette(palette.astype(np.uint8).tobytes())
    return replace(
        raster,
        content=content,
        has_alpha=ends_in_alpha(page),
        is_lossy=is_jpeg,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        no_data=_no_data(page.tags.valueof("GDAL_NODATA"), values.dtype),
        is_georeferenced=page.is_geotiff,
        pixel_size=tiff_pixel_size(page),
        pixel_aspect=tiff_pixel_aspect(page),
        band_names=() if palette is not None or mode else tiff_band_names(page, raster.bands),
    )


def _no_data(text: str | None, dtype: np.dtype) -> float | None:
    """The tag's value as the picture holds it. tifffile's shown `nodata` is 0 for many, such as 32767."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        return None
    with np.errstate(over="ignore"):
        return float(dtype.type(value)) if dtype.kind == "f" else value
