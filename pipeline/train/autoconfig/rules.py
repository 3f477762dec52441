"""Settles a recipe: a value, and the reason for it, for each key that it leaves `auto`.

A rule depends only on the recipe, the data and the machines' size, never on how busy they are.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from scenelab.models.images.labels import scaled_size
from scenelab.models.inference.tiling import vit_crop
from scenelab.models.recipe import LARGEST_SCALE
from scenelab.models.waiting import duration
from scenelab.pipeline.compute.placement import filled_gpus
from scenelab.pipeline.features.store import training_views
from scenelab.pipeline.recipe import Choice, Recipe, SettledRecipe, backbone_choices
from scenelab.pipeline.train.augmentation.augmenter import example_pixels
from scenelab.pipeline.train.autoconfig.measures import DataMeasures, ResourceBudget
from scenelab.pipeline.train.autoconfig.orientation import sided_pair
from scenelab.pipeline.train.loader import BLOCK_IMAGES

SCENE_PIXELS = 640 * 480
THINNEST_CLASS = 6  # pixels; the finest skip and the class scores have one cell for two to four
MAX_ENLARGEMENT = 1.5  # for a transformer, whose tokens are coarse; a CNN gains too little for the cost
SCALES = (1 / 16, 1 / 12, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1, 4 / 3, 1.5)
FINE_TOKEN = 12
MAX_FINE_TOKENS = 1600  # in a typical image, as attention costs their square

CROP_STEP = 32
SMALLEST_CROP = 64
USUAL_CROPS = 192, 384
HEAD_CROP = 128  # each stored cell has seen its whole image, so small crops lose no context
GUIDED_HEAD_CROP = 96  # a multiple of every size of token
HEAD_BATCH = 12
LARGE_DATA = 5000  # images
GPU_OVER_CPU_BATCH = 4
MIN_UPDATES = 1000

CROPS_PER_ROOT = 1000  # of the number of images
CROPS_PER_SCENE = 5  # a larger image counts as several
CRF_SHARE = 0.1  # of the epochs
MAX_VALIDATIONS = 5
VALIDATION_SHARE = 0.1  # of the time
TRAINING_OVER_FORWARD = 2.5

FLOPS_PER_CORE = 1e11  # in a second, for a backbone's forward pass on a CPU
STORING_OVER_BUDGET = 2

MAX_CROPS_PER_DECODE = 8
DECODED_PIXELS_PER_CROP = 1e6
MIN_DECODES = 4  # of each photo, or a training would end on a small part of the photos
WAITING_BYTES = 256 << 20  # for the crops that are made before their turn
EXAMPLE_BYTES_PER_PIXEL = 5

INHERITED = "the head has been trained with it"


@dataclass(frozen=True)
class _Facts:
    """What the rules go by, beside the recipe as it is settled so far."""

    auto: frozenset[str]
    data: DataMeasures
    budget: ResourceBudget
    trained: SettledRecipe | None


def settle(
    asked: Recipe,
    data: DataMeasures | None,
    budget: ResourceBudget = ResourceBudget(),  # noqa: B008
    *,
    classes: Sequence[str] = (),
    trained: SettledRecipe | None = None,
) -> tuple[SettledRecipe, dict[str, Choice]]:
    """Returns the recipe that a new run trains with, and what was chosen for it.

    `data` is needed only if a key is `auto`. `trained` is the recipe of a model whose head is taken over.
    """
    choices = backbone_choices(asked.model, asked.train, asked.auto)
    if asked.data.flip and (pair := sided_pair(classes)):
        choices["data.flip"] = Choice(value=False, reason=f"a mirror would exchange {pair[0]} and {pair[1]}")
    follows_scale = asked.train.freeze == "network" or "data.scale" in asked.auto
    if trained and trained.data.fineness and follows_scale and not asked.data.fineness:
        choices["data.fineness"] = Choice(value=trained.data.fineness, reason=INHERITED)
    recipe = asked.provisional().changed({key: choice.value for key, choice in choices.items()})
    if asked.auto:
        assert data is not None
        recipe, from_data = _apply_rules(recipe, _Facts(frozenset(asked.auto), data, budget, trained))
        choices |= from_data
    return recipe.changed({"train.batch_size": max(recipe.train.batch_size, budget.least_batch)}), choices


def _apply_rules(recipe: SettledRecipe, facts: _Facts) -> tuple[SettledRecipe, dict[str, Choice]]:
    choices = {}
    current = recipe.flat()
    for key, (auto_key, rule) in _RULES.items():
        is_open = auto_key in facts.auto and (key == auto_key or current[key] is None)
        if is_open and (choice := rule(recipe, facts)):
            choices[key] = choice
            recipe = recipe.changed({key: choice.value})
    return recipe, choices


def _turns(recipe: SettledRecipe, facts: _Facts) -> Choice | None:
    if facts.data.has_no_up:
        reason = "no class prefers a side of the picture or a direction, and neither does the light"
        return Choice(value=True, reason=reason)
    # On stored features only the guided decoder sees the turns, so the tokens still tell a class's direction.
    if facts.data.has_no_horizon and recipe.model.upsampling == "guided" and recipe.train.freeze == "encoder":
        reason = "no class keeps to the top or the bottom, and neither does the light"
        return Choice(value=True, reason=reason)
    return None


def _scale(recipe: SettledRecipe, facts: _Facts) -> Choice:
    if facts.trained and recipe.train.freeze == "network":
        return Choice(value=facts.trained.data.scale, reason="the frozen network was trained at it")
    if (recipe.model.backbone, recipe.model.upsampling) == ("vgg-conv5", "deconvolution"):
        return _papers_scale(facts)
    data = facts.data
    has_coarse_tokens = recipe.model.is_patch_transformer() and recipe.model.upsampling != "guided"
    largest = MAX_ENLARGEMENT if has_coarse_tokens else 1
    wanted = min(math.sqrt(SCENE_PIXELS / (data.height * data.width)), largest)
    scale = min(SCALES, key=lambda step: abs(math.log(step / wanted)))
    limit = ""
    if scale < 1 and data.thin and data.thin * scale < THINNEST_CLASS:
        scale = next(step for step in SCALES if step == 1 or data.thin * step >= THINNEST_CLASS)
        limit = f", and no smaller, as a class is only {data.thin:.0f} pixels wide"
    scale = round(scale * (recipe.data.fineness or 1), 4)
    height, width = scaled_size((data.height, data.width), scale)
    reason = f"the typical {data.width}×{data.height} image is seen at {width}×{height}{limit}"
    return Choice(value=scale, reason=reason)


def _papers_scale(facts: _Facts) -> Choice:
    """VGG's cells are 32 pixels wide, so a shrunken copy of a benchmark loses its thin classes."""
    if facts.trained:
        return Choice(value=facts.trained.data.scale, reason=INHERITED)
    data = facts.data
    if data.benchmark and (width := data.benchmark.width):
        reason = f"this has the counts of {data.benchmark.name}, whose images in the paper are {width} wide"
        return Choice(value=round(min(width / data.width, LARGEST_SCALE), 4), reason=reason)
    return Choice(value=1, reason="the paper takes images at their own size")


