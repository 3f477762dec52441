"""The patterns of dataset.yaml, such as `{split}/rgb/{id}.tif`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scenelab.models.errors import InputError

_PART = re.compile(r"(\{[A-Za-z]\w*\}|\*\*/|\*)", re.ASCII)


class PathPattern:
    """`{name}` and `*` stand for any part of one name, and `**/` for any folders. Letter case is ignored."""

    def __init__(self, text: str, origin: Path, classes: Sequence[str] = ()) -> None:
        """`classes` are what `{class}` may stand for, if they are known."""
        self.text = text
        parts = _PART.split(text)
        self.names = list(dict.fromkeys(part[1:-1] for part in parts[1::2] if part[0] == "{"))
        if set("{}") & set("".join(parts[::2])) or not set(self.names) - {"split", "class"}:
            fix = 'write the part that a photo and its mask share as {id}: "images/{id}.png".'
            raise InputError(origin, f"the pattern {text} has no {{id}}, or a lone brace.", fix)
        self._expressions = [_expression(parts, anything, classes) for anything in ("[^/]+?", "[^/]+")]

    def readings(self, path: str) -> Iterator[dict[str, str]]:
        """Yields each way in which a path fits.

        `a_b_c` fits `{id}_{class}` in two ways. The one with the shorter first part comes first.
        """
        return (match.groupdict() for regex in self._expressions if (match := regex.fullmatch(path)))


def _expression(parts: list[str], anything: str, classes: Sequence[str]) -> re.Pattern[str]:
    special = {"{class}": "|".join(map(re.escape, classes)), "{object}": "[^/]*"}
    pieces = []
    for place, part in enumerate(parts):
        if place % 2 == 0:
            pieces.append(re.escape(part))
        elif part[0] == "*":
            pieces.append("[^/]*" if part == "*" else "(?:[^/]+/)*")
        elif part in parts[1:place:2]:
            pieces.append(f"(?P={part[1:-1]})")
        else:
            pieces.append(f"(?P<{part[1:-1]}>{special.get(part) or anything})")
    return re.compile("".join(pieces), re.IGNORECASE)
