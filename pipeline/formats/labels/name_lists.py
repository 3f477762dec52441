"""Files that name the classes, perhaps with their values or colours: as text, CSV, JSON or YAML."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.description import MaskValue, parse_value, read_text_yaml
from scenelab.pipeline.formats.problems import Assumption, remark
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import plain_number, read_rows
from scenelab.pipeline.formats.tree.json_files import parse_json

IGNORE = "__ignore__"  # LabelMe's name for void
LONGEST_LINE = 1000
_GAP = r"(?:\s*(?:[-=]>|[:=,;|])\s*|\s+[-\u2013]\s+|\s+)"
_NUMBER = r"-?\d{1,9}"
_COLOUR = r"#[0-9a-fA-F]{6}|\(?\d{1,3}(?:[ ,\t]+\d{1,3}){2}\)?"
_CVAT = re.compile(rf"(?P<name>.+?)\s*:\s*(?P<value>{_COLOUR})\s*:.*")  # a quote or a # is part of its name
_FORMS = [
    _CVAT,
    re.compile(rf"(?P<value>{_COLOUR}){_GAP}(?P<name>.+)"),
    re.compile(rf"[\[(]?(?P<value>{_NUMBER})(?:[.)\]]\s+|{_GAP})(?P<name>.+?)(?:{_GAP}(?:{_COLOUR}))?"),
    re.compile(rf"(?P<name>.+?){_GAP}(?P<value>{_COLOUR})"),
    re.compile(rf"(?P<name>.+?){_GAP}(?P<value>{_NUMBER})"),
]
_HEADER = re.compile(r"(?i)((id|idx|index|value|number|pixel|class|label|name|colou?r|[rgb])([\W_]+|$)){2,}")
_TITLE = re.compile(r"(?i)class(es)?|categories|(class|label)[ _]?names?|[^:]*:")
_COMMENT = re.compile(r"(^#|\s#(?=\D|$))(?![0-9a-fA-F]{6}\b).*|(^|\s)//.*|^;.*")
_COLUMNS = {
    "name": r"(class|label)[ _]?names?|names?",
    "class": "class|label|category",
    "value": r"((class|label)[ _]?)?(id|index)|(pixel[ _]?)?value",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
}


def read_names(path: Path) -> dict[MaskValue, str]:
    """Reads each value's class. Names that come without values are numbered from 0."""
    names = {".txt": _from_lines, ".csv": _from_table}.get(path.suffix.lower(), _from_structure)(path)
    names = {value: name.encode(errors="replace").decode() for value, name in names.items() if name != IGNORE}
    if not names:
        raise InputError(path, "it names no class.", "list the class names in it.")
    return dict(sorted(names.items())) if all(isinstance(value, int) for value in names) else names


def _from_lines(path: Path) -> dict[MaskValue, str]:
    raws = files.read_lines(path)
    if any(len(raw) > LONGEST_LINE for raw in raws):
        raise InputError(path, f"a line has more than {LONGEST_LINE} characters.", "give each class a line.")
    of_cvat = [_CVAT.fullmatch(raw) for raw in raws if not raw.startswith("#")]
    if of_cvat and all(of_cvat):
        return _by_value([(match["value"], match["name"]) for match in of_cvat if match], path)
    lines = [line for raw in raws if (line := _COMMENT.sub("", raw).strip())]
    if lines[1:] and _TITLE.fullmatch(lines[0]) and not lines[1].endswith(":"):
        del lines[0]
    lines = [line for line in lines if line != IGNORE]
    rows = lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines
    for form in _FORMS:
        found = [match for line in rows if (match := form.fullmatch(line))]
        names = [match["name"].strip().strip("\"'") for match in found]
        if found and _belong_to_the_names(found, rows):
            continue
        if found and len(found) == len(rows):
            return _by_value([(match["value"], name) for match, name in zip(found, names, strict=True)], path)
        if len(found) > max(len(rows) / 2, 1):
            odd = next(line for line in rows if not form.fullmatch(line))
            cause = f"most lines give a value with the name, and {odd!r} does not."
            raise InputError(path, cause, "give it one, or list the names under `classes` in dataset.yaml.")
    return dict(enumerate(files.unique_names(lines, path)))


