import math

import pytest
import torch

from scenelab.models.losses.cross_entropy import weighted_cross_entropy
from scenelab.models.losses.soft_iou import soft_iou_loss
from scenelab.models.losses.total import training_loss
from scenelab.models.nn.config import LossConfig


def test_the_divisor_counts_labelled_pixels_and_not_weights():
    loss = weighted_cross_entropy(
        torch.zeros(1, 2, 1, 3), torch.tensor([[[0, 1, -1]]]), torch.tensor([1.0, 4.0])
    )
    assert loss.item() == pytest.approx(5 * math.log(2) / 2)


def test_the_soft_iou_of_certain_scores_is_the_iou_of_the_classes_that_are_shown():
    truth, predicted = torch.tensor([[[0, 0, 0, 1, -1]]]), torch.tensor([[[0, 0, 1, 1, 2]]])
    scores = 100.0 * torch.nn.functional.one_hot(predicted).permute(0, 3, 1, 2)
    assert soft_iou_loss(scores, truth, pixels=4).item() == pytest.approx(1 - (2 / 3 + 1 / 2) / 2)


def test_the_soft_ious_of_workers_shares_add_up_and_void_images_add_nothing():
    torch.manual_seed(0)
    scores, labels = torch.randn(3, 4, 5, 6), torch.randint(-1, 4, (3, 5, 6))
    labels[2] = -1
    parts = [soft_iou_loss(scores[n, None], labels[n, None], 50) for n in range(3)]
    assert parts[2] == 0
    torch.testing.assert_close(sum(parts), soft_iou_loss(scores, labels, 50))


def test_an_all_void_batch_gives_zero():
    scores = torch.ones(1, 2, 2, 2, requires_grad=True)
    loss = weighted_cross_entropy(scores, torch.full((1, 2, 2), -1), torch.ones(2))
    loss.backward()
    assert loss.item() == 0
    assert not scores.grad.any()


def test_the_cross_entropy_is_pytorchs():
    torch.manual_seed(0)
    scores, labels, weights = torch.randn(2, 4, 5, 6), torch.randint(-1, 4, (2, 5, 6)), torch.rand(4)
    expected = torch.nn.functional.cross_entropy(scores, labels, weights, ignore_index=-1, reduction="sum")
    torch.testing.assert_close(weighted_cross_entropy(scores, labels, weights, 7), expected / 7)


@pytest.mark.parametrize("over", ["crop", "batch"])
def test_the_loss_on_cells_is_that_of_their_scores_repeated_for_each_pixel(over):
    torch.manual_seed(0)
    cells, labels, weights = torch.randn(3, 4, 4, 5), torch.randint(-1, 4, (3, 5, 9)), torch.rand(4)
    repeated = cells.repeat_interleave(2, 2).repeat_interleave(2, 3)[:, :, :5, :9]
    config = LossConfig(iou=1, iou_over=over)
    torch.testing.assert_close(
        training_loss(config, cells, labels, weights, 99, 2),
        training_loss(config, repeated, labels, weights, 99),
    )


def test_over_a_batch_a_class_pays_for_pixels_in_a_crop_that_does_not_show_it():
    truth, predicted = torch.tensor([[[0, 0]], [[1, 1]]]), torch.tensor([[[0, 1]], [[1, 1]]])
    scores = 100.0 * torch.nn.functional.one_hot(predicted).permute(0, 3, 1, 2)
    assert soft_iou_loss(scores, truth, 4).item() == pytest.approx(1 - (1 / 2 + 1) / 2)
    assert soft_iou_loss(scores, truth, 4, pooled=True).item() == pytest.approx(1 - (1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("shape", "stride"), [((2, 3, 4), 1), ((2, 5, 4), 1), ((1, 4, 4), 1), ((2, 9, 8), 2)]
)
def test_labels_that_do_not_fit_the_scores_are_refused(shape, stride):
    with pytest.raises(ValueError, match="do not fit"):
        weighted_cross_entropy(torch.zeros(2, 3, 4, 4), torch.zeros(shape), torch.ones(3), stride=stride)
