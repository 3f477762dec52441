"""The table of a prediction's connected regions, for counting and measuring."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from scenelab.models.model import ModelCard
from scenelab.models.pixel_sizes import METRES, sidecar_pixel_size, usual_unit, zoom_between
from scenelab.models.regions import find_regions
from scenelab.pipeline.data.geotiffs import label_strips
from scenelab.pipeline.data.prediction_files import GEOTIFF, LABELS, Job
from scenelab.pipeline.formats.labels.legend import is_background
from scenelab.pipeline.formats.windows import opened_raster, tiff_header
from scenelab.pipeline.reports.tables import Cell

OBJECT_COLUMNS = (
    "photo",
    "class",
    "pixels",
    "area",
    "unit",
    "x",
    "y",
    "left",
    "top",
    "right",
    "bottom",
    "map x",
    "map y",
)


def own_pixel_size(photo: Path) -> float | None:
    """From a sidecar, or else from a TIFF's header."""
    if found := sidecar_pixel_size(photo):
        return found[0]
    return header.pixel_size if (header := tiff_header(photo)) else None


def object_rows(
    job: Job, card: ModelCard, pixel_size: float | None, least_area: int | None
) -> Iterator[list[Cell]]:
    """From the labels as they were written, so a photo that was labelled before needs no pass."""
    path, to_map = job.outputs.get(GEOTIFF, job.outputs[LABELS]), None
    if path.suffix == ".tif":
        with opened_raster(path) as file:
            to_map = file.transform if file.crs else None
        regions = find_regions(label_strips(path))
    else:
        regions = find_regions([np.asarray(Image.open(path)).astype(np.int16)])
    size = pixel_size or own_pixel_size(job.photo.path)
    zoom = zoom_between(size, card.pixel_size)
    least = np.array(card.least_areas or [1] * len(card.classes)) / zoom**2
    least[:] = least if least_area is None else least_area
    least[list(map(is_background, card.classes))] = np.inf
    unit = usual_unit(size) if size else None
    for number in np.flatnonzero(regions.pixels >= least[regions.classes]):
        index, pixels, centre, box = (own[number].tolist() for own in regions)
        area = (
            [float(f"{pixels * (size / METRES[unit]) ** 2:.6g}"), f"{unit}²"]
            if size and unit
            else [None, None]
        )
        place = [round(value, 7) for value in to_map @ centre] if to_map else [None, None]
        yield [
            job.photo.address,
            card.classes[index],
            pixels,
            *area,
            *(round(v, 2) for v in centre),
            *box,
            *place,
        ]
