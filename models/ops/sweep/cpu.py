"""The sweeps' numba kernels. Each image is one task.

A task copies its maps into flat frames that have a border of zeros and whole vectors of channels, so that no
cell is a special case. The backward pass computes the states again, which is quicker than fetching them.
"""

import numpy as np
from numba import njit, prange, uint64

from scenelab.models.ops.scan import REVERSED
from scenelab.models.ops.sweep.vectors import LANES, cell_products, mix_cell

Sizes = tuple[int, ...]


@njit(inline="always")
def _padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


@njit(cache=True)
def _copy(maps: np.ndarray, frame: np.ndarray, inwards: bool) -> None:
    height, width, channels = maps.shape
    for row in range(height):
        for column in range(width):
            at = uint64(((row + 1) * (width + 2) + column + 1) * _padded(channels))
            for c in range(channels):
                if inwards:
                    frame[at + uint64(c)] = maps[row, column, c]
                else:
                    maps[row, column, c] = frame[at + uint64(c)]


@njit(cache=True, error_model="numpy")
def _share_out(gates: np.ndarray, direction: int, shares: np.ndarray) -> None:
    """For each cell of a frame, the gates of the inputs that exist over their sum, and 1 over that sum."""
    height, width = gates.shape[:2]
    first_row, first_column = REVERSED[direction][0] * (height - 1), REVERSED[direction][1] * (width - 1)
    zero, one = shares.dtype.type(0), shares.dtype.type(1)
    for row in range(height):
        for column in range(width):
            centre = gates[row, column, direction, 0]
            has_left, has_up = column != first_column, row != first_row
            left = gates[row, column, direction, 1] if has_left else zero
            up = gates[row, column, direction, 2] if has_up else zero
            corner = gates[row, column, direction, 3] if has_left and has_up else zero
            cell, scale = uint64((row + 1) * (width + 2) + column + 1), one / (centre + left + up + corner)
            shares[cell, 0], shares[cell, 1], shares[cell, 2] = centre * scale, left * scale, up * scale
            shares[cell, 3], shares[cell, 4] = corner * scale, scale


@njit(inline="always")
def _steps(direction: int, width: int, backward: bool) -> tuple[int, int]:
    """In cells of a frame: to the next row, and to the next column."""
    upwards, leftwards = REVERSED[direction]
    return -(width + 2) if upwards != backward else width + 2, -1 if leftwards != backward else 1


@njit(cache=True)
def _walk(
    out: np.ndarray,
    total: np.ndarray,
    source: np.ndarray,
    shares: np.ndarray,
    shape: Sizes,
    direction: int,
    backward: bool,
) -> None:
    """Adds a quarter of the states to `total`, or backwards the gradient of the input."""
    height, width, size = shape[0], shape[1], _padded(shape[2])
    (down, right), quarter = _steps(direction, width, backward), out.dtype.type(0.25)
    origin = (1 if down > 0 else height) * (width + 2) + (1 if right > 0 else width)
    for row in range(height):
        for column in range(width):
            cell = origin + row * down + column * right
            centre, left, up, corner = (
                uint64(cell),
                uint64(cell - right),
                uint64(cell - down),
                uint64(cell - down - right),
            )
            if backward:  # an edge's gate belongs to the cell at which it ends
                weights = quarter, shares[left, 1], shares[up, 2], shares[corner, 3], shares[centre, 0]
            else:
                weights = shares[centre, 0], shares[centre, 1], shares[centre, 2], shares[centre, 3], quarter
            places = cell * size, (cell - right) * size, (cell - down) * size, (cell - down - right) * size
            mix_cell(out, total, source, out, places, weights, size)


@njit(cache=True)
def _gate_gradients(
    found: np.ndarray,
    errors: np.ndarray,
    source: np.ndarray,
    states: np.ndarray,
    shares: np.ndarray,
    size: int,
    direction: int,
) -> None:
    height, width = found.shape[:2]
    down, right = _steps(direction, width, False)
    first_row, first_column = REVERSED[direction][0] * (height - 1), REVERSED[direction][1] * (width - 1)
    for row in range(height):
        for column in range(width):
            cell = (row + 1) * (width + 2) + column + 1
            places = cell * size, (cell - right) * size, (cell - down) * size, (cell - down - right) * size
            (centre, left, up, corner), at = cell_products(errors, source, states, places, size), uint64(cell)
            mean = centre * shares[at, 0] + left * shares[at, 1] + up * shares[at, 2] + corner * shares[at, 3]
            has_left, has_up, scale = column != first_column, row != first_row, shares[at, 4]
            found[row, column, direction, 0] = scale * (centre - mean)
            found[row, column, direction, 1] = scale * (left - mean) if has_left else 0
            found[row, column, direction, 2] = scale * (up - mean) if has_up else 0
            found[row, column, direction, 3] = scale * (corner - mean) if has_left and has_up else 0


@njit(cache=True)
def _frames(maps: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """So many frames, of which the first holds `maps`, and one for shares."""
    cells = (maps.shape[0] + 2) * (maps.shape[1] + 2)
    frames = np.zeros((count, cells * _padded(maps.shape[2])), maps.dtype)
    _copy(maps, frames[0], True)
    return frames, np.zeros((cells, 5), maps.dtype)


@njit(cache=True)
def _forward(maps: np.ndarray, gates: np.ndarray, out: np.ndarray) -> None:
    frames, shares = _frames(maps, 3)
    for direction in range(4):
        _share_out(gates, direction, shares)
        _walk(frames[1], frames[2], frames[0], shares, maps.shape, direction, False)
    _copy(out, frames[2], False)


@njit(cache=True)
def _backward(
    grad: np.ndarray, maps: np.ndarray, gates: np.ndarray, grad_maps: np.ndarray, grad_gates: np.ndarray
) -> None:
    frames, shares = _frames(maps, 5)
    source, states, upstream, errors, total = frames[0], frames[1], frames[2], frames[3], frames[4]
    _copy(grad, upstream, True)
    for direction in range(4):
        _share_out(gates, direction, shares)
        _walk(states, errors, source, shares, maps.shape, direction, False)  # the next overwrites `errors`
        _walk(errors, total, upstream, shares, maps.shape, direction, True)
        _gate_gradients(grad_gates, errors, source, states, shares, _padded(maps.shape[2]), direction)
    _copy(grad_maps, total, False)


@njit(cache=True, parallel=True, nogil=True)
def sweep_forward(maps: np.ndarray, gates: np.ndarray, out: np.ndarray) -> None:
    for image in prange(len(maps)):
        _forward(maps[image], gates[image], out[image])


@njit(cache=True, parallel=True, nogil=True)
def sweep_backward(
    grad: np.ndarray, maps: np.ndarray, gates: np.ndarray, grad_maps: np.ndarray, grad_gates: np.ndarray
) -> None:
    for image in prange(len(maps)):
        _backward(grad[image], maps[image], gates[image], grad_maps[image], grad_gates[image])
