"""How workers meet. A private Ray's use a file, as torch's TCP store would listen on every interface."""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
import torch.distributed as dist
from ray.train.torch import TorchConfig, get_device

from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.compute.task_errors import caught


@dataclass
class FileStoreConfig(TorchConfig):
    folder: str = ""
    """Without one, they meet as Ray Train has them."""

    @property
    def backend_cls(self) -> type:
        class FileStoreBackend(TorchConfig().backend_cls):  # type: ignore[misc]
            def on_start(self, worker_group: Any, backend_config: FileStoreConfig) -> None:
                for trouble in filter(
                    None, worker_group.execute(_own_gpus_trouble)
                ):  # NCCL would not say why
                    raise trouble
                if not backend_config.folder:
                    super().on_start(worker_group, backend_config)
                    return
                store = Path(backend_config.folder, uuid.uuid4().hex)
                worker_group.execute(_join_group, store.as_uri(), timedelta(seconds=backend_config.timeout_s))

        return FileStoreBackend


def _own_gpus_trouble() -> Exception | None:
    return caught(require_gpu)[1] if ray.get_gpu_ids() else None


def _join_group(store: str, timeout: timedelta) -> None:
    context = ray.train.get_context()
    backend = "nccl" if get_device().type == "cuda" else "gloo"
    dist.init_process_group(backend, store, timeout, context.get_world_size(), context.get_world_rank())
