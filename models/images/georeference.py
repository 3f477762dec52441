"""Where GDAL places a picture on the map, by its own tags or by the files beside it."""

import io
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from imagecodecs import jpeg2k_check, tiff_check

TAGGED = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG", ".j2k": "JP2OpenJPEG"}
DRIVERS = TAGGED | {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 256 << 20,  # it would take a twentieth of the memory
    "GDAL_TIFF_INTERNAL_MASK": True,
    "GDAL_DISABLE_READDIR_ON_OPEN": True,  # it then asks for each sidecar, and lists no folder
}
WEB_MERCATOR = "EPSG:3857"
WEB_MERCATOR_NAMES = re.compile(
    r"(?i)pseudo[-_ ]mercator|web_mercator|mercator_auxiliary|google|visualisation"
)

Box = tuple[float, float, float, float]
"""West, south, east and north."""

warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal to Affine.identity")


class Place(NamedTuple):
    """A picture's grid of pixels on the map."""

    system: str
    """The reference system, as `EPSG:32633` or as WKT. It is empty if no file states one."""
    transform: Any
    """The affine map from a column and a row to the map's coordinates."""
    shape: tuple[int, int]
    """Height and width."""

    @classmethod
    def of(cls, file: Any) -> "Place | None":
        """Returns the place of a file that rasterio has open. Its transform may be a mere placeholder."""
        transform = file.transform
        if transform.is_identity or transform.is_degenerate or not math.isfinite(sum(transform)):
            return None
        wkt = file.crs.to_wkt() if file.crs else _projection_file(Path(file.name))
        return cls(_system(wkt), transform, file.shape)

    def corners(self) -> list[tuple[float, float]]:
        height, width = self.shape
        return [self.transform @ corner for corner in ((0, 0), (width, 0), (0, height), (width, height))]

    def box(self, system: str = "") -> Box:
        """Returns the rectangle around it, in another reference system if both are known."""
        from rasterio.warp import transform_bounds

        xs, ys = zip(*self.corners(), strict=True)
        box = min(xs), min(ys), max(xs), max(ys)
        try:
            return transform_bounds(self.system, system, *box) if self._differs_from(system) else box
        except Exception:  # the other system has no such place, and GDAL's errors have no public type
            return math.inf, math.inf, math.inf, math.inf

    def pixels(self, system: str, points: np.ndarray) -> np.ndarray:
        """Returns the columns and rows [N, 2] of points whose coordinates are in this reference system."""
        from rasterio.warp import transform

        own = transform(system, self.system, *points.T) if self._differs_from(system) else points.T
        return np.column_stack(~self.transform @ tuple(np.asarray(own)))

    def _differs_from(self, system: str) -> bool:
        """A reference system that is not stated is taken to be the other one."""
        return bool(system and self.system) and system != self.system


def _projection_file(picture: Path) -> str:
    """GDAL does not look for the `.prj` that ArcGIS and others write beside a world file."""
    found = [path for path in sidecars(picture) if path.suffix.lower() == ".prj"]
    return found[0].read_text("utf-8-sig", "replace").strip() if found else ""


@lru_cache
def _system(wkt: str) -> str:
    """ArcGIS and older tools give Web Mercator by its name alone. A local system is on no known map."""
    from rasterio import CRS
    from rasterio.errors import CRSError

    if WEB_MERCATOR_NAMES.search(wkt):
        return WEB_MERCATOR
    try:
        crs = CRS.from_wkt(wkt)
    except CRSError:  # it is empty, or in an older notation
        return ""
    if not (crs.is_projected or crs.is_geographic):
        return ""
    return f"EPSG:{code}" if (code := crs.to_epsg()) else wkt


def sidecars(picture: Path) -> list[Path]:
    """Finds the files beside a picture that may state its place, its bands' names or its missing data."""
    stem, suffix = os.path.splitext(picture)
    if suffix.lower() not in DRIVERS or "\0" in stem:  # a name from an annotation may hold a NUL
        return []
    names = [stem + ending for ending in _sidecar_endings(suffix)]
    # Nearly all are absent, which `access` tells in half the time.
    return [Path(name) for name in names if os.access(name, os.F_OK) and os.path.isfile(name)]


@lru_cache
def _sidecar_endings(suffix: str) -> list[str]:
    endings = f"{suffix[:2]}{suffix[-1]}w {suffix}w .wld .tab .prj".lower().split()
    is_tagged = suffix.lower() in TAGGED  # GDAL is always asked about these, so all that it reads counts
    endings += [".rpb", "_rpc.txt"] if is_tagged else []
    endings += [ending.upper() for ending in endings if is_tagged or suffix.isupper()]
    return [*endings, f"{suffix}.aux.xml", f"{suffix}.msk"]


@contextmanager
def opened_raster(source: Path | bytes) -> Iterator[Any]:
    """Opens a picture, or the content of a TIFF or JPEG 2000 file, with rasterio.

    The driver is named, and a mask must be a TIFF, as GDAL would follow a file that points to others.
    """
    import rasterio

    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(**GDAL_OPTIONS))
        if isinstance(source, bytes):
            driver = DRIVERS[".jp2" if jpeg2k_check(source) else ".tif"]
            yield stack.enter_context(rasterio.open(io.BytesIO(source), driver=driver))
            return
        sys.audit("open", source, "rb", 0)  # as Python's `open` does, so that a placeholder is filled first
        mask = Path(f"{source}.msk")
        if mask.is_file() and not tiff_check(stack.enter_context(mask.open("rb")).read(8).ljust(8)):
            raise ValueError(f"{mask.name} beside it is no mask of GDAL's")
        driver = DRIVERS.get(source.suffix.lower(), "GTiff")
        yield stack.enter_context(rasterio.open(source, driver=driver))


def may_have_place(picture: Path) -> bool:
    """Tells by the names of the files, without opening any."""
    return picture.suffix.lower() in TAGGED or bool(sidecars(picture))


def read_place(source: Path | bytes) -> Place | None:
    """Returns None for a picture without a place, and for a damaged one, which its decoder will explain."""
    if isinstance(source, Path) and not may_have_place(source):
        return None
    try:
        with opened_raster(source) as file:
            return Place.of(file)
    except (OSError, ValueError):
        return None
