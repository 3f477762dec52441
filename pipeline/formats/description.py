"""dataset.yaml: what a source's files cannot show."""

import difflib
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from scenelab.models.errors import InputError
from scenelab.models.images.labels import Colour
from scenelab.models.images.pixel_sizes import parse_length
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.storage.yaml_files import TextLoader, parse_yaml

KEYS: tuple[str, ...] = (
    "classes",
    "void",
    "merge",
    "nearest",
    "validation",
    "photos",
    "masks",
    "table",
    "splits",
)
KEYS += ("levels", "exif", "on_top", "exclude")
KEYS += ("bands", "use_bands", "show_bands", "pixel_size", "tile", "class_column")
TRANSPARENT: Literal["transparent"] = "transparent"

MaskValue = int | Colour | Literal["transparent"]
"""What a mask holds at a pixel."""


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

    def chooses_bands(self) -> bool:
        is_usual = len(self.bands) < 2 or [name.casefold() for name in self.bands] == ["red", "green", "blue"]
        return bool(self.use_bands or self.show_bands or not is_usual)

    def void_values(self) -> list[MaskValue]:
        return [value for value in map(parse_value, self.void) if value is not None]

    def refuse_classes(self, reason: str) -> None:
        if self.names:
            raise InputError(self.path, f"it has `classes`, but {reason}.", "remove it; `merge` renames.")


def parse_value(text: str) -> MaskValue | None:
    text = text.strip().lower()
    if text == TRANSPARENT:
        return TRANSPARENT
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
        content = {key: value for key, value in content.items() if key in KEYS}
    for key in content.keys() - set(KEYS):
        nearest = "classes" if key == "names" else difflib.get_close_matches(key, KEYS, n=1, cutoff=0)[0]
        raise InputError(path, f"it cannot have the key {key!r}.", f"did you mean {nearest}?")
    names, class_of = _classes(content["classes"], path) if "classes" in content else ([], {})
    merge = content.get("merge") or {}
    if not isinstance(merge, dict):
        raise InputError(path, "`merge` has no new names.", "write it like `merge: {vehicle: [car, bus]}`.")
    return Description(
        path,
        names,
        class_of,
        _texts(content["void"], "void", path) if "void" in content else [],
        {_texts(name, "merge", path)[0]: _texts(members, name, path) for name, members in merge.items()},
        _switch(content.get("nearest", "false"), path),
        _share(content["validation"], path) if "validation" in content else None,
        *_files(content, path),
        _splits(content.get("splits") or {}, path),
        _levels(content["levels"], path) if "levels" in content else None,
        _choice(content, "exif", ("applied", "ignored"), path),
        _choice(content, "on_top", ("smaller", "later", "single"), path),
        _texts(content["exclude"], "exclude", path) if content.get("exclude") else [],
        *_bands(content, path),
        _pixel_size(content["pixel_size"], path) if "pixel_size" in content else None,
        _tile(content["tile"], path) if "tile" in content else None,
        _texts(content["class_column"], "class_column", path)[0] if "class_column" in content else None,
    )


def _bands(content: dict[str, Any], path: Path) -> tuple[list[str], list[str], list[str]]:
    names, used, shown = (
        _texts(content[key], key, path) if key in content else []
        for key in ("bands", "use_bands", "show_bands")
    )
    if len({name.casefold() for name in names}) < len(names) or any(name.isdigit() for name in names):
        fix = "write it like `bands: [red, green, blue, nir]`. To choose some, write `use_bands: [1, 2, 3]`."
        raise InputError(path, "`bands` does not give each band a name of its own.", fix)
    return names, used, shown


def _pixel_size(value: Any, path: Path) -> float:
    if (size := parse_length(str(value))) is None and str(value).lower() != "none":
        fix = "give a length with its unit, such as 0.1 um or 0.6 m, or `none` to ignore the files' own."
        raise InputError(path, f"`pixel_size` cannot be {value!r}.", fix)
    return size or 0


def _tile(value: Any, path: Path) -> int:
    if str(value).lower() == "none":
        return 0
    if not re.fullmatch("[0-9]{2,4}", str(value)) or int(value) < 32:
        raise InputError(
            path, f"`tile` cannot be {value!r}.", "give a side from 32 to 9999 pixels, or `none`."
        )
    return int(value)


