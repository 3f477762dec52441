"""What a stage returns: typed fields, and a summary that reads the same in a terminal and in a notebook."""

import html
import io
from typing import Any

from pydantic import BaseModel
from rich.console import Console

from scenelab.pipeline.reports.tables import Table


class Result(BaseModel):
    def parts(self) -> list[str | Table]:
        """Returns the lines and tables of its summary."""
        raise NotImplementedError

    def print_to(self, console: Console) -> None:
        for part in self.parts():
            console.print(part.drawn() if isinstance(part, Table) else part, soft_wrap=isinstance(part, str))

    def __str__(self) -> str:
        text = io.StringIO()
        self.print_to(Console(file=text, markup=False, highlight=False, emoji=False, force_jupyter=False))
        return text.getvalue().rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return "".join(
            part.html() if isinstance(part, Table) else f"<pre>{html.escape(part)}</pre>"
            for part in self.parts()
        )


def split_sizes(splits: dict[str, int]) -> str:
    return ", ".join(f"{split} {images}" for split, images in splits.items())
