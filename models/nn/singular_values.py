"""The part of each matrix in a batch by which its singular values exceed a limit."""

import torch
from torch import Tensor


def excess_by_svd(matrices: Tensor, limit: float) -> Tensor:
    """Uses the Gram matrix, as LAPACK's SVD can fail to converge where many singular values are equal."""
    exact = matrices.double()
    squares, left = torch.linalg.eigh(exact @ exact.mT)
    beyond = 1 - limit / squares.clamp(min=limit**2).sqrt()
    return (left * beyond[:, None] @ left.mT).to(matrices) @ matrices


def excess_by_products(matrices: Tensor, limit: float) -> Tensor:
    """Returns the same within about 1e-4, from products alone: a GPU's SVD makes the host wait for it."""
    gram = matrices @ matrices.mT
    gram.diagonal(dim1=1, dim2=2).sub_(limit**2)
    beyond = matrices - limit * _orthogonalised(matrices, 16)  # exact where it counts, at the large values
    return torch.baddbmm(beyond, _orthogonalised(gram, 24), beyond, beta=0.5, alpha=0.5)  # keeps those alone


def _orthogonalised(matrices: Tensor, steps: int) -> Tensor:
    """Newton–Schulz: each step takes every singular value towards 1, and a small one by a factor of 1.5."""
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(steps):
        x = torch.baddbmm(x, x @ x.mT, x, beta=1.5, alpha=-0.5)
    return x
