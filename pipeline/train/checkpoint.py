"""A training's state after an epoch or within one, as safetensors and JSON."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.saved.documents import WEIGHTS_FILE, Document, NewerFormatError
from scenelab.models.saved.tensor_files import load_tensors, save_tensors
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.ownership import remove_stored
from scenelab.pipeline.storage.stored_files import CHECKPOINT, CHECKPOINT_NAME
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch
from scenelab.pipeline.train.learner import Learner

log = logging.getLogger(__name__)

OPTIMIZER_FILE = "optimizer.safetensors"
STATE_FILE = "checkpoint.json"
KEPT = 2


class CheckpointState(Document):
    KIND = "checkpoint"
    history: list[Epoch]
    scaler: dict[str, Any]
    within: PartialEpoch | None = None
    """How far the next epoch had come."""


@dataclass(frozen=True)
class Checkpoint:
    """The rate, the order of the images and all random numbers follow from the position, so none is kept."""

    folder: Location
    state: CheckpointState
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Location) -> "Checkpoint":
        state = CheckpointState.parse((folder / STATE_FILE).read_bytes(), folder / STATE_FILE)
        weights, moments = (load_tensors(folder / name) for name in (WEIGHTS_FILE, OPTIMIZER_FILE))
        return cls(folder, state, weights, moments)

    def restore(self, learner: Learner) -> None:
        learner.network.load_state_dict(self.weights)
        parameters = dict(learner.network.named_parameters())
        order = {
            p: i for i, p in enumerate(p for group in learner.optimizer.param_groups for p in group["params"])
        }
        moments: dict[int, dict[str, Tensor]] = {}
        for path, value in self.moments.items():
            name, _, key = path.rpartition("/")
            parameter = parameters[name]
            if value.shape == parameter.shape:  # a fused optimiser needs the parameter's own memory layout
                value = parameter.detach().clone().copy_(value)
            moments.setdefault(order[parameter], {})[key] = value.clone()
        learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": moments})
        if self.state.scaler:
            learner.scaler.load_state_dict(self.state.scaler)


def save_checkpoint(
    learner: Learner, history: list[Epoch], folder: Location, within: PartialEpoch | None = None
) -> None:
    """The state is written last: a folder that has one is whole."""
    save_tensors(learner.network.state_dict(), folder / WEIGHTS_FILE)
    moments = {
        f"{name}/{key}": value
        for name, parameter in learner.network.named_parameters()
        for key, value in learner.optimizer.state.get(parameter, {}).items()
    }
    save_tensors(moments, folder / OPTIMIZER_FILE)
    state = CheckpointState(history=history, scaler=learner.scaler.state_dict(), within=within)
    state.write(folder / STATE_FILE)


def load_checkpoint(learner: Learner, folder: Location) -> list[Epoch]:
    """Returns the epochs that are done."""
    checkpoint = Checkpoint.read(folder)
    checkpoint.restore(learner)
    return checkpoint.state.history


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints. The folders themselves are the index, as Ray Train's is not written atomically."""

    folder: Location

    def newest(self) -> Checkpoint | None:
        """A damaged one is passed over for the one before it."""
        for folder in reversed(self._all()):
            try:
                if (folder / STATE_FILE).exists():
                    return Checkpoint.read(folder)
            except NewerFormatError:
                raise
            except (InputError, SafetensorError, FileNotFoundError):
                log.warning("The checkpoint %s is damaged, and is passed over", folder)
        return None

    def add(self, learner: Learner, history: list[Epoch], within: PartialEpoch | None = None) -> None:
        """Older ones are removed only once this one is whole."""
        new = self.folder / (f"epoch-{len(history):04}" + (f"-step-{within.steps:07}" if within else ""))
        try:
            save_checkpoint(learner, history, new, within)
        except OSError as error:
            if error.errno is None:  # a bucket's, which a restart may outlast
                raise
            remove_stored(new, CHECKPOINT)
            raise ExplainedError(
                new,
                f"this checkpoint cannot be written ({error.strerror}).",
                "make room there, and repeat the command. It resumes from the checkpoint before.",
            ) from error
        folders = self._all()
        earlier = folders[: folders.index(new) + 1]
        kept = [folder for folder in earlier if (folder / STATE_FILE).exists()][-KEPT:]
        for folder in earlier:
            if folder not in kept:
                remove_stored(folder, CHECKPOINT)

    def position(self) -> str | None:
        """The name of the newest whole one."""
        return next((folder.name for folder in reversed(self._all()) if (folder / STATE_FILE).exists()), None)

    def _all(self) -> list[Location]:
        folders: list[Location] = [
            path for path in self.folder.glob("epoch-*") if re.fullmatch(CHECKPOINT_NAME, path.name)
        ]
        return sorted(folders, key=lambda folder: [int(n) for n in re.findall(r"\d+", folder.name)])
