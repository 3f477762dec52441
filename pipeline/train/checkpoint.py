"""A training's state after an epoch or within one, as safetensors and JSON, and when it is saved."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

from safetensors import SafetensorError
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.saved.documents import WEIGHTS_FILE, Document, NewerFormatError
from scenelab.models.saved.tensor_files import load_tensors, save_tensors
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.ownership import remove_stored
from scenelab.pipeline.storage.stored_files import CHECKPOINT, CHECKPOINT_NAME
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch

log = logging.getLogger(__name__)

OPTIMIZER_FILE = "optimizer.safetensors"
STATE_FILE = "checkpoint.json"
KEPT = 2
MINUTES_TO_FIRST_CHECKPOINT = 1  # or workers that change more often than the interval would save nothing
SAVING_SHARE = 0.02  # of the time, at most, for checkpoints after epochs, which may last only seconds


class CheckpointState(Document):
    KIND = "checkpoint"
    history: list[Epoch]
    scaler: dict[str, Any]
    within: PartialEpoch | None = None
    """How far the next epoch had come."""

    def folder_name(self) -> str:
        epoch = f"epoch-{len(self.history):04}"
        return f"{epoch}-step-{self.within.steps:07}" if self.within else epoch


@dataclass(frozen=True)
class Checkpoint:
    """The learning rate, the images' order and all random numbers follow from its place, and are not kept."""

    folder: Location
    state: CheckpointState
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]
    """The optimiser's state, by PARAMETER/KEY."""

    @classmethod
    def read(cls, folder: Location) -> "Checkpoint":
        state = CheckpointState.parse((folder / STATE_FILE).read_bytes(), folder / STATE_FILE)
        return cls(folder, state, load_tensors(folder / WEIGHTS_FILE), load_tensors(folder / OPTIMIZER_FILE))

    def load_weights(self, network: nn.Module) -> None:
        """Loads every tensor of the network. Only a whole CRF may be missing, as it may train later."""
        weights = self.weights
        if not any(name.startswith("crf.") for name in weights):
            weights = weights | {k: v for k, v in network.state_dict().items() if k.startswith("crf.")}
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                self.folder,
                f"this checkpoint does not fit the run's network. {str(error).splitlines()[-1].strip()}",
                "remove this folder to resume from the checkpoint before, or choose another --name.",
            ) from error

    def restore(self, network: nn.Module, optimizer: Optimizer, scaler: GradScaler) -> None:
        self.load_weights(network)
        parameters = dict(network.named_parameters())
        optimised = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        index_of = {parameter: index for index, parameter in enumerate(optimised)}
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in self.moments.items():
            name, _, key = path.rpartition("/")
            parameter = parameters[name]
            if value.shape == parameter.shape:  # a fused optimiser needs the parameter's memory layout
                value = parameter.detach().clone().copy_(value)
            state.setdefault(index_of[parameter], {})[key] = value.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        if self.state.scaler:
            scaler.load_state_dict(self.state.scaler)


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints. The folders themselves are the index, as Ray Train's is not written atomically.

    A checkpoint's state is written last, so a folder that has one is whole.
    """

    folder: Location

    def newest(self) -> Checkpoint | None:
        """Reads the newest checkpoint that is not damaged."""
        for folder in reversed(self._folders()):
            try:
                if _is_whole(folder):
                    return Checkpoint.read(folder)
            except NewerFormatError:
                raise
            except (InputError, SafetensorError, FileNotFoundError):
                log.warning("The checkpoint %s is damaged, and is passed over", folder)
        return None

    def position(self) -> str | None:
        """Returns the name of the newest whole checkpoint."""
        return next((folder.name for folder in reversed(self._folders()) if _is_whole(folder)), None)

    def add(self, network: nn.Module, optimizer: Optimizer, state: CheckpointState) -> None:
        """Writes a checkpoint, and only then removes older ones."""
        folder = self.folder / state.folder_name()
        moments = {
            f"{name}/{key}": value
            for name, parameter in network.named_parameters()
            for key, value in optimizer.state.get(parameter, {}).items()
        }
        try:
            save_tensors(network.state_dict(), folder / WEIGHTS_FILE)
            save_tensors(moments, folder / OPTIMIZER_FILE)
            state.write(folder / STATE_FILE)
        except OSError as error:
            if error.errno is None:  # a bucket's outage, which a restart may outlast
                raise
            remove_stored(folder, CHECKPOINT)
            raise ExplainedError(
                folder,
                f"this checkpoint cannot be written ({error.strerror}).",
                "make room there, and repeat the command. It resumes from the checkpoint before.",
            ) from error

        folders = self._folders()
        so_far = folders[: folders.index(folder) + 1]
        kept = list(filter(_is_whole, so_far))[-KEPT:]
        for older in so_far:
            if older not in kept:
                remove_stored(older, CHECKPOINT)

    def _folders(self) -> list[Location]:
        folders: list[Location] = [
            path for path in self.folder.glob("epoch-*") if re.fullmatch(CHECKPOINT_NAME, path.name)
        ]
        return sorted(folders, key=lambda folder: [int(n) for n in re.findall(r"\d+", folder.name)])


def _is_whole(folder: Location) -> bool:
    return (folder / STATE_FILE).exists()


class CheckpointTimer:
    """A checkpoint is due every so many minutes, and after any epoch if saving takes little of the time."""

    def __init__(self, minutes: float) -> None:
        self._interval_seconds = 60 * minutes
        self._due_at = monotonic() + 60 * min(minutes, MINUTES_TO_FIRST_CHECKPOINT)
        self._affordable_at = 0.0

    def is_due(self) -> bool:
        return monotonic() > self._due_at

    def is_due_after_epoch(self) -> bool:
        return self.is_due() or monotonic() > self._affordable_at

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = monotonic()
        yield
        self._affordable_at = started + (monotonic() - started) / SAVING_SHARE
        self._due_at = monotonic() + self._interval_seconds
