"""The legend of a user's own masks. Each reading, and each fix that is offered, is tried on all masks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import Reading
from scenelab.pipeline.formats.description import TRANSPARENT, UNLISTED, Description, MaskValue, value_text
from scenelab.pipeline.formats.labels.legend import ONE_HOT, USUAL_VOID, Legend, after_background
from scenelab.pipeline.formats.labels.survey import Survey, region_shares, survey
from scenelab.pipeline.formats.problems import Assumption, Problem, UnclearClasses

MOST_SUGGESTED = 40
FIRST_LOOK = 16  # masks
FEWEST_OBJECTS = 5  # in one mask, for their numbers to be told from classes
BLACK = 0, 0, 0
CHANNELS = {(1, 0, 0): "red", (0, 1, 0): "green", (0, 0, 1): "blue"}
_WHERE = "in this file, or in any file that you pass with --dataset-yaml"
_OBJECTS = "if each object has a number of its own, as in instance masks"

Surveys = dict[Path, Survey]


def infer_legend(stated: Legend | None, masks: list[Path], reading: Reading) -> tuple[Legend, list[Problem]]:
    description = reading.description
    if stated and not stated.values and not description.class_of and _are_indices(stated, masks, reading):
        legend, problems = infer_legend(Legend.numbered(stated.classes), masks, reading)
        cause = "it holds indices, and the class table gives colours, so its rows are numbered from 0."
        return legend, [Assumption(masks[0], cause, _confirmation(legend)), *problems]
    legend = (stated or Legend([], {})).described(description)
    has_usual_void = legend.values.get(255) == VOID
    is_painted = legend.colours and (description.class_of or legend.stated != "values" or not has_usual_void)
    if is_painted or TRANSPARENT in legend.index_of or (description.class_of and not has_usual_void):
        return legend, []
    surveys = dict(zip(masks, reading.parallel(survey, masks), strict=True))
    problems = [] if description.class_of else _palette_conflicts(surveys)
    colours = {colour for found in surveys.values() for colour in found.palette.values()}
    if problems and colours <= legend.colours.keys():  # the palettes differ, and their colours all fit
        return replace(legend, stated="colours"), []
    if weights := _weights(legend, surveys.values()):
        surveys = {path: found.weighted(weights) for path, found in surveys.items()}
    if weights == ONE_HOT:
        planes = max(found.planes for found in surveys.values()) or len(ONE_HOT)
        numbers = range(planes + any(0 in found.pixels for found in surveys.values()))
        legend = legend if legend.classes else Legend.numbered([*map(str, numbers)]).described(description)
        legend = legend if max(legend.class_values, default=0) == planes else legend.from_one()
        cause = f"it is one-hot, with a plane for each class from {legend.name_of(1)!r} on."
        problems.append(Assumption(masks[0], cause, "if the planes have another order, list the classes so."))
    elif weights:
        cause = f"the class is read from its {CHANNELS[weights]} channel, the only one whose values fit."
        problems.append(Assumption(masks[0], cause, 'if it is painted, give colours: `road: "#804080"`.'))
    legend, doubts = (_named if legend.classes else _unnamed)(legend, surveys, description)
    return replace(legend, weights=weights), problems + doubts


def _are_indices(table: Legend, masks: list[Path], reading: Reading) -> bool:
    """Whether the masks hold the row numbers of a table of colours. Black alone could be either."""
    for part in (masks[:: max(1, len(masks) // FIRST_LOOK)], masks):
        surveys = [found for found in reading.parallel(survey, part) if not found.is_lossy]
        seen = [value for found in surveys for value in found.palette.values() or found.pixels]
        if shown := set(map(_as_colour, seen)) - {BLACK}:
            values = {value for found in surveys for value in found.pixels} - set(USUAL_VOID)
            return not shown & table.colours.keys() and {0} != values <= set(range(len(table.classes)))
    return False


def _palette_conflicts(surveys: Surveys) -> list[Problem]:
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


def _weights(legend: Legend, surveys: Collection[Survey]) -> Colour | None:
    """Finds how masks of several bands hold numbers: one-hot, or in the one channel that fits the classes."""
    if any(found.planes and found.pixels.keys() - {0, 1} for found in surveys):
        return ONE_HOT
    shown = {_as_colour(value) for found in surveys for value in found.pixels} - {(255, 255, 255)}
    colours = np.array([*shown]).reshape(-1, 3)
    if not np.ptp(colours, axis=1).any():
        return None
    is_alone = np.count_nonzero(np.ptp(colours, axis=0)) == 1
    highest = max(legend.class_values, default=MOST_SUGGESTED) + 1
    fitting = []
    for weights in CHANNELS:
        values = {value for value in (colours @ weights).tolist() if value not in USUAL_VOID}
        if len(values) > 1 and (max(values) <= highest if is_alone else values == legend.class_values):
            fitting.append(weights)
    return fitting[0] if len(fitting) == 1 else ONE_HOT if colours.sum(axis=1).max() == 1 else None


def _named(legend: Legend, surveys: Surveys, description: Description) -> tuple[Legend, list[Problem]]:
    """The values count from 1 if just that gives every value a class, and every class a value."""
    exact = [found for found in surveys.values() if not found.is_lossy]
    seen = {value for found in exact for value in found.pixels.keys() - found.no_data}
    shown = sorted((value for value in seen if legend.index_of.get(value) != VOID), key=_in_order)
    if shown and not description.class_of and shown == sorted(value + 1 for value in legend.class_values):
        legend = legend.from_one()
        cause = f"the masks hold {shown[0]} to {shown[-1]}, so the classes are taken to count from 1."
        return legend, [Assumption(next(iter(surveys)), cause, _confirmation(legend))]
    if not legend.index_of.keys() >= set(shown):
        legend = replace(legend, advice=_advice(legend, shown, description))
    return legend, _doubts_about_255(legend, surveys, description)


def _advice(legend: Legend, shown: list[MaskValue], description: Description) -> str:
    """Offers each reading that gives all the masks' values a meaning, and leaves no class empty."""
    names = legend.classes
    listed = {value: legend.name_of(value) for value in shown if value in legend.index_of}
    with_background = after_background(names)
    trials = [("if the other values are void", listed, [value for value in shown if value not in listed])]
    if all(isinstance(value, int) for value in shown) and (len(listed) < 2 or shown[-1] == len(names)):
        for case, skipped, order in (
            ("if the list has the order of the values", 0, names),
            ("if the list lacks the background", 0, with_background),
            (f"if {shown[0]} is void", 1, names),
        ):
            trials.append((case, dict(zip(shown[skipped:], order, strict=False)), shown[:skipped]))
    if shown == [(0, 0, 255), (0, 255, 0), (255, 0, 0)]:
        trials.append(("if they are one-hot planes", dict(zip(shown[::-1], names, strict=False)), []))
    if len(with_background) == 2 and len(shown) > 2 and _as_colour(shown[0]) == BLACK:
        trials.append((_OBJECTS, {shown[0]: "background", UNLISTED: with_background[1]}, []))
    offers: dict[str, str] = {}
    for case, class_of, void in trials:
        fits = len(class_of) + len(void) == len(shown) and set(class_of.values()) >= set(names)
        if UNLISTED in class_of or (fits and len(void) <= MOST_SUGGESTED):
            entries = ", ".join([*map(repr, description.void), *map(value_text, void)])
            offers.setdefault(_line(class_of) + f" and `void: [{entries}]`" * bool(void), case)
    if offers:
        return "in dataset.yaml, write" + "".join(f"\n  {lines} {case}" for lines, case in offers.items())
    return f"give each of the masks' values its class in dataset.yaml:{_lines(shown[:MOST_SUGGESTED])}"


