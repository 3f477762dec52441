"""Names as a chart draws them: in an installed font that has their script, or else as numbers."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

LONGEST = 24  # characters
SLANTED: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}


class ChartNames:
    """Give it all names in their own order, so that a class's number is its value in the labels."""

    def __init__(self, names: Sequence[str], noun: str = "class", longest: int = LONGEST) -> None:
        families, missing = _fonts_for(frozenset("".join(names)))
        self.numbered = {f"{noun} {n}": name for n, name in enumerate(names) if not missing.isdisjoint(name)}
        self._labels = {name: name if len(name) <= longest else f"{name[: longest - 1]}…" for name in names}
        self._labels |= {name: label for label, name in self.numbered.items()}
        self.style: dict[str, Any] = {
            "parse_math": False,
            "fontfamily": [*rcParams["font.family"], *families],
        }
        """The properties of a text that holds such names."""

    def __getitem__(self, name: str) -> str:
        return self._labels[name]


def chart_key(names: Sequence[str]) -> str:
    """Says for a page which name each number in its charts stands for, if any does."""
    numbered = ", ".join(f"{label} is {name}" for label, name in ChartNames(names).numbered.items())
    return numbered and f"No installed font has all the names' letters. In the charts, {numbered}."


@cache
def _fonts_for(letters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Returns the families to add to the usual font, and the letters that none has."""
    missing = _lacking(findfont(FontProperties()), letters)
    families = []
    for font in sorted(fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        # Matplotlib's own font of last resort has a box for every letter.
        is_plain = font.style == "normal" and font.weight in (400, 500) and "Last Resort" not in font.name
        if missing and is_plain and (left := _lacking(font.fname, missing)) != missing:
            families.append(font.name)
            missing = left
    return families, missing


def _lacking(path: str, letters: frozenset[str]) -> frozenset[str]:
    try:
        font = get_font(path)
    except (OSError, RuntimeError):  # Matplotlib's list of fonts may name one that has been removed
        return letters
    return frozenset(letter for letter in letters if not font.get_char_index(ord(letter)))
