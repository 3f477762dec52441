"""Networks, their operators and losses, and trained models.

The building blocks for other networks are exported lazily, so that checking a recipe does not import torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "Crf": "nn.crf.layer",
    "DagRnn": "nn.context",
    "GatedSweeps": "ops.sweep.layer",
    "Views": "inference.views",
    "dag_rnn": "ops.scan.reference",
    "dag_scan": "ops.scan.op",
    "gated_sweep": "ops.sweep.op",
    "project_simplex": "nn.crf.simplex",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