def _doubts_about_255(legend: Legend, surveys: Surveys, description: Description) -> list[Problem]:
    """It is void by custom, but may be the object of binary masks, or the one class that never shows."""
    white = [path for path, found in surveys.items() if found.pixels.keys() & USUAL_VOID]
    if not white or legend.values.get(255) != VOID or set(USUAL_VOID) & set(description.void_values()):
        return []
    binary = [path for path in white if surveys[path].pixels.keys() in ({0, 255}, {0, 65535})]
    first, second, *_ = legend.classes if legend.classes[1:] else ["background", *legend.classes]
    others = [found.pixels.keys() - {0} for found in surveys.values() if not found.is_lossy]
    cause = "it holds only 0 and 255, and 255 may be void or the object."
    if binary and not any(shown & legend.class_values for shown in others):
        fix = f"in dataset.yaml, write {_line({0: first, 255: second})}"
        fix += "." if legend.classes[1:] else ", or `void: [255]`."
        return [UnclearClasses(binary[0], cause, fix)]
    if binary and len(legend.classes) == 2 and not any(len(shown) > 1 for shown in others):
        cause += f" Other masks hold 0 and 1, so it is taken as void, in {len(binary)} masks."
        fix = f"in dataset.yaml, write {_line({0: first, 1: second, 255: second})}, or `void: [255]`."
        return [Assumption(binary[0], cause, fix)]
    shown = {value for found in surveys.values() for value in found.pixels} & legend.class_values
    class_of = {value: legend.name_of(value) for value in sorted(shown, key=_in_order)}
    absent = [name for name in legend.classes if name not in class_of.values()]
    if len(absent) != 1 or legend.advice or not shown:
        return []
    cause = f"255 is taken as void, though no mask shows {absent[0]!r}, whose value it may be."
    return [Assumption(white[0], cause, f"in dataset.yaml, write {_line(class_of | {255: absent[0]})}.")]


