"""What has been removed from recipes, and how the runs and cards that still hold it are read.

Stored recipes forbid unknown keys, so a key that is removed needs an entry here.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from scenelab.models.errors import InputError


class RemovedKey(NamedTuple):
    default: object
    """Recipes that `scenelab recipe` printed hold this value, which had no effect."""
    fix: str


REMOVED_KEYS = {
    "train.head_epochs": RemovedKey(
        0,
        "leave it out. For two phases, train one run with train.freeze=encoder, and a second with "
        "train.init_from=FIRST_RUN and train.freeze=none.",
    ),
    "data.fineness": RemovedKey(
        None, "leave it out. For finer tokens, lower model.token or raise data.scale."
    ),
}


def without_removed_keys(values: Mapping[str, Any], origin: object) -> dict[str, Any]:
    """Returns the dotted keys that a user gave, or raises with the upgrade step if one has been removed."""
    for key, removed in REMOVED_KEYS.items():
        if values.get(key, removed.default) != removed.default:
            raise InputError(origin, f"the key {key} was removed in scenelab 0.2.", removed.fix)
    return {key: value for key, value in values.items() if key not in REMOVED_KEYS}


def migrated_card(content: Any) -> Any:
    """Returns a card's JSON in today's form. The epochs of the head alone join those of the whole network."""
    if _has_head_epochs(content):
        content = deepcopy(content)
        train = content["recipe"]["train"]
        train["epochs"] += train.pop("head_epochs")
    return content


def migrated_run(content: Any) -> Any:
    """Returns a run record's JSON in today's form, without the phase in which the head trained alone."""
    if _has_head_epochs(content):
        content = deepcopy(content)
        train = content["recipe"]["train"]
        had_head_phase = train.pop("head_epochs")
        if had_head_phase and train.get("freeze") == "auto":  # which then meant fine-tuning
            train["freeze"] = "none"
        if content.get("choices"):
            content["choices"].pop("train.head_epochs", None)
    return content


def _has_head_epochs(content: Any) -> bool:
    match content:
        case {"recipe": {"train": {"head_epochs": _}}}:
            return True
    return False
