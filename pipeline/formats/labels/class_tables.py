"""Finds the files that list the classes, and makes a legend of each."""

import re
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.pipeline.formats.description import parse_value, read_text_yaml
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.name_lists import read_names
from scenelab.pipeline.formats.tree import files

_KINDS = (
    r".*class_dict.*\.csv|_?classes\.csv|labelmap\.txt|label_colors\.txt",
    r"(_?classes|class_names|labels|label_names)\.txt",
    r"(id2label|label2id)\.json",
    r"(config|dataset|classes|labels)\.json|data(set)?\.ya?ml|(labels|class_names)\.csv",
    r".*\.ya?ml",  # Ultralytics calls it after the data set
)
_ANY_KIND = re.compile("|".join(_KINDS), re.IGNORECASE)


def class_files(folder: Path) -> list[Path]:
    """Returns the files in `folder` that list classes, the most telling first."""
    paths = [path for path in files.children(folder) if _ANY_KIND.fullmatch(path.name)]
    by_kind = ((kind, path) for kind in _KINDS for path in paths if re.fullmatch(kind, path.name, re.I))
    return list(dict.fromkeys(path for kind, path in by_kind if kind in _KINDS[:-2] or _has_names(path)))


def _has_names(path: Path) -> bool:
    """Of a file that often has another purpose."""
    try:
        if path.suffix.lower() in files.YAML:
            keys = {key for key, value in read_text_yaml(path).items() if value}
            is_for_masks = path.stem.lower() in ("data", "dataset") or keys & {"masks_dir", "label_mapping"}
            return "names" in keys and bool(is_for_masks)
        return len(set(read_names(path).values())) > (path.suffix.lower() == ".json")
    except InputError:
        return False


def read_class_file(path: Path) -> Legend:
    legend = Legend.of(names := read_names(path))
    # CVAT's masks may hold the lines' numbers too. That is safe only if 0 and black are the same class.
    if not legend.values and legend.colours.get((0, 0, 0)) == 0 and len(names) == len(legend.classes):
        numbers = Legend.numbered(legend.classes).index_of
        return Legend(legend.classes, legend.index_of | numbers, stated="colours")
    mapping = read_text_yaml(path).get("label_mapping") if path.suffix.lower() in files.YAML else None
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


def stated_legend(folder: Path) -> Legend | None:
    return next(map(read_class_file, class_files(folder)), None)
