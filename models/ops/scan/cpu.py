"""The scan's numba kernels: Eq. 2 forward and Eq. 4 backward.

Each image and direction is one task. A task walks the anti-diagonals, whose cells are independent,
and keeps the last three in a small ring, indexed by row, that stays in the processor's cache.

Arrays are flat, and indices unsigned: a view for each cell, or numba's check for a negative index, would
cost as much as the cell's arithmetic.
"""

import numpy as np
from numba import njit, prange, uint64

from scenelab.models.ops.scan import REVERSED
from scenelab.models.ops.scan.vectors import TILE_COLUMNS, TILE_ROWS, multiply_tile, prefetch

CACHE_LINE = 16  # float32 numbers

Sizes = tuple[int, ...]


@njit(inline="always")
def _zeros(count: int, like: np.ndarray) -> np.ndarray:
    """Starts on a cache line, so that no vector lies across two."""
    spare = np.zeros(count + CACHE_LINE, like.dtype)
    return spare[-np.int64(spare.ctypes.data) % 64 // like.itemsize :]


@njit(inline="always")
def _in_strips(matrix: np.ndarray, pitch: int) -> np.ndarray:
    """Each strip of a tile's columns is contiguous."""
    size = len(matrix)
    strips = _zeros(size * pitch, matrix)
    for k in range(size):
        for c in range(size):
            strips[(c - c % TILE_COLUMNS) * size + k * TILE_COLUMNS + c % TILE_COLUMNS] = matrix[k, c]
    return strips


@njit(inline="always")
def _walk(task: int, shape: Sizes, strides: Sizes, backward: bool) -> tuple[int, int, int]:
    """The offset of a task's first cell, and the steps to the next row and to the next column."""
    b, d = divmod(task, 4)
    origin, down, right = b * strides[0] + d * strides[1], strides[2], strides[3]
    if REVERSED[d][0] != backward:
        origin, down = origin + (shape[2] - 1) * down, -down
    if REVERSED[d][1] != backward:
        origin, right = origin + (shape[3] - 1) * right, -right
    return origin, down, right


@njit(inline="always")
def _recur(
    product: np.ndarray,
    summed: np.ndarray,
    ring: np.ndarray,
    strips: np.ndarray,
    t: int,
    top: int,
    end: int,
    shape: Sizes,
    pitch: int,
    corner: bool,
) -> None:
    """For rows top..end of diagonal t: the sum over the cells just before, and its product with the matrix.

    Both are numbered from `top`. Each diagonal of the ring has a row of zeros above the image.
    """
    size, span = shape[4], (1 + shape[2]) * pitch
    above, left = uint64((t + 2) % 3 * span + top * pitch), uint64((t + 2) % 3 * span + (top + 1) * pitch)
    diagonal = uint64((t + 1) % 3 * span + top * pitch)
    if corner:
        for c in range(uint64((end - top) * pitch)):
            summed[c] = ring[above + c] + ring[left + c] + ring[diagonal + c]
    else:
        for c in range(uint64((end - top) * pitch)):
            summed[c] = ring[above + c] + ring[left + c]
    for column in range(0, pitch, TILE_COLUMNS):
        for at in range(0, (end - top) * pitch, TILE_ROWS * pitch):
            to, strip = at + column, column * size
            multiply_tile(product, to, pitch, summed, at, pitch, 1, strips, strip, TILE_COLUMNS, size, False)


@njit(nogil=True, cache=True)
def _forward_task(
    task: int,
    drive: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    shape: Sizes,
    strides: Sizes,
    corner: bool,
) -> None:
    height, width, size = shape[2:]
    pitch, zero = -(-size // TILE_COLUMNS) * TILE_COLUMNS, drive.dtype.type(0)
    origin, down, right = _walk(task, shape, strides, False)
    strips, ring = _in_strips(weight[task % 4].T, pitch), _zeros(3 * (1 + height) * pitch, drive)
    summed, product = _zeros((height + TILE_ROWS) * pitch, drive), _zeros((height + TILE_ROWS) * pitch, drive)
    for t in range(height + width - 1):
        top, end = max(0, t - width + 1), min(t + 1, height)
        _recur(product, summed, ring, strips, t, top, end, shape, pitch, corner)
        for i in range(top, end):
            at = origin + i * down + (t - i) * right
            cell, row, state = (
                uint64(at),
                uint64((i - top) * pitch),
                uint64((t % 3 * (1 + height) + i + 1) * pitch),
            )
            for c in range(uint64(size)):
                value = drive[cell + c] + product[row + c]
                ring[state + c] = hidden[cell + c] = zero if value < zero else value  # NaN passes, as in relu
            for ahead in range(at + right, at + right + size, CACHE_LINE):
                prefetch(drive, ahead)
                prefetch(hidden, ahead)


@njit(nogil=True, cache=True)
def _backward_task(
    task: int,
    grad: np.ndarray,
    hidden: np.ndarray,
    weight: np.ndarray,
    errors: np.ndarray,
    grad_weight: np.ndarray,
    shape: Sizes,
    strides: Sizes,
    corner: bool,
) -> None:
    height, width, size = shape[2:]
    pitch, zero = -(-size // TILE_COLUMNS) * TILE_COLUMNS, grad.dtype.type(0)
    origin, down, right = _walk(task, shape, strides, True)
    strips, ring = _in_strips(weight[task % 4], pitch), _zeros(3 * (1 + height) * pitch, grad)
    summed, product = _zeros((height + TILE_ROWS) * pitch, grad), _zeros((height + TILE_ROWS) * pitch, grad)
    states, change = _zeros(height * pitch, grad), _zeros((size + TILE_ROWS) * pitch, grad)
    for t in range(height + width - 1):
        top, end = max(0, t - width + 1), min(t + 1, height)
        _recur(product, summed, ring, strips, t, top, end, shape, pitch, corner)
        for i in range(top, end):
            at = origin + i * down + (t - i) * right
            cell, row, error = (
                uint64(at),
                uint64((i - top) * pitch),
                uint64((t % 3 * (1 + height) + i + 1) * pitch),
            )
            for c in range(uint64(size)):
                states[row + c] = state = hidden[cell + c]
                value = grad[cell + c] + product[row + c]
                ring[error + c] = errors[cell + c] = zero if state <= zero else value
            for ahead in range(at + right, at + right + size, CACHE_LINE):
                prefetch(grad, ahead)
                prefetch(hidden, ahead)
                prefetch(errors, ahead)
        for column in range(0, pitch, TILE_COLUMNS):  # ΔW += summedᵀ @ states, while both are in the cache
            for unit in range(0, size, TILE_ROWS):
                to, cells = unit * pitch + column, end - top
                multiply_tile(change, to, pitch, summed, unit, 1, pitch, states, column, pitch, cells, True)
    for unit in range(size):
        for column in range(size):
            grad_weight[task // 4, task % 4, unit, column] = change[unit * pitch + column]


@njit(parallel=True, cache=True)
def _forward(
    drive: np.ndarray, weight: np.ndarray, hidden: np.ndarray, shape: Sizes, strides: Sizes, corner: bool
) -> None:
    for task in prange(4 * shape[0]):
        _forward_task(np.int64(task), drive, weight, hidden, shape, strides, corner)


@njit(parallel=True, cache=True)
def _backward(
    grad: np.ndarray,
    hidden: np.ndarray,
    weight: np.ndarray,
    errors: np.ndarray,
    grad_weight: np.ndarray,
    shape: Sizes,
    strides: Sizes,
    corner: bool,
) -> None:
    for task in prange(4 * shape[0]):
        _backward_task(np.int64(task), grad, hidden, weight, errors, grad_weight, shape, strides, corner)


def scan_forward(drive: np.ndarray, weight: np.ndarray, hidden: np.ndarray, corner: bool) -> None:
    """Eq. 2 into `hidden`. `corner` adds the diagonal predecessor of the 8-neighbourhood.

    The maps must all be in the same one of `layout`'s two orders.
    """
    _forward(_flat(drive), weight, _flat(hidden), hidden.shape, _strides(hidden), corner)


def scan_backward(
    grad_hidden: np.ndarray,
    hidden: np.ndarray,
    weight: np.ndarray,
    grad_drive: np.ndarray,
    grad_weight: np.ndarray,
    corner: bool,
) -> None:
    """Eq. 4: the scan reversed, with Wᵀ. `grad_weight` is [B, 4, D, D], one ΔW for each task."""
    arrays = _flat(grad_hidden), _flat(hidden), weight, _flat(grad_drive), grad_weight
    _backward(*arrays, hidden.shape, _strides(grad_drive), corner)


def _flat(maps: np.ndarray) -> np.ndarray:
    return maps.ravel("K")  # a view, in the order of memory


def _strides(maps: np.ndarray) -> Sizes:
    return tuple(stride // maps.itemsize for stride in maps.strides)
