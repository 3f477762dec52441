"""A model's processor time for a photo on one thread, with its backbone on OpenVINO and on PyTorch.

Usage: backbone.py MODEL PHOTO...
"""

import statistics
import sys
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch

from scenelab import api
from scenelab.models.nn.backbones import openvino_blocks

ENGINES = {"OpenVINO": nullcontext, "PyTorch": lambda: patch.object(openvino_blocks, "FEWEST_TOKENS", np.inf)}

if __name__ == "__main__":
    model = api.load_model(sys.argv[1])
    torch.set_num_threads(1)
    model.predict(sys.argv[2])
    times, labels = ({name: [] for name in ENGINES} for _ in range(2))
    for photo in sys.argv[2:]:
        for name, engine in ENGINES.items():
            with engine():
                started = time.process_time()
                labels[name].append(model.predict(photo).ravel())
                times[name].append(time.process_time() - started)
    for name, seconds in times.items():
        print(f"{name}: {1000 * statistics.median(seconds):,.0f} ms")
    print(f"Equal labels: {np.equal(*map(np.concatenate, labels.values())).mean():.4%}")
