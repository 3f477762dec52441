import json

import numpy as np
import pytest
import torch
from PIL import Image
from untrained import make_model

from scenelab.models.errors import InputError, NotFiniteError
from scenelab.models.inference.predictor import best_classes
from scenelab.models.model import Model

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8))


@pytest.mark.parametrize("settings", [{}, {"backbone": "resnet18", "weights": "/gone.pth"}, {"scale": 0.4}])
def test_a_saved_model_scores_the_same(tmp_path, settings):
    model, image = make_model(**settings), 255 * torch.rand(1, 3, 40, 50)
    model.save(tmp_path)
    loaded = Model.load(tmp_path)
    assert torch.equal(loaded.network(image), model.network(image))
    assert loaded.predict(PHOTO).shape == (45, 70)


def test_a_newer_format_is_refused_by_name(tmp_path):
    make_model().save(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"model\.json.*format version 99"):
        Model.load(tmp_path)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_truncated_file_is_named(tmp_path, name):
    make_model().save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        Model.load(tmp_path)


def test_overflow_of_a_free_recurrence_is_explained():
    model = make_model(bounded=False)
    model.network.context.recurrent.data *= 1000
    with pytest.raises(NotFiniteError, match=r"model\.bounded=true"):
        model.predict(PHOTO)


def test_a_photo_is_labelled_as_a_viewer_shows_it():
    model, turned = make_model(), PHOTO.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    assert np.array_equal(model.predict(turned), model.predict(PHOTO))


def test_confidence_is_the_labels_probability():
    model = make_model()
    scores = model.network(torch.tensor(np.asarray(PHOTO)).permute(2, 0, 1)[None]).detach()
    confidence = model.label(PHOTO, with_confidence=True).confidence
    np.testing.assert_allclose(confidence, scores[0].softmax(0).amax(0), rtol=1e-5)


@pytest.mark.parametrize("classes", [1, 7, 255, 256])
def test_the_best_class_is_the_first_of_the_highest(classes):
    scores = torch.randint(9, (classes, 5, 8), generator=torch.Generator().manual_seed(0)).float()[:, 1:, :6]
    assert [own.tolist() for own in best_classes(scores)] == [own.tolist() for own in scores.max(0)]
