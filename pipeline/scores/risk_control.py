"""Chooses a threshold by conformal risk control, with the images of a group counting as one example.

A group's loss is the share of its images that get the wrong verdict. With n groups, the threshold keeps
(their summed loss + 1) / (n + 1) within the goal's rate. The expected loss of a further group, exchangeable
with these, is then within that rate too. The expectation is also over the draw of the n groups.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from scenelab.models.errors import InputError
from scenelab.models.inference.verdicts import Goal

MARGIN = 0.01  # in log-odds, on the safe side, so that another engine's rounding changes no example's verdict
LARGEST_LOG_ODDS = 12  # beyond which float32 cannot hold that margin near 1
ROUNDING = 1e-9


class TooFewExamplesError(InputError):
    """No threshold can keep a goal's promise."""


def fewest_groups(rate: float) -> int:
    return math.ceil(1 / rate - 1 - ROUNDING)


class Examples(NamedTuple):
    """Held-out images. Each array has an entry for each."""

    has_object: np.ndarray
    groups: np.ndarray

    def at_risk(self, goal: Goal) -> np.ndarray:
        """Returns whether each image could be the kind of error that the goal limits."""
        return self.has_object if goal.error == "misses" else ~self.has_object

    def require(self, goal: Goal, origin: str) -> int:
        """Returns the groups on which the goal's promise would rest, or raises with how many it takes."""
        count, needed = len(np.unique(self.groups[self.at_risk(goal)])), fewest_groups(goal.rate)
        if count >= needed:
            return count
        kind = "with an object" if goal.error == "misses" else "without an object"
        possible = f", or allow {math.ceil(1000 / (count + 1)) / 10:g}%" if count else ""
        raise TooFewExamplesError(
            origin,
            f"to promise {goal} takes {needed:,} unseen images {kind}, and it has {count:,}. "
            "A group, or a set of near duplicates, counts as one.",
            f"add {needed - count:,} more{possible}.",
        )

    def threshold(self, goal: Goal, scores: np.ndarray) -> float:
        """Returns the threshold that keeps the goal with the fewest errors of the other kind.

        Any threshold on the safe side of the goal's limit keeps the promise too. So it moves that way, to the
        middle of the last gap before another such error. It takes the examples that `require` asks for.
        """
        limit = float(self._limits(goal, scores, np.ones(len(scores))))
        sign = 1 if goal.error == "misses" else -1  # so that lower is safer
        odds = sign * scipy.special.logit(scores).clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        chosen = min(sign * scipy.special.logit(limit), LARGEST_LOG_ODDS) - MARGIN
        at_risk = self.at_risk(goal)
        if len(others := odds[~at_risk & (odds < chosen)]):
            nearest = odds[at_risk & (odds > others.max())].min()
            chosen = min(chosen, (others.max() + nearest) / 2)
        threshold = float(scipy.special.expit(sign * chosen))
        return threshold if sign > 0 else max(threshold, float(np.nextafter(np.float32(limit), 2)))

    def other_error(self, goal: Goal, scores: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Returns the rate of the error that the goal leaves free, at the threshold that it chooses here.

        `repeats` is [..., images], and says how often each image counts.
        """
        limits = self._limits(goal, scores, repeats)[..., None]
        is_wrong = scores >= limits if goal.error == "misses" else scores <= limits
        others = repeats * ~self.at_risk(goal)
        return (others * is_wrong).sum(-1) / others.sum(-1).clip(min=1)

    def _limits(self, goal: Goal, scores: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Returns the last score that must get the right verdict. With too few groups, all of them must."""
        at_risk = np.flatnonzero(self.at_risk(goal))
        order = at_risk[np.argsort(scores[at_risk] if goal.error == "misses" else -scores[at_risk])]
        _, places, sizes = np.unique(self.groups[order], return_inverse=True, return_counts=True)
        summed = (repeats[..., order] / sizes[places]).cumsum(-1)
        allowed = np.maximum(goal.rate * (summed[..., -1:] + 1) - 1, 0)
        lost = (summed <= allowed + ROUNDING).sum(-1)
        return scores[order][lost.clip(max=len(order) - 1)]
