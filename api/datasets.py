"""Opens an ingested data set for the user's own code."""

from typing import TYPE_CHECKING

from scenelab.api import options
from scenelab.api.declarations import checked
from scenelab.api.session import open_session

if TYPE_CHECKING:
    from scenelab.api.splits import OpenedDataset


@checked
def open_dataset(data: options.DatasetArgument, *, workspace: options.Workspace = None) -> "OpenedDataset":
    """Returns an ingested data set, whose `splits` are [PyTorch datasets](scripting.md#the-data)."""
    with open_session(workspace, progress=False) as session:
        dataset = session.dataset(data)
        from scenelab.api.splits import OpenedDataset, Split

        classes = dataset.manifest.classes
        splits = {name: Split(dataset.images([name]), classes) for name in dataset.manifest.splits}
        return OpenedDataset(dataset.reference, classes, splits)
