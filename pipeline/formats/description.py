"""dataset.yaml: what a source's files cannot show."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from scenelab.models.errors import InputError
from scenelab.models.labels import Colour
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.store.yaml_files import TextLoader, parse_yaml

KEYS = ("classes", "void", "merge", "nearest", "validation")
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
    """As dataset.yaml spells it."""
    return '"#{:02x}{:02x}{:02x}"'.format(*value) if isinstance(value, tuple) else str(value)


def read_text_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(files.read_text(path), path, TextLoader) or {}
    if not isinstance(content, dict):
        raise InputError(path, "it holds no keys.", "write lines such as `classes: [background, road]`.")
    return content


def read_description(path: Path) -> Description:
    content = read_text_yaml(path)
    if "names" in content and "train" in content:  # YOLO's own file often has this name too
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
    )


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
