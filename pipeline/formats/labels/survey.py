"""The legend of a user's own masks: from the files that state it, and from a look at all masks together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import MOST_CLASSES, Reading
from scenelab.pipeline.formats.description import TRANSPARENT, Description, MaskValue, value_text
from scenelab.pipeline.formats.labels.legend import USUAL_VOID, Legend
from scenelab.pipeline.formats.labels.mask_values import DEEP, Mask
from scenelab.pipeline.formats.problems import Assumption, Problem, UnclearClasses
from scenelab.pipeline.formats.windows import LARGE_PIXELS, has_rasterio, tiff_header, windows, within

MOST_SUGGESTED = 40
FIRST_LOOK = 16  # masks
_WHERE = "in this file, or in any file that you pass with --dataset-yaml"


@dataclass(frozen=True)
class Survey:
    """Of one mask."""

    pixels: dict[MaskValue, int] = field(default_factory=dict)
    """The pixels of its commonest values."""
    palette: dict[int, Colour] = field(default_factory=dict)
    """The entries that it uses, if it has a palette."""
    is_lossy: bool = False
    no_data: MaskValue | None = None
    """The one of its values that the file calls no-data."""


def survey(path: Path) -> Survey:
    """Finds the values that one mask holds. A large mask is read in tiles."""
    header = tiff_header(path)
    if (
        not header
        or not header.has_windows
        or header.size[0] * header.size[1] <= LARGE_PIXELS
        or not has_rasterio()
    ):
        return _survey(path)
    parts = []
    for window in windows(*header.size):
        with within(window):
            parts.append(_survey(path))
    pixels = sum((Counter(part.pixels) for part in parts), Counter[MaskValue]())
    palette = {index: colour for part in parts for index, colour in part.palette.items()}
    no_data = next((part.no_data for part in parts if part.no_data is not None), None)
    return Survey(dict(pixels.most_common(MOST_CLASSES)), palette, parts[0].is_lossy, no_data)


def _survey(path: Path) -> Survey:
    try:
        mask = Mask.open(path)
    except Problem:
        return Survey()  # reported when the mask is read
    colours = [] if mask.colours is None else [(r, g, b) for r, g, b in mask.colours.tolist()]
    greys = None if mask.mode == DEEP else mask.greys()
    shown = list[MaskValue](colours)
    if mask.mode == "1" and mask.stored is not None:
        shown = (mask.stored // 255).tolist()
    elif (values := greys if greys is not None else mask.stored) is not None:
        shown = [int(value) if value % 1 == 0 else VOID for value in values.tolist()]
    is_indexed = mask.mode == "P" and greys is None
    counts = +Counter(dict(zip(shown, mask.counts.tolist(), strict=True)))
    palette = (
        dict(zip(mask.stored.tolist(), colours, strict=True))
        if is_indexed and mask.stored is not None
        else {}
    )
    commonest = dict(counts.most_common(MOST_CLASSES if mask.mode == DEEP else 256))
    return Survey(commonest, palette, mask.is_lossy, None if mask.no_data is None else shown[mask.no_data])


def infer_legend(stated: Legend | None, masks: list[Path], reading: Reading) -> tuple[Legend, list[Problem]]:
    description = reading.description
    if stated and not stated.values and not description.class_of and _are_indices(stated, masks, reading):
        legend, problems = infer_legend(Legend.numbered(stated.classes), masks, reading)
        cause = (
            "it holds indices, and the class table gives colours, so the table's rows are numbered from 0."
        )
        fix = f"to confirm it, give every index in dataset.yaml: `classes: {{{stated.classes[0]!r}: 0, …}}`."
        return legend, [Assumption(masks[0], cause, fix), *problems]
    legend = (stated or Legend([], {})).described(description)
    reads_values = not legend.colours or (legend.stated == "values" and legend.values.get(255) == VOID)
    if (
        not reads_values
        or TRANSPARENT in legend.index_of
        or (description.class_of and (legend.colours or legend.values.get(255) != VOID))
    ):
        return legend, []
    surveys = dict(zip(masks, reading.parallel(survey, masks), strict=True))
    problems = [] if description.class_of else _palette_conflicts(surveys)
    colours = {colour for found in surveys.values() for colour in found.palette.values()}
    if problems and colours <= legend.colours.keys():  # the palettes differ, and their colours all fit
        return replace(legend, stated="colours"), []
    if legend.classes:
        return legend, problems + _doubts_about_255(legend, surveys, description)
    legend, remarks = _unnamed(list(surveys.values()), description)
    return legend, problems + remarks


def _are_indices(table: Legend, masks: list[Path], reading: Reading) -> bool:
    """Whether the masks hold the row numbers of a table of colours. Black alone could be either."""
    for part in (masks[:: max(1, len(masks) // FIRST_LOOK)], masks):
        surveys = [found for found in reading.parallel(survey, part) if not found.is_lossy]
        seen = [value for found in surveys for value in found.palette.values() or found.pixels]
        shown = {(value, value, value) if isinstance(value, int) else value for value in seen}
        if shown := shown - {(0, 0, 0)}:
            values = {value for found in surveys for value in found.pixels} - set(USUAL_VOID)
            return not shown & table.colours.keys() and {0} != values <= set(range(len(table.classes)))
    return False


def _palette_conflicts(surveys: dict[Path, Survey]) -> list[Problem]:
    """An editor that fits a palette to each picture numbers the same colour differently in each."""
    entries = {entry: path for path, found in surveys.items() for entry in found.palette.items()}
    indices, colours = (Counter(entry[side] for entry in entries) for side in (0, 1))
    varying = [(index, colour) for index, colour in entries if indices[index] > 1]
    fix = f"if colours tell the classes, write this in dataset.yaml:{_lines(list(colours)[:MOST_SUGGESTED])}"
    for index, colour in varying:
        if colours[colour] > 1:
            cause = f"the colour {colour} has the index {index} in its palette, and another in other masks."
            return [UnclearClasses(entries[index, colour], cause, fix)]
    cause = "its palette differs from other masks'. The indices are read, and not the colours."
    return [Assumption(entries[entry], cause, fix) for entry in varying[:1]]


def _doubts_about_255(legend: Legend, surveys: dict[Path, Survey], description: Description) -> list[Problem]:
    binary = [path for path, found in surveys.items() if found.pixels.keys() in ({0, 255}, {0, 65535})]
    if legend.values.get(255) != VOID or set(USUAL_VOID) & set(description.void_values()):
        return []
    if not binary:
        return _class_without_a_value(legend, surveys)
    names = legend.classes if len(legend.classes) > 1 else ["background", *legend.classes]
    cause = "it holds only 0 and 255, and 255 may be void or the object."
    fix = (
        f"in dataset.yaml, write `classes: {{{names[0]!r}: 0, {names[1]!r}: VALUES}}` for the object, "
        "or `void: [255]`."
    )
    others = [found.pixels.keys() - {0} for found in surveys.values() if not found.is_lossy]
    if not any(shown & legend.values.keys() - set(USUAL_VOID) for shown in others):
        return [UnclearClasses(binary[0], cause, fix.replace("VALUES", "255"))]
    if len(legend.classes) == 2 and not any(len(shown) > 1 for shown in others):
        cause += f" Other masks hold 0 and 1, so it is taken as void, in {len(binary)} masks."
        return [Assumption(binary[0], cause, fix.replace("VALUES", "[1, 255]"))]
    return _class_without_a_value(legend, surveys)


def _class_without_a_value(legend: Legend, surveys: dict[Path, Survey]) -> list[Problem]:
    """If just one class never shows, 255 may be its value."""
    shown = {legend.values.get(v) for found in surveys.values() for v in found.pixels if isinstance(v, int)}
    absent = [name for index, name in enumerate(legend.classes) if index not in shown]
    white = [path for path, found in surveys.items() if 255 in found.pixels]
    if len(absent) != 1 or not white or None in shown:
        return []
    return [
        Assumption(
            white[0],
            f"255 is taken as void, though no mask shows {absent[0]!r}, whose value it may be.",
            f"in dataset.yaml, write `void: [255]`, or give each class its value: `{absent[0]}: 255`.",
        )
    ]


def _unnamed(surveys: list[Survey], description: Description) -> tuple[Legend, list[Problem]]:
    """Values that count up from 0 are class indices. Anything else needs the user's word."""
    pixels: Counter[MaskValue] = Counter()
    images: Counter[MaskValue] = Counter()
    in_colour = any(isinstance(value, tuple) for found in surveys for value in found.pixels)
    for found in surveys:
        by_value = {(v, v, v) if in_colour and isinstance(v, int) else v: n for v, n in found.pixels.items()}
        pixels.update(by_value)
        images.update(by_value.keys())
    if not pixels:
        return Legend([], {}), []
    void = set(description.void_values())
    no_data = {found.no_data for found in surveys if found.no_data is not None}
    if len(pixels.keys() - {*void, *no_data, *USUAL_VOID}) < 2:  # it is then the background of a single class
        no_data = set()
    void |= no_data
    void |= {(value, value, value) for value in void if in_colour and isinstance(value, int)}
    shown = [value for value in pixels if value not in void]
    values = sorted(value for value in shown if isinstance(value, int) and value not in USUAL_VOID)
    counted = [value for value in range(len(values) + len(void)) if value not in void][: len(values)]
    smoothed = any(found.is_lossy for found in surveys)
    if len(values) > (0 if void else 1) and values == counted and values[-1] < 254 and not smoothed:
        as_void = ", and 255 is void" if 255 in shown else ""
        as_void += "".join(f", and the no-data value {value_text(value)} is void" for value in no_data)
        return Legend.of({value: str(value) for value in values}).described(description), [
            Assumption(
                description.path,
                f"the classes have no names, so they are called {values[0]} to {values[-1]}{as_void}.",
                f"write a line like `classes: [background, road]` {_WHERE}.",
            )
        ]
    if smoothed := smoothed or len(shown) > MOST_SUGGESTED:
        shown = [
            value for value, count in pixels.most_common(MOST_SUGGESTED) if count > 0.01 * pixels.total()
        ]
    shown.sort(key=lambda value: (str(type(value)), value))
    counts = {value: f"  # pixels: {pixels[value]:,}, images: {images[value]:,}" for value in shown}
    cause = "nothing says what the masks' values or colours mean."
    fix = f"write this, with your own names, {_WHERE}:{_lines(shown, counts)}"
    if set(shown) == {0, 255}:
        cause = "the masks hold only 0 and 255, and 255 may be void or the object."
        fix = f"for the object, write `classes: {{background: 0, object: 255}}` {_WHERE}."
    if smoothed:
        fix += "\n  nearest: true  # as the masks are smoothed or saved as JPEG"
    # Until then each value is a class, so that the masks' other faults show in the same pass.
    provisional = Legend.of({value: value_text(value).strip('"') for value in shown})
    provisional = replace(
        provisional, index_of=provisional.index_of | dict.fromkeys(void, VOID), nearest=smoothed
    )
    return provisional, [UnclearClasses(description.path, cause, fix)]


def _lines(shown: Sequence[MaskValue], comments: Mapping[MaskValue, str] | None = None) -> str:
    lines = (
        f"class{i}: {value_text(value)}{(comments or {}).get(value, '')}" for i, value in enumerate(shown)
    )
    return "\n  classes:" + "".join(f"\n    {line}" for line in lines)
