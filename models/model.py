"""A trained model: its folder on disk, and the labelling of one picture."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from safetensors import SafetensorError

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap, no_data_label
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import pixel_size_of
from scenelab.models.inference.calibration import Calibration
from scenelab.models.inference.predictor import Labelling, Predictor
from scenelab.models.inference.shared_passes import THREADS_PER_GPU, passes_shared
from scenelab.models.inference.tiling import vit_crop
from scenelab.models.inference.verdicts import Inspection, OperatingPoint
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.photos import Photo, most_whole_pixels, read_photo, read_picture, zoom_for
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE, WEIGHTS_FILE
from scenelab.models.saved.sample_scores import changed_code_error, check_sample_scores
from scenelab.models.saved.tensor_files import BlankWeights, load_weights, save_tensors


@dataclass
class Model:
    network: LabelingNetwork
    card: ModelCard
    views: Views = SINGLE_PASS
    """What `predict` and `label` average over. It is not saved."""

    @classmethod
    def load(cls, folder: str | Path, crf: bool = True, views: Views = SINGLE_PASS) -> "Model":
        """Reads a model's folder, offline and without pickles. Without `crf`, a CRF is left out."""
        folder = Path(folder)
        card = ModelCard.read(folder / CARD_FILE)
        config = card.recipe.model.offline()
        with BlankWeights():
            network = LabelingNetwork(config, len(card.classes), card.bands)
        try:
            load_weights(network, folder / WEIGHTS_FILE)
        except (OSError, SafetensorError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and config.parts():  # the file is sound, and does not fit
                raise changed_code_error(network, folder) from error
            reason = str(error).splitlines()[0]
            raise InputError(
                folder / WEIGHTS_FILE,
                f"damaged, or not the weights of this model ({reason}).",
                "run `scenelab verify --repair`, or copy the whole model folder again.",
            ) from error
        if card.sample_scores:
            check_sample_scores(network, card.sample_scores, folder)
        if not crf:
            network.crf = None
        return cls(network.eval(), card, views)

    @property
    def classes(self) -> list[str]:
        """The name of each index."""
        return self.card.classes

    def __repr__(self) -> str:
        config = self.network.config
        parts = " + ".join(part for part in (config.backbone, config.context, config.crf) if part != "none")
        data = f"{self.card.dataset}@{self.card.dataset_version}"
        return f"<Model {parts}, trained on {data}, classes: {', '.join(self.classes)}>"

    def save(self, folder: Path) -> None:
        """Writes the weights and then the card, so that a folder with a card is whole."""
        save_tensors(self.network.state_dict(), folder / WEIGHTS_FILE)
        self.card.write(folder / CARD_FILE)

    @overload
    def predict(self, image: Photo, resolution: float = 1.0) -> LabelMap: ...

    @overload
    def predict(self, image: list[Any] | tuple[Photo, ...], resolution: float = 1.0) -> list[LabelMap]: ...

    def predict(self, image: Any, resolution: float = 1.0) -> Any:
        """Returns class indices [H, W] at the picture's size, once its EXIF orientation is applied.

        `image` is a PIL image, a uint8 array [H, W, 3] or a file's path or bytes. A list gives a list.
        A model that was trained on more bands or bits takes arrays [H, W, bands] of their stored values.
        `resolution` is how many times larger than in the training images the scene appears. The CRF's
        potentials are resampled to match. A pixel without data is 255, or -1 with more than 255 classes.
        """
        if not isinstance(image, list | tuple):
            return self._predict_one(image, resolution)
        if not self.network.mean.is_cuda:
            return [self._predict_one(one, resolution) for one in image]
        return self._in_batches(image, resolution)

    def inspect(self, image: Photo) -> Inspection:
        """Returns a photo's verdict and score, with its objects. It takes a photo as `predict` does."""
        if not (point := self.operating_point):
            if self.card.operating_point:
                cause = "its threshold holds only for a single pass with its CRF."
                raise InputError("the model", cause, "load it without crf=False, flip and scales.")
            fix = "choose one with `scenelab threshold MODEL --miss-at-most 5%`."
            raise InputError("the model", "it has no threshold, and so gives no verdicts.", fix)
        picture, missing = read_photo(image, self.card.levels)
        with pixel_size_of(_name_of(image)):
            scale = self.scale_for(picture)
        labelling = self.predictor(scale, background=point.background).label(np.asarray(picture))
        assert labelling.pixel_scores is not None
        if missing is not None:
            labelling.labels[missing] = VOID
        return Inspection.of(labelling.labels, labelling.pixel_scores, point, self.classes)

    def label(
        self,
        image: Photo,
        resolution: float = 1.0,
        with_confidence: bool = False,
        tile_pixels: int | None = None,
        frozen: FrozenMaps | None = None,
        confidence_step: int = 1,
        background: int | None = None,
    ) -> Labelling:
        """Labels one picture, also where it has no data. `tile_pixels` overrides the model's largest tile.

        `frozen` holds the picture's stored features at the scale of the training.
        """
        picture = read_picture(image, self.card.levels)
        with pixel_size_of(_name_of(image)):
            scale = self.scale_for(picture)
        return self.predictor(scale, resolution, tile_pixels, background).label(
            np.asarray(picture),
            frozen if scale == self.training_scale else None,
            confidence_step if with_confidence else None,
        )

    def predictor(
        self,
        scale: float,
        resolution: float = 1.0,
        tile_pixels: int | None = None,
        background: int | None = None,
    ) -> Predictor:
        """Returns the predictor for pictures whose `scale_for` is `scale`."""
        tile_pixels = tile_pixels or self.tile_pixels(scale)
        return Predictor(
            self.network, scale, self.crop, self.views, resolution, tile_pixels, self.calibration, background
        )

    def warm_up(self) -> None:
        """Loads the kernels, and raises if the model cannot label."""
        self.predict(Picture.of(np.zeros((64, 64, self.network.channels), np.uint8)))

    @property
    def training_scale(self) -> float:
        """The factor by which the training resized its photos."""
        return self.card.recipe.data.scale

    @property
    def crop(self) -> int | None:
        """The crop that limits a transformer's tiles."""
        data = self.card.recipe.data
        return vit_crop(data.crop, data.fineness)

    def scale_for(self, picture: Picture) -> float:
        """Returns the resizing that shows the network this picture at the pixel size of its training."""
        return self.training_scale * zoom_for(picture, self.card.levels)

    def tile_pixels(self, scale: float | None = None) -> int:
        """Returns the most pixels that one pass takes of a picture at `scale`, or at the training's.

        A tile is never larger than the largest photo that is decoded at once.
        """
        scale = scale or self.training_scale
        if self.card.tile_pixels and self._is_as_trained() and scale == self.training_scale:
            pixels = self.card.tile_pixels
        else:
            pixels = Predictor(self.network, scale, self.crop, self.views).max_tile_pixels()
        return min(pixels, most_whole_pixels(self.card.levels))

    @property
    def calibration(self) -> Calibration | None:
        """The card's, unless other views or a missing CRF give other probabilities than it was fitted to."""
        return self.card.calibration if self._is_as_trained() else None

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The card's, unless other views or a missing CRF give other scores than it was chosen on."""
        return self.card.operating_point if self._is_as_trained() else None

    def _is_as_trained(self) -> bool:
        return (self.network.crf is None) == (self.network.config.crf == "none") and self.views == SINGLE_PASS

    def _predict_one(self, image: Photo, resolution: float) -> LabelMap:
        picture, missing = read_photo(image, self.card.levels)
        with pixel_size_of(_name_of(image)):
            scale = self.scale_for(picture)
        labels = self.predictor(scale, resolution).label(np.asarray(picture)).labels
        if missing is not None:
            labels[missing] = np.array(no_data_label(len(self.classes))).astype(np.int16)
        return labels

    def _in_batches(self, images: Sequence[Photo], resolution: float) -> list[LabelMap]:
        model = replace(self, network=copy(self.network))  # shares the weights; other threads may use `self`
        with passes_shared(model.network), ThreadPoolExecutor(THREADS_PER_GPU) as pool:
            return list(pool.map(lambda image: model._predict_one(image, resolution), images))


def _name_of(image: Photo) -> str | Path:
    return image if isinstance(image, str | Path) else "the photo"
