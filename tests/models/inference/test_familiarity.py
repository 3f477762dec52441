import numpy as np
import pytest
from PIL import ImageEnhance, ImageFilter
from untrained import make_photo

from scenelab.models.inference.familiarity import TrainingPhotos, exposure_and_focus

FEATURES = np.random.default_rng(0).normal(size=(41, 16))
PHOTOS = [make_photo(64, 80, seed) for seed in range(41)]
KNOWN = TrainingPhotos.of(FEATURES[1:], [exposure_and_focus(np.asarray(photo)) for photo in PHOTOS[1:]])


@pytest.mark.parametrize(
    ("photo", "shift", "reason"),
    [
        (PHOTOS[0], 0, ""),
        (PHOTOS[0], 3, "another kind of scene"),
        (ImageEnhance.Brightness(PHOTOS[0]).enhance(0.5), 0, "darker"),
        (PHOTOS[0].filter(ImageFilter.GaussianBlur(2)), 0, "blurrier"),
    ],
)
def test_a_photo_is_flagged_with_what_sets_it_apart(photo, shift, reason):
    stored = TrainingPhotos.model_validate_json(KNOWN.model_dump_json())
    distance = stored.distance(FEATURES[0] + shift, exposure_and_focus(np.asarray(photo)))
    assert (distance.reason, distance.value > 1) == (reason, bool(reason))


def test_equal_training_photos_and_a_single_black_pixel_give_finite_distances():
    measures = exposure_and_focus(np.zeros((1, 1, 3), np.uint8))
    assert TrainingPhotos.of([np.zeros(3)] * 4, [measures] * 4).distance(np.zeros(3), measures) == (0, "")
