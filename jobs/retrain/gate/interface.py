"""What a model's callers rely on: the meaning of each class index."""

from collections.abc import Collection

from scenelab.jobs.retrain.gate.common_classes import CommonClasses, listed
from scenelab.models.images.labels import VOID


def class_changes(classes: CommonClasses, learned: Collection[str]) -> list[str]:
    """The `learned` old classes whose index would mean something else, in words.

    A new name, or a new class after the others, changes no index.
    """
    changes, moved = [], []
    if lost := [name for name in classes.members(VOID)[0] if name in learned]:
        changes.append(f"the data lacks {listed(lost)}")
    for old, new in map(classes.members, range(len(classes))):
        if not any(name in learned for name in old):
            continue
        if len(old) > 1 or len(new) > 1:
            changes.append(f"{listed(old)} became {listed(new)}")
        elif classes.old.index(old[0]) != classes.new.index(new[0]):
            moved += old
    if moved:
        changes.append(f"the index of {listed(moved)} has changed")
    return changes
