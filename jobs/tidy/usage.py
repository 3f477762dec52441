"""`scenelab du`: what takes the space in a workspace."""

from collections import Counter

from pydantic import BaseModel

from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Formatted, Table
from scenelab.pipeline.storage.folders import files_below
from scenelab.pipeline.storage.stored_files import CHECKPOINT_FOLDERS
from scenelab.pipeline.storage.workspace import Workspace

MOST_ROWS = 20


class Part(BaseModel):
    kind: str
    name: str
    bytes: int


class UsageResult(Result):
    bytes: int
    contents: list[Part]
    """The largest first."""

    def parts(self) -> list[str | Table]:
        return [parts_table(self.contents)] if self.contents else ["The workspace holds nothing yet."]


def usage(workspace: Workspace) -> UsageResult:
    """Sums the sizes of a workspace's files, by what they belong to."""
    sizes = Counter[tuple[str, str]]()
    for file in files_below(workspace.store):
        sizes[_kind(file.parts)] += file.size
    contents = [Part(kind=kind, name=name, bytes=size) for (kind, name), size in sizes.most_common() if size]
    return UsageResult(bytes=sizes.total(), contents=contents)


def parts_table(parts: list[Part]) -> Table:
    """Returns a table of the first parts, of the others together, and of the total."""
    shown, others = parts[:MOST_ROWS], parts[MOST_ROWS:]
    rows: list[list[Cell]] = [[part.kind, part.name, Formatted(size_text(part.bytes))] for part in shown]
    if others:
        rows.append([f"{len(others)} more", "", Formatted(size_text(sum(part.bytes for part in others)))])
    total = Formatted(size_text(sum(part.bytes for part in parts)))
    return Table(["what", "name", "size"], [rows, [["total", "", total]]])


def size_text(size: int) -> str:
    """Formats a number of bytes."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size / 1e3:,.1f} kB"


def _kind(parts: tuple[str, ...]) -> tuple[str, str]:
    match parts:
        case ("datasets", name, "features", *_):
            return "features", name
        case ("datasets", name, _, *_):
            return "data set", name
        case ("runs", name, folder, *_) if folder in CHECKPOINT_FOLDERS:
            return "checkpoints", name
        case ("runs" | "evaluations", name, _, *_):
            return "run", name
        case ("retraining", name, _, *_):
            return "history", name
    return ("MLflow", "") if parts[0].startswith("mlflow") else ("other", parts[0])
