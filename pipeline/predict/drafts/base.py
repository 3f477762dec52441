"""What a writer of drafts is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from scenelab.models.images.labels import Colour, LabelMap
from scenelab.models.levels import Levels
from scenelab.models.saved.documents import write_whole

DraftFormat = Literal["cvat", "coco", "labelme", "source"]
BACKGROUND = 0
MARK = "model-labelled by scenelab"


class Draft(NamedTuple):
    name: str
    """A path without a suffix."""
    photo: bytes
    suffix: str
    labels: LabelMap
    """As the photo is shown."""
    levels: Levels | None = None


@dataclass(frozen=True)
class Target:
    folder: Path
    classes: list[str]
    """For a tool, the first is the background, which is what no shape covers."""
    palette: list[Colour]

    def add(self, name: str, content: bytes | str) -> None:
        write_whole(self.folder / name, content.encode() if isinstance(content, str) else content)


Written = Iterator[Draft]
"""Each draft with the labels that its files hold, which polygons may have changed a little."""
