"""dataset.yaml: what a source's files cannot show."""

import difflib
import math
import os
import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from scenelab.models.errors import InputError
from scenelab.models.images.labels import Colour
from scenelab.models.images.pixel_sizes import parse_length
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.storage.yaml_files import TextLoader, parse_yaml

TRANSPARENT: Literal["transparent"] = "transparent"
NO_BACKGROUND = "none"
UNLISTED: Literal["unlisted"] = "unlisted"

MaskValue = int | Colour | Literal["transparent", "unlisted"]
"""What a mask holds at a pixel. UNLISTED stands for every value that is not given."""


@dataclass(frozen=True)
class Description:
    path: Path
    """Where it is, or would be."""
    names: list[str] = field(default_factory=list)
    class_of: dict[MaskValue, str] = field(default_factory=dict)
    """The class of each value, unless `names` came as a plain list."""
    void: list[str] = field(default_factory=list)
    """Mask values, or names of classes."""
    merge: dict[str, list[str]] = field(default_factory=dict)
    nearest: bool = False
    validation: float | None = None
    photos: str | None = None
    """A pattern of paths, such as `{split}/rgb/{id}.tif`."""
    masks: dict[str, str] = field(default_factory=dict)
    """The pattern of each class's binary masks, or under "" the one pattern of all masks."""
    table: str | None = None
    """A CSV file that pairs photos and masks."""
    splits: dict[str, list[str]] = field(default_factory=dict)
    """Each split's folders, list files or patterns."""
    levels: tuple[float, float] | None = None
    """Black and white in photos of more than 8 bits."""
    exif: str | None = None
    """Whether the labelling tool `applied` or `ignored` the photos' orientation."""
    on_top: str | None = None
    """Which of two overlapping objects shows: the `smaller`, the `later`, or the `single` over a crowd."""
    exclude: list[str] = field(default_factory=list)
    """Images to leave out, or files that list them."""
    bands: list[str] = field(default_factory=list)
    """The name of each band of the photos."""
    use_bands: list[str] = field(default_factory=list)
    """Those to train on, by name or by number from 1. By default all."""
    show_bands: list[str] = field(default_factory=list)
    """Those that are shown, and that pretrained weights take as RGB."""
    pixel_size: float | None = None
    """In metres, of the photos that state none. With 0, what they state is ignored."""
    tile: int | None = None
    """The largest side of the tiles into which TIFFs are cut, or 0 to cut none."""
    class_column: str | None = None
    """Of a file of polygons."""
    background: str | None = None
    """The class around the objects, or NO_BACKGROUND."""

    def chooses_bands(self) -> bool:
        is_usual = len(self.bands) < 2 or [name.casefold() for name in self.bands] == ["red", "green", "blue"]
        return bool(self.use_bands or self.show_bands or not is_usual)

    def void_values(self) -> list[MaskValue]:
        return [value for value in map(parse_value, self.void) if value is not None]

    def check_background(self, classes: list[str]) -> None:
        if self.background and self.background.casefold() not in map(str.casefold, [*classes, NO_BACKGROUND]):
            nearest = difflib.get_close_matches(self.background, [*classes, NO_BACKGROUND], 1, 0)[0]
            cause = f"its `background` is {self.background!r}, and there is no such class."
            raise InputError(self.path, cause, f"did you mean {nearest!r}?")

    def named_file(self, name: str, root: Path) -> Path | None:
        """Finds a file that it names, beside itself or in the source's `root`."""
        places = (files.place(folder, *name.split("/")) for folder in (self.path.parent, root))
        return next(filter(os.path.isfile, places), None)

    def refuse_classes(self, reason: str) -> None:
        if self.names:
            raise InputError(self.path, f"it has `classes`, but {reason}.", "remove it; `merge` renames.")


def parse_value(text: str) -> MaskValue | None:
    text = text.strip().lower()
    if text in (TRANSPARENT, UNLISTED):
        return TRANSPARENT if text == TRANSPARENT else UNLISTED
    if re.fullmatch("-?[0-9]{1,9}", text):
        return int(text)
    if re.fullmatch("#[0-9a-f]{6}", text):
        return int(text[1:3], 16), int(text[3:5], 16), int(text[5:], 16)
    match = re.fullmatch(r"\(?([0-9]{1,3})[ ,]+([0-9]{1,3})[ ,]+([0-9]{1,3})\)?", text)
    colour = match and (int(match[1]), int(match[2]), int(match[3]))
    return colour if colour and max(colour) < 256 else None


def value_text(value: MaskValue) -> str:
    """Spells a mask value as dataset.yaml does."""
    return '"#{:02x}{:02x}{:02x}"'.format(*value) if isinstance(value, tuple) else str(value)


def read_text_yaml(path: Path) -> dict[str, Any]:
    text = files.read_text(path)
    try:
        content = parse_yaml(text, path, TextLoader) or {}
    except InputError as error:
        if re.search(r"[:\[,] *(\{\w+\}|\*)", text):
            fix = 'put each pattern in quotes, as in `photos: "{split}/{id}.png"`.'
            raise InputError(path, error.cause, fix) from error
        raise
    if not isinstance(content, dict):
        raise InputError(path, "it holds no keys.", "write lines such as `classes: [background, road]`.")
    return content


