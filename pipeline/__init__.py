"""The stages, one in each file, with `recipe.py` and `workspace.py`. The folders hold what stages share.

`load_model` is exported lazily, so that importing this package imports no torch.
"""

from typing import Any

__all__ = ["load_model"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from scenelab.pipeline.tracker.model_lookup import load_model

    return load_model
