"""What `open_dataset` returns: a data set's splits, for PyTorch and for Ray Data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np
from torch.utils.data import Dataset

from scenelab.api import options
from scenelab.api.recipes import load_recipe
from scenelab.pipeline.data.datasets import Images

if TYPE_CHECKING:
    import ray.data

    from scenelab.pipeline.train.random_crops import RandomCrops


class Sample(NamedTuple):
    """A labelled image."""

    id: str
    image: np.ndarray
    """uint8 [H, W, 3]: the photo as it is shown, in RGB."""
    labels: np.ndarray
    """int64 [H, W]: indices into `classes`, and -1 for void."""
    bands: np.ndarray
    """[H, W, channels] from 0 to 255: all that a network takes. It is float32 for more than 8 bits."""


class Split(Sequence[Sample], Dataset[Sample]):
    """The samples of one split. Each is decoded when it is asked for."""

    def __init__(self, images: Images, classes: list[str], crops: "RandomCrops | None" = None) -> None:
        self._images = images
        self._classes = classes
        self._crops = crops

    def __len__(self) -> int:
        return len(self._images)

    def __repr__(self) -> str:
        return f"<{len(self)} {'augmented ' if self._crops else ''}samples>"

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...

    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        places = range(len(self))[index]
        if isinstance(places, range):
            return [self[place] for place in places]
        stored = self._crops.draw(places) if self._crops else self._images[places]
        return Sample(
            stored.id, np.array(stored.image), stored.labels.astype(np.int64), np.array(stored.picture)
        )

    def augmented(
        self, recipe: options.RecipeReference = "default", settings: options.Settings = ()
    ) -> "Split":
        """Returns the split with a recipe's augmentation, which PyTorch's generator draws at each access."""
        from scenelab.pipeline.train.random_crops import RandomCrops

        crops = RandomCrops(self._images, self._classes, load_recipe(recipe, settings))
        return Split(self._images, self._classes, crops)

    def to_ray(self) -> "ray.data.Dataset":
        """Returns a lazy Ray dataset with a row for each sample. If no Ray is connected, it connects one."""
        from scenelab.pipeline.compute.ray_executor import lazy_rows

        return lazy_rows(self._row, len(self))

    def _row(self, index: int) -> dict[str, str | np.ndarray]:
        return self[index]._asdict()


@dataclass(frozen=True)
class OpenedDataset:
    """One version of a data set."""

    reference: str
    """NAME@VERSION, which opens this very version again."""
    classes: list[str]
    splits: dict[str, Split]
