"""Builds the user's own parts. Each is a `torch.nn.Module`, whose protocol docs/extending.md describes."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.parts import Part

# How timm and segmentation_models.pytorch are told to download nothing.
WITHOUT_DOWNLOAD = {"pretrained": False, "encoder_weights": None}


def imported(part: Part) -> Any:
    """Returns what the part's path names. A first import leaves a seed's random numbers as they were."""
    with explained(part, "importing its module"), torch.random.fork_rng([]):
        return part.load()


def build_part(part: Part, pretrained: bool = True, **offered: Any) -> nn.Module:
    """Calls the class with the recipe's arguments, and with those `offered` values that it names.

    It refuses all but layers, as a module also holds what it has imported, and a card must not call that.
    """
    layer = imported(part)
    if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
        cause = f"{part.module} has no subclass of torch.nn.Module that is named {part.name}."
        raise InputError(part.path, cause, "correct the name, or define that class.")
    named = inspect.signature(layer.__init__).parameters
    arguments = {name: value for name, value in offered.items() if name in named} | dict(part.arguments)
    if not pretrained:
        arguments |= {name: value for name, value in WITHOUT_DOWNLOAD.items() if name in named}
    hint = f" Beside those, it gets any that it names of {', '.join(offered)}."
    with explained(part, "building it", hint):
        return layer(**arguments)


def build_untrained_part(part: Part, **offered: Any) -> nn.Module:
    """Builds a loss term or an augmentation. No checkpoint holds it, so it is built the same each time."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        layer = build_part(part, **offered)
    if any(parameter.requires_grad for parameter in layer.parameters()):
        raise InputError(
            part.path,
            "it has parameters, and only the network's are trained.",
            "move them to a part of the network, or call `requires_grad_(False)` on them.",
        )
    return layer


def output_shape(part: Part, layer: nn.Module, *input_shape: int) -> tuple[int, ...]:
    """Tries a new layer on zeros. That changes none of its statistics."""
    with explained(part, f"running it on an input of the shape {list(input_shape)}"), torch.no_grad():
        output = layer.eval()(torch.zeros(input_shape))
    layer.train()
    return tuple(checked_map(part, output).shape)


def checked_map(part: Part, output: object) -> Tensor:
    if not isinstance(output, Tensor) or output.ndim != 4:
        fix = "make its `forward` return just that, in training too."
        raise InputError(part.path, "it returns no tensor [B, C, H, W].", fix)
    return output


@contextmanager
def explained(part: Part, action: str, hint: str = "") -> Iterator[None]:
    """Reports an error in the user's code, with the last line of that code that ran. No retry follows it."""
    try:
        yield
    except (ExplainedError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        source = part.source()
        files = {str(source.folder / file) for file in source.files}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        place = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise InputError(
            part.path,
            f"{action} failed{place} ({type(error).__name__}: {error}).",
            f"correct its code, or its arguments in the recipe.{hint}",
        ) from error