def _token(recipe: SettledRecipe, facts: _Facts) -> Choice:
    if facts.trained:
        return Choice(value=facts.trained.model.token, reason=INHERITED)
    usual = recipe.model.token
    if not recipe.model.is_patch_transformer() or recipe.model.upsampling != "guided":
        return Choice(value=usual, reason="only a transformer with the guided decoder has a choice")
    pixels = math.prod(_scaled_size(recipe, facts.data))
    token = FINE_TOKEN if pixels / FINE_TOKEN**2 <= MAX_FINE_TOKENS else usual
    return Choice(value=token, reason=f"the typical image then has {pixels / token**2:,.0f} tokens")


def _frozen_features(recipe: SettledRecipe, facts: _Facts) -> Choice:
    data, budget = facts.data, facts.budget
    if budget.footprint.feature_bytes_per_token is None:
        return Choice(value="computed", reason="this network has no frozen part whose output could be stored")
    areas = data.images * sum(view.scale**2 for view in training_views(recipe.data))
    areas += data.validation_images * recipe.data.scale**2
    pixels = areas * (data.mean_area or data.height * data.width)
    tokens = pixels / recipe.model.token**2

    size = tokens * budget.footprint.feature_bytes_per_token
    if size > budget.feature_bytes:
        reason = f"they would take {size / 1e9:.1f} GB, and {budget.feature_bytes / 1e9:.1f} are allowed"
        return Choice(value="computed", reason=reason, short_of_memory=True)

    length_keys = facts.auto & {"data.crop", "train.batch_size", "train.epochs"}
    computed, _ = _apply_rules(recipe, replace(facts, auto=length_keys))
    if computed.train.epochs * data.images * _example_pixels(computed, data) < pixels:
        return Choice(value="computed", reason="so short a training would not repay a pass over whole images")

    if recipe.train.max_minutes and not budget.on_gpus:
        seconds = tokens * budget.footprint.feature_flops_per_token / (FLOPS_PER_CORE * budget.cores)
        if seconds > STORING_OVER_BUDGET * 60 * recipe.train.max_minutes:
            reason = f"storing them should take {duration(seconds)}, too long for train.max_minutes"
            return Choice(value="computed", reason=reason)

    reason = f"the frozen backbone then runs only once, and they take {size / 1e9:.1f} GB"
    return Choice(value="stored", reason=reason)


