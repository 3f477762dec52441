"""The two orders in memory that the kernels take for maps [B, 4, H, W, D].

One is contiguous. In the other, a cell's four directions lie side by side, as a linear layer gives and takes
them, so a network copies nothing on either side of the scan.
"""

from torch import Tensor


def empty_maps(like: Tensor) -> Tensor:
    """Allocates maps of this shape, in the order that is nearest to `like`'s."""
    batch, directions, height, width, size = like.shape
    if like.stride(1) < like.stride(3):
        return like.new_empty(batch, height, width, directions, size).permute(0, 3, 1, 2, 4)
    return like.new_empty(like.shape)


def laid_out(maps: Tensor, like: Tensor) -> Tensor:
    """Returns `maps` in the order of `empty_maps(like)`, copied only if it has another."""
    empty = empty_maps(like)
    steps = zip(maps.shape, maps.stride(), empty.stride(), strict=True)
    return (
        maps
        if all(length == 1 or stride == wanted for length, stride, wanted in steps)
        else empty.copy_(maps)
    )
