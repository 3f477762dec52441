"""The files that docs/extending.md shows."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/extending.md"


def write_examples(folder):
    """Writes each block of code whose first line names a file."""
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        (folder / name).write_text(text, encoding="utf-8")
    return folder