def _crop(recipe: SettledRecipe, facts: _Facts) -> Choice:
    budget = facts.budget
    shorter = min(_scaled_size(recipe, facts.data))
    least, most = USUAL_CROPS
    side = min(max(CROP_STEP * round(shorter / 2 / CROP_STEP), least), most)
    reason = f"half of the shorter side, {shorter}, but from {least} to {most}"
    if _trains_head_on_stored_features(recipe):
        side = GUIDED_HEAD_CROP if recipe.model.upsampling == "guided" else HEAD_CROP
        reason = "small, as the stored features have seen the whole image"
    if side > shorter:
        side = CROP_STEP * math.ceil(shorter / CROP_STEP)
        reason = f"it covers the shorter side, {shorter}"
    frozen_crop = facts.trained.data.crop if facts.trained and recipe.train.freeze == "network" else None
    if frozen_crop and recipe.model.is_patch_transformer():
        fineness = recipe.data.fineness
        if vit_crop(frozen_crop, fineness) != vit_crop(side, fineness):
            return Choice(value=frozen_crop, reason="the frozen network's tiles follow from it")

    batch_size = max(1 if "train.batch_size" in facts.auto else recipe.train.batch_size, budget.least_batch)

    def fits(crop: int) -> bool:
        return budget.largest_share(batch_size, crop**2) <= budget.images_per_worker(crop**2)

    fitting = next(filter(fits, range(side, SMALLEST_CROP, -CROP_STEP)), SMALLEST_CROP)
    return _short_of_memory(fitting, budget) if fitting < side else Choice(value=side, reason=reason)


def _usual_batch_size(recipe: SettledRecipe, data: DataMeasures) -> tuple[int, str]:
    """Returns the size on CPUs with enough memory, and the reason for it."""
    if _trains_head_on_stored_features(recipe):
        size, reason = HEAD_BATCH, "the crops are small"
    elif data.images >= LARGE_DATA:
        size, reason = 8, f"{data.images:,} images give enough updates with larger batches"
    else:
        size, reason = 4, "small batches give more updates in the same time"
    return (data.images, "all the images") if data.images < size else (size, reason)


