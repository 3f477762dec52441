"""Label files that are pictures: of class indices, or of class colours."""

from pathlib import Path

import numpy as np

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.formats.description import TRANSPARENT, UNLISTED, value_text
from scenelab.pipeline.formats.labels.legend import ONE_HOT, Legend
from scenelab.pipeline.formats.labels.mask_values import DEEP, Mask
from scenelab.pipeline.formats.labels.nearest import nearest_classes
from scenelab.pipeline.formats.problems import (
    AmbiguousMask,
    LossyMask,
    StrayValues,
    TwoReadings,
    UnknownValue,
    remark,
)

UNLISTED_COLOUR_SHARE = 0.001  # CamVid has a frame with 175 stray pixels, 0.03% of it
UNKNOWN = -2


def read_mask(path: Path, legend: Legend) -> LabelMap:
    mask = Mask.open(path, as_planes=legend.weights == ONE_HOT)
    refuse_lossy(path, mask, legend.nearest)
    if mask.white_is_zero and not legend.has_own_values:
        cause = "it is tagged WhiteIsZero, so viewers show it inverted. Its stored values are read."
        fix = "look at it on the page, and give each class its value in dataset.yaml: `classes: {road: 255}`."
        remark(TwoReadings(path, cause, fix))
    used = mask.opaque_counts() if TRANSPARENT in legend.index_of else mask.counts
    if mask.transparent is not None and TRANSPARENT not in legend.index_of:
        _check_transparency(path, mask)
    if mask.no_data is not None:
        used = np.where(np.arange(len(used)) == mask.no_data, 0, used)
    classes = _classes_of_values(path, mask, used, legend).astype(np.int16)
    if mask.no_data is not None:
        classes[mask.no_data] = _class_of_no_data(path, int(classes[mask.no_data]), legend)
    labels = classes.take(mask.places)
    if mask.transparent is not None and TRANSPARENT in legend.index_of:
        labels[mask.transparent] = legend.index_of[TRANSPARENT]
    if mask.missing is not None:
        labels[mask.missing] = VOID
    return labels


def _class_of_no_data(path: Path, index: int, legend: Legend) -> int:
    """No-data is void, unless its value has a class: many tools tag the background so."""
    if index in (UNKNOWN, VOID):
        return VOID
    if not legend.has_own_values:
        name = legend.classes[index]
        cause = f"its no-data value is also that of the class {name!r}, as which it is read."
        fix = f"in dataset.yaml, write `void: [{name}]`, or confirm each class's value: `classes: {{a: 0}}`."
        remark(TwoReadings(path, cause, fix))
    return index


def refuse_lossy(path: Path, mask: Mask, nearest: bool) -> None:
    if mask.is_lossy and not nearest:
        raise LossyMask(
            path,
            "it is saved as JPEG, or with such compression, which changes label values.",
            "export the masks again as PNG. If their values lie far apart, as 0 and 255 do, give them "
            "under `classes` in dataset.yaml and add the line `nearest: true`.",
        )


def _check_transparency(path: Path, mask: Mask) -> None:
    """Transparency can be ignored only where it repeats the values: just one is hidden, and wholly."""
    opaque = mask.opaque_counts()
    hidden = np.flatnonzero(opaque < mask.counts)
    if len(hidden) > 1 or opaque[hidden[0]]:
        fix = "in dataset.yaml, write `background: transparent` under `classes`, or `void: [transparent]`."
        raise AmbiguousMask(path, "it has transparent pixels, which could be a class or void.", fix)


