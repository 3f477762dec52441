"""A CNN as a chain of stages, so that the first ones can be frozen and their output stored."""

from collections.abc import Collection, Iterable

from torch import Tensor, nn


def cut_into_stages(layers: Iterable[tuple[str, nn.Module]], ends: Collection[str]) -> nn.Sequential:
    """Groups named layers that run one after the other. `ends` names the last layer of each stage.

    Do not keep the result in a module, or its weights would be saved under a second name.
    """
    stages = [nn.Sequential()]
    for name, layer in layers:
        stages[-1].append(layer)
        if name in ends:
            stages.append(nn.Sequential())
    return nn.Sequential(*stages[:-1])


def outputs_of(stages: nn.Sequential, maps: Tensor) -> list[Tensor]:
    """Runs the stages, and returns the output of each."""
    return [maps := stage(maps) for stage in stages]
