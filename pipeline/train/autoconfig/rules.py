"""Auto-configuration: a value, and the reason for it, for each key that a recipe leaves `auto`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from scenelab.models.images.labels import scaled_size
from scenelab.models.nn.config import ModelConfig
from scenelab.models.waiting import duration
from scenelab.pipeline.features.cache import training_views
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.train.augmentation.batches import BLOCK
from scenelab.pipeline.train.autoconfig.measures import DataMeasures, Footprint
from scenelab.pipeline.train.phases import HEAD_BATCH, HEAD_CROP

SCENE_PIXELS = 640 * 480
THINNEST = 6  # pixels; the finest skip and the class scores have one cell for two to four
MOST_ENLARGEMENT = 1.5  # for a transformer, whose tokens are coarse; a CNN gains too little for the cost
FINE_TOKEN, MOST_FINE_TOKENS = 12, 1600  # in a typical image, as attention costs their square
SCALES = (1 / 16, 1 / 12, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1, 4 / 3, 1.5)
CROP_STEP, SMALLEST_CROP, CROPS = 32, 64, (192, 384)
CRF_SHARE = 0.1  # of the epochs
GUIDED_CROP = 96  # a multiple of every size of token
CROPS_PER_ROOT = 1000  # of the number of images
CROPS_PER_SCENE = 5  # a larger image counts as several
FINE_TUNING_SHARE = 0.3  # of the crops, where the head has been trained before
HEAD_EPOCHS_PER_EPOCH = 4
STORING_OVER_BUDGET = 2
LARGE_DATA = 5000  # images
GPU_OVER_CPU_BATCH, LEAST_UPDATES = 4, 1000
MOST_CROPS_PER_DECODE, DECODED_PIXELS_PER_CROP = 8, 1e6
WAITING_BYTES, EXAMPLE_BYTES_PER_PIXEL = 256 << 20, 5  # for the crops that are made before their turn
LEAST_DECODES = 4  # of each photo, or a training would end on a small part of the photos
MOST_VALIDATIONS, VALIDATION_SHARE = 5, 0.1
TRAINING_OVER_FORWARD = 2.5


@dataclass(frozen=True)
class Room:
    """What the workers have, and what the network needs."""

    bytes: float
    """For each worker."""
    workers: int
    """The fewest that may train."""
    footprint: Footprint
    most_workers: int = 1
    """A batch holds an image for each of these, even while fewer train."""
    feature_bytes: float = math.inf
    """What stored features may take."""
    storing_seconds: Callable[[Recipe], float] = lambda recipe: 0
    """How long the features that a settled recipe still lacks would take."""
    has_trained_head: bool = False
    """From `train.init_from`."""
    on_gpus: bool = False

    def images(self, pixels: float) -> float:
        """How many of this size each worker can train on at once."""
        return (self.bytes - self.footprint.fixed_bytes) / (self.footprint.bytes_per_pixel * pixels)


def choose(
    recipe: Recipe, data: DataMeasures, room: Room, trained_scale: float | None = None
) -> dict[str, Choice]:
    """Each choice builds on those before it. `trained_scale` is that of a network that will stay frozen."""
    rules = {
        "data.scale": lambda: (
            Choice(value=trained_scale, reason="the frozen network was trained at it")
            if trained_scale
            else _scale(recipe, data)
        ),
        "model.token": lambda: _token(recipe, data),
        "train.frozen_features": lambda: _frozen_features(recipe, data, room),
        "data.crop": lambda: _crop(recipe, data, room),
        "train.batch_size": lambda: _batch_size(recipe, data, room),
        "train.epochs": lambda: _epochs(recipe, data),
        "train.head_epochs": lambda: _head_epochs(recipe, room),
        "train.crf_epochs": lambda: _crf_epochs(recipe),
        "train.lr": lambda: _lr(recipe, room),
        "train.validate_every": lambda: _validate_every(recipe, data),
    }
    choices = {key: choice for key, choice in recipe.backbone_choices().items() if key in recipe.open_keys()}
    # Settled first, or an `auto` train.freeze would change once train.head_epochs is chosen to be 0.
    recipe = recipe.changed({key: choice.value for key, choice in choices.items()})
    if "data.scale" in recipe.open_keys() and recipe.data.turns is None and (turns := _turns(recipe, data)):
        choices["data.turns"] = turns
        recipe = recipe.changed({"data.turns": True})
    for key, rule in rules.items():
        if key in recipe.open_keys():
            choices[key] = rule()
            recipe = recipe.changed({key: choices[key].value})
    return choices | _consequences(recipe, data, set(choices))


def inherited_choices(recipe: Recipe, trained: Recipe) -> dict[str, Choice]:
    """Keeps the tokens of a head that the run takes over, which was trained with the recipe `trained`."""
    reason, found = "the head has been trained with it", {}
    follows = recipe.train.freeze == "network" or "data.scale" in recipe.open_keys()
    if trained.data.fineness and follows and recipe.data.fineness is None:
        found["data.fineness"] = Choice(value=trained.data.fineness, reason=reason)
    if "model.token" in recipe.open_keys():
        found["model.token"] = Choice(value=trained.model.token, reason=reason)
    return found


def _consequences(recipe: Recipe, data: DataMeasures, chosen: set[str]) -> dict[str, Choice]:
    """For the keys that a recipe has left unset, and that follow from what was chosen."""
    found, usual = {}, int(_usual_batch(recipe, data).value)
    has_grown = "train.batch_size" in chosen and recipe.train.batch_size > usual
    if has_grown and recipe.train.lr_scale is None:
        growth = recipe.train.batch_size / usual
        found["train.lr_scale"] = Choice(
            value=round(math.sqrt(growth), 2),
            reason=f"the root of {growth:.3g}, by which the batch has grown",
        )
    pixels = data.height * data.width
    block = max(BLOCK, recipe.train.batch_size) * EXAMPLE_BYTES_PER_PIXEL * _pixels(recipe, data)
    crops = min(
        MOST_CROPS_PER_DECODE,
        1 + WAITING_BYTES // block,
        int(pixels / DECODED_PIXELS_PER_CROP),
        recipe.train.epochs // LEAST_DECODES,
    )
    if "train.epochs" in chosen and recipe.data.crops_per_decode is None and recipe.data.crop and crops > 1:
        found["data.crops_per_decode"] = Choice(
            value=crops, reason=f"a photo of {pixels / 1e6:.0f} megapixels is slow to decode"
        )
    return found


def _turns(recipe: Recipe, data: DataMeasures) -> Choice | None:
    if data.has_no_up:
        reason = "no class prefers a side of the picture or a direction, and neither does the light"
        return Choice(value=True, reason=reason)
    # On stored features only the guided decoder sees the turns, so the tokens still tell a class's direction.
    if data.has_no_horizon and (recipe.model.upsampling, recipe.train.freeze) == ("guided", "encoder"):
        return Choice(
            value=True, reason="no class keeps to the top or the bottom, and neither does the light"
        )
    return None


def _scale(recipe: Recipe, data: DataMeasures) -> Choice:
    has_coarse_tokens = recipe.model.runs_on_own_patches() and recipe.model.upsampling != "guided"
    wanted = min(
        math.sqrt(SCENE_PIXELS / (data.height * data.width)), MOST_ENLARGEMENT if has_coarse_tokens else 1
    )
    scale, why = min(SCALES, key=lambda step: abs(math.log(step / wanted))), ""
    if scale < 1 and data.thin and data.thin * scale < THINNEST:
        scale = next(step for step in SCALES if step == 1 or data.thin * step >= THINNEST)
        why = f", and no smaller, as a class is only {data.thin:.0f} pixels wide"
    scale = round(scale * (recipe.data.fineness or 1), 4)
    height, width = scaled_size((data.height, data.width), scale)
    return Choice(
        value=scale, reason=f"the typical {data.width}×{data.height} image is seen at {width}×{height}{why}"
    )


def _token(recipe: Recipe, data: DataMeasures) -> Choice:
    usual = recipe.model.token
    if not recipe.model.runs_on_own_patches() or recipe.model.upsampling != "guided":
        return Choice(value=usual, reason="only a transformer with the guided decoder has a choice")
    pixels = math.prod(_seen(recipe, data))
    token = FINE_TOKEN if pixels / FINE_TOKEN**2 <= MOST_FINE_TOKENS else usual
    return Choice(value=token, reason=f"the typical image then has {pixels / token**2:,.0f} tokens")


def _frozen_features(recipe: Recipe, data: DataMeasures, room: Room) -> Choice:
    if room.footprint.feature_bytes_per_pixel is None:
        return Choice(value="computed", reason="this network has no frozen part whose output could be stored")
    scales = [view.scale for view in training_views(recipe.data)] * data.images + [
        recipe.data.scale
    ] * data.validation_images
    embedded = (data.mean_area or data.height * data.width) * sum(scale**2 for scale in scales)
    size = embedded * room.footprint.feature_bytes_per_pixel * (ModelConfig().token / recipe.model.token) ** 2
    if size > room.feature_bytes:
        reason = f"they would take {size / 1e9:.1f} GB, and {room.feature_bytes / 1e9:.1f} are allowed"
        return Choice(value="computed", reason=reason, short_of_memory=True)
    plain, stored = (
        _settled(recipe.changed({"train.frozen_features": way}), data, room) for way in ("computed", "stored")
    )
    if plain.train.epochs * data.images * _pixels(plain, data) < embedded:
        return Choice(value="computed", reason="so short a training would not repay a pass over whole images")
    if (minutes := recipe.train.max_minutes) and (
        seconds := room.storing_seconds(stored)
    ) > STORING_OVER_BUDGET * 60 * minutes:
        return Choice(
            value="computed",
            reason=f"storing them would take {duration(seconds)}, too long for train.max_minutes",
        )
    return Choice(
        value="stored", reason=f"the frozen backbone then runs only once, and they take {size / 1e9:.1f} GB"
    )


def _settled(recipe: Recipe, data: DataMeasures, room: Room) -> Recipe:
    return recipe.changed({key: choice.value for key, choice in choose(recipe, data, room).items()})


def _trains_a_head_alone(recipe: Recipe) -> bool:
    return recipe.train.frozen_features == "stored" and recipe.train.freeze != "none"


def _crop(recipe: Recipe, data: DataMeasures, room: Room) -> Choice:
    shorter = min(_seen(recipe, data))
    side = min(max(CROP_STEP * round(shorter / 2 / CROP_STEP), CROPS[0]), CROPS[1])
    reason = f"half of the shorter side, {shorter}, but from {CROPS[0]} to {CROPS[1]}"
    if _trains_a_head_alone(recipe):
        side = GUIDED_CROP if recipe.model.upsampling == "guided" else HEAD_CROP
        reason = "small, as the stored features have seen the whole image"
    if side > shorter:
        side, reason = CROP_STEP * math.ceil(shorter / CROP_STEP), f"it covers the shorter side, {shorter}"
    batch = 1 if "train.batch_size" in recipe.open_keys() else recipe.train.batch_size
    share = math.ceil(max(batch, room.most_workers) / room.workers)
    fitting = next(
        (s for s in range(side, SMALLEST_CROP, -CROP_STEP) if room.images(s**2) >= share), SMALLEST_CROP
    )
    return _limited(fitting, room) if fitting < side else Choice(value=side, reason=reason)


def _usual_batch(recipe: Recipe, data: DataMeasures) -> Choice:
    size, reason = 4, "small batches give more updates in the same time"
    if data.images >= LARGE_DATA:
        size, reason = 8, f"{data.images:,} images give enough updates with larger batches"
    if _trains_a_head_alone(recipe):
        size, reason = HEAD_BATCH, "the crops are small"
    if data.images < size:
        size, reason = data.images, "all the images"
    return Choice(value=size, reason=reason)


def _batch_size(recipe: Recipe, data: DataMeasures, room: Room) -> Choice:
    usual = _usual_batch(recipe, data)
    size, reason = int(usual.value), usual.reason
    if room.on_gpus:
        epochs = (
            int(_epochs(recipe, data).value) if "train.epochs" in recipe.open_keys() else recipe.train.epochs
        )
        gpus, most = (
            max(room.workers, room.most_workers),
            min(data.images, epochs * data.images // LEAST_UPDATES),
        )
        if (each := min(GPU_OVER_CPU_BATCH * size, most // gpus)) * gpus > size:
            size, reason = (
                each * gpus,
                f"{each} for each GPU, of {gpus}, leave at least {LEAST_UPDATES:,} updates",
            )
    largest = replace(data, height=data.largest[0], width=data.largest[1]) if data.largest else data
    if (fitting := room.images(_pixels(recipe, largest))) < math.ceil(size / room.workers):
        return _limited(min(size, max(1, int(fitting)) * room.workers), room)
    return Choice(value=size, reason=reason)


def _limited(value: int, room: Room) -> Choice:
    return Choice(value=value, reason=f"a worker has only {room.bytes / 1e9:.1f} GB", short_of_memory=True)


def _epochs(recipe: Recipe, data: DataMeasures) -> Choice:
    area = math.prod(_seen(recipe, data)) / (recipe.data.fineness or 1) ** 2  # finer tokens show nothing new
    scenes = data.images * max(1, area / _pixels(recipe, data) / CROPS_PER_SCENE)
    effort = recipe.train.effort * (FINE_TUNING_SHARE if _only_fine_tunes(recipe) else 1)
    epochs = max(1, round(effort * CROPS_PER_ROOT * math.sqrt(scenes) / data.images))
    reason = (
        f"{epochs * data.images:,} crops, for {data.images:,} images and train.effort={recipe.train.effort:g}"
    )
    return Choice(value=epochs, reason=reason)


def _only_fine_tunes(recipe: Recipe) -> bool:
    """Whether the head is trained by the time that `train.epochs` begin."""
    if "train.head_epochs" not in recipe.open_keys():
        return recipe.train.head_epochs > 0
    return (recipe.train.frozen_features, recipe.train.freeze) == ("stored", "none")


def _head_epochs(recipe: Recipe, room: Room) -> Choice:
    if room.has_trained_head:
        return Choice(value=0, reason=f"the head of {recipe.train.init_from} is trained already")
    if not _only_fine_tunes(recipe):
        return Choice(value=0, reason="no backbone is fine-tuned on stored features")
    return Choice(
        value=HEAD_EPOCHS_PER_EPOCH * recipe.train.epochs,
        reason="the head trains alone first, which is several times cheaper",
    )


def _crf_epochs(recipe: Recipe) -> Choice:
    if recipe.model.crf == "none" or recipe.train.freeze == "network":
        return Choice(value=0, reason="no CRF follows a network that trains")
    epochs = max(1, round(CRF_SHARE * recipe.train.epochs))
    return Choice(value=epochs, reason="a tenth as many again, for the CRF on the finished network")


def _lr(recipe: Recipe, room: Room) -> Choice:
    if recipe.train.freeze == "encoder":
        return Choice(value=recipe.train.head_lr, reason="train.head_lr, as only the head trains")
    if recipe.train.head_epochs or (room.has_trained_head and recipe.train.frozen_features == "stored"):
        return Choice(value=recipe.train.lr / 2, reason="half the usual rate, as the head is trained by then")
    return Choice(value=recipe.train.lr, reason="the usual rate")


def _validate_every(recipe: Recipe, data: DataMeasures) -> Choice:
    epochs = recipe.train.epochs
    if not data.validation_images:
        return Choice(value=epochs, reason="no split is held out for validation")
    cost = data.validation_images * math.prod(_seen(recipe, data))
    epoch = TRAINING_OVER_FORWARD * data.images * _pixels(recipe, data)
    every = min(epochs, math.ceil(max(epochs / MOST_VALIDATIONS, cost / epoch / VALIDATION_SHARE)))
    return Choice(value=every, reason=f"at most {MOST_VALIDATIONS} validations, in about a tenth of the time")


def _seen(recipe: Recipe, data: DataMeasures) -> tuple[int, int]:
    return scaled_size((data.height, data.width), recipe.data.scale)


def _pixels(recipe: Recipe, data: DataMeasures) -> int:
    """Of one training example."""
    if recipe.data.crop:
        return math.prod(min(side, recipe.data.crop) for side in _seen(recipe, data))
    return math.prod(_seen(recipe, data))
