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
from scenelab.models.nn.dropout import ByteDropout
from scenelab.models.nn.tensor_cores import labelling_precision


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
        self.dropout = ByteDropout(config.token_dropout)
        self.projections = nn.ModuleList(nn.Linear(encoder.embed_dim, channels) for _ in self.taps)
        self.norm = nn.BatchNorm2d(channels)

    def use_token(self, pixels: int) -> None:
        self.stride = pixels
        self.multiple = math.lcm(pixels, 8)  # so that a decoder's maps line up with the tokens

    def body(self) -> nn.Module:
        return self.encoder

    def early_layers(self, blocks: int) -> list[nn.Module | nn.Parameter]:
        encoder = self.encoder
        tokens = [
            part for part in (encoder.cls_token, encoder.reg_token, encoder.pos_embed) if part is not None
        ]
        return [*tokens, encoder.patch_embed, encoder.norm_pre, *encoder.blocks[:blocks]]

    def forward(self, images: Tensor) -> Tensor:
        grid = self._grid(images)
        embedded = self._embedded(images, grid)
        with labelling_precision(images):
            tokens = self._run_blocks(embedded, 0, self.taps)
        return self._summed(tokens, grid)

    def frozen_maps(self, images: Tensor, blocks: int | None) -> FrozenMaps:
        """Returns, for each frozen tap and the last frozen block, the patches and then any prefix tokens."""
        grid = self._grid(images)
        maps = []
        for tokens in self._run_blocks(self._embedded(images, grid), 0, self._stored_depths(blocks)).values():
            prefix, patches = tokens.tensor_split([self.encoder.num_prefix_tokens], dim=1)
            maps.append(patches.unflatten(1, grid).permute(0, 3, 1, 2))
            if prefix.numel():
                maps.append(prefix.flatten(1)[:, :, None, None])
        return FrozenMaps(blocks, maps)

    def frozen_sources(self, blocks: int | None) -> list[tuple[slice, list[nn.Module | nn.Parameter]]]:
        each = 2 if self.encoder.num_prefix_tokens else 1
        return [
            (slice(each * n, each * (n + 1)), self.early_layers(depth))
            for n, depth in enumerate(self._stored_depths(blocks))
        ]

    def pyramid_from(self, frozen: FrozenMaps) -> tuple[Tensor, dict[int, Tensor]]:
        depths = self._stored_depths(frozen.blocks)
        maps = iter(frozen.maps)
        tokens = {}
        for depth in depths:
            patches = next(maps).flatten(2).transpose(1, 2)
            prefix = (
                [next(maps).reshape(len(patches), -1, patches.shape[2])]
                if self.encoder.num_prefix_tokens
                else []
            )
            tokens[depth] = torch.cat([*prefix, patches], 1)
        if later := [tap for tap in self.taps if tap > depths[-1]]:
            with labelling_precision(patches):
                tokens |= self._run_blocks(tokens[depths[-1]], depths[-1], later)
        height, width = frozen.maps[0].shape[2:]
        return self._summed(tokens, (height, width)), {}

    def _grid(self, images: Tensor) -> tuple[int, int]:
        return images.shape[2] // self.stride, images.shape[3] // self.stride

    def _stored_depths(self, blocks: int | None) -> list[int]:
        last_frozen = min(blocks or self.taps[-1], self.taps[-1])
        return [*(tap for tap in self.taps if tap < last_frozen), last_frozen]

    def _run_blocks(self, tokens: Tensor, done: int, wanted: list[int]) -> dict[int, Tensor]:
        """Continues after `done` blocks, and returns the tokens after each `wanted` one."""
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
        prefix_positions = 0 if encoder.no_embed_class else encoder.num_prefix_tokens
        places = encoder.pos_embed[:, prefix_positions:].unflatten(1, patches.grid_size).permute(0, 3, 1, 2)
        tokens = tokens + F.interpolate(places, grid, mode="bicubic").flatten(2).transpose(1, 2)
        if extra := [token for token in (encoder.cls_token, encoder.reg_token) if token is not None]:
            prefix = torch.cat(extra, 1) + (
                encoder.pos_embed[:, :prefix_positions] if prefix_positions else 0
            )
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
