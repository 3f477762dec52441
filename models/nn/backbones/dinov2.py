"""DINOv2 (Oquab et al.), from the weights that its authors publish on Hugging Face."""

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, cat

from scenelab.models.errors import InputError, NoWeightsError
from scenelab.models.nn.backbones.dinov2_layers import Encoder
from scenelab.models.nn.backbones.openvino_blocks import run_blocks, suits_openvino
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.nn.config import ModelConfig
from scenelab.models.waiting import waiting

SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # channels and blocks
# The parts of a published name, and timm's for them.
RENAMED = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class Dinov2(Transformer):
    def _run_blocks(self, tokens: Tensor, done: int, wanted: list[int]) -> dict[int, Tensor]:
        if not suits_openvino(tokens):
            return super()._run_blocks(tokens, done, wanted)
        found = run_blocks(self.encoder.blocks[done:], tokens, [number - done for number in wanted])
        return dict(zip(wanted, found, strict=True))


def dinov2(config: ModelConfig) -> Transformer:
    size = config.backbone.removeprefix("dinov2-")
    repository = f"facebook/{config.backbone}"
    encoder = Encoder(*SIZES[size])
    if config.pretrained or config.weights:
        path = config.weights or _download(repository)
        try:
            encoder.load_state_dict(_as_timm_names(load_file(path)))
        except (OSError, SafetensorError, RuntimeError, KeyError) as error:
            raise InputError(
                path,
                f"these are not the weights of {config.backbone} in the safetensors format.",
                f"give the file model.safetensors of huggingface.co/{repository} as model.weights, "
                "or name their own network in model.backbone.",
            ) from error
    return Dinov2(encoder, config)


def _download(repository: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        with waiting(f"Fetching the weights of {repository}"):
            return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the hub client passes on whatever its HTTP library raises
        reason = str(error).strip().partition("\n")[0]
        raise NoWeightsError(
            repository,
            f"its weights cannot be downloaded ({reason}).",
            f"give its model.safetensors with --set model.backbone={repository.partition('/')[2]} "
            "--set model.weights=FILE, or choose another model.backbone.",
        ) from error


def _as_timm_names(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """Renames the weights. timm also holds the query, key and value as one matrix, and has no mask token."""
    weights = {}
    for name, tensor in published.items():
        if ".query." in name:
            tensor = cat([published[name.replace("query", part)] for part in ("query", "key", "value")])
            name = name.replace("attention.attention.query", "attn.qkv")
        elif ".attention.attention." in name or name == "embeddings.mask_token":
            continue
        for published_part, timm_part in RENAMED.items():
            name = name.replace(published_part, timm_part)
        weights[name] = tensor
    return weights
