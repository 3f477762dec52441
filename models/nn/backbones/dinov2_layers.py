"""DINOv2's vision transformer: its weights and its blocks. `Transformer` puts an image through them.

timm has the same network, but importing timm takes longer than labelling a photo. The layers keep timm's
names, under which models store them, and a seed gives them timm's random weights.
"""

import math
from types import MappingProxyType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.nn.backbones.base import IMAGENET_MEAN, IMAGENET_STD

HEAD_CHANNELS = 64
NORM_EPSILON = 1e-6


class Encoder(nn.Module):
    pretrained_cfg = MappingProxyType({"mean": IMAGENET_MEAN, "std": IMAGENET_STD})
    num_prefix_tokens = 1  # the class token
    no_embed_class = False  # it has a position, like the patches
    reg_token = None

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.embed_dim = channels
        self.patch_embed = Patches(channels)
        self.cls_token = nn.Parameter(torch.empty(1, 1, channels))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + math.prod(Patches.grid_size), channels))
        self.norm_pre = nn.Identity()
        self.blocks = nn.Sequential(*(Block(channels) for _ in range(depth)))
        self.norm = nn.LayerNorm(channels, NORM_EPSILON)

        _draw_small(self.pos_embed)
        nn.init.normal_(self.cls_token, std=1e-6)
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Linear):
                _draw_small(layer.weight)
                nn.init.zeros_(layer.bias)


class Patches(nn.Module):
    patch_size = (14, 14)
    grid_size = (37, 37)  # of the published positions

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, channels, self.patch_size, self.patch_size)
        self.norm = nn.Identity()


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels, NORM_EPSILON)
        self.attn = Attention(channels)
        self.ls1 = LayerScale(channels)
        self.norm2 = nn.LayerNorm(channels, NORM_EPSILON)
        self.mlp = Perceptron(channels)
        self.ls2 = LayerScale(channels)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens)))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.num_heads = channels // HEAD_CHANNELS
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        by_head = self.qkv(tokens).unflatten(2, (3, self.num_heads, HEAD_CHANNELS))
        query, key, value = by_head.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.proj(attended.transpose(1, 2).reshape(tokens.shape))


class Perceptron(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(tokens)))


class LayerScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((channels,), 1e-5))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


@torch.no_grad()
def _draw_small(weights: Tensor) -> None:
    """Draws normal weights with a deviation of 0.02, by inverting their distribution function."""
    weights.uniform_(-1, 1).erfinv_().mul_(0.02 * math.sqrt(2)).clamp_(-2, 2)
