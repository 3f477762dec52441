"""Peak memory of a process that takes one training step of a 170-class CRF on a 256×256 image. Linux only.

Usage: crf_memory.py FORM [SETTING=VALUE]...
"""

import sys

import torch
import torch.nn.functional as F
from timing import peak_megabytes

from scenelab.models import Crf
from scenelab.models.nn.config import PotentialsConfig

CLASSES, SIDE = 170, 256

if __name__ == "__main__":
    form, *settings = sys.argv[1:]
    crf = Crf(CLASSES, form, PotentialsConfig.model_validate(dict(text.split("=") for text in settings)))
    logits = torch.randn(1, CLASSES, SIDE, SIDE, requires_grad=True)
    refined = crf(logits, 255 * torch.rand(1, 3, SIDE, SIDE))
    F.nll_loss(refined, torch.randint(CLASSES, (1, SIDE, SIDE))).backward()
    torch.optim.AdamW(crf.parameters()).step()
    print(f"{peak_megabytes() / 1000:.2f} GB")
