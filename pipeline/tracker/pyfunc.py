"""The model as MLflow loads it: images [N, H, W, bands] in, class indices [N, H, W] out."""

from typing import Any

import mlflow
import numpy as np
import torch

from scenelab.models.model import Model


class ServedModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = Model.load(context.artifacts["model"])
        self.model.network.to("cuda" if torch.cuda.is_available() else "cpu")

    # MLflow would take a type hint on `model_input` for a schema, which cannot describe images of any size.
    def predict(self, context: Any, model_input, params: Any = None) -> np.ndarray:  # type: ignore[no-untyped-def]
        return np.stack(self.model.predict(list(model_input)))


mlflow.models.set_model(ServedModel())
