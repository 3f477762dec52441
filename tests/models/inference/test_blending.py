import numpy as np
import pytest
import torch
from untrained import make_model, make_photo

from scenelab.models.inference import blending


def assembled(model, image, side):
    labels, probability, visits = (np.zeros(image.shape[:2]) for _ in range(3))
    for part, own, chance in blending.blended_labels(model, image.__getitem__, image.shape[:2], 1, side):
        labels[part], probability[part] = own, chance
        visits[part] += 1
    assert (visits == 1).all()
    return labels, probability


@pytest.mark.parametrize("size", [(20, 30), (128, 129), (97, 300), (333, 225)])
def test_the_windows_weights_sum_to_one_at_every_pixel(monkeypatch, size):
    def pixel_scores(network, image, *rest):
        return torch.tensor(image).permute(2, 0, 1) / 50, None

    monkeypatch.setattr(blending, "mean_scores", pixel_scores)
    image = np.array(make_photo(*size))
    expected = pixel_scores(None, image)[0].softmax(0).max(0).values
    assert assembled(make_model(), image, 128)[1] == pytest.approx(expected.numpy(), abs=1e-3)


def test_windows_give_nearly_the_labels_of_one_pass():
    model, image = make_model(context="none"), np.array(make_photo(300, 340))
    whole = model.predict(image)
    assert len(np.unique(whole)) > 1
    assert (assembled(model, image, 128)[0] == whole).mean() > 0.995
