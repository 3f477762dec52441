"""Tensors in a safetensors file, with a checksum that is checked whenever the file is read."""

import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
    return _checked(tensors, header.get("__metadata__"))


def load_weights(network: nn.Module, path: Path) -> None:
    """Copies a checked file's tensors into a network. The file is mapped, which saves two more copies."""
    with safe_open(path, "pt") as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        network.load_state_dict(_checked(tensors, file.metadata()))


class BlankWeights(TorchFunctionMode):
    """Layers that this thread builds inside it get zeros for random weights, which are slow to draw."""

    DRAWS = (Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in self.DRAWS:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return nn.init.zeros_(target)
        return func(*args, **(kwargs or {}))


def is_sound(path: File) -> bool:
    try:
        load_tensors(path)
    except (FileNotFoundError, SafetensorError):
        return False
    return True


def _checked(tensors: dict[str, Tensor], metadata: dict[str, str] | None) -> dict[str, Tensor]:
    if (stored := (metadata or {}).get(CHECKSUM)) and stored != _checksum(tensors):
        raise SafetensorError("its checksum does not match")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
