"""An ingested data set, opened for the user's own code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scenelab.api import options
from scenelab.api.declarations import checked
from scenelab.api.session import open_session

if TYPE_CHECKING:
    from scenelab.pipeline.data.datasets import Images


class Sample(NamedTuple):
    """A labelled image."""

    id: str
    image: np.ndarray
    """uint8 [H, W, 3]: the photo as it is shown, in RGB."""
    labels: np.ndarray
    """int64 [H, W]: indices into `classes`, and -1 for void."""


@dataclass(frozen=True)
class Split(Sequence[Sample]):
    """The samples of one split. Each is decoded when it is asked for."""

    _images: "Images"

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        stored = self._images[index]
        return Sample(stored.id, np.array(stored.image), stored.labels.astype(np.int64))


@dataclass(frozen=True)
class OpenedDataset:
    """One version of a data set."""

    classes: list[str]
    splits: dict[str, Split]


@checked
def open_dataset(data: options.DatasetArgument, *, workspace: options.Workspace = None) -> OpenedDataset:
    """Returns an ingested data set's `classes`, and its `splits` as sequences of samples."""
    with open_session(workspace, progress=False) as session:
        dataset = session.dataset(data)
        splits = {name: Split(dataset.images([name])) for name in dataset.manifest.splits}
        return OpenedDataset(dataset.manifest.classes, splits)
