"""The export stage: a model becomes an ONNX file, once onnxruntime gives PyTorch's labels with it."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.levels import Levels, range_text
from scenelab.models.pixel_sizes import length_text
from scenelab.models.stored import write_whole
from scenelab.models.waiting import waiting
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.workspace import Workspace, writable_folder

if TYPE_CHECKING:
    from scenelab.models.model import Model

log = logging.getLogger(__name__)

CHECKED_SIZES = (211, 301), (360, 173)
LEAST_AGREEMENT = 0.999


class ExportResult(Result):
    file: str
    classes: list[str]
    agreement: dict[str, float]
    """The share of pixels with PyTorch's label, by the size of a synthetic picture."""

    def parts(self) -> list[str | Table]:
        shares = ", ".join(f"{share:.2%} at {size}" for size, share in self.agreement.items())
        return [f"Pixels with PyTorch's label: {shares}\nONNX: {self.file}"]


def export(workspace: Workspace, model: str | Path, out: str | Path, crf: bool = True) -> ExportResult:
    path, folder = _checked_target(out), find_model(workspace, model)
    with waiting("Loading PyTorch"):  # only now, so that a wrong argument is refused at once
        from scenelab.models.model import Model

    loaded = Model.load(folder, crf)
    log.info("Exporting, and checking the result with onnxruntime")
    content = _serialised(loaded, model)
    agreement = _agreement(loaded, content)
    if min(agreement.values()) < LEAST_AGREEMENT:
        raise ExplainedError(
            model,
            f"onnxruntime agrees on only {min(agreement.values()):.2%} of pixels, so nothing was written.",
            "install the versions of onnx, onnxscript and onnxruntime that constraints.txt names.",
        )
    write_whole(path, content)
    return ExportResult(file=str(path), classes=loaded.classes, agreement=agreement)


def _checked_target(out: str | Path) -> Path:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InputError(
            "export", f"it needs {', '.join(missing)}.", f"run `pip install {' '.join(missing)}`."
        )
    path = Path(out).expanduser().resolve()
    writable_folder(path.parent, "--out")
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(out, "not an .onnx file that can be written.", "give one, such as --out model.onnx.")
    return path


def _serialised(model: "Model", reference: str | Path) -> bytes:
    from torch.onnx import OnnxExporterError

    from scenelab.models.export.network import to_onnx

    refusal = ExplainedError(
        reference,
        f"PyTorch cannot export the backbone {model.network.config.backbone} with a free image size.",
        "serve it with `mlflow models serve`, or train with another model.backbone.",
    )
    # timm's ports from TensorFlow pad by the size, over which the exporter would ponder without end.
    if any(type(layer).__name__.endswith("2dSame") for layer in model.network.modules()):
        raise refusal
    try:
        exported = to_onnx(model)
    except OnnxExporterError as error:
        raise refusal from error
    levels = model.card.levels or Levels()
    if levels.deep and not levels.full_depth:
        exported.metadata_props.add(key="levels", value=json.dumps(levels.deep))
        log.warning(
            "The ONNX model takes 8 bits: scale a photo's levels %s to 0 to 255", range_text(levels.deep)
        )
    if levels.bands:
        exported.metadata_props.add(key="bands", value=json.dumps(levels.bands.names))
    if levels.pixel_size:
        exported.metadata_props.add(key="pixel_size", value=json.dumps(levels.pixel_size))
        log.warning("The ONNX model does not resample: give it pixels of %s", length_text(levels.pixel_size))
    return exported.SerializeToString()


def _agreement(model: "Model", content: bytes) -> dict[str, float]:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    rng, shares = np.random.default_rng(0), {}
    for height, width in CHECKED_SIZES:
        image = _synthetic(model.card.levels or Levels(), height, width, rng)
        (labels,) = session.run(["labels"], {"image": image[None]})
        untiled = model.label(image, tile_pixels=height * width).labels
        shares[f"{width}×{height}"] = float((labels[0] == untiled).mean())
    return shares


def _synthetic(levels: Levels, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Stored values, as the model's own photos have them."""
    patches = map(Image.fromarray, rng.integers(0, 256, (levels.stored_bands, 7, 7), np.uint8))
    smooth = np.dstack(
        [np.asarray(band.resize((width, height), Image.Resampling.BICUBIC)) for band in patches]
    )
    image = (smooth + rng.normal(0, 8, smooth.shape)).clip(0, 255)
    if not levels.full_depth:
        return image.astype(np.uint8)
    ranges = dict(zip(levels.bands.channels, levels.bands.ranges, strict=True)) if levels.bands else {}
    black, white = np.transpose([ranges.get(band, levels.deep) for band in range(levels.stored_bands)])
    return (black + image * (white - black) / 255).astype(np.float32)
