"""Finds photos without labels, in files, folders, archives and URIs, and reads their headers."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import TAGGED, Place, opened_raster, read_place, sidecars
from scenelab.models.images.map_scale import map_pixel
from scenelab.models.images.other_formats import OtherFormat, other_format
from scenelab.models.images.pixel_sizes import sidecar_pixel_aspect, sidecar_pixel_size
from scenelab.models.levels import Levels
from scenelab.models.photos import most_whole_pixels
from scenelab.pipeline.data.prediction_files import Note, short_digest
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.sources import Opened, check_photos_exist, open_files
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import tiff_header
from scenelab.pipeline.storage.credentials import without_secrets
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

NO_PICTURE = OtherFormat("its suffix is not that of a photo.", "if it is one, save it as JPEG, PNG or TIFF.")


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    address: str
    """Where the user has it. `path` may be a temporary copy."""
    name: PurePosixPath
    """Below the folder that was given, without its suffix."""
    is_large: bool = False
    """It is then read tile by tile, and its outputs are TIFFs."""
    has_geotiff: bool = False
    pixel_size: float | None = None
    """In metres."""
    pixel_aspect: float = 1
    """A pixel's area over the square of `pixel_size`."""


class Found(NamedTuple):
    photos: list[PhotoFile]
    passed_over: dict[str, str]
    """The folders' other files, apart from notes and sidecars, each with the reason."""


def find_photos(workspace: Workspace, inputs: list[str], stack: ExitStack) -> Found:
    """Finds each photo once, and leaves out earlier predictions. `stack` keeps temporary copies."""
    photos: dict[str, PhotoFile] = {}
    others: dict[str, OtherFormat] = {}
    for reference in map(check_photos_exist, inputs):
        opened = stack.enter_context(open_files(workspace, reference))
        for photo in _list_files(opened):
            if is_uri(reference) and "?" in reference:  # the query may choose the photo, and may be secret
                photo = replace(photo, address=f"{photo.address}#{short_digest(photo.path.read_bytes())[:8]}")
            if photo.path != opened.folder and not files.is_picture(photo.path):
                others[photo.address] = other_format(photo.path) or NO_PICTURE
            elif not Note.read(photo.path):
                photos[photo.address] = photo
    _warn_of_others(others)
    if not photos:
        raise InputError(without_secrets(inputs[0]), "it holds no photos.", "give files such as JPEG or PNG.")
    return Found(list(photos.values()), {address: other.cause for address, other in others.items()})


def _list_files(opened: Opened) -> list[PhotoFile]:
    """A folder's files keep their subfolders in their names."""
    root = opened.folder
    if not root.is_dir():
        return [PhotoFile(root, opened.shown(str(root)), PurePosixPath(root.stem))]
    return [
        PhotoFile(path, opened.shown(str(path)), PurePosixPath(path.relative_to(root).with_suffix("")))
        for path in files.files_under(root)
    ]


def _warn_of_others(others: dict[str, OtherFormat]) -> None:
    for kind in dict.fromkeys(others.values()):
        first, *more = [address for address, other in others.items() if other == kind]
        also = f" and {len(more)} more" if more else ""
        log.warning("Passed over %s%s: %s Fix: %s", first, also, *kind)


def read_headers(photos: list[PhotoFile], levels: Levels | None, pixel_size: float | None) -> list[PhotoFile]:
    """Adds each photo's pixel size, unless one is given, and whether it is large or gets a GeoTIFF."""
    described = []
    for photo in photos:
        size, aspect = (pixel_size, 1) if pixel_size else stated_pixel_size(photo.path)
        header = tiff_header(photo.path)
        is_large = bool(header and header.has_windows and math.prod(header.size) > most_whole_pixels(levels))
        has_geotiff = not is_large and (not header or header.is_upright) and _is_on_map(photo.path)
        photo = replace(photo, is_large=is_large, has_geotiff=has_geotiff)
        described.append(replace(photo, pixel_size=size, pixel_aspect=aspect))
    return described


def _is_on_map(path: Path) -> bool:
    """Control points count too. A turned JPEG does not, as GDAL ignores its orientation."""
    if path.suffix.lower() not in TAGGED and not sidecars(path):
        return False
    try:
        with opened_raster(path) as file:
            is_upright = file.tags().get("EXIF_Orientation", "1") == "1"
            return is_upright and bool(Place.of(file) or file.gcps[0] or file.rpcs)
    except (OSError, ValueError):  # reported when it is labelled
        return False


def stated_pixel_size(path: Path) -> tuple[float | None, float]:
    """Returns the `pixel_size` and the `pixel_aspect` that a photo or a file beside it states."""
    if found := sidecar_pixel_size(path):
        size, sidecar = found
        return size, sidecar_pixel_aspect(sidecar)
    if (place := read_place(path)) and (on_ground := map_pixel(place).ground):
        return on_ground, 1
    if header := tiff_header(path):
        return header.pixel_size, header.pixel_aspect
    return None, 1


def side_file_state(photo: PhotoFile) -> str:
    """Describes what GDAL may take from files beside a photo: its place, its missing data and its bands."""
    beside = sidecars(photo.path)
    if not (photo.is_large or photo.has_geotiff or beside):
        return ""
    try:
        with opened_raster(photo.path) as file:
            points = [(point.row, point.col, point.x, point.y) for point in file.gcps[0]]
            others = [short_digest(path.read_bytes()) for path in beside if path.suffix in (".msk", ".prj")]
            others += filter(None, file.descriptions if beside else ())
            return repr([str(file.crs), tuple(file.transform), points, file.nodatavals, others])
    except (OSError, ValueError):  # reported when it is labelled
        return ""
