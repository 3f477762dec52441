"""The CRF's Triton kernels. Their plain counterparts are in `simplex` and `window`.

No two programs write to one place, so the results are the same in every run.
"""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from scenelab.models.nn.crf.window import KNEE

PIXELS = 256  # of one program
TILE = 4096  # the numbers that a program of the projection holds
CLASS_BLOCK = 16
LATTICE_PIXELS, LATTICE_ROUNDS = 32, 128


@triton.jit
def project_kernel(
    x: tl.tensor,
    out: tl.tensor,
    classes: int,
    inner: int,
    count: int,
    CLASSES: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """By Newton's method on the threshold, which needs no sort and ends exactly."""
    points = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)[None, :]
    read, c = tl.minimum(points, count - 1), tl.arange(0, CLASSES)[:, None]
    at = (read // inner * classes + c) * inner + read % inner
    values = tl.load(x + at, c < classes, other=float("-inf"))
    values -= tl.max(values, 0)[None, :]
    threshold = tl.full((POINTS,), -1.0, tl.float32)
    rising = tl.full((), 1, tl.int32)
    while rising > 0:
        above = values > threshold[None, :]
        better = (tl.sum(tl.where(above, values, 0.0), 0) - 1) / tl.sum(above.to(tl.float32), 0)
        rising = tl.sum((better > threshold).to(tl.int32), 0)
        threshold = tl.maximum(threshold, better)
    values -= threshold[None, :]
    tl.store(out + at, tl.where(values < 0, 0.0, values), (c < classes) & (points < count))


@triton.jit
def _partners(pixels: tl.tensor, dy: int, dx: int, height: int, width: int) -> tuple[tl.tensor, tl.tensor]:
    """The pixels at this offset, and whether both ends of each link are in the image."""
    y, x = pixels // width + dy, pixels % width + dx
    return y * width + x, (pixels < height * width) & (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _place(
    plane: tl.tensor, pixels: tl.tensor, others: tl.tensor, linked: tl.tensor, knee: float, side: int
) -> tl.tensor:
    """Where one colour's difference falls on the lattice, from 0 to side − 1."""
    difference = tl.load(plane + others, linked, other=0.0) - tl.load(plane + pixels, linked, other=0.0)
    place = difference / (tl.abs(difference) + knee) * ((255 + knee) / 255)
    return (tl.where(place > -1, tl.minimum(place, 1.0), -1.0) + 1) * ((side - 1) * 0.5)


@triton.jit
def _share(place: tl.tensor, node: tl.tensor) -> tl.tensor:
    return tl.maximum(1 - tl.abs(place - node), 0.0)


@triton.jit
def link_weights_kernel(
    lattice: tl.tensor,
    image: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    knee: float,
    SIDE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    pixels, n = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    b, area = tl.program_id(2).to(tl.int64), height * width
    others, linked = _partners(pixels, tl.load(offsets + 2 * n), tl.load(offsets + 2 * n + 1), height, width)
    red = _place(image + 3 * b * area, pixels, others, linked, knee, SIDE)
    green = _place(image + (3 * b + 1) * area, pixels, others, linked, knee, SIDE)
    blue = _place(image + (3 * b + 2) * area, pixels, others, linked, knee, SIDE)
    total = tl.zeros((PIXELS,), tl.float32)
    for corner in tl.static_range(8):
        i = tl.minimum(red.to(tl.int32), SIDE - 2) + corner // 4
        j = tl.minimum(green.to(tl.int32), SIDE - 2) + corner // 2 % 2
        k = tl.minimum(blue.to(tl.int32), SIDE - 2) + corner % 2
        node = tl.load(lattice + ((n * SIDE + i) * SIDE + j) * SIDE + k)
        total += node * _share(red, i) * _share(green, j) * _share(blue, k)
    tl.store(out + (b * tl.num_programs(1) + n) * area + pixels, tl.where(linked, total, 0.0), pixels < area)


@triton.jit
def lattice_gradient_kernel(
    grad: tl.tensor,
    image: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    knee: float,
    SIDE: tl.constexpr,
    REDS: tl.constexpr,
    OTHERS: tl.constexpr,
    PIXELS: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """A matrix product over the pixels: atomic additions would queue at the few nodes that most links hit."""
    part, n, b, area = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64), height * width
    dy, dx = tl.load(offsets + 2 * n), tl.load(offsets + 2 * n + 1)
    i, jk = tl.arange(0, REDS)[:, None], tl.arange(0, OTHERS)[None, :]
    total = tl.zeros((REDS, OTHERS), tl.float32)
    for first in range(part * ROUNDS * PIXELS, tl.minimum((part + 1) * ROUNDS * PIXELS, area), PIXELS):
        pixels = first + tl.arange(0, PIXELS)
        others, linked = _partners(pixels, dy, dx, height, width)
        red = _place(image + 3 * b * area, pixels, others, linked, knee, SIDE)
        green = _place(image + (3 * b + 1) * area, pixels, others, linked, knee, SIDE)
        blue = _place(image + (3 * b + 2) * area, pixels, others, linked, knee, SIDE)
        link = tl.load(grad + (b * tl.num_programs(1) + n) * area + pixels, linked, other=0.0)
        rest = _share(green[:, None], jk // SIDE) * _share(blue[:, None], jk % SIDE)
        total = tl.dot(_share(red[None, :], i) * link[None, :], rest, total, input_precision="ieee")
    program = (b * tl.num_programs(0) + part) * tl.num_programs(1) + n
    tl.store(out + (program * SIDE + i) * SIDE * SIDE + jk, total, (i < SIDE) & (jk < SIDE * SIDE))


@triton.jit
def filter_kernel(
    q: tl.tensor,
    weights: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    classes: int,
    links: int,
    height: int,
    width: int,
    CLASSES: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    pixels = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[None, :]
    c = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)[:, None]
    b, area = tl.program_id(2).to(tl.int64), height * width
    planes, total = (b * classes + c) * area, tl.zeros((CLASSES, PIXELS), tl.float32)
    for n in range(links):
        dy, dx, link = (
            tl.load(offsets + 2 * n),
            tl.load(offsets + 2 * n + 1),
            weights + (b * links + n) * area,
        )
        after, has_after = _partners(pixels, dy, dx, height, width)
        before, has_before = _partners(pixels, -dy, -dx, height, width)
        ahead = tl.load(q + planes + after, has_after & (c < classes), other=0.0)
        behind = tl.load(q + planes + before, has_before & (c < classes), other=0.0)
        total += ahead * tl.load(link + pixels, has_after, other=0.0)
        total += behind * tl.load(link + before, has_before, other=0.0)
    tl.store(out + planes + pixels, total, (pixels < area) & (c < classes))


@triton.jit
def weight_gradient_kernel(
    q: tl.tensor,
    grad: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    classes: int,
    height: int,
    width: int,
    PIXELS: tl.constexpr,
) -> None:
    pixels, n = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    b, area = tl.program_id(2).to(tl.int64), height * width
    others, linked = _partners(pixels, tl.load(offsets + 2 * n), tl.load(offsets + 2 * n + 1), height, width)
    total = tl.zeros((PIXELS,), tl.float32)
    for c in range(classes):
        here, other = (b * classes + c) * area + pixels, (b * classes + c) * area + others
        total += tl.load(grad + here, linked, other=0.0) * tl.load(q + other, linked, other=0.0)
        total += tl.load(q + here, linked, other=0.0) * tl.load(grad + other, linked, other=0.0)
    tl.store(out + (b * tl.num_programs(1) + n) * area + pixels, total, pixels < area)


def project(x: Tensor, leak: float) -> Tensor:
    out, (outer, classes, inner) = x.new_empty(x.shape), x.shape
    rows = triton.next_power_of_2(classes)
    points = max(1, TILE // rows)
    grid = (triton.cdiv(outer * inner, points),)
    _launch(project_kernel, grid, x, out, classes, inner, outer * inner, rows, points)
    return out


def link_weights(lattice: Tensor, image: Tensor, offsets: Tensor) -> Tensor:
    batch, _, height, width = image.shape
    out = image.new_empty(batch, len(offsets), height, width)
    grid = triton.cdiv(height * width, PIXELS), len(offsets), batch
    tensors = lattice, image, _beside(image, offsets), out
    _launch(link_weights_kernel, grid, *tensors, height, width, KNEE, lattice.shape[1], PIXELS)
    return out


def lattice_gradient(grad: Tensor, image: Tensor, offsets: Tensor, side: int) -> Tensor:
    batch, links, height, width = grad.shape
    parts = triton.cdiv(height * width, LATTICE_PIXELS * LATTICE_ROUNDS)
    out = grad.new_empty(batch * parts, links, side, side, side)
    tile = *(max(16, triton.next_power_of_2(n)) for n in (side, side**2)), LATTICE_PIXELS, LATTICE_ROUNDS
    tensors = grad, image, _beside(image, offsets), out
    _launch(lattice_gradient_kernel, (parts, links, batch), *tensors, height, width, KNEE, side, *tile)
    return out.sum(0)


def filter_window(q: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    out, (batch, classes, height, width) = q.new_empty(q.shape), q.shape
    grid = triton.cdiv(height * width, PIXELS), triton.cdiv(classes, CLASS_BLOCK), batch
    tensors = q, weights, _beside(q, offsets), out
    _launch(filter_kernel, grid, *tensors, classes, len(offsets), height, width, CLASS_BLOCK, PIXELS)
    return out


def weight_gradient(q: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    batch, classes, height, width = q.shape
    out = q.new_empty(batch, len(offsets), height, width)
    grid = triton.cdiv(height * width, PIXELS), len(offsets), batch
    _launch(weight_gradient_kernel, grid, q, grad, _beside(q, offsets), out, classes, height, width, PIXELS)
    return out


def _launch(kernel: triton.JITFunction, grid: tuple[int, ...], first: Tensor, *others: object) -> None:
    with torch.cuda.device_of(first):
        kernel[grid](*(x.contiguous() if isinstance(x, Tensor) else x for x in (first, *others)))


def _beside(maps: Tensor, offsets: Tensor) -> Tensor:
    return _uploaded(tuple(offsets.flatten().tolist()), maps.device)


@lru_cache(64)
def _uploaded(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    """Kept, as each copy to a GPU makes the host wait."""
    return torch.tensor(numbers, dtype=torch.int32, device=device)