def _unnamed(legend: Legend, surveys: Surveys, description: Description) -> tuple[Legend, list[Problem]]:
    """Values that count up from 0, or very many, are class indices. Anything else needs the user's word."""
    pixels: Counter[MaskValue] = Counter()
    images: Counter[MaskValue] = Counter()
    in_colour = any(isinstance(value, tuple) for found in surveys.values() for value in found.pixels)
    for found in surveys.values():
        by_value = {_as_colour(v) if in_colour else v: count for v, count in found.pixels.items()}
        pixels.update(by_value)
        images.update(by_value.keys())
    if not pixels:
        return legend, []
    void = set(description.void_values())
    no_data = {value for found in surveys.values() for value in found.no_data}
    if len(pixels.keys() - {*void, *no_data, *USUAL_VOID}) < 2:  # it is then the background of a single class
        no_data = set()
    void |= no_data | ({*map(_as_colour, void | no_data)} if in_colour else set())
    shown = sorted(pixels.keys() - void, key=_in_order)
    values = [value for value in shown if isinstance(value, int) and value != 65535]
    values = values[:-1] if values[-1:] == [255] else values
    counted = [value for value in range(len(values) + len(void)) if value not in void][: len(values)]
    is_counted = len(values) > (0 if void else 1) and values == counted
    looks = _looks(surveys, pixels, images, is_counted)
    objects: dict[MaskValue, str] = {BLACK if in_colour else 0: "background", UNLISTED: "object"}
    other_fix = f"\n  # Or, {_OBJECTS}: {_line(objects)}" if looks == "classes or objects" else ""
    if looks == "objects":
        cause = f"the masks' {len(shown)} values seem to number objects, as in instance masks, not classes."
        fix = f"write {_line(objects)} {_WHERE}. If they are classes after all, list their names there."
        return Legend.of(objects), [UnclearClasses(description.path, cause, fix)]
    if (is_counted and looks != "smoothed") or (len(values) > MOST_SUGGESTED and looks == "classes"):
        as_void = ", and 255 is void" if 255 in shown and 255 not in values else ""
        as_void += "".join(f", and the no-data value {value_text(value)} is void" for value in no_data)
        cause = f"the classes have no names, so they are called {values[0]} to {values[-1]}{as_void}."
        fix = f"write a line like `classes: [background, road]` {_WHERE}.{other_fix}"
        legend = Legend.of({value: str(value) for value in values}).described(description)
        return legend, [Assumption(description.path, cause, fix)]
    if smoothed := looks == "smoothed":
        common = [v for v, count in pixels.most_common(MOST_SUGGESTED) if count > 0.01 * pixels.total()]
        shown = sorted(common or shown[:1], key=_in_order)
    counts = {value: f"  # pixels: {pixels[value]:,}, images: {images[value]:,}" for value in shown}
    cause = "nothing says what the masks' values or colours mean."
    fix = f"write this, with your own names, {_WHERE}:{_lines(shown, counts)}{other_fix}"
    if shown == [0, 255]:
        cause = "the masks hold only 0 and 255, and 255 may be void or the object."
        fix = f"for the object, write `classes: {{background: 0, object: 255}}` {_WHERE}."
    fix += "\n  nearest: true  # as the masks are smoothed or saved as JPEG" * smoothed
    # Until then each value is a class, so that the masks' other faults show in the same pass.
    legend = Legend.of({value: value_text(value).strip('"') for value in shown})
    legend = replace(legend, index_of=legend.index_of | dict.fromkeys(void, VOID), nearest=smoothed)
    return legend, [UnclearClasses(description.path, cause, fix)]


