"""A run trains its network, and may then train its CRF alone.

Each phase is an ordinary training, with its own recipe and checkpoints.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.recipe import Choice, SettledRecipe
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.tracking.history import Epoch, is_finished
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.checkpoint import Checkpoint, Checkpoints

NETWORK_STAGE = "Training"
CRF_STAGE = "Training the CRF"
CRF_LEARNING_RATE = 0.02
NETWORK_TIME_SHARE = 0.85  # of `train.max_minutes`, where the CRF trains afterwards


@dataclass(frozen=True)
class Phase:
    stage: str
    recipe: SettledRecipe
    checkpoints: Checkpoints
    saved: Checkpoint | None
    """Its newest checkpoint when the run was started or resumed."""

    @classmethod
    def open(cls, stage: str, recipe: SettledRecipe, folder: Location) -> "Phase":
        return cls(stage, recipe, Checkpoints(folder), Checkpoints(folder).newest())

    @property
    def saved_epochs(self) -> list[Epoch]:
        return self.saved.state.history if self.saved else []

    def is_finished(self) -> bool:
        return is_finished(self.saved_epochs, self.recipe.train.epochs)

    def recipe_after(self, earlier: list[Epoch]) -> SettledRecipe:
        """Gives it the time that earlier epochs have left, and never less than its share."""
        minutes = self.recipe.train.max_minutes
        if not minutes or not earlier:
            return self.recipe
        spent = min(earlier[-1].elapsed_seconds / 60, NETWORK_TIME_SHARE * minutes)
        return _with_training(self.recipe, max_minutes=minutes - spent)

    def part_of(self, network: LabelingNetwork) -> LabelingNetwork:
        """Returns a copy of the network, without a CRF that trains later."""
        part = deepcopy(network)
        if self.recipe.model.crf == "none":
            part.drop_crf()
        return part


def open_phases(recipe: SettledRecipe, folder: RunFolder) -> list[Phase]:
    """Returns a run's phases, with what they have saved so far."""
    config = recipe.train
    if not config.crf_epochs or recipe.model.crf == "none" or config.freeze == "network":
        return [Phase.open(NETWORK_STAGE, recipe, folder.checkpoints)]

    network_minutes = config.max_minutes and NETWORK_TIME_SHARE * config.max_minutes
    network_recipe = recipe.changed({"model.crf": "none", "train.max_minutes": network_minutes})
    crf_recipe = _with_training(
        recipe,
        epochs=config.crf_epochs,
        validate_every=config.crf_epochs,
        freeze="network",
        optimizer="adamw",
        lr=CRF_LEARNING_RATE,
        lr_scale=None,
        weight_decay=0,
        schedule="linear",
        # A fine-tuned backbone's features are not those that were stored.
        frozen_features="computed" if config.freeze == "none" else config.frozen_features,
    )
    network = Phase.open(NETWORK_STAGE, network_recipe, folder.checkpoints)
    crf = Phase.open(CRF_STAGE, crf_recipe, folder.crf_checkpoints)
    # The CRF's checkpoints hold the trained network too, whose own may have been deleted.
    return [crf] if crf.saved and not network.saved else [network, crf]


def _with_training(recipe: SettledRecipe, **values: Any) -> SettledRecipe:
    """Skips the recipe's checks, as the CRF's phase freezes a network that came from no `train.init_from`."""
    return recipe.model_copy(update={"train": recipe.train.model_copy(update=values)})


def joined_history(earlier: list[Epoch], later: list[Epoch]) -> list[Epoch]:
    """Joins two phases' epochs, so that the numbers and the clock go on."""
    seconds = earlier[-1].elapsed_seconds if earlier else 0
    return earlier + [
        epoch.model_copy(
            update={"number": len(earlier) + epoch.number, "elapsed_seconds": seconds + epoch.elapsed_seconds}
        )
        for epoch in later
    ]


def crf_rejection(network_epochs: list[Epoch], crf_epochs: list[Epoch]) -> Choice | None:
    """Chooses no CRF if the validation data scored lower after its phase than before."""
    before = network_epochs[-1].validation.get("mean_iou") if network_epochs else None
    after = crf_epochs[-1].validation.get("mean_iou")
    if before is None or after is None or after >= before:
        return None
    return Choice(
        value="none", reason=f"the CRF lowered the validation's mean IoU from {before:.2%} to {after:.2%}"
    )