def _belong_to_the_names(found: list[re.Match[str]], rows: list[str]) -> bool:
    """Whether the numbers in these of the `rows` do, as in `zone 1` and `zone 2`."""
    if re.search("[:=,;|>\t]", found[0][0]):
        return False
    names, values = ({match[part] for match in found} for part in ("name", "value"))
    ends_in_it = found[0].start("name") == 0
    if len(names) < len(found):  # several values may also share one class
        return ends_in_it or len(names) == 1 or len(values) < len(rows)
    if not ends_in_it or len(found) == len(rows) or not all(map(str.isdecimal, values)):
        return False
    # Were the 66 of `Route 66` a value after all, a mask that holds it would be refused.
    return all(int(m["value"]) == rows.index(m[0]) or len(rows) <= int(m["value"]) != 255 for m in found)


def _from_table(path: Path) -> dict[MaskValue, str]:
    """A row has a class's colour, its value, or both."""
    parts = ("r", "g", "b"), ("value",)
    rows = read_rows(path, _COLUMNS, lambda k: bool(k & {"name", "class"}) and any(k >= {*p} for p in parts))
    if rows is None:
        raise InputError(path, "no header names its columns.", "start it with the line name,r,g,b.")
    pairs = []
    for _, cells in rows:
        name = cells.get("name", cells.get("class", ""))
        texts = ([plain_number(cells[key]) or "?" for key in p] for p in parts if cells.keys() >= {*p})
        pairs += [(" ".join(numbers), name) for numbers in texts]
    return _by_value(pairs, path)


def _structured_names(path: Path) -> Any:
    """Returns the part of a JSON or YAML file that names the classes, if it has one."""
    if path.suffix.lower() != ".json":
        return read_text_yaml(path).get("names")
    try:
        content = parse_json(files.read_text(path))
    except ValueError as error:
        raise InputError(path, f"not valid JSON ({error}).", "correct it, or save it again.") from error
    for key in ("id2label", "label2id", "labels", "classes", "names"):
        if isinstance(content, dict) and isinstance(content.get(key), dict | list):
            return content[key]
    return None if path.stem.lower() in ("config", "dataset") else content


def _from_structure(path: Path) -> dict[MaskValue, str]:
    content = _structured_names(path)
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return _by_value([(str(number), name.strip()) for number, name in enumerate(content)], path)
    has_regions = isinstance(content, dict) and list in map(type, content.values())
    if has_regions and path.name.lower() == "dataset.json":
        return _from_regions(content, path)
    if not isinstance(content, dict) or not all(isinstance(entry, str | int) for entry in content.values()):
        fix = 'write it like {"0": "background", "1": "road"}, or give `classes` in dataset.yaml.'
        raise InputError(path, "it does not give each class's number and name.", fix)
    pairs = [(str(key), str(entry).strip()) for key, entry in content.items()]
    has_values_first = all(parse_value(key) is not None for key, _ in pairs)
    return _by_value(pairs if has_values_first else [(value, name) for name, value in pairs], path)


def _from_regions(regions: dict[str, Any], path: Path) -> dict[MaskValue, str]:
    """In nnU-Net, a region has several values, and may hold other regions. A pixel here has one class."""
    listed = {name: own if isinstance(own, list) else [own] for name, own in regions.items()}
    largest_first = sorted(listed, key=lambda name: -len(listed[name]))
    owners = {str(value): name for name in largest_first for value in listed[name]}
    if len(owners) < sum(map(len, listed.values())):
        cause = f"its regions overlap, so each value is read as the smallest that holds it: {owners}."
        remark(Assumption(path, cause, "to read them otherwise, give `classes` in dataset.yaml."))
    return _by_value(owners.items(), path)


def _by_value(pairs: Iterable[tuple[str, str]], path: Path) -> dict[MaskValue, str]:
    """Parses the values, which stand first, and refuses one that has two names."""
    names: dict[MaskValue, str] = {}
    for text, name in pairs:
        value = parse_value(" ".join(text.split()))
        if value is None or not name or names.setdefault(value, name) != name:
            fault = "is no number or colour" if value is None else "needs one name"
            raise InputError(path, f"{text}, of the class {name!r}, {fault}.", "correct that entry.")
    return names


def numbered_names(path: Path) -> dict[int, str]:
    """Reads the names for a layout of shapes, which has no colours. A list's colours give only its order."""
    return {v if isinstance(v, int) else row: name for row, (v, name) in enumerate(read_names(path).items())}