def _files(content: dict[str, Any], path: Path) -> tuple[str | None, dict[str, str], str | None]:
    def text(value: Any, key: str) -> str:
        if not isinstance(value, str) or not value.strip():
            fix = 'give one path or pattern, in quotes: `photos: "images/{id}.jpg"`.'
            raise InputError(path, f"`{key}` is not one path.", fix)
        return files.plain_text(value.strip().replace("\\", "/")).removeprefix("./")

    given = content.keys() & {"photos", "masks", "table"}
    if given not in (set(), {"photos", "masks"}, {"table"}):
        raise InputError(
            path,
            f"it has {' and '.join(f'`{key}`' for key in sorted(given))}.",
            "give both `photos` and `masks`, or `table` alone.",
        )
    photos, table = (text(content[key], key) if key in given else None for key in ("photos", "table"))
    masks = content.get("masks", {})
    masks = masks if isinstance(masks, dict) and (masks or not photos) else {"": masks}
    return photos, {name.strip(): text(pattern, "masks") for name, pattern in masks.items()}, table


def _splits(value: Any, path: Path) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        fix = "write it like `splits: {val: lists/val.txt, test: [site3, site4]}`."
        raise InputError(path, "`splits` does not say what is in each split.", fix)
    return {_texts(name, "splits", path)[0]: _texts(entries, name, path) for name, entries in value.items()}


def _levels(value: Any, path: Path) -> tuple[float, float]:
    with suppress(ValueError):
        black, white = map(float, _texts(value, "levels", path))
        if black < white and math.isfinite(white - black):
            return black, white
    raise InputError(path, f"`levels` cannot be {value!r}.", "give black and white: `levels: [0, 4095]`.")


def _choice(content: dict[str, Any], key: str, choices: tuple[str, ...], path: Path) -> str | None:
    if key in content and str(content[key]).lower() not in choices:
        raise InputError(path, f"`{key}` cannot be {content[key]!r}.", f"write {' or '.join(choices)}.")
    return content[key].lower() if key in content else None


def _texts(value: Any, key: str, path: Path) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise InputError(
            path,
            f"`{key}` has an entry that is empty or nested.",
            'give one entry or a list. A colour needs quotes, as in "#ff8000", or # starts a comment.',
        )
    return [item.strip() for item in items]


def _classes(value: Any, path: Path) -> tuple[list[str], dict[MaskValue, str]]:
    if not value or isinstance(value, str):
        raise InputError(path, "`classes` is no list.", "write it like `classes: [background, road]`.")
    if isinstance(value, list):
        return files.unique_names(_texts(value, "classes", path), path), {}
    pairs = [
        (_texts(key, "classes", path)[0], text)
        for key, entry in value.items()
        for text in _texts(entry, key, path)
    ]
    if all(parse_value(key) is not None and parse_value(text) is None for key, text in pairs):
        pairs = [(name, text) for text, name in pairs]
    class_of: dict[MaskValue, str] = {}
    for name, text in pairs:
        if (value := parse_value(text)) is None or value in class_of:
            fault = "no value or colour" if value is None else "given twice"
            raise InputError(
                path,
                f"{text!r}, of the class {name!r}, is {fault}.",
                'give each class its own values, like 7 or [7, 8], or colours: "#ff8000" or "255 128 0".',
            )
        class_of[value] = name
    return list(dict.fromkeys(class_of.values())), class_of


def _switch(value: Any, path: Path) -> bool:
    if str(value).lower() not in ("true", "yes", "false", "no"):
        raise InputError(path, f"`nearest` cannot be {value!r}.", "write true or false.")
    return value.lower() in ("true", "yes")


def _share(value: Any, path: Path) -> float:
    if not re.fullmatch(r"0|0?\.[0-9]+|[0-9]{1,2} ?%", str(value)):
        raise InputError(path, f"`validation` cannot be {value!r}.", "give a share under 1, such as 0.2.")
    return int(value[:-1]) / 100 if value.endswith("%") else float(value)
