import numpy as np
import pytest
import torch
import torch.nn.functional as F
from untrained import make_model, make_photo

from scenelab.models.images.pictures import Picture
from scenelab.models.inference.soft_labels import soft_labels, sure_labels
from scenelab.models.losses.distillation import distillation_loss


def scores_of(model, photo):
    with torch.no_grad():
        return model.network(torch.tensor(np.asarray(photo)).permute(2, 0, 1)[None])


def sharp(model):
    model.network.shortcut.weight.data *= 30
    return model


@pytest.mark.parametrize("temperature", [1, 3])
def test_the_loss_is_the_divergence_from_the_teacher_in_the_students_order_of_classes(temperature):
    teacher, photo, order = sharp(make_model(classes=5)), make_photo(20, 30), [4, 0, 2, 1]
    soft = torch.from_numpy(soft_labels(teacher, Picture.of(photo), order))[None]
    taught, student = scores_of(teacher, photo)[:, order], torch.randn(1, 4, 20, 30)
    softened = [(scores / temperature).log_softmax(1) for scores in (student, taught)]
    wanted = temperature**2 * F.kl_div(*softened, reduction="sum", log_target=True).item() / 600
    assert distillation_loss(student, soft, temperature, 600).item() == pytest.approx(wanted, rel=0.01)
    assert distillation_loss(taught, soft, temperature, 600) < 1e-3
    assert distillation_loss(student, 0 * soft, temperature, 600) == 0


def test_their_size_follows_neither_the_classes_nor_a_photo_that_the_teacher_shrinks():
    teacher, photo = make_model(scale=0.5, classes=300), make_photo(40, 60)
    soft = soft_labels(teacher, Picture.of(photo), range(299, -1, -1))
    assert soft.shape == (20, 30, 8)
    small = Picture.of(photo).resized((20, 30)).shown()
    assert (299 - soft[..., 0] == scores_of(teacher, small)[0].argmax(0).numpy()).all()


def test_they_are_made_in_the_tiles_of_predict():
    teacher, photo = make_model(), make_photo(70, 90)
    whole, teacher.card.tile_pixels = teacher.predict(photo), 900
    assert (soft_labels(teacher, Picture.of(photo), range(3))[..., 0] == teacher.predict(photo)).all()
    assert (whole != teacher.predict(photo)).any()


def test_a_close_call_is_no_label():
    assert sure_labels(np.uint8([[[2, 0, 255, 250], [2, 0, 255, 200]]])).tolist() == [[-1, 2]]
