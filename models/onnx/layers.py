"""A network's layers, before its CRF, as an ONNX model. PyTorch traces all but the recurrences."""

from collections.abc import Callable

import onnx
import torch
from torch import Tensor, nn

from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.onnx import scan
from scenelab.models.onnx.graph import OPSET, Graph, Value, as_model
from scenelab.models.ops.scan.op import ONNX_DOMAIN

TRACED_CELLS = 3, 5  # multiples of the backbone's `multiple`, each way
WRITTEN_BY_HAND: dict[str, Callable[..., Value]] = {"DagScan": scan.dag_scan, "GatedSweep": scan.gated_sweep}


class _Layers(nn.Module):
    def __init__(self, network: LabelingNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, padded: Tensor) -> Tensor:
        return self.network.pixel_scores(padded)


@torch.no_grad()
def traced_layers(network: LabelingNetwork) -> onnx.ModelProto:
    """Traces the network from padded images to the scores before the CRF, at any batch and size."""
    multiple = network.backbone.multiple
    example = torch.zeros(2, network.channels, *(multiple * cells for cells in TRACED_CELLS))
    rows, columns = (multiple * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    program = torch.onnx.export(
        _Layers(network).eval(),
        (example,),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC, 2: rows, 3: columns},),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    traced = program.model_proto.graph
    g = Graph(prefix="recurrence")
    for node in traced.node:
        if node.domain == ONNX_DOMAIN:
            settings = {attribute.name: attribute.i for attribute in node.attribute}
            g.rename(WRITTEN_BY_HAND[node.op_type](g, *node.input, **settings), node.output[0])
        else:
            del node.metadata_props[:]  # tracebacks, with this computer's paths
            g.nodes.append(node)
    g.weights += traced.initializer
    return as_model(g.finished("layers", list(traced.input), list(traced.output)))
