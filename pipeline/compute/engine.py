"""The choice of where a stage runs: in the calling process, which starts at once, or on Ray."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from scenelab.models.errors import InputError
from scenelab.pipeline.compute import connection
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.recipe import Engine

SettledEngine = Literal["local", "ray"]

# Past either of these, Ray's start is a small part of the work.
LARGE_IMAGES, LARGE_BYTES = 10_000, 4 << 30


def choose_engine(
    requested: Engine, workers: int | None = None, is_large: Callable[[], bool] = lambda: False
) -> SettledEngine:
    """`auto` is Ray for several workers, for a cluster and for large data. `is_large` is asked last."""
    several = (workers or 1) > 1
    if requested == "local" and several:
        raise InputError(
            "--workers", "several workers need Ray, and the engine is `local`.", "leave one of the two out."
        )
    if requested != "auto":
        return requested
    return "ray" if several or has_cluster() or is_large() else "local"


def has_cluster() -> bool:
    """Whether the user has named a Ray, or has connected this process to one."""
    if connection.cluster_address():
        return True
    return "ray" in sys.modules and sys.modules["ray"].is_initialized() and not connection.is_private()


def are_many_images(images: Images) -> bool:
    return len(images) > LARGE_IMAGES or images.stored_bytes() > LARGE_BYTES


def are_many_files(paths: Iterable[Path], per_image: int = 1) -> bool:
    """It looks at no more files than it takes to know."""
    size = 0
    for count, path in enumerate(paths, 1):
        size += os.path.getsize(path) if path.is_file() else 0
        if count > per_image * LARGE_IMAGES or size > LARGE_BYTES:
            return True
    return False
