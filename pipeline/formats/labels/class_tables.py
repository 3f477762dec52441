"""Files that list the classes: by name, or with their colours or values, as Kaggle, CVAT and Roboflow do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.pipeline.formats.description import MaskValue, parse_value, read_text_yaml
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.name_lists import by_value, read_names, structured_names
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import plain_number, read_rows

_KINDS = (
    r".*class_dict.*\.csv|_?classes\.csv|labelmap\.txt|label_colors\.txt",
    r"(_?classes|class_names|labels|label_names)\.txt",
    r"(id2label|label2id)\.json",
    r"(config|dataset|classes|labels)\.json|data(set)?\.ya?ml|(labels|class_names)\.csv",
)
_ANY_KIND = re.compile("|".join(_KINDS), re.IGNORECASE)
_COLUMNS = {
    "name": r"(class|label)[ _]?names?|names?",
    "class": "class|label|category",
    "value": r"((class|label)[ _]?)?(id|index)|(pixel[ _]?)?value",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
}


def class_files(folder: Path) -> list[Path]:
    """Returns the files in `folder` that list classes, the most telling first."""
    found = [
        (rank, path)
        for path in files.children(folder)
        if _ANY_KIND.fullmatch(path.name)
        for rank, kind in enumerate(_KINDS)
        if re.fullmatch(kind, path.name, re.IGNORECASE)
    ]
    return [path for rank, path in sorted(found) if rank < len(_KINDS) - 1 or _has_names(path)]


def _has_names(path: Path) -> bool:
    """Of a file that often has another purpose."""
    try:
        if path.suffix.lower() == ".csv":
            return bool(read_table(path).classes)
        if path.suffix.lower() != ".json":
            return bool(structured_names(path))
        return bool(structured_names(path)) and len(set(read_names(path).values())) > 1
    except InputError:
        return False


def read_class_file(path: Path) -> Legend:
    if path.suffix.lower() == ".csv" or re.fullmatch(_KINDS[0], path.name, re.IGNORECASE):
        return read_table(path)
    legend = _legend(read_names(path))
    mapping = read_text_yaml(path).get("label_mapping") if path.suffix.lower() in (".yaml", ".yml") else None
    return _mapped(legend, mapping, path) if mapping else legend


def _mapped(legend: Legend, mapping: Any, path: Path) -> Legend:
    """Applies Ultralytics' `label_mapping`, from the masks' values to those in `names`. Others stay."""
    targets = {"ignore_label": VOID, "255": VOID, "-1": VOID} | {str(v): i for v, i in legend.values.items()}
    index_of = dict(legend.index_of)
    for text, target in mapping.items() if isinstance(mapping, dict) else [(mapping, None)]:
        if (value := parse_value(str(text))) is None or str(target) not in targets:
            cause = f"`label_mapping` has {text}, and gives it no number from `names`."
            raise InputError(path, cause, "write entries such as `7: 0`, or `7: ignore_label` for void.")
        index_of[value] = targets[str(target)]
    return Legend(legend.classes, index_of)


def stated_legend(folders: Sequence[Path]) -> Legend | None:
    """Reads the legend from the first folder that has a class file."""
    return next((read_class_file(path) for folder in folders for path in class_files(folder)), None)


def read_table(path: Path) -> Legend:
    entries = _csv_entries(path) if path.suffix.lower() == ".csv" else _text_entries(path)
    if not (names := by_value(entries, path)):
        raise InputError(path, "it names no class.", "list each class with its colour.")
    return _legend(names)


def _legend(names: dict[MaskValue, str]) -> Legend:
    legend = Legend.of(names)
    # CVAT's masks may hold the lines' numbers too. That is safe only if 0 and black are the same class.
    if not legend.values and legend.colours.get((0, 0, 0)) == 0 and len(names) == len(legend.classes):
        return Legend(
            legend.classes, legend.index_of | Legend.numbered(legend.classes).index_of, stated="colours"
        )
    return legend


def _text_entries(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each colour with its class."""
    for line in files.read_lines(path):
        if match := re.fullmatch(r"([^#].*?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*(:.*)?", line):
            yield match[2], match[1].strip()
        elif match := re.fullmatch(r"(\d+\s+\d+\s+\d+)\s+(.+)", line):
            yield match[1], match[2]
        elif not line.startswith("#"):
            fix = "give a name, and red, green and blue from 0 to 255."
            raise InputError(path, f"the line {line!r} is not a class with its colour.", fix)


def _csv_entries(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each colour and each value with its class."""
    rows = read_rows(
        path, _COLUMNS, lambda k: bool(k & {"name", "class"}) and ("value" in k or k >= set("rgb"))
    )
    if rows is None:
        raise InputError(path, "no header names its columns.", "start it with the line name,r,g,b.")
    for _, cells in rows:
        for keys in (keys for keys in (["r", "g", "b"], ["value"]) if cells.keys() >= set(keys)):
            yield (
                " ".join(plain_number(cells[key]) or "?" for key in keys),
                cells.get("name", cells.get("class", "")),
            )
