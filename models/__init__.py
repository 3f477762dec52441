"""Networks, the DAG scan, the CRF, the loss and the class weights.

Names are exported lazily, so that checking a recipe does not import torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "Crf": "crf.layer",
    "DagRnn": "context",
    "InputError": "errors",
    "LabelingNetwork": "network",
    "Model": "model",
    "ModelConfig": "config",
    "PotentialsConfig": "config",
    "Views": "views",
    "dag_rnn": "scan.reference",
    "dag_scan": "scan.op",
    "frequency_threshold": "class_weights",
    "gated_sweep": "sweep.op",
    "project_simplex": "crf.simplex",
    "rare_class_weights": "class_weights",
    "weighted_cross_entropy": "loss.cross_entropy",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
