"""Finds photos without labels, in files, folders, archives and URIs, and reads their headers."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import Place, may_have_place, opened_raster, read_place, sidecars
from scenelab.models.images.map_scale import map_pixel
from scenelab.models.images.other_formats import OtherFormat, other_format
from scenelab.models.images.pixel_sizes import sidecar_pixel_aspect, sidecar_pixel_size
from scenelab.models.levels import Levels
from scenelab.models.photos import most_whole_pixels
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.data.prediction_files import Note, short_digest
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.outline import Outline
from scenelab.pipeline.fetch.outline_tasks import OutlineExecutor
from scenelab.pipeline.fetch.sources import Opened, check_photos_exist, open_files
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import Header, tiff_header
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
    header: Header | None = None
    side_state: str = ""
    digest: str | None = None
    """Of its bytes, if this computer does not have them."""


class Found(NamedTuple):
    photos: list[PhotoFile]
    passed_over: dict[str, str]
    """The folders' other files, apart from notes and sidecars, each with the reason."""
    outline: Outline | None
    """Set if the photos have stayed in their bucket."""


def find_photos(
    workspace: Workspace, inputs: list[str], stack: ExitStack, resources: Resources | None = None
) -> Found:
    """Finds each photo once, and leaves out earlier predictions. `stack` keeps temporary copies.

    With `resources`, a cluster's nodes may read the photos of a lone input that is a bucket's folder.
    """
    photos: dict[str, PhotoFile] = {}
    others: dict[str, OtherFormat] = {}
    for reference in map(check_photos_exist, inputs):
        opened = stack.enter_context(open_files(workspace, reference, None if inputs[1:] else resources))
        pictures = []
        for photo in _list_files(opened):
            if is_uri(reference) and "?" in reference:  # the query may choose the photo, and may be secret
                photo = replace(photo, address=f"{photo.address}#{short_digest(photo.path.read_bytes())[:8]}")
            if photo.path != opened.folder and not files.is_picture(photo.path):
                others[photo.address] = other_format(photo.path) or NO_PICTURE
            else:
                pictures.append(photo)
        apply = OutlineExecutor(resources, opened.outline).map if resources and opened.outline else map
        examined = apply(partial(_examined, with_digest=bool(opened.outline)), pictures)
        photos |= {photo.address: photo for photo in examined if photo}
    _warn_of_others(others)
    if not photos:
        raise InputError(without_secrets(inputs[0]), "it holds no photos.", "give files such as JPEG or PNG.")
    passed_over = {address: other.cause for address, other in others.items()}
    return Found(list(photos.values()), passed_over, opened.outline)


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


def _examined(photo: PhotoFile, with_digest: bool) -> PhotoFile | None:
    """Adds all that planning needs of the photo's content. Returns None for an earlier prediction."""
    path = photo.path
    if Note.read(path):
        return None
    header = tiff_header(path)
    place = read_place(path)
    if place and (on_ground := map_pixel(place).ground):
        photo = replace(photo, pixel_size=on_ground)
    elif header:
        photo = replace(photo, pixel_size=header.pixel_size, pixel_aspect=header.pixel_aspect)
    if with_digest and path.exists():
        photo = replace(photo, digest=short_digest(path.read_bytes()))
    has_geotiff = (not header or header.is_upright) and _is_on_map(path)
    return replace(photo, header=header, has_geotiff=has_geotiff, side_state=_side_state(path))


def for_model(photo: PhotoFile, levels: Levels | None, pixel_size: float | None) -> PhotoFile:
    """Settles whether the photo is large, and its pixel size: the given one, a sidecar's or its own."""
    header = photo.header
    if header and header.has_windows and math.prod(header.size) > most_whole_pixels(levels):
        photo = replace(photo, is_large=True, has_geotiff=False)
    if pixel_size:
        return replace(photo, pixel_size=pixel_size, pixel_aspect=1)
    if found := sidecar_pixel_size(photo.path):
        return replace(photo, pixel_size=found[0], pixel_aspect=sidecar_pixel_aspect(found[1]))
    return photo


def _is_on_map(path: Path) -> bool:
    """Control points count too. A turned JPEG does not, as GDAL ignores its orientation."""
    if not may_have_place(path):
        return False
    try:
        with opened_raster(path) as file:
            is_upright = file.tags().get("EXIF_Orientation", "1") == "1"
            return is_upright and bool(Place.of(file) or file.gcps[0] or file.rpcs)
    except (OSError, ValueError):  # reported when it is labelled
        return False


def stated_pixel_size(path: Path) -> tuple[float | None, float]:
    """Returns the `pixel_size` and the `pixel_aspect` that a photo or a file beside it states."""
    photo = PhotoFile(path, str(path), PurePosixPath(path.stem))
    photo = for_model(_examined(photo, with_digest=False) or photo, None, None)
    return photo.pixel_size, photo.pixel_aspect


def _side_state(photo: Path) -> str:
    """Describes what GDAL may take from files beside a photo: its place, its missing data and its bands."""
    if not may_have_place(photo):
        return ""
    beside = sidecars(photo)
    try:
        with opened_raster(photo) as file:
            points = [(point.row, point.col, point.x, point.y) for point in file.gcps[0]]
            others = [short_digest(path.read_bytes()) for path in beside if path.suffix in (".msk", ".prj")]
            others += filter(None, file.descriptions if beside else ())
            return repr([str(file.crs), tuple(file.transform), points, file.nodatavals, others])
    except (OSError, ValueError):  # reported when it is labelled
        return ""
