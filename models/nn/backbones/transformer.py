"""Vision transformers on the image's own grid of patches, at any size."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.errors import InputError
from scenelab.models.nn.backbones.base import Backbone, FrozenMaps
from scenelab.models.nn.backbones.timm_models import create, resized
from scenelab.models.nn.config import ModelConfig


class Transformer(Backbone):
    """The tokens after two thirds of the blocks and after all, projected to `model.features` and summed.

    A token covers `model.token` pixels each way. The image is resized so that those make one of its patches.
    """

    def __init__(self, encoder: Any, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = encoder
        self.channels = channels = config.features
        self.use_token(config.token)
        self.mean, self.std = encoder.pretrained_cfg["mean"], encoder.pretrained_cfg["std"]
        depth = len(encoder.blocks)
        self.taps = sorted({max(1, 2 * depth // 3), depth})
        self.dropout = nn.Dropout(config.token_dropout)
        self.projections = nn.ModuleList(nn.Linear(encoder.embed_dim, channels) for _ in self.taps)
        self.norm = nn.BatchNorm2d(channels)

    def use_token(self, pixels: int) -> None:
        self.stride = pixels
        self.multiple = math.lcm(pixels, 8)  # so that a decoder's maps line up with the tokens

    def body(self) -> nn.Module:
        return self.encoder

    def early_layers(self, blocks: int) -> list[nn.Module | nn.Parameter]:
        e = self.encoder
        embeddings = [part for part in (e.cls_token, e.reg_token, e.pos_embed) if part is not None]
        return [*embeddings, e.patch_embed, e.norm_pre, *e.blocks[:blocks]]

    def forward(self, images: Tensor) -> Tensor:
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        return self._summed(self._through(self._embedded(images, grid), 0, self.taps), grid)

    def frozen_maps(self, images: Tensor, blocks: int | None) -> FrozenMaps:
        """At each tap below the cut and at the cut: the patches, then any tokens that lead them."""
        grid, maps = (images.shape[2] // self.stride, images.shape[3] // self.stride), []
        for tokens in self._through(self._embedded(images, grid), 0, self._kept(blocks)).values():
            prefix, patches = tokens.tensor_split([self.encoder.num_prefix_tokens], dim=1)
            maps.append(patches.unflatten(1, grid).permute(0, 3, 1, 2))
            if prefix.numel():
                maps.append(prefix.flatten(1)[:, :, None, None])
        return FrozenMaps(blocks, maps)

    def frozen_sources(self, blocks: int | None) -> list[tuple[slice, list[nn.Module | nn.Parameter]]]:
        each = 2 if self.encoder.num_prefix_tokens else 1
        return [
            (slice(each * n, each * (n + 1)), self.early_layers(depth))
            for n, depth in enumerate(self._kept(blocks))
        ]

    def pyramid_from(self, frozen: FrozenMaps) -> tuple[Tensor, dict[int, Tensor]]:
        kept, maps, tokens = self._kept(frozen.blocks), iter(frozen.maps), {}
        for depth in kept:
            patches = next(maps).flatten(2).transpose(1, 2)
            prefix = (
                [next(maps).reshape(len(patches), -1, patches.shape[2])]
                if self.encoder.num_prefix_tokens
                else []
            )
            tokens[depth] = torch.cat([*prefix, patches], 1)
        if later := [tap for tap in self.taps if tap > kept[-1]]:
            tokens |= self._through(tokens[kept[-1]], kept[-1], later)
        height, width = frozen.maps[0].shape[2:]
        return self._summed(tokens, (height, width)), {}

    def _kept(self, blocks: int | None) -> list[int]:
        cut = min(blocks or self.taps[-1], self.taps[-1])
        return [*(tap for tap in self.taps if tap < cut), cut]

    def _through(self, tokens: Tensor, done: int, wanted: list[int]) -> dict[int, Tensor]:
        """Goes on after `done` blocks, and gives the tokens after each `wanted` one."""
        found = {}
        for number in range(done + 1, wanted[-1] + 1):
            tokens = self.encoder.blocks[number - 1](tokens)
            if number in wanted:
                found[number] = tokens
        return found

    def _summed(self, tokens: dict[int, Tensor], grid: tuple[int, int]) -> Tensor:
        first, *others = (
            project(self.dropout(self.encoder.norm(tokens[tap][:, self.encoder.num_prefix_tokens :])))
            for tap, project in zip(self.taps, self.projections, strict=True)
        )
        return self.norm(sum(others, first).unflatten(1, grid).permute(0, 3, 1, 2)).relu()

    def _embedded(self, images: Tensor, grid: tuple[int, int]) -> Tensor:
        encoder, patches = self.encoder, self.encoder.patch_embed
        images = resized(images, (grid[0] * patches.patch_size[0], grid[1] * patches.patch_size[1]))
        tokens = patches.norm(patches.proj(images).flatten(2).transpose(1, 2))
        own = 0 if encoder.no_embed_class else encoder.num_prefix_tokens  # positions that are not the grid's
        places = encoder.pos_embed[:, own:].unflatten(1, patches.grid_size).permute(0, 3, 1, 2)
        tokens = tokens + F.interpolate(places, grid, mode="bicubic").flatten(2).transpose(1, 2)
        if extra := [token for token in (encoder.cls_token, encoder.reg_token) if token is not None]:
            prefix = torch.cat(extra, 1) + (encoder.pos_embed[:, :own] if own else 0)
            tokens = torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], 1)
        return encoder.norm_pre(tokens)


def timm_transformer(config: ModelConfig) -> Transformer:
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    encoder = create(config.backbone, config, num_classes=0)
    if (
        type(encoder) is not VisionTransformer
        or type(encoder.patch_embed) is not PatchEmbed
        or encoder.pos_embed is None
    ):
        raise InputError(
            "model.any_size",
            f"{config.backbone} is no plain vision transformer.",
            "leave model.any_size out, or choose one of timm's vit_ and deit3_ models.",
        )
    return Transformer(encoder, config)
