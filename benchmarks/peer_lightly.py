"""lightly-train's EoMT on DINOv2-small, set up for minutes of one core. peers.py runs it.

It trains through `train_semantic_segmentation`, whose defaults are for 40,000 steps on a GPU. What differs:

- It takes a number of steps, so a pilot times a step first. The warm-ups are shares of those steps.
- A step is cheap: a few small crops at about the photo's scale, fewer queries, loss points and joint blocks.
- The learning rate is higher, and prediction slides a window of the crop's size over the photo.
- The backbone's weights are converted from the model hub's.
"""

import os
import time
from itertools import product
from pathlib import Path

os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import lightly_train
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from lightly_train._models.dinov2_vit.dinov2_vit_package import DINOV2_VIT_PACKAGE
from PIL import Image
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook
from torchvision.transforms.functional import normalize, to_tensor
from transformers import AutoModel

MODEL = "dinov2/vits14-eomt"
CROP, BATCH = 112, 4
SCALE_JITTER = {
    "min_scale": 0.8,
    "max_scale": 1.25,
    "num_scales": 20,
    "prob": 1.0,
    "sizes": None,
    "divisible_by": None,
}
RANDOM_CROP = {
    "height": CROP,
    "width": CROP,
    "prob": 1.0,
    "pad_if_needed": True,
    "pad_position": "center",
    "fill": 0,
}
MODEL_ARGS = {"lr": 4e-4, "num_queries": 16, "loss_num_points": 2048, "num_joint_blocks": 1}
UNTIMED_STEPS = 4  # it draws pictures in the first three
PILOT_STEPS = 20

PUBLISHED = "facebook/dinov2-with-registers-small"
CACHED = "dinov2_vits14_reg4_pretrain.pth"  # it downloads this file unless its cache has it
RENAMED = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.attention": "attn",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def store_backbone(cache: Path) -> None:
    """Puts the hub's weights into lightly-train's cache, and checks that they give the hub's outputs."""
    weights = {}
    for name, values in load_file(hf_hub_download(PUBLISHED, "model.safetensors")).items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        weights[name] = values
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    torch.save(weights, cache / CACHED)
    pixels = torch.randn(1, 3, CROP, CROP)
    with torch.no_grad():
        converted = DINOV2_VIT_PACKAGE.get_model("vits14").eval().forward_features(pixels)
        published = AutoModel.from_pretrained(PUBLISHED)(pixels).last_hidden_state
    tokens = converted["x_norm_patchtokens"]
    torch.testing.assert_close(tokens, published[:, -tokens.shape[1] :], atol=1e-3, rtol=0)


def window_starts(length: int) -> list[int]:
    """Returns where the windows along a side start, so that they overlap by half or more."""
    count = 1 + int(np.ceil((length - CROP) / (CROP / 2)))
    return np.linspace(0, length - CROP, count, dtype=int).tolist()


class Peer:
    """Trains in a scratch folder, and then scores photos."""

    def __init__(self, folder: Path, classes: list[str]) -> None:
        self.folder = folder
        self.classes = classes
        for cache in ("CACHE", "MODEL_CACHE", "DATA_CACHE"):
            os.environ[f"LIGHTLY_TRAIN_{cache}_DIR"] = str(folder)
        store_backbone(folder)

    def train(self, pairs: list[tuple[Image.Image, Image.Image]], seconds: float) -> tuple[int, float]:
        """Trains on photos and masks, and returns the steps and their processor seconds."""
        self._write("train", pairs)
        self._write("val", pairs[:1])  # it must validate on something; the last weights are the ones scored
        size = np.median([(photo.height, photo.width) for photo, _ in pairs], axis=0).astype(int).tolist()
        steps = round(seconds / self._fit("pilot", PILOT_STEPS, size))
        spent = steps * self._fit("run", steps, size)
        self.model = lightly_train.load_model(self.folder / "run/exported_models/exported_last.pt", "cpu")
        return steps, spent

    @torch.no_grad()
    def scores(self, photo: Image.Image) -> torch.Tensor:
        """Returns [classes, height, width], averaged over windows of the size that it trained on."""
        pixels = normalize(to_tensor(photo), **self.model.image_normalize)
        corners = product(window_starts(photo.height), window_starts(photo.width))
        windows = [np.s_[:, top : top + CROP, left : left + CROP] for top, left in corners]
        with torch.autocast("cpu", torch.bfloat16):
            _, scores = self.model.eval()(torch.stack([pixels[window] for window in windows]))
        total = torch.zeros(len(self.classes), photo.height, photo.width)
        count = torch.zeros_like(total)
        for window, values in zip(windows, scores, strict=True):
            total[window] += values
            count[window] += 1
        return total / count

    def _write(self, split: str, pairs: list[tuple[Image.Image, Image.Image]]) -> None:
        for part in ("images", "masks"):
            (self.folder / split / part).mkdir(parents=True)
        for index, (photo, mask) in enumerate(pairs):
            photo.save(self.folder / split / f"images/{index}.png", compress_level=0)
            mask.save(self.folder / split / f"masks/{index}.png")

    def _fit(self, name: str, steps: int, size: list[int]) -> float:
        """Trains from the start, and returns a step's mean processor seconds."""
        data = {
            split: {part: self.folder / split / part for part in ("images", "masks")}
            for split in ("train", "val")
        }
        clock = []
        with register_optimizer_step_post_hook(lambda *_: clock.append(time.process_time())):
            lightly_train.train_semantic_segmentation(
                out=self.folder / name,
                data=data | {"classes": dict(enumerate(self.classes))},
                model=MODEL,
                steps=steps,
                batch_size=BATCH,
                gradient_accumulation_steps=1,
                num_workers=0,
                accelerator="cpu",
                model_args=MODEL_ARGS | {"lr_warmup_steps": (steps // 20, steps // 10)},
                transform_args={
                    "image_size": tuple(size),
                    "scale_jitter": SCALE_JITTER,
                    "random_crop": RANDOM_CROP,
                    "val": {"image_size": (CROP, CROP)},
                },
                logger_args={"tensorboard": None, "val_every_num_steps": steps},
                save_checkpoint_args={"save_every_num_steps": steps, "save_best": False},
            )
        return float(np.diff(clock[UNTIMED_STEPS - 1 :]).mean())
