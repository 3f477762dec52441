"""Links between nearby pixels: their weights by colour difference, and filtering along them.

`offsets` [N, 2] holds (down, right) for one half of the window, so down is never negative. A link serves
both of its pixels, which makes the filter symmetric whatever the weights. Keep `offsets` on the CPU.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from scenelab.models.nn.crf import cpu
from scenelab.models.ops.operators import define_operator

COLOUR_NODES = 9
KNEE = 32.0  # puts the nodes at differences of 0, ±9, ±26, ±64 and ±255: finest where it matters


def compress(difference: Tensor) -> Tensor:
    """Maps a colour difference in ±255 to its place in ±1 on the lattice."""
    return difference / (difference.abs() + KNEE) * (255 + KNEE) / 255


def expand(place: Tensor) -> Tensor:
    """The inverse of `compress`."""
    return place * KNEE / ((255 + KNEE) / 255 - place.abs())


def link_weights(lattice: Tensor, image: Tensor, offsets: Tensor) -> Tensor:
    """Returns [B, N, H, W]: `lattice` [N, red, green, blue] interpolated at image[p + offset] − image[p].

    A link that leaves the image weighs zero. The image is a constant, and gets no gradient.
    """
    return _link_weights(lattice, image.detach().to(lattice.dtype).contiguous(), offsets)


def filter_window(q: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """Returns [B, C, H, W]: at each pixel, the weighted sum of `q` over the pixels linked to it."""
    return _filter(q.contiguous(), weights.contiguous(), offsets)


def plain_link_weights(lattice: Tensor, image: Tensor, offsets: Tensor) -> Tensor:
    planes = []
    for nodes, (dy, dx) in zip(lattice, offsets.tolist(), strict=True):
        places = compress(image.roll((-dy, -dx), (2, 3)) - image).flip(1).permute(0, 2, 3, 1)
        values = F.grid_sample(nodes[None, None], places[None], padding_mode="border", align_corners=True)
        planes.append(values[0, 0])
    inside = image.new_zeros(len(offsets), *image.shape[2:])
    for n, here, _ in _links(offsets, image):
        inside[n][here] = 1
    return torch.stack(planes, 1) * inside


def plain_lattice_gradient(grad: Tensor, image: Tensor, offsets: Tensor, side: int) -> Tensor:
    """The transpose of `plain_link_weights`. A node's share falls linearly to 0 at its neighbours."""
    out = grad.new_zeros(len(offsets), side, side, side)
    nodes = torch.arange(side, device=grad.device)
    for n, here, there in _links(offsets, image):
        places = (compress(image[there] - image[here]).clamp(-1, 1) + 1) * (side - 1) / 2
        red, green, blue = (1 - (places.transpose(0, 1).flatten(1)[..., None] - nodes).abs()).clamp(min=0)
        weighted = red * grad[:, n][here].reshape(-1, 1)
        out[n] = torch.stack([(green * share[:, None]).T @ blue for share in weighted.T])
    return out


def plain_filter(q: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    out = q.new_zeros(q.shape)
    for n, here, there in _links(offsets, q):
        out[here] += weights[:, n, None][here] * q[there]
        out[there] += weights[:, n, None][here] * q[here]
    return out


def plain_weight_gradient(q: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    out = q.new_zeros(len(q), len(offsets), *q.shape[2:])
    for n, here, there in _links(offsets, q):
        out[:, n][here] = (grad[here] * q[there] + q[here] * grad[there]).sum(1)
    return out


def _links(offsets: Tensor, maps: Tensor) -> Iterator[tuple[int, Any, Any]]:
    """For each offset that fits: its number, and the indices of its links' two ends."""
    height, width = maps.shape[2:]
    for n, (dy, dx) in enumerate(offsets.tolist()):
        left, right = max(0, -dx), min(width, width - dx)
        if dy < height and left < right:
            here = (..., slice(height - dy), slice(left, right))
            yield n, here, (..., slice(dy, None), slice(left + dx, right + dx))


def _empty_links(maps: Tensor, offsets: Tensor) -> Tensor:
    return maps.new_empty(maps.shape[0], offsets.shape[0], *maps.shape[2:])


def _link_weights_on_cpu(lattice: Tensor, image: Tensor, offsets: Tensor) -> Tensor:
    weights = _empty_links(image, offsets).zero_()
    cpu.interpolate(*_arrays(lattice, image, offsets), KNEE, weights.numpy(), False)
    return weights


def _lattice_gradient_on_cpu(grad: Tensor, image: Tensor, offsets: Tensor, side: int) -> Tensor:
    lattice = grad.new_zeros(len(offsets), side, side, side)
    cpu.interpolate(*_arrays(lattice, image, offsets), KNEE, *_arrays(grad), True)
    return lattice


def _filter_on_cpu(q: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    cpu.filter_window(*_arrays(q, weights, offsets, out := q.new_empty(q.shape)))
    return out


def _weight_gradient_on_cpu(q: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    cpu.filter_weight_gradient(*_arrays(q, grad, offsets, out := _empty_links(q, offsets)))
    return out


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]


_link_weights = define_operator(
    "link_weights",
    "(Tensor lattice, Tensor image, Tensor offsets) -> Tensor",
    plain=plain_link_weights,
    cpu=_link_weights_on_cpu,
    cuda="scenelab.models.nn.crf.gpu:link_weights",
    shapes=lambda lattice, image, offsets: _empty_links(image, offsets),
)
_lattice_gradient = define_operator(
    "lattice_gradient",
    "(Tensor grad, Tensor image, Tensor offsets, int side) -> Tensor",
    plain=plain_lattice_gradient,
    cpu=_lattice_gradient_on_cpu,
    cuda="scenelab.models.nn.crf.gpu:lattice_gradient",
    shapes=lambda grad, image, offsets, side: grad.new_empty(offsets.shape[0], side, side, side),
)
_filter = define_operator(
    "filter_window",
    "(Tensor q, Tensor weights, Tensor offsets) -> Tensor",
    plain=plain_filter,
    cpu=_filter_on_cpu,
    cuda="scenelab.models.nn.crf.gpu:filter_window",
    shapes=lambda q, weights, offsets: q.new_empty(q.shape),
)
_weight_gradient = define_operator(
    "weight_gradient",
    "(Tensor q, Tensor grad, Tensor offsets) -> Tensor",
    plain=plain_weight_gradient,
    cpu=_weight_gradient_on_cpu,
    cuda="scenelab.models.nn.crf.gpu:weight_gradient",
    shapes=lambda q, grad, offsets: _empty_links(q, offsets),
)


def _keep_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


@once_differentiable
def _link_weights_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    lattice, image, offsets = ctx.saved_tensors
    return _lattice_gradient(grad, image, offsets, lattice.shape[1]), None, None


@once_differentiable
def _filter_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
    """The filter is its own transpose, so the backward pass is the same filter and stores nothing more."""
    q, weights, offsets = ctx.saved_tensors
    grad = grad.contiguous()
    grad_q = _filter(grad, weights, offsets) if ctx.needs_input_grad[0] else None
    return grad_q, _weight_gradient(q, grad, offsets), None


torch.library.register_autograd("scenelab::link_weights", _link_weights_backward, setup_context=_keep_inputs)
torch.library.register_autograd("scenelab::filter_window", _filter_backward, setup_context=_keep_inputs)
