"""The CRF's numba kernels. Their plain counterparts are in `simplex` and `window`.

Inner loops run along rows that are sliced beforehand, as numba vectorises only an index that starts at 0.
"""

import numpy as np
from numba import njit, prange

BLOCK = 256


@njit(parallel=True, cache=True, error_model="numpy")
def project(x: np.ndarray, out: np.ndarray) -> None:
    """Along the middle axis, by Newton's method on the threshold, which needs no sort and ends exactly."""
    outer, classes, inner = x.shape
    blocks = -(-inner // BLOCK)
    zero, one = x.dtype.type(0), x.dtype.type(1)
    for task in prange(outer * blocks):
        o, start = task // blocks, task % blocks * BLOCK
        size = min(BLOCK, inner - start)
        top, threshold, total, count = np.full((4, size), -one)
        top[:] = -np.inf
        for c in range(classes):
            row = x[o, c, start : start + size]
            for i in range(size):
                top[i] = max(top[i], row[i])
        rising = 1
        while rising:
            total[:], count[:], rising = -one, zero, 0
            for c in range(classes):
                row = x[o, c, start : start + size]
                for i in range(size):
                    value = row[i] - top[i]
                    total[i] += value if value > threshold[i] else zero
                    count[i] += one if value > threshold[i] else zero
            for i in range(size):
                better = total[i] / count[i]
                rising += better > threshold[i]
                threshold[i] = max(threshold[i], better)
        for c in range(classes):
            row, result = x[o, c, start : start + size], out[o, c, start : start + size]
            for i in range(size):
                value = row[i] - top[i] - threshold[i]
                result[i] = zero if value < zero else value


@njit(inline="always")
def _add_products(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] += a[i] * b[i]


@njit(inline="always")
def _overlap(width: int, dx: int) -> tuple[int, int]:
    """The columns whose partner, `dx` to the right, is in the image."""
    return max(0, -dx), min(width, width - dx)


@njit(parallel=True, cache=True, fastmath={"contract"})
def filter_window(q: np.ndarray, weights: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    batch, classes, height, width = q.shape
    for task in prange(batch * height):
        b, y = task // height, task % height
        out[b, :, y] = 0
        for n in range(len(offsets)):
            dy, dx = offsets[n, 0], offsets[n, 1]
            left, right = _overlap(width, dx)
            if left < right and y + dy < height:
                link = weights[b, n, y, left:right]
                for c in range(classes):
                    _add_products(out[b, c, y, left:right], link, q[b, c, y + dy, left + dx : right + dx])
            if left < right and y >= dy:
                link = weights[b, n, y - dy, left:right]
                for c in range(classes):
                    _add_products(out[b, c, y, left + dx : right + dx], link, q[b, c, y - dy, left:right])


@njit(parallel=True, cache=True, fastmath={"contract"})
def filter_weight_gradient(q: np.ndarray, grad: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    batch, classes, height, width = q.shape
    for task in prange(batch * height):
        b, y = task // height, task % height
        out[b, :, y] = 0
        for n in range(len(offsets)):
            dy, dx = offsets[n, 0], offsets[n, 1]
            left, right = _overlap(width, dx)
            if left < right and y + dy < height:
                link = out[b, n, y, left:right]
                for c in range(classes):
                    _add_products(link, grad[b, c, y, left:right], q[b, c, y + dy, left + dx : right + dx])
                    _add_products(link, q[b, c, y, left:right], grad[b, c, y + dy, left + dx : right + dx])


@njit(parallel=True, cache=True, fastmath={"contract"}, error_model="numpy")
def interpolate(
    lattice: np.ndarray, image: np.ndarray, offsets: np.ndarray, knee: float, links: np.ndarray, adjoint: bool
) -> None:
    """Reads `lattice` at each pair's colour difference into `links`. The adjoint adds `links` to it."""
    batch, _, height, width = image.shape
    real, side = image.dtype.type, lattice.shape[1]
    one, bend, middle = real(1), real(knee), real((side - 1) / 2)
    stretch, last = real(middle * (255 + knee) / 255), real(side - 2)
    for n in prange(len(offsets)):
        dy, dx = offsets[n, 0], offsets[n, 1]
        left, right = _overlap(width, dx)
        nodes = lattice[n].reshape(-1)
        corners, shares = np.empty(width, np.uint32), np.empty((3, width), image.dtype)
        for line in range(batch * (height - dy) if left < right else 0):
            b, y = line // (height - dy), line % (height - dy)
            corners[:] = 0
            for c in range(3):
                here, other = image[b, c, y, left:right], image[b, c, y + dy, left + dx : right + dx]
                share = shares[c]
                for i in range(len(here)):
                    difference = other[i] - here[i]
                    place = middle + stretch * difference / (abs(difference) + bend)
                    node = np.floor(min(place, last)) if place > 0 else real(0)
                    share[i] = min(max(place - node, real(0)), one)
                    corners[i] = corners[i] * side + np.int32(node)
            link = links[b, n, y, left:right]
            for i in range(len(link)):
                red, green, blue, total = shares[0, i], shares[1, i], shares[2, i], real(0)
                for edge in range(4):
                    at = np.uint64(corners[i] + (edge // 2 * side + edge % 2) * side)
                    beside = at + np.uint64(1)
                    part = (red if edge // 2 else one - red) * (green if edge % 2 else one - green)
                    if adjoint:
                        nodes[at] += part * link[i] * (one - blue)
                        nodes[beside] += part * link[i] * blue
                    else:
                        total += part * (nodes[at] + blue * (nodes[beside] - nodes[at]))
                if not adjoint:
                    link[i] = total
