"""Algorithm 1: both representations fitted to a known potential on a square."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.nn.crf.functions import GAIN, Mlp, Table

SIDE = 256
SAMPLES = 1000
THRESHOLD = 0.001
CHECK_EVERY = 100

Potential = Callable[[Tensor], Tensor]
"""From points [..., 2], as (down, right) in ±1, to values [..., channels] in 0–1."""


@dataclass(frozen=True)
class Fit:
    """Pictures [SIDE, SIDE, channels], and mean squared errors over them."""

    target: Tensor
    discrete: Tensor
    continuous: Tensor
    discrete_mse: float
    continuous_mse: float
    steps: int


def gaussian(points: Tensor) -> Tensor:
    """A Gaussian potential whose three standard deviations reach the square's edge."""
    return torch.exp(-4.5 * points.square().sum(-1, keepdim=True))


def from_picture(picture: Tensor) -> Potential:
    """Makes a potential of `picture` [H, W, channels], interpolated between its pixels' centres."""
    planes = picture.permute(2, 0, 1)[None]

    def potential(points: Tensor) -> Tensor:
        places = points.flip(-1).reshape(1, 1, -1, 2)
        values = F.grid_sample(planes, places, padding_mode="border", align_corners=False)
        return values[0, :, 0].T.reshape(*points.shape[:-1], -1)

    return potential


def fit_both(
    target: Potential, window: int, limit: int, on_step: Callable[[int, int], None] = lambda done, limit: None
) -> Fit:
    centres = (2 * torch.arange(SIDE) + 1) / SIDE - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="ij"), -1)
    truth = target(grid)
    discrete = fit_table(grid, truth, window)(grid).detach()
    discrete_mse = F.mse_loss(discrete, truth).item()
    # On a smooth target the table is near the poster's threshold too, which would then compare nothing.
    mlp, steps = fit_mlp(target, grid, min(THRESHOLD, max(discrete_mse / 20, 1e-6)), limit, on_step)
    with torch.no_grad():
        continuous = mlp(grid)
    return Fit(truth, discrete, continuous, discrete_mse, F.mse_loss(continuous, truth).item(), steps)


def fit_table(points: Tensor, values: Tensor, window: int) -> Table:
    """Fits the discrete representation. Each cell takes its mean, which gives the least error."""
    table = Table((window, window), values.shape[-1])
    cells = F.one_hot(table.cells(points).flatten(), window**2).T.to(values)
    table.values.data = cells @ values.flatten(0, -2) / cells.sum(1, keepdim=True) / GAIN
    return table


def fit_mlp(
    target: Potential, grid: Tensor, threshold: float, limit: int, on_step: Callable[[int, int], None]
) -> tuple[Mlp, int]:
    """Algorithm 1, with Adam and a step limit. It stops by the error on `grid`, as a sample's is noisy."""
    truth = target(grid)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        mlp = Mlp(2, truth.shape[-1], width=192, waves=192, cycles=(0.5, 80))
        optimizer = torch.optim.Adam(mlp.parameters(), fused=True)
        for step in range(1, limit + 1):
            optimizer.param_groups[0]["lr"] = 4e-3 * min(step / 100, 1 - (step - 1) / limit)
            points = 2 * torch.rand(SAMPLES, 2) - 1
            loss = F.mse_loss(mlp(points), target(points))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            on_step(step, limit)
            if step % CHECK_EVERY == 0 and loss <= threshold:
                with torch.no_grad():
                    if F.mse_loss(mlp(grid), truth) <= threshold:
                        break
    return mlp, step
