"""A table of names and figures, as CSV, Markdown, LaTeX, HTML or for a terminal. Users' names stay text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import rich.box
import rich.table

Cell = str | int | float | None
"""A float is a fraction, shown in percent. None is undefined."""


class Formatted(str):
    """Figures that are already text, such as `80.1 ± 0.3`. They are aligned as numbers."""


class WithInterval(Formatted):
    """Such as `+1.0 (−0.6 to +2.6)`."""

    def stacked(self) -> str:
        """Puts the interval on a second line, so that four such cells fit in a terminal."""
        return self.replace(" (", "\n(").replace(" to ", ", ")


_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's \\, a bracket or a star would be read as its option
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
}
_SIGNS = dict(zip("≤≥≠≈→←∞", ("le", "ge", "ne", "approx", "to", "gets", "infty"), strict=True))
_GREEK = {
    c: unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda") for c in "αβγδεζηθικλμνξπρστυφχψω"
}
_SIGNS |= _GREEK | {c: _GREEK[c.lower()].title() for c in "ΓΔΘΛΞΠΣΦΨΩ"}
_LATEX |= {sign: f"$\\{name}$" for sign, name in _SIGNS.items()}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    sections: Sequence[Sequence[Sequence[Cell]]]
    """Groups of rows, with a rule between them where the format has rules."""

    @property
    def rows(self) -> list[Sequence[Cell]]:
        return [row for section in self.sections for row in section]

    def numeric(self) -> list[bool]:
        return [not any(type(row[i]) is str for row in self.rows) for i in range(len(self.header))]

    def csv(self) -> str:
        """Returns CSV, with the fractions in full precision."""
        text = io.StringIO()
        csv.writer(text).writerows(
            [_spreadsheet_text(cell) for cell in row] for row in (self.header, *self.rows)
        )
        return text.getvalue()

    def markdown(self) -> str:
        lines = [
            [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", shown(cell)) for cell in row]
            for row in (self.header, *self.rows)
        ]
        lines.insert(1, ["---:" if numeric else "---" for numeric in self.numeric()])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """Returns a plain tabular, which needs no package."""
        lines = [
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in self.numeric())}}}",
            r"\hline",
        ]
        for section in filter(None, ([self.header], *self.sections)):
            for row in section:
                cells = ("--" if c is None else shown(c).translate(str.maketrans(_LATEX)) for c in row)
                lines.append(" & ".join(cells) + r" \\")
            lines.append(r"\hline")
        return "\n".join([*lines, r"\end{tabular}", ""])

    def html(self) -> str:
        sides = ["right" if numeric else "left" for numeric in self.numeric()]

        def line(row: Sequence[Cell], tag: str) -> str:
            cells = zip(sides, (escape(shown(cell)) for cell in row), strict=True)
            return "<tr>" + "".join(f'<{tag} style="text-align: {s}">{c}</{tag}>' for s, c in cells) + "</tr>"

        bodies = (f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody>" for rows in self.sections)
        return f"<table><thead>{line(self.header, 'th')}</thead>{''.join(bodies)}</table>"

    def drawn(self) -> rich.table.Table:
        """Returns the table for a terminal."""
        drawn = rich.table.Table(box=rich.box.HORIZONTALS)
        for heading, numeric in zip(self.header, self.numeric(), strict=True):
            drawn.add_column(heading, justify="right" if numeric else "left", overflow="fold")
        for section in self.sections:
            for row in section:
                drawn.add_row(*(c.stacked() if isinstance(c, WithInterval) else shown(c) for c in row))
            drawn.add_section()
        return drawn

    def write(self, stem: Path) -> None:
        for suffix, text in ((".csv", self.csv()), (".md", self.markdown()), (".tex", self.latex())):
            stem.with_suffix(suffix).write_bytes(text.encode())


def shown(cell: Cell) -> str:
    """Formats a cell for people: a fraction in percent, a count with commas, and a text on one line."""
    if cell is None:
        return "–"
    if isinstance(cell, float):
        return f"{100 * cell:.2g}%" if 0 < cell < 0.001 else f"{cell:.1%}"
    return f"{cell:,}" if isinstance(cell, int) else " ".join(cell.split())


def _spreadsheet_text(cell: Cell) -> Cell:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
