"""The table of a prediction's connected regions, for counting and measuring."""

from pathlib import Path

from scenelab.models.images.georeference import read_place
from scenelab.models.images.pixel_sizes import METRES, usual_unit
from scenelab.models.inference.regions import find_regions
from scenelab.pipeline.data.geotiffs import label_strips
from scenelab.pipeline.data.prediction_files import Remarks, read_labels
from scenelab.pipeline.formats.labels.legend import is_background
from scenelab.pipeline.predict.inputs import stated_pixel_size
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
    "speck",
    "score",
)
SPECK, NO_SPECK = "yes", "no"


def object_rows(
    photo: str, labels: Path, classes: list[str], remarks: Remarks, least_area: int | None
) -> list[list[Cell]]:
    """Returns a row for each region in this file of labels that has at least `least_area` pixels."""
    to_map = None
    if labels.suffix == ".tif":
        to_map = on_map.transform if (on_map := read_place(labels)) else None
        regions = find_regions(label_strips(labels))
    else:
        regions = find_regions([read_labels(labels)])
    pixel_size, pixel_aspect = remarks.pixel_size, remarks.pixel_aspect
    if "pixel_size" not in remarks.model_fields_set:  # an earlier scenelab did not store it with the labels
        pixel_size, pixel_aspect = stated_pixel_size(Path(photo))
    speck_limits = None if least_area else remarks.least_areas
    scored = remarks.inspection.objects if remarks.inspection else None
    scores = {(one.name, *one.box): one.score for one in scored or ()}  # two regions never share both
    rows: list[list[Cell]] = []
    for index, pixels, centre, box in zip(*(part.tolist() for part in regions), strict=True):
        if index >= len(classes) or pixels < (least_area or 0):
            continue
        if is_background(classes[index]) if remarks.background is None else index == remarks.background:
            continue
        place = [round(value, 7) for value in to_map @ centre] if to_map else [None, None]
        speck = SPECK if speck_limits and pixels < speck_limits[index] else NO_SPECK
        centre = [round(value, 2) for value in centre]
        area = _area(pixels * pixel_aspect, pixel_size)
        score = scores.get((classes[index], *box))
        rows.append([photo, classes[index], pixels, *area, *centre, *box, *place, speck, score])
    return rows


def _area(pixels: float, pixel_size: float | None) -> list[Cell]:
    """Returns the area and its unit."""
    if not pixel_size:
        return [None, None]
    unit = usual_unit(pixel_size)
    return [float(f"{pixels * (pixel_size / METRES[unit]) ** 2:.6g}"), f"{unit}²"]
