"""CRF inference at 480×360 against pydensecrf2."""

from collections.abc import Iterator
from pathlib import Path

import dense_crf
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.io import loadmat
from sources import pairs
from step import SHAPES
from timing import Row, at_least, in_new_process, milliseconds
from torch import Tensor

from scenelab.models import Crf
from scenelab.models.nn.config import PotentialsConfig

CLASSES, SIZE = 11, (360, 480)
REPEATS = 11


def scene(source: Path, shape: PotentialsConfig) -> tuple[Crf, Tensor, Tensor]:
    """A real photo, as the peer's time depends on the colours. The scores are its labels, with noise."""
    torch.manual_seed(0)
    photo, label = pairs(source)[-1]
    image = torch.tensor(np.array(Image.open(photo).resize(SIZE[::-1]))).permute(2, 0, 1)[None]
    coarse = F.one_hot(torch.tensor(loadmat(label)["S"][::8, ::8]).long() % CLASSES, CLASSES)
    logits = F.interpolate(
        (4 * coarse + torch.randn(coarse.shape)).permute(2, 0, 1)[None], SIZE, mode="bilinear"
    )
    crf = Crf(CLASSES, config=shape)
    for parameter in crf.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return crf, logits.contiguous(), image


def inference(source: Path, shape: PotentialsConfig) -> list[float]:
    torch.set_num_threads(1)  # pydensecrf2 has no more
    crf, logits, image = scene(source, shape)
    scores, photo = logits[0].log_softmax(0).numpy(), image[0].permute(1, 2, 0).numpy()
    with torch.inference_mode():
        return milliseconds(
            [
                lambda: crf.eval()(logits, image).max(1).indices,
                lambda: dense_crf.probabilities(scores, photo, dense_crf.Settings()).argmax(0),
            ],
            REPEATS,
        )


def rows(source: Path) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        ours, peer = in_new_process(inference, source, shape)
        what = f"CRF inference {name}"
        yield Row(what, f"{ours:.0f} ms", f"pydensecrf2, {peer:.0f} ms", *at_least(peer / ours, 3))