def _looks(
    surveys: Surveys, pixels: Counter[MaskValue], images: Counter[MaskValue], is_counted: bool
) -> Literal["classes", "objects", "classes or objects", "smoothed"]:
    """Tells what many values are. A smoothed edge fills no region, and an object lies in one piece."""
    richest = max(surveys, key=lambda path: len(surveys[path].pixels))
    solid, whole = region_shares(richest) if len(surveys[richest].pixels) > FEWEST_OBJECTS else (1, 0)
    fades_to_white = pixels.keys() >= {253, 254, 255} and 256 not in pixels
    are_edges = len(pixels) > MOST_SUGGESTED and (fades_to_white or (solid < 0.5 and not is_counted))
    if are_edges or any(found.is_lossy for found in surveys.values()):
        return "smoothed"
    [(ground, count)] = pixels.most_common(1)
    if whole < 0.75 or _as_colour(ground) != BLACK or count < 0.05 * pixels.total():
        return "classes"
    sets = {frozenset(found.pixels) for found in surveys.values() if found.pixels}
    are_numbered_anew = all(own <= set(range(len(own) * 5 // 4 + 1)) for own in sets)
    are_never_shared = images.total() - images[ground] < len(images)
    return "objects" if len(sets) > 1 and (are_numbered_anew or are_never_shared) else "classes or objects"


def _as_colour(value: MaskValue) -> MaskValue:
    return (value, value, value) if isinstance(value, int) else value


def _in_order(value: MaskValue) -> tuple[str, MaskValue]:
    return str(type(value)), value


def _confirmation(legend: Legend) -> str:
    class_of: dict[MaskValue, str] = {value: legend.name_of(value) for value in sorted(legend.class_values)}
    return f"to confirm it, write {_line(class_of)} in dataset.yaml."


def _line(class_of: Mapping[MaskValue, str]) -> str:
    texts = defaultdict(list)
    for value, name in class_of.items():
        texts[name].append(value_text(value))
    entries = (f"{name!r}: " + (f"[{', '.join(own)}]" if own[1:] else own[0]) for name, own in texts.items())
    return f"`classes: {{{', '.join(entries)}}}`"


def _lines(shown: Sequence[MaskValue], comments: Mapping[MaskValue, str] | None = None) -> str:
    lines = (f"class{i}: {value_text(v)}{(comments or {}).get(v, '')}" for i, v in enumerate(shown))
    return "\n  classes:" + "".join(f"\n    {line}" for line in lines)
