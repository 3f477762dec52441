import pytest
import torch

from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.pipeline.train.augmentation.batches import spliced, turned


def group(width):
    """Every value is the number of its image."""

    def numbered(*shape):
        return torch.arange(3.0).view(3, *[1] * len(shape)).expand(3, *shape)

    frozen = FrozenMaps(None, [numbered(5, 2, width // 16), numbered(5, 8, width // 4), numbered(7, 1, 1)])
    return numbered(3, 32, width), numbered(32, width), frozen, numbered(32, width, 4)


@pytest.mark.parametrize("width", [32, 48, 128])
def test_pixels_labels_features_and_soft_labels_share_one_seam(width):
    torch.manual_seed(0)
    for _ in range(10):
        images, labels, frozen, soft = spliced(group(width), 1, 16)
        assert labels[:, 0, 0].tolist() == [2, 0, 1]
        assert labels[:, 0, -1].tolist() == frozen.maps[2][:, 0, 0, 0].tolist() == [0, 1, 2]
        assert labels.sum() == group(width)[1].sum()
        assert torch.equal(images[:, 0], labels)
        assert torch.equal(soft[..., 0], labels)
        for stage, stride in zip(frozen.maps, (16, 4), strict=False):
            assert torch.equal(stage[:, 0, 0].repeat_interleave(stride, 1), labels[:, 0])


def test_it_happens_by_its_chance_and_needs_two_cells():
    torch.manual_seed(0)
    wide, narrow = group(64), group(16)
    assert 50 < sum(spliced(wide, 0.7, 16) is not wide for _ in range(100)) < 90
    assert spliced(narrow, 1, 16) is narrow


@pytest.mark.parametrize(("flip", "turns", "ways"), [(False, False, 1), (True, False, 2), (True, True, 8)])
def test_pixels_labels_and_soft_labels_turn_alike_and_the_features_are_told(flip, turns, ways):
    torch.manual_seed(0)
    labels, seen = torch.arange(24).view(1, 4, 6), set()
    group = (
        labels[:, None].repeat(1, 3, 1, 1),
        labels,
        FrozenMaps(None, []),
        labels[..., None].repeat(1, 1, 1, 2),
    )
    for _ in range(60):
        images, turned_labels, frozen, soft = turned(group, flip, turns)
        expected = frozen.symmetry(labels[:, None])[:, 0]
        assert all(torch.equal(each, expected) for each in (images[:, 2], turned_labels, soft[..., 1]))
        seen.add(tuple(expected.flatten().tolist()))
    assert len(seen) == ways
