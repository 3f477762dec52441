"""What a reader of a layout is given, and what it provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from scenelab.models.images.labels import Colour, LabelMap
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.footprints import Footprint
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.formats.tree.files import read_bytes
from scenelab.pipeline.formats.windows import Window

MOST_CLASSES = 4096  # an evaluation holds a matrix of classes² counts
# The roles of a source's files.
PHOTO, MASK, ANNOTATION = "photos", "masks", "annotation files"
CLASS_TABLE, SPLIT_LIST, SETTINGS = "class tables", "split lists", "settings"


@dataclass(frozen=True)
class Sample:
    split: str
    id: str
    """Unique within its split, and the same wherever the source folder lies."""
    image: Path
    label: Path
    read_label: Callable[[Path], LabelMap] = NotImplemented  # until `with_legends` has seen all masks
    """Called with `label` in a Ray task, so it must pickle. Raises a Problem for a bad file."""
    read_image: Callable[[Path], bytes] = read_bytes
    opens_label: bool = True
    """If not, `read_label` holds the annotations itself, and `label` only names their file in messages."""
    more_labels: tuple[Path, ...] = ()
    """Other files that `read_label` opens."""
    more_images: tuple[Path, ...] = ()
    """The files of the photo's other bands, which `read_image` opens."""
    origin: str = ""
    """What put it in its split, such as `the folder testset`."""
    group: str | None = None
    """Images of one group never part."""
    exif: str | None = None
    """As in dataset.yaml."""
    pixel_size: float | None = None
    """In metres, where a table or a sidecar states it."""
    window: Window | None = None
    """The part of its files that it is, if it is a tile of a large image."""
    measures_bands: bool = False
    """Whether grey and RGB are measured band by band too, as dataset.yaml chooses among the bands."""
    footprint: Footprint | None = None
    """Where it lies on the map."""
    is_aligned: bool = False
    """Whether `read_label` puts a label with another grid on the photo's."""

    @property
    def key(self) -> tuple[str, str]:
        return self.split, self.id

    @property
    def files(self) -> tuple[Path, ...]:
        return self.image, self.label, *self.more_labels, *self.more_images


@dataclass(frozen=True)
class Listing:
    classes: list[str]
    samples: list[Sample]
    palette: list[Colour] | None = None
    problems: list[Problem] = field(default_factory=list)
    """What showed before the samples were read, such as files without a partner."""
    needs_validation: bool = False
    """Whether to hold images out if there is no `val`. A benchmark's splits stay as they were published."""
    other_files: dict[Path, str] = field(default_factory=dict)
    """What else was read, each with its role, such as CLASS_TABLE."""
    set_aside: dict[Path, str] = field(default_factory=dict)
    """Files and folders that the layout knows and does not use, each with the reason."""
    has_stated_splits: bool = False
    """Whether a file of its own gave them, so that no other list is looked for."""
    names_from: str | None = None
    """The benchmark whose class names it got, because no file gave any."""


@dataclass(frozen=True)
class Selection:
    """A part of a source whose annotations name categories."""

    categories: tuple[str, ...] = ()
    """The classes to keep, or all. The others become background."""
    containing: Literal["any", "all"] | None = None
    """Keep only the images that show any, or all, of these classes."""


EVERYTHING = Selection()

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Reading:
    """How a source is to be read."""

    parallel: ParallelMap
    """For whatever has to open every file."""
    description: Description
    selection: Selection = EVERYTHING


@dataclass(frozen=True)
class Format:
    shape: str
    """The files to expect, for the message that no layout fits."""
    matches: Callable[[Path], bool]
    list_samples: Callable[[Path, Reading], Listing]
    loose: bool = False
    """It fits folders of almost any shape, so the others are tried first."""
    has_masks: bool = True
    """If not, every entry of `void` is a class's name."""
    selects: bool = False
    """It honours `Reading.selection`."""
    takes_lists: bool = False
    """Files such as `val.txt`, wherever they lie, give its splits."""
    reads_windows: bool = False
    """Whether its labels, though they are no masks, can be read a window at a time."""