def _classes_of_values(path: Path, mask: Mask, used: np.ndarray, legend: Legend) -> np.ndarray:
    def known(found: np.ndarray) -> bool:
        return not used[found == UNKNOWN].any()

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        return bool(used[first != second].any())

    if mask.is_lossy and mask.colours is not None:
        return nearest_classes(path, mask, used, legend)
    other = legend.index_of.get(UNLISTED, UNKNOWN)
    by_colour = None
    if legend.colours and mask.colours is not None:
        by_colour = np.array([legend.colours.get(colour, other) for colour in mask.colour_list()])
        if known(by_colour) and mask.mode != "P":
            return by_colour
    other = UNKNOWN if legend.colours else other
    readings = _readings(path, mask, legend)
    by_value = [np.array([legend.values.get(v, other) for v in values.tolist()]) for values in readings]
    fitting = [found for found in by_value if known(found)]
    if by_colour is not None and known(by_colour):
        if fitting and differ(fitting[0], by_colour):
            read = "indices" if legend.stated == "values" else "colours"
            cause = f"its indices and its palette's colours give different classes, and the {read} are read."
            fix = 'in dataset.yaml, give every class its index or its colour: `classes: {road: "#800000"}`.'
            remark(TwoReadings(path, cause, fix))
        return fitting[0] if fitting and legend.stated == "values" else by_colour
    # One unlisted colour does not turn a picture in the table's colours into indices.
    is_painted = by_colour is not None and legend.stated == "colours" and by_colour.max() > 0
    if fitting and not (is_painted and mask.mode == "P"):
        if mask.mode == "P" and differ(fitting[0], fitting[-1]):
            cause = "its palette's indices and grey levels differ, and either could be the classes."
            fix = 'save it without a palette, or give the classes\' greys in dataset.yaml: `road: "#010101"`.'
            raise AmbiguousMask(path, cause, fix)
        return fitting[0]
    if legend.nearest and mask.colours is not None:
        return nearest_classes(path, mask, used, legend)
    if by_colour is not None:
        return _without_strays(path, mask, used, by_colour)
    if not readings:
        fix = 'save it with class indices, or give colours in dataset.yaml: `classes: {road: "#804080"}`.'
        raise UnknownValue(path, "it holds colours, and the classes have values.", legend.advice or fix)
    stray = (by_value[0] == UNKNOWN) & (used > 0)
    y, x = np.unravel_index(stray[mask.places].argmax(), mask.places.shape)
    value = readings[0][mask.places[y, x]]
    cause = f"the value {value:g} at x={x}, y={y} is no class (such pixels: {mask.counts[stray].sum()})."
    fix = legend.advice or "in dataset.yaml, give it a class under `classes`, or list it under `void`."
    raise UnknownValue(path, cause, "use the classes' values, which are whole numbers." if value % 1 else fix)


def _readings(path: Path, mask: Mask, legend: Legend) -> list[np.ndarray]:
    """The values that the values may have had before the file was saved, the likeliest first."""
    stored = mask.stored
    greys = mask.greys()
    if stored is None and mask.colours is not None and legend.weights:
        return [mask.colours @ legend.weights if greys is None else greys]
    if stored is None:
        return [] if greys is None or legend.stated == "colours" else [greys]
    if mask.mode == "P":  # an optimiser may store a grey picture with a palette
        return [stored] if greys is None or (len(greys) > 1 and not np.ptp(greys)) else [stored, greys]
    if mask.mode == "1" and legend.values.get(255, VOID) == VOID and 1 in legend.values:
        if len(legend.classes) > 2 and stored.any():
            cause = f"it has one bit a pixel, and there are {len(legend.classes)} classes."
            fix = "save it with 8 bits, or give white its class in dataset.yaml: `classes: {road: 255}`."
            raise AmbiguousMask(path, cause, fix)
        return [stored // 255]
    if mask.mode == DEEP and stored[0] == -1 and -1 not in legend.values and legend.values.get(255) == VOID:
        fix = "in dataset.yaml, write `void: [-1]`, or give each class its value under `classes`."
        remark(StrayValues(path, "it holds -1, which is no class and becomes void.", fix))
        return [np.where(stored == -1, 255, stored)]
    if mask.mode == DEEP:  # an editor multiplies by 257 on its way to 16 bits
        return [stored, stored / 257]
    if len(legend.classes) > 255 and legend.values.get(255) == 255 and stored[-1] == 255:
        cause = "in an 8-bit file, 255 may be void or a class, as there are more than 255 classes."
        raise AmbiguousMask(path, cause, "save it as a 16-bit PNG, with 65535 for void.")
    return [stored]


def _without_strays(path: Path, mask: Mask, used: np.ndarray, by_colour: np.ndarray) -> np.ndarray:
    """A few scattered pixels of unlisted colours become void. A solid region is somebody's object."""
    counts = np.where(by_colour == UNKNOWN, used, 0)
    solid = np.where(mask.solid(), counts, 0)
    colour = mask.colour_list()[(solid if solid.any() else counts).argmax()]
    cause = f"{counts.sum()} pixels have colours that are not listed"
    fix = (
        f"list the colour, or write `void: [{value_text(colour)}]` in dataset.yaml. "
        "If the mask's edges are smoothed, write `nearest: true` there."
    )
    if mask.greys() is not None:
        fix += " If it holds class indices, give each class its own there: `classes: {road: 1}`."
    if solid.any():
        raise UnknownValue(path, f"{cause}, and {colour} fills a solid region.", fix)
    if counts.sum() > UNLISTED_COLOUR_SHARE * used.sum():
        raise UnknownValue(path, f"{cause}, most often {colour}.", fix)
    remark(StrayValues(path, f"{cause}, most often {colour}. They become void.", fix))
    return np.where(by_colour == UNKNOWN, VOID, by_colour)
