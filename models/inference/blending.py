"""Labels a picture of any size window by window, with the probabilities blended where windows overlap."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import LabelMap
from scenelab.models.inference.predictor import best_classes, mean_scores, tile_limit
from scenelab.models.inference.tiling import ALIGNMENT, MARGIN, Window, familiar_crop
from scenelab.models.model import Model
from scenelab.models.nn.network import overflow_advice

LARGEST_SIDE = 1024  # of a window, as it is read and as the network sees it


@torch.inference_mode()
def blended_labels(
    model: Model,
    read: Callable[[Window], np.ndarray],
    size: tuple[int, int],
    scale: float,
    side: int | None = None,
) -> Iterator[tuple[Window, LabelMap, np.ndarray]]:
    """Parts that cover the picture once, each with its labels and their probabilities.

    `read` gives a window's pixels. Beyond one window, only the overlap with the next row of them is held.
    """
    network = model.network
    fitting = math.isqrt(tile_limit(network, scale, model.views, familiar_crop(model.card.recipe["data"])))
    side = max(2 * ALIGNMENT, side or min(fitting, int(LARGEST_SIDE / max(1, scale))))
    step = (side - min(round(MARGIN / scale), side // 4)) // ALIGNMENT * ALIGNMENT
    overlap = min(side - step, step)
    rows, columns = (_spans(length, step, overlap) for length in size)
    above = torch.zeros(network.classes, overlap, size[1], dtype=torch.float16)
    for seen_rows, own_rows, row_weights in rows:
        before = None
        for seen_columns, own_columns, column_weights in columns:
            scores, _ = mean_scores(network, read((seen_rows, seen_columns)), scale, 1, model.views, None)
            total = scores[:, -len(row_weights) :, -len(column_weights) :].softmax(0).cpu()
            if not total.isfinite().all():
                raise NotFiniteError(
                    "a window", "the class scores are not finite.", overflow_advice(network.config)
                )
            total *= row_weights[:, None] * column_weights
            if before is not None:
                total[:, :, :overlap] += before
            total, before = total.tensor_split([own_columns.stop - own_columns.start], 2)
            if own_rows.start:
                total[:, :overlap] += above[:, :, own_columns]
            total, below = total.tensor_split([own_rows.stop - own_rows.start], 1)
            above[:, : below.shape[1], own_columns] = below
            probability, labels = best_classes(total)
            yield (own_rows, own_columns), labels.numpy().astype(np.int16), probability.clamp(max=1).numpy()


def _spans(length: int, step: int, overlap: int) -> list[tuple[slice, slice, torch.Tensor]]:
    """What each window sees, what it finishes, and its weights from there on, which sum to 1 with the next's.

    The last one also sees what lies before it, so that it is no sliver.
    """
    starts, spans = range(0, max(1, length - overlap), step), []
    rising = (torch.arange(overlap) + 0.5) / overlap
    for start in starts:
        stop = min(length, start + step + overlap)
        weights = torch.ones(stop - start)
        if start:
            weights[:overlap] = rising
        if start != starts[-1]:
            weights[-overlap:] = 1 - rising
        first = max(0, stop - step - overlap) // ALIGNMENT * ALIGNMENT
        spans.append(
            (slice(first, stop), slice(start, length if start == starts[-1] else start + step), weights)
        )
    return spans