def read_description(path: Path) -> Description:
    content = read_text_yaml(path)
    if "names" in content and content.keys() & {"train", "nc"}:  # YOLO's own file often has this name too
        content = {key: value for key, value in content.items() if key in _PARSERS}
    given = content.keys() & {"photos", "masks", "table"}
    fields = {}
    for key, value in content.items():
        if key not in _PARSERS:
            nearest = "classes" if key == "names" else difflib.get_close_matches(key, _PARSERS, 1, 0)[0]
            raise InputError(path, f"it cannot have the key {key!r}.", f"did you mean {nearest}?")
        try:
            if value or key not in ("merge", "splits", "exclude"):
                fields[key] = _PARSERS[key](value)
        except ValueError as error:
            raise InputError(path, f"`{key}` cannot be {reprlib.repr(value)}.", str(error)) from error
    if given not in (set(), {"photos", "masks"}, {"table"}):
        cause = f"it has {' and '.join(f'`{key}`' for key in sorted(given))}."
        raise InputError(path, cause, "give both `photos` and `masks`, or `table` alone.")
    names, class_of = fields.pop("classes", ([], {}))
    return Description(path, names and files.unique_names(names, path), class_of, **fields)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError('give one entry or a plain list. A colour needs quotes, as in "#ff8000".')
    return [item.strip() for item in items]


def _named_lists(example: str, value: Any) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise ValueError(f"write it like `{example}`.")
    return {_texts(name)[0]: _texts(entries) for name, entries in value.items()}


def _classes(value: Any) -> tuple[list[str], dict[MaskValue, str]]:
    if value and isinstance(value, list):
        return _texts(value), {}
    lists = _named_lists("classes: [background, road]", value or None)
    pairs = [(key, text) for key, texts in lists.items() for text in texts]
    if all(parse_value(key) is not None and parse_value(text) is None for key, text in pairs):
        pairs = [(name, text) for text, name in pairs]
    class_of: dict[MaskValue, str] = {}
    for name, text in pairs:
        if (value := parse_value(text)) is None or value in class_of:
            raise ValueError(
                f"{text!r}, of the class {name!r}, is {'no value' if value is None else 'given twice'}. "
                'Give each class its own values, like 7 or [7, 8], or colours: "#ff8000" or "255 128 0".'
            )
        class_of[value] = name
    return list(dict.fromkeys(class_of.values())), class_of


def _path(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('give one path or pattern, in quotes: `photos: "images/{id}.jpg"`.')
    return files.plain_text(value.strip().replace("\\", "/")).removeprefix("./")


def _mask_patterns(value: Any) -> dict[str, str]:
    by_class = value if value and isinstance(value, dict) else {"": value}
    return {name.strip(): _path(pattern) for name, pattern in by_class.items()}


def _band_names(value: Any) -> list[str]:
    names = _texts(value)
    if len({name.casefold() for name in names}) < len(names) or any(name.isdigit() for name in names):
        raise ValueError("give each band a name of its own. To choose some, write `use_bands: [1, 2, 3]`.")
    return names


def _pixel_size(value: Any) -> float:
    if (size := parse_length(str(value))) is None and str(value).lower() != "none":
        raise ValueError("give a length with its unit, such as 0.1 um, or `none` to ignore the files' own.")
    return size or 0


def _tile(value: Any) -> int:
    if str(value).lower() == "none":
        return 0
    if not re.fullmatch("[0-9]{2,4}", str(value)) or int(value) < 32:
        raise ValueError("give a side from 32 to 9999 pixels, or `none`.")
    return int(value)


def _levels(value: Any) -> tuple[float, float]:
    with suppress(ValueError):
        black, white = map(float, _texts(value))
        if black < white and math.isfinite(white - black):
            return black, white
    raise ValueError("give black and white: `levels: [0, 4095]`.")


def _choice(choices: str, value: Any) -> str:
    if str(value).lower() not in choices.split():
        raise ValueError(f"write {' or '.join(choices.split())}.")
    return value.lower()


def _share(value: Any) -> float:
    if not re.fullmatch(r"0|0?\.[0-9]+|[0-9]{1,2} ?%", str(value)):
        raise ValueError("give a share under 1, such as 0.2.")
    return int(value[:-1]) / 100 if value.endswith("%") else float(value)


# Each key's parser, whose ValueError says what to write.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "classes": _classes,
    "merge": partial(_named_lists, "merge: {vehicle: [car, bus]}"),
    "nearest": lambda value: _choice("true false yes no", value) in ("true", "yes"),
    "validation": _share,
    "masks": _mask_patterns,
    "splits": partial(_named_lists, "splits: {val: lists/val.txt, test: [site3, site4]}"),
    "levels": _levels,
    "exif": partial(_choice, "applied ignored"),
    "on_top": partial(_choice, "smaller later single"),
    "bands": _band_names,
    "pixel_size": _pixel_size,
    "tile": _tile,
    **dict.fromkeys(("class_column", "background"), lambda value: _texts([value])[0]),
    **dict.fromkeys(("photos", "table"), _path),
    **dict.fromkeys(("void", "exclude", "use_bands", "show_bands"), _texts),
}
