"""The model as MLflow loads it: a list of images in, and their class indices out."""

from base64 import b64decode
from collections.abc import Iterable
from typing import Any

import mlflow
import numpy as np
import torch
from mlflow.exceptions import MlflowException

from scenelab.models.errors import InputError
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.photos import Photo


class ServedModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = Model.load(context.artifacts["model"])
        self.model.network.to("cuda" if torch.cuda.is_available() else "cpu")

    # MLflow would take a type hint on `model_input` for a schema, and none describes both kinds of image.
    def predict(self, context: Any, model_input, params: Any = None) -> Any:  # type: ignore[no-untyped-def]
        """Each image is an array [H, W, bands], or a file in base64. Labels of one size come as one array."""
        try:
            labels = self.model.predict([self._photo(image) for image in _images(model_input)])
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        if len({label_map.shape for label_map in labels}) == 1:
            return np.stack(labels)
        return [label_map.tolist() for label_map in labels]

    def _photo(self, image: Any) -> Photo:
        """Decodes one input. A text is base64 or a data URI, and never a path."""
        fix = "give `inputs` as a list of files in base64, or of arrays [H, W, bands] of stored values."
        try:
            if isinstance(image, str | bytes):
                return b64decode(image.rpartition(",")[2]) if isinstance(image, str) else image
            values = np.asarray(image, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError("an image", f"it cannot be read ({error}).", fix) from error
        if (self.model.card.levels or Levels()).full_depth:
            return values
        if not (values == values.clip(0, 255).round()).all():
            raise InputError("an image", "its values are not whole numbers from 0 to 255.", fix)
        return values.astype(np.uint8)


def _images(given: Any) -> list[Any]:
    """Returns the images of a list, of the one column of a table or a mapping, or of a lone text."""
    if hasattr(given, "keys") and len(given.keys()) == 1:
        given = given[next(iter(given.keys()))]
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given.item()
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


mlflow.models.set_model(ServedModel())
