"""The options that say how a source is read."""

from dataclasses import dataclass
from pathlib import Path

from scenelab.pipeline.formats.base import EVERYTHING, Selection


@dataclass(frozen=True)
class SourceOptions:
    format: str | None = None
    """The layout's name. By default it is recognised from the files."""
    selection: Selection = EVERYTHING
    dataset_yaml: Path | None = None
    """Takes the place of the source's own."""
    skip_bad: bool = False
    """Store the good files even if others are bad."""
    keep_download: bool = False
    quiet_since: float | None = None
    """Store nothing if a photo or a label has changed after this time."""


AS_FOUND = SourceOptions()
