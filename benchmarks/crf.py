"""CRF inference at 480×360 against pydensecrf2, and a training step of the CRF alone."""

from collections.abc import Iterator
from pathlib import Path

import dense_crf
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.io import loadmat
from sources import pairs
from timing import Row, at_least, in_new_process, milliseconds, peak_megabytes
from torch import Tensor

from scenelab.models import Crf

CLASSES, SIZE = 11, (360, 480)
REPEATS = 11


def scene(source: Path) -> tuple[Crf, Tensor, Tensor]:
    """A real photo, as the peer's time depends on the colours. The scores are its labels, with noise."""
    torch.manual_seed(0)
    photo, label = pairs(source)[-1]
    image = torch.tensor(np.array(Image.open(photo).resize(SIZE[::-1]))).permute(2, 0, 1)[None]
    coarse = F.one_hot(torch.tensor(loadmat(label)["S"][::8, ::8]).long() % CLASSES, CLASSES)
    logits = F.interpolate(
        (4 * coarse + torch.randn(coarse.shape)).permute(2, 0, 1)[None], SIZE, mode="bilinear"
    )
    crf = Crf(CLASSES)
    for parameter in crf.potentials.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return crf, logits.contiguous(), image


def inference(source: Path, threads: int) -> list[float]:
    torch.set_num_threads(threads)
    crf, logits, image = scene(source)
    scores, photo = logits[0].log_softmax(0).numpy(), image[0].permute(1, 2, 0).numpy()
    with torch.inference_mode():
        return milliseconds(
            [
                lambda: crf.eval()(logits, image).max(1).indices,
                lambda: dense_crf.probabilities(scores, photo, dense_crf.Settings()).argmax(0),
            ],
            REPEATS,
        )


def training(source: Path) -> tuple[float, float]:
    """Milliseconds, and the megabytes by which the process's peak rises."""
    crf, logits, image = scene(source)
    crf(logits[..., :16], image[..., :16]).sum().backward()  # loads the kernels
    labels, before = logits.requires_grad_().argmax(1), peak_megabytes()
    (time,) = milliseconds([lambda: F.nll_loss(crf(logits, image), labels).backward()], REPEATS)
    return time, peak_megabytes() - before


def rows(source: Path) -> Iterator[Row]:
    for threads in (1, 2):
        ours, peer = in_new_process(inference, source, threads)
        what = f"CRF inference, threads: {threads}"
        yield Row(what, f"{ours:.0f} ms", f"pydensecrf2, {peer:.0f} ms", *at_least(peer / ours, 2))
    time, memory = in_new_process(training, source)
    yield Row("its training step, and peak memory", f"{time:.0f} ms, {memory:.0f} MB")
