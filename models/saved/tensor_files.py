"""Tensors in a safetensors file, with a checksum that is checked whenever the file is read."""

import json
import zlib

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from scenelab.models.saved.documents import File, write_whole

CHECKSUM = "crc32"


def save_tensors(tensors: dict[str, Tensor], path: File) -> None:
    # safetensors takes neither channels_last tensors nor two names for one storage.
    copies = {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    write_whole(path, save(copies, {CHECKSUM: _checksum(copies)}))  # `save_file` lets only the owner read it


def load_tensors(path: File) -> dict[str, Tensor]:
    """Raises SafetensorError for a damaged file. One that was saved without a checksum is taken on trust."""
    tensors = load(content := path.read_bytes())
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if (stored := header.get("__metadata__", {}).get(CHECKSUM)) and stored != _checksum(tensors):
        raise SafetensorError("its checksum does not match")
    return tensors


def is_sound(path: File) -> bool:
    try:
        load_tensors(path)
    except (FileNotFoundError, SafetensorError):
        return False
    return True


def _checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
