import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from untrained import make_model, make_photo

from scenelab.models import Views
from scenelab.models.errors import InputError


def test_with_flips_a_mirrored_photo_gets_the_mirrored_labels():
    model, photo = make_model(), make_photo(45, 70)
    assert not np.array_equal(model.predict(ImageOps.mirror(photo))[:, ::-1], model.predict(photo))
    model.views = Views(flip=True)
    assert np.array_equal(model.predict(ImageOps.mirror(photo))[:, ::-1], model.predict(photo))


@torch.inference_mode()
def test_the_scales_probabilities_are_averaged_and_the_crf_follows_them():
    model, photo, each = make_model(scale=0.5, crf="discrete"), make_photo(64, 96), []
    for zoom in (1, 3):
        seen = np.array(photo.resize((48 * zoom, 32 * zoom), Image.Resampling.BILINEAR))
        scores = model.network(torch.tensor(seen).permute(2, 0, 1)[None], zoom)
        each.append(F.interpolate(scores, (64, 96), mode="bilinear")[0].softmax(0))
    model.views = Views(scales=[3, 1])
    found, expected = model.label(photo, with_confidence=True), torch.stack(each).mean(0).max(0)
    assert np.allclose(found.confidence, expected.values, atol=1e-5)
    assert (found.labels == expected.indices.numpy()).mean() > 0.999


def test_the_same_views_have_one_name():
    assert Views(True, [1.5, 1, 1.0]).ending() == "-flip-x1-x1.5"
    assert Views(scales=[1]).ending() == ""


@pytest.mark.parametrize("scale", [0, -1, 75, float("nan")])
def test_a_scale_out_of_range_is_refused(scale):
    with pytest.raises(InputError, match=r"between 0\.25 and 4"):
        Views(scales=[1, scale])