def _batch_size(recipe: SettledRecipe, facts: _Facts) -> Choice:
    data, budget = facts.data, facts.budget
    size, reason = _usual_batch_size(recipe, data)
    pixels = example_pixels(recipe.data, data.largest or (data.height, data.width))
    if budget.on_gpus:
        epochs = int(_epochs(recipe, facts).value) if "train.epochs" in facts.auto else recipe.train.epochs
        largest_batch = min(data.images, epochs * data.images // MIN_UPDATES)
        for gpus in range(max(budget.fewest_workers, budget.most_workers), 0, -1):
            per_gpu = min(GPU_OVER_CPU_BATCH * size, largest_batch // gpus)
            if not budget.spares_gpus or filled_gpus(per_gpu * gpus, pixels) >= gpus:
                break
        if per_gpu * gpus > size:
            size = per_gpu * gpus
            reason = f"{per_gpu} for each GPU, of {gpus}, leave at least {MIN_UPDATES:,} updates"

    fitting = budget.images_per_worker(pixels)
    if fitting < budget.largest_share(size, pixels):
        sizes = [each for each in range(1, size + 1) if budget.largest_share(each, pixels) <= max(1, fitting)]
        return _short_of_memory(sizes[-1], budget)
    return Choice(value=size, reason=reason)


def _epochs(recipe: SettledRecipe, facts: _Facts) -> Choice:
    data, effort = facts.data, recipe.train.effort
    area = math.prod(_scaled_size(recipe, data)) / (recipe.data.fineness or 1) ** 2  # which shows nothing new
    scenes = data.images * max(1, area / _example_pixels(recipe, data) / CROPS_PER_SCENE)
    epochs = max(1, round(effort * CROPS_PER_ROOT * math.sqrt(scenes) / data.images))
    reason = f"{epochs * data.images:,} crops, for {data.images:,} images and train.effort={effort:g}"
    return Choice(value=epochs, reason=reason)


def _crf_epochs(recipe: SettledRecipe, facts: _Facts) -> Choice:
    if recipe.model.crf == "none" or recipe.train.freeze == "network":
        return Choice(value=0, reason="no CRF follows a network that trains")
    epochs = max(1, round(CRF_SHARE * recipe.train.epochs))
    return Choice(value=epochs, reason="a tenth as many again, for the CRF on the finished network")


def _lr(recipe: SettledRecipe, facts: _Facts) -> Choice:
    train = recipe.train
    if train.freeze == "encoder":
        return Choice(value=train.head_lr, reason="train.head_lr, as only the head trains")
    if facts.trained and train.frozen_features == "stored":
        return Choice(value=train.lr / 2, reason="half the usual rate, as the head is trained already")
    return Choice(value=train.lr, reason="the usual rate")


def _validate_every(recipe: SettledRecipe, facts: _Facts) -> Choice:
    data, epochs = facts.data, recipe.train.epochs
    if not data.validation_images:
        return Choice(value=epochs, reason="no split is held out for validation")
    validation_cost = data.validation_images * math.prod(_scaled_size(recipe, data))
    epoch_cost = TRAINING_OVER_FORWARD * data.images * _example_pixels(recipe, data)
    every = math.ceil(max(epochs / MAX_VALIDATIONS, validation_cost / epoch_cost / VALIDATION_SHARE))
    reason = f"at most {MAX_VALIDATIONS} validations, in about a tenth of the time"
    return Choice(value=min(epochs, every), reason=reason)


def _lr_scale(recipe: SettledRecipe, facts: _Facts) -> Choice | None:
    usual, _ = _usual_batch_size(recipe, facts.data)
    growth = recipe.train.batch_size / usual
    if growth <= 1:
        return None
    reason = f"the root of {growth:.3g}, by which the batch has grown"
    return Choice(value=round(math.sqrt(growth), 2), reason=reason)


def _crops_per_decode(recipe: SettledRecipe, facts: _Facts) -> Choice | None:
    pixels = facts.data.height * facts.data.width
    example_bytes = EXAMPLE_BYTES_PER_PIXEL * _example_pixels(recipe, facts.data)
    crops = min(
        MAX_CROPS_PER_DECODE,
        1 + WAITING_BYTES // (max(BLOCK_IMAGES, recipe.train.batch_size) * example_bytes),
        int(pixels / DECODED_PIXELS_PER_CROP),
        recipe.train.epochs // MIN_DECODES,
    )
    if not recipe.data.crop or crops <= 1:
        return None
    return Choice(value=crops, reason=f"a photo of {pixels / 1e6:.0f} megapixels is slow to decode")


_RULES: dict[str, tuple[str, Callable[[SettledRecipe, _Facts], Choice | None]]] = {
    "data.turns": ("data.scale", _turns),
    "data.scale": ("data.scale", _scale),
    "model.token": ("model.token", _token),
    "train.frozen_features": ("train.frozen_features", _frozen_features),
    "data.crop": ("data.crop", _crop),
    "train.batch_size": ("train.batch_size", _batch_size),
    "train.epochs": ("train.epochs", _epochs),
    "train.crf_epochs": ("train.crf_epochs", _crf_epochs),
    "train.lr": ("train.lr", _lr),
    "train.validate_every": ("train.validate_every", _validate_every),
    "train.lr_scale": ("train.batch_size", _lr_scale),
    "data.crops_per_decode": ("train.epochs", _crops_per_decode),
}
"""For each key, the key that must be `auto` and the rule. Each rule builds on the choices before it.

A key that follows another key's `auto` is chosen only if the user has left it unset.
"""


def _trains_head_on_stored_features(recipe: SettledRecipe) -> bool:
    return recipe.train.frozen_features == "stored" and recipe.train.freeze != "none"


def _short_of_memory(value: int, budget: ResourceBudget) -> Choice:
    reason = f"a worker has only {budget.memory_bytes / 1e9:.1f} GB"
    return Choice(value=value, reason=reason, short_of_memory=True)


def _scaled_size(recipe: SettledRecipe, data: DataMeasures) -> tuple[int, int]:
    return scaled_size((data.height, data.width), recipe.data.scale)


def _example_pixels(recipe: SettledRecipe, data: DataMeasures) -> int:
    return example_pixels(recipe.data, (data.height, data.width))
