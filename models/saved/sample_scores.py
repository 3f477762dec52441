"""Tells whether a network with the user's own parts still computes what it did, as their code may change."""

import torch

from scenelab.models.errors import InputError
from scenelab.models.nn.network import LabelingNetwork

SIDE = 128
SAMPLES = 64
TOLERANCE = 1e-3  # of the largest score, as another computer rounds otherwise


@torch.no_grad()
def sample_scores(network: LabelingNetwork) -> list[float]:
    """Returns some class scores for an image of noise, before any CRF. The network must be on the CPU."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        image = torch.randint(256, (1, network.channels, SIDE, SIDE))
        scores = network.eval().pixel_scores(network.padded(image)).flatten()
        return scores[torch.randint(len(scores), (SAMPLES,))].nan_to_num().tolist()


def check_sample_scores(network: LabelingNetwork, stored: list[float], origin: object) -> None:
    now, then = torch.tensor(sample_scores(network)), torch.tensor(stored)
    if (now - then).abs().max() > TOLERANCE * then.abs().max():
        raise changed_code_error(network, origin)


def changed_code_error(network: LabelingNetwork, origin: object) -> InputError:
    return InputError(
        origin,
        f"{network.config.part_names()} has changed since this model was trained.",
        "bring back the class as it was, and give the changed one another name.",
    )
